"""What the checks with real clients and a real server share."""

import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

from operations.rig import fetch

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "warmfront-checks"


def spawn(
    stack: ExitStack, command: list[str | Path], variables: dict[str, str] | None = None
) -> "subprocess.Popen[str]":
    environment = os.environ | (variables or {})
    process = stack.enter_context(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
    stack.callback(process.kill)
    return process


def total(admin: str, series: str) -> float:
    """The sum of the proxy's series that start with this pattern."""
    return sum(map(float, re.findall(rf"^warmfront_{series}.* (\S+)$", fetch(f"{admin}/metrics"), re.MULTILINE)))
