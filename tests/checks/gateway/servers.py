"""The provider, warmfront and LiteLLM, set up as a section of docs/litellm.md says."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import yaml
from common import spawn
from operations.rig import announced, fetch, require, wait_for

HERE = Path(__file__).resolve().parent
PAGE = HERE.parents[2] / "docs/litellm.md"
LITELLM_PORT = 4000
LITELLM = f"http://127.0.0.1:{LITELLM_PORT}"
WARMFRONT = "http://127.0.0.1:8787"
ADMIN = "http://127.0.0.1:8788"


@dataclass(frozen=True)
class Recipe:
    litellm: str
    warmfront: str

    @staticmethod
    def under(heading: str) -> "Recipe":
        section = PAGE.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
        [litellm] = re.findall(r"```yaml\n(.*?)```", section, re.DOTALL)
        [warmfront] = re.findall(r"```toml\n(.*?)```", section, re.DOTALL)
        return Recipe(litellm, warmfront)


def start_warmfront(stack: ExitStack, command: list[str | Path], settings: str) -> None:
    config = Path("warmfront.toml")
    # A tool that is loaded before the model asks takes no hidden call, and hidden calls are what is checked.
    config.write_text(f"{settings}\n[tools]\npreload = false\n")
    shutil.rmtree("state", ignore_errors=True)
    announced(spawn(stack, [*command, "--config", config, "--state", "state"]), "metrics:")


def start_litellm(stack: ExitStack, settings: str, environment: dict[str, str]) -> None:
    config = yaml.safe_load(settings)
    config.setdefault("general_settings", {})["custom_auth"] = "hooks.authenticate"
    config.setdefault("litellm_settings", {})["callbacks"] = ["hooks.spend_log"]
    Path("litellm.yaml").write_text(yaml.safe_dump(config))
    Path("spend.jsonl").touch()
    shutil.copy(HERE / "hooks.py", ".")
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
    keys = {"ANTHROPIC_API_KEY": "sk-ant-made-up", "OPENAI_API_KEY": "sk-made-up", "LITELLM_MASTER_KEY": "sk-unused"}
    command = ["litellm", "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(LITELLM_PORT)]
    command += ["--telemetry", "False"]
    process = subprocess.Popen(command, env=os.environ | offline | keys | environment, stdout=subprocess.DEVNULL)
    stack.enter_context(process)
    stack.callback(process.kill)
    # A first start compiles thousands of modules, which on a busy machine takes longer than `wait_for` allows.
    while not is_listening(LITELLM_PORT):
        require(process.poll() is None, "LiteLLM did not start")
        time.sleep(0.2)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass(frozen=True)
class Spend:
    """What LiteLLM has counted."""

    input: int
    output: int
    dollars: float


def take_spend(requests: int) -> Spend:
    """Empties LiteLLM's spend log, which it writes some time after each reply."""
    log = Path("spend.jsonl")
    wait_for(f"LiteLLM to log {requests} requests", lambda: log.read_text().count("\n") >= requests)
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    log.write_text("")
    return Spend(*(sum(row[name] for row in rows) for name in ("input", "output", "dollars")))


@dataclass(frozen=True)
class Bill:
    """What the simulated provider has counted."""

    calls: int
    loads: int
    input: int
    """All prompt tokens, cached or not."""
    read: int
    output: int
    dollars: float

    @staticmethod
    def of(provider: str) -> "Bill":
        counts = json.loads(fetch(f"{provider}/simulator"))
        require(counts["refusals"] == 0, f"the provider refused a request: {counts['last_refusal']}")
        require(counts["dropped_reasoning"] == 0, "the provider dropped reasoning whose prefix had changed")
        output = counts["tokens"].pop("output", 0)
        prompt, read = sum(counts["tokens"].values()), counts["tokens"].get("cache_read", 0)
        return Bill(counts["calls"], counts["loader_calls"], prompt, read, output, counts["dollars"])

    def since(self, earlier: "Bill") -> "Bill":
        return Bill(**{name: value - getattr(earlier, name) for name, value in vars(self).items()})
