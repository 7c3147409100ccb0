"""Each client, how it is started, and what must be seen on the wire."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import scenario
from relay import Fault

KEY = "sk-made-up"
# This model signs its thinking over the whole prompt, so the provider refuses a history that was restored wrongly.
CLAUDE = "claude-opus-5-5"
GPT = "gpt-5.5"

Command = list[str | Path]


@dataclass(frozen=True)
class Setting:
    scratch: Path
    url: str
    turns: list[scenario.Turn]

    def program(self, name: str) -> Path:
        return self.scratch / "node_modules/.bin" / name

    def script(self, program: str) -> Command:
        runtime = "node" if program.endswith(".js") else self.scratch / "venv/bin/python"
        return [runtime, self.scratch / "programs" / program]

    def mcp_server(self) -> list[str]:
        return [sys.executable, str(self.scratch / "programs/mcp_server.py")]


@dataclass(frozen=True)
class Case:
    prepare: Callable[[Setting], list[Command]]
    """Writes the client's configuration, and returns the commands to run in order."""
    sends: tuple[str, ...] = ()
    """Patterns in the client's traffic that show that it took the path that the case is named for."""
    defers_itself: bool = False
    harness: str | None = None
    """Its set in config/harnesses.toml."""
    turns: list[scenario.Turn] = field(default_factory=lambda: scenario.TURNS)
    system: str = scenario.SYSTEM
    has_tools: bool = True
    over_socket: bool = False
    """Whether every model call must go over a WebSocket, where nothing is deferred."""
    upstream: str | None = None
    """The settings of the proxy's one upstream, but for its URL. The default is one each for Anthropic and OpenAI."""
    settings: str = ""
    """Any further settings for the proxy."""
    proxy_keys: dict[str, str] = field(default_factory=dict)
    """The AWS variables with which the proxy must sign every call."""
    fault: Fault | None = None
    keep_alive: str = ""
    """What a keep-alive looks like on the wire. A slow call waits until the client has been sent two."""
    forbidden: str | None = None
    """The start of the requests that the proxy answers with a 403, which the client must survive."""
    raises: str | None = None
    """The pattern of the exception with which the client must end, instead of finishing the task."""


def library(program: str, model: str, options: list[str], setting: Setting) -> list[Command]:
    # Each library gets its address as docs/clients.md says.
    suffix = "/v1" if program == "ai_sdk.js" else ""
    os.environ.update(ANTHROPIC_BASE_URL=setting.url + suffix, OPENAI_BASE_URL=f"{setting.url}/v1")
    os.environ.update(ANTHROPIC_API_KEY=KEY, OPENAI_API_KEY=KEY)
    return [[*setting.script(program), model, *options]]


def claude_code(tool_search: bool, setting: Setting) -> list[Command]:
    os.environ.update(ANTHROPIC_BASE_URL=setting.url, ANTHROPIC_API_KEY=KEY)
    return claude_code_session(tool_search, setting)


def claude_code_session(tool_search: bool, setting: Setting) -> list[Command]:
    os.environ.update(CLAUDE_CODE_TMPDIR=os.environ["TMPDIR"])
    quiet = ["DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER"]
    os.environ.update(dict.fromkeys([*quiet, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"], "1"))
    os.environ.update({} if tool_search else {"ENABLE_TOOL_SEARCH": "false"})
    program, *arguments = setting.mcp_server()
    servers = json.dumps({"mcpServers": {"office": {"command": program, "args": arguments}}})
    allowed = ",".join(f"mcp__office__{tool}" for tool in scenario.TOOLS_USED)
    options = ["--output-format", "stream-json", "--verbose", "--strict-mcp-config", "--mcp-config", servers]
    start: Command = [setting.program("claude"), *options, "--allowedTools", allowed]
    return session(start, ["--continue"], ["-p"], setting)


def opencode(provider: str, model: str, setting: Setting) -> list[Command]:
    config = {
        "autoupdate": False,
        "share": "disabled",
        "snapshot": False,
        "mcp": {"office": {"type": "local", "command": setting.mcp_server()}},
        "provider": {provider: {"options": {"baseURL": f"{setting.url}/v1", "apiKey": KEY}}},
    }
    os.environ.update(OPENCODE_CONFIG_CONTENT=json.dumps(config), npm_config_offline="true")
    for feature in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "CLAUDE_CODE"):
        os.environ[f"OPENCODE_DISABLE_{feature}"] = "1"
    start: Command = [setting.program("opencode"), "run", "--format", "json", "-m", f"{provider}/{model}"]
    return session(start, ["--continue"], [], setting)


def codex(built_in: bool, model: list[str], setting: Setting) -> list[Command]:
    home = Path.home() / "codex"
    home.mkdir()
    os.environ.update(CODEX_HOME=str(home), CODEX_API_KEY=KEY)
    program, *arguments = setting.mcp_server()
    custom = f"""
        model_provider = "warmfront"
        model_providers.warmfront = {{ name = "warmfront", base_url = "{setting.url}/v1", env_key = "CODEX_API_KEY" }}
    """
    (home / "config.toml").write_text(f"""
        {f'openai_base_url = "{setting.url}/v1"' if built_in else custom}
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features.plugins = false
        mcp_servers.office = {{ command = {json.dumps(program)}, args = {json.dumps(arguments)}, required = true }}
    """)
    start: Command = [setting.program("codex"), "exec", "--skip-git-repo-check", "--json", *model]
    return session(start, ["resume", "--last"], [], setting)


def session(start: Command, resume: list[str], before_prompt: list[str], setting: Setting) -> list[Command]:
    """A process for each turn, so that the history comes back from the client's own disk."""
    return [
        [*start, *(resume if index else []), *before_prompt, turn.prompt] for index, turn in enumerate(setting.turns)
    ]


STREAM = r'"stream": ?true'
# What each option of the programs looks like on the wire.
SIGNS = {
    "stream": STREAM,
    "runner": r'"previous_message_id": ?"msg_',
    "stored": r'"previous_response_id": ?"resp_',
    "references": r'"item_reference"',
    "responses": r"POST /v1/responses ",
    "chat": r"POST /v1/chat/completions ",
}
# A program, its model, and its ways of working. Each way runs streamed and not.
LIBRARIES = [
    ("anthropic_sdk.py", CLAUDE, ["loop", "runner"]),
    ("anthropic_sdk.js", CLAUDE, ["loop", "runner"]),
    ("langchain_loop.py", CLAUDE, ["messages"]),
    ("pydantic_agent.py", CLAUDE, ["messages"]),
    ("pydantic_agent.py", GPT, ["responses"]),
    ("ai_sdk.js", CLAUDE, ["messages"]),
    ("ai_sdk.js", GPT, ["responses", "responses references", "chat"]),
    ("openai_sdk.py", GPT, ["responses", "responses stored", "chat"]),
    ("openai_sdk.js", GPT, ["responses", "responses stored", "chat"]),
    ("agents_sdk.py", GPT, ["responses", "responses stored"]),
]


def library_cases() -> dict[str, Case]:
    cases = {}
    for program, model, ways in LIBRARIES:
        for options in ([*way.split(), *streamed] for way in ways for streamed in ([], ["stream"])):
            signs = tuple(SIGNS[option] for option in options if option in SIGNS)
            cases[" ".join([program, *options])] = Case(partial(library, program, model, options), signs)
    return cases


def codex_case(built_in: bool, sends: str) -> Case:
    return Case(partial(codex, built_in, ["-m", GPT]), (sends,), True, "codex", scenario.SHELL_TURNS)


# The slowest come first.
CASES = {
    "opencode messages": Case(partial(opencode, "anthropic", CLAUDE), harness="opencode"),
    "opencode responses": Case(partial(opencode, "openai", GPT), harness="opencode-openai"),
    "claude-code tool search off": Case(partial(claude_code, False), harness="claude-code"),
    "claude-code tool search on": Case(partial(claude_code, True), ('"tool_reference"',), True, "claude-code"),
    "codex custom provider": codex_case(False, SIGNS["responses"]),
    "codex default model": Case(partial(codex, False, []), ('"additional_tools"',), True, None, scenario.AGENT_TURNS),
    **library_cases(),
}
