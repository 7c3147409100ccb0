"""The clients that speak the Responses API over WebSocket."""

from functools import partial

import scenario
from cases import GPT, Case, codex, library

UPGRADED = (r"GET /v1/responses ", r"HTTP/1\.1 101 ")
# A client's own messages are masked, but the server's events repeat this.
CONTINUED = r'"previous_response_id":"resp_'


def agents_sdk_case(*options: str) -> Case:
    signs = (*UPGRADED, CONTINUED) if "stored" in options else UPGRADED
    return Case(partial(library, "agents_sdk.py", GPT, ["websocket", *options]), signs, over_socket=True)


SOCKET_CASES = {
    "codex websocket": Case(
        partial(codex, True, ["-m", GPT]), (*UPGRADED, CONTINUED), True, turns=scenario.SHELL_TURNS, over_socket=True
    ),
    # The proxy refuses a socket under any policy, and Codex must then fall back to HTTP.
    "codex websocket refused": Case(
        partial(codex, True, ["-m", GPT]),
        (r"HTTP/1\.1 426 ",),
        defers_itself=True,
        turns=scenario.SHELL_TURNS,
        upstream='kind = "openai"',
        settings='[[policies]]\ntenants = ["*"]\ndeny = ["drop_database"]',
    ),
    "agents_sdk.py websocket": agents_sdk_case(),
    "agents_sdk.py websocket stream": agents_sdk_case("stream"),
    "agents_sdk.py websocket stored": agents_sdk_case("stored"),
    "agents_sdk.py websocket stored stream": agents_sdk_case("stored", "stream"),
}
