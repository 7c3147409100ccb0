"""A llama.cpp server with a very small model, installed on first use."""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from common import CACHE, spawn
from operations.rig import fetch, free_port, wait_for

INSTALLED = CACHE / "llama"
MODEL = INSTALLED / "smol-q8.gguf"


class Server:
    def __init__(self, stack: ExitStack, recipe: Path) -> None:
        if not MODEL.exists():
            install(recipe)
        port = str(free_port())
        self.url = f"http://127.0.0.1:{port}"
        command: list[str | Path] = [INSTALLED / "env/bin/llama-server", "--model", MODEL, "--threads", "1"]
        command += ["--flash-attn", "on"]
        command += ["--host", "127.0.0.1", "--port", port, "--no-webui", "--offline", "--log-disable"]
        command += ["--jinja", "--chat-template-file", recipe / "tools.jinja"]
        # Sixty tools overflow the context that the model was trained for, which spoils its words but not the counts.
        command += ["--ctx-size", "12288", "--override-kv", "llama.context_length=int:12288"]
        # The server remembers only its last prompt, so that no measurement gains by an earlier one.
        command += ["--parallel", "1", "--cache-ram", "0"]
        os.environ.update(MKL_NUM_THREADS="1", OMP_NUM_THREADS="1")
        self.process = spawn(stack, command)
        wait_for("llama.cpp to load its model", self.is_ready)

    def is_ready(self) -> bool:
        with suppress(OSError):
            return bool(fetch(f"{self.url}/health"))
        return False

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def install(recipe: Path) -> None:
    INSTALLED.mkdir(parents=True, exist_ok=True)
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    steps: list[list[str | Path]] = [
        ["micromamba", "create", "-q", "-y", "-p", INSTALLED / "env", "-c", "conda-forge", "llama.cpp=9222=cpu*"],
        [sys.executable, "-m", "venv", "venv"],
        ["venv/bin/pip", "install", "-q", "-r", Path(__file__).resolve().with_name("requirements.txt")],
        ["venv/bin/hf", "download", "HuggingFaceTB/SmolLM2-135M-Instruct", *files, "--local-dir", "smol"],
        ["venv/bin/python", recipe / "to_gguf.py", "smol", "smol-f16.gguf"],
        ["env/bin/llama-quantize", "smol-f16.gguf", "unfinished.gguf", "Q8_0", "1"],
    ]
    for step in steps:
        subprocess.run(step, cwd=INSTALLED, check=True)
    (INSTALLED / "unfinished.gguf").rename(MODEL)
