"""Runs the two recipes of docs/litellm.md with the real LiteLLM proxy, against the simulated provider.

    python3 tests/checks/gateway WARMFRONT SIMULATOR
    python3 tests/checks/gateway --install

It needs Linux, root (for `unshare -n`) and iproute2. The first run installs the pinned LiteLLM under
~/.cache/warmfront-checks. Each recipe then runs in a network namespace of its own that has only loopback, so it uses the
very addresses that the page gives.
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from common import CACHE

HERE = Path(__file__).resolve().parent
VENV = CACHE / "gateway"
SECONDS_A_RECIPE = 600


def main() -> None:
    if sys.argv[1:] == ["--install"]:
        return install()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("warmfront", type=Path)
    parser.add_argument("simulator", type=Path, help="the built example of that name")
    arguments = parser.parse_args()
    install()
    binaries = [arguments.warmfront.resolve(), arguments.simulator.resolve()]
    with ThreadPoolExecutor() as pool:
        passed = list(pool.map(lambda front: run_isolated(front, binaries), ["litellm", "warmfront"]))
    sys.exit(not all(passed))


def install() -> None:
    pins = HERE / "requirements.txt"
    stamp = VENV / "installed"
    if not stamp.exists() or stamp.read_text() != pins.read_text():
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        # Much of it is never imported, so compiling it all would only take time.
        subprocess.run([VENV / "bin/pip", "install", "-q", "--no-compile", "-r", pins], check=True)
        stamp.write_text(pins.read_text())


def run_isolated(front: str, binaries: list[Path]) -> bool:
    # The process namespace ends whatever LiteLLM leaves running.
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command: list[str | Path] = ["timeout", "-s", "KILL", str(SECONDS_A_RECIPE), *isolated]
    command += ["sh", "-c", 'ip link set lo up && "$@"', "sh", VENV / "bin/python", HERE / "trial.py", front, *binaries]
    with tempfile.TemporaryDirectory() as folder:
        environment = {"PATH": f"{VENV}/bin:/usr/sbin:/usr/bin:/bin", "HOME": folder, "LANG": "C.UTF-8"}
        run = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, check=False)
    print(f"{'FAILED' if run.returncode else 'ok'}: {front} in front\n{run.stdout}", flush=True)
    if run.returncode:
        print(run.stderr or f"It ended with status {run.returncode}.", flush=True)
    return run.returncode == 0


if __name__ == "__main__":
    main()
