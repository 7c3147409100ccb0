"""Runs real SDKs and agents through the proxy, against the simulated provider.

    python3 tests/checks/clients WARMFRONT SIMULATOR [--only TEXT]
    python3 tests/checks/clients --install

It needs Linux, root (for `unshare -n`), iproute2, Node.js and npm. The first run installs the pinned clients under
~/.cache/warmfront-checks. Each case then runs in a network namespace of its own that has only loopback, with a clean
environment, a scratch HOME and a made-up key.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from common import CACHE
from trial import ALL_CASES

HERE = Path(__file__).resolve().parent
INSTALLED = CACHE / "clients"
SECONDS_A_CASE = 240


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("warmfront", type=Path, nargs="?")
    parser.add_argument("simulator", type=Path, nargs="?", help="the built example of that name")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the cases whose name contains this")
    parser.add_argument("--install", action="store_true", help="only install the clients")
    arguments = parser.parse_args()
    if arguments.install:
        install()
        return
    if not arguments.simulator:
        parser.error("give the paths of warmfront and of the simulator")
    names = [name for name in ALL_CASES if arguments.only in name]
    if not names:
        parser.error(f"no case is named like that. The cases are: {', '.join(ALL_CASES)}")

    install()
    binaries = [arguments.warmfront.resolve(), arguments.simulator.resolve()]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        passed = list(pool.map(lambda name: run_isolated(name, binaries), names))
    print(f"{sum(passed)} of {len(passed)} cases passed")
    sys.exit(not all(passed))


def install() -> None:
    INSTALLED.mkdir(parents=True, exist_ok=True)
    pins = "".join((HERE / name).read_text() for name in ("package.json", "requirements.txt"))
    stamp = INSTALLED / "installed"
    if not stamp.exists() or stamp.read_text() != pins:
        shutil.copy(HERE / "package.json", INSTALLED)
        subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=INSTALLED, check=True)
        subprocess.run([sys.executable, "-m", "venv", INSTALLED / "venv"], check=True)
        subprocess.run([INSTALLED / "venv/bin/pip", "install", "-q", "-r", HERE / "requirements.txt"], check=True)
        stamp.write_text(pins)


def run_isolated(name: str, binaries: list[Path]) -> bool:
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        environment = furnish(scratch)
        # The process namespace ends whatever a client leaves running.
        isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        command: list[str | Path] = ["timeout", "-s", "KILL", str(SECONDS_A_CASE), *isolated]
        command += ["sh", "-c", 'ip link set lo up && "$@"', "sh", sys.executable, HERE / "trial.py", name, *binaries]
        work = scratch / "work"
        run = subprocess.run(command, env=environment, cwd=work, input="", capture_output=True, text=True, check=False)
    verdict = "FAILED" if run.returncode else "ok"
    print(f"{verdict:6} {name:48} {time.monotonic() - started:5.1f} s  {run.stdout.strip()}", flush=True)
    if run.returncode:
        print(run.stderr or f"It ended with status {run.returncode}.", flush=True)
    return run.returncode == 0


def furnish(scratch: Path) -> dict[str, str]:
    """Fills a case's folder, and returns its whole environment."""
    for name in ("home", "tmp", "work", "bin"):
        (scratch / name).mkdir()
    # Node.js looks for packages beside the program.
    shutil.copytree(HERE / "programs", scratch / "programs")
    shutil.copy(HERE / "package.json", scratch)
    for name in ("node_modules", "venv"):
        (scratch / name).symlink_to(INSTALLED / name)
    (scratch / "bin/node").symlink_to(shutil.which("node") or sys.exit("This check needs Node.js."))
    # opencode would download ripgrep, and Codex ships one.
    (scratch / "bin/rg").symlink_to(next(INSTALLED.glob("node_modules/@openai/codex-*/vendor/*/codex-path/rg")))
    return {
        "PATH": f"{scratch}/bin:/usr/sbin:/usr/bin:/bin",
        "HOME": f"{scratch}/home",
        "TMPDIR": f"{scratch}/tmp",
        "LANG": "C.UTF-8",
        "DO_NOT_TRACK": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "METADATA_SERVER_DETECTION": "none",
        "OTEL_SDK_DISABLED": "true",
        "LANGSMITH_TRACING": "false",
    }


if __name__ == "__main__":
    main()
