"""The tools that every client offers, and what its user asks in two turns."""

from dataclasses import dataclass
from typing import Any

# So many that deferral pays from the first conversation, and few enough for Chat Completions.
SERVERS = ("billing", "calendar", "chat", "crm", "drive", "forms", "legal", "mail", "pay", "stock", "travel", "wiki")
VERBS = ("archive", "compare", "count", "create", "export", "find", "merge", "rename", "restore", "share")
SYSTEM = "You keep the office's records."
# Gemini caches no prompt of fewer than 4,096 tokens, and with its tools deferred the task's would be shorter.
LONG_SYSTEM = " ".join([SYSTEM] * 800)


@dataclass(frozen=True)
class Turn:
    prompt: str
    results: list[str]
    """What the final answer quotes if each tool ran."""


def tools() -> list[dict[str, Any]]:
    query = {"type": "string", "description": "Words from the record's title, its number, or the name of its owner."}
    schema = {"type": "object", "properties": {"query": query}, "required": ["query"], "additionalProperties": False}
    manual = (
        "Only records that the signed-in user may see are considered. Deleted records are left out unless the query "
        "gives their number. Dates are in the user's time zone, and amounts in the currency of the account. The "
        "answer holds at most fifty records, newest first, and says whether there are more. A change is written to the "
        "audit trail under the user's name and can be undone for thirty days. Where several records match equally "
        "well, nothing is changed, and the answer lists them so that the user can choose. Records under a legal hold "
        "can be read but never changed."
    )
    return [
        {"name": f"{server}__{verb}_records", "description": f"Can {verb} {server} records. {manual}", "schema": schema}
        for server in SERVERS
        for verb in VERBS
    ]


def ask(*calls: tuple[str, str]) -> Turn:
    """The simulated model calls a tool for each CALL line, and loads it first if it has not seen it."""
    lines = [f'CALL {tool} {{"query":"{query}"}}' for tool, query in calls]
    return Turn("\n".join(lines), [f"{tool.replace('_', '-')} ran for {query}" for tool, query in calls])


# The second turn uses the first tool again, which takes no load if the history was restored.
TURNS = [
    ask(("crm__find_records", "Ada")),
    ask(("crm__find_records", "Grace"), ("billing__export_records", "March")),
]
TOOLS_USED = ["crm__find_records", "billing__export_records"]

# Codex reaches MCP tools only through a search or code of its own, which the simulated model cannot use.
SHELL_TURNS = [
    Turn(f'CALL exec_command {{"cmd":"echo {word}-$((6*7))","login":false}}', [f"{word}-42"])
    for word in ("first", "second")
]
# On its default model the shell too is behind code.
AGENT_TURNS = [Turn("CALL list_agents {}", ["agent_name"]), Turn("CALL list_agent_models {}", ["gpt-"])]
