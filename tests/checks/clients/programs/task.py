"""What the Python programs share. They are run as `PROGRAM MODEL OPTION...`, and print each turn's answer."""

import json
import sys
from pathlib import Path
from typing import Any

TASK = json.loads(Path(__file__).with_name("task.json").read_text())
TOOLS: list[dict[str, Any]] = TASK["tools"]
PROMPTS: list[str] = TASK["prompts"]
SYSTEM: str = TASK["system"]
MODEL = "".join(sys.argv[1:2])
OPTIONS = sys.argv[2:]
STREAMS = "stream" in OPTIONS


def run(tool: str, arguments: dict[str, Any]) -> str:
    # The simulated model would take a name in a result for a tool's.
    return f"{tool.replace('_', '-')} ran for {arguments['query']}"
