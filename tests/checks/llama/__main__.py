"""Measures the proxy in front of a real llama.cpp server, by that server's own counts.

    nice python3 tests/checks/llama WARMFRONT ../shared

The folder supplies real MCP servers' tools, a model converter and a chat template. The first run needs micromamba,
and installs llama.cpp and SmolLM2-135M-Instruct under ~/.cache/warmfront-checks. A run takes minutes on one core.
"""

import argparse
import json
import random
import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.request import Request

sys.path.append(str(Path(__file__).resolve().parents[1]))

from common import spawn, total
from operations.rig import DIRECT, announced, require, wait_for

from server import Server

Json = dict[str, Any]
SYSTEM = "You are a helpful assistant."
HEADERS = {"content-type": "application/json", "authorization": "Bearer made-up"}
CHAT = "/v1/chat/completions"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("warmfront", type=Path)
    parser.add_argument("shared", type=Path)
    arguments = parser.parse_args()
    catalog = read_tools(arguments.shared, "filesystem", "git", "memory", "playwright")
    require(len(catalog) == 60, f"the four servers have {len(catalog)} tools, and not 60")

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = Server(stack, arguments.shared.resolve() / "reference/llama")
        proxy, admin = start_proxy(stack, folder, arguments.warmfront.resolve(), server.url)
        print(f"{'Request':40} {'Prompt':>7} {'Cached':>7} {'Prefill s':>10} {'CPU s':>7}")
        deferring = f"{proxy}/deferring"
        first, _ = measure(server, "60 tools, deferred, first conversation", deferring, catalog)
        later, _ = measure(server, "60 tools, deferred, second conversation", deferring, catalog, "Good day")
        check_apis(deferring, admin, catalog)
        check_shuffling(server, f"{proxy}/plain", read_tools(arguments.shared, "git"))
        direct, _ = measure(server, "60 tools, direct", server.url, catalog)
        require(direct >= 3 * max(first, later), f"deferral shrank {direct} tokens only to {first} and {later}")


def check_apis(proxy: str, admin: str, tools: list[Json]) -> None:
    """Each API answers, streamed and not, and the proxy counts what the server reports."""
    wait_for("the earlier requests to be counted", lambda: total(admin, "in_flight_requests") == 0)
    for path, body in bodies(tools, "Hello").items():
        for stream in (False, True):
            before = counted(admin)
            options = {"stream_options": {"include_usage": True}} if stream and path == CHAT else {}
            reply = fetch_slowly(proxy + path, body | {"stream": stream} | options)
            events = re.findall(r"^data: (\{.*)$", reply, re.MULTILINE) if stream else [reply]
            expected = reported(path, [json.loads(event) for event in events])
            require(expected["output"] > 0 and "tools__" not in reply, f"{path} answered {reply}")
            totals = {kind: before[kind] + tokens for kind, tokens in expected.items()}
            wait_for(f"{path} to add {expected} to the metrics", lambda: counted(admin) == totals)  # noqa: B023
            print(f"{path}{', streamed' if stream else ''}: counted {expected}", flush=True)


def check_shuffling(server: Server, proxy: str, tools: list[Json]) -> None:
    shuffler, shares = random.Random(1), {}
    for route, url in (("direct", server.url), ("proxied", proxy)):
        for order in ("first", "second"):
            shuffled = shuffler.sample(tools, len(tools))
            prompt, cached = measure(server, f"{len(tools)} tools, {route}, {order} order", url, shuffled)
            shares[route] = cached / prompt
    require(shares["direct"] < 0.1 and shares["proxied"] >= 0.9, f"the shares cached were {shares}")


def measure(server: Server, label: str, url: str, tools: list[Json], question: str = "Hello") -> tuple[int, int]:
    before = server.cpu_seconds()
    reply = json.loads(fetch_slowly(url + CHAT, bodies(tools, question)[CHAT] | {"max_tokens": 1}))
    prompt, cached = reply["usage"]["prompt_tokens"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    seconds, cpu = reply["timings"]["prompt_ms"] / 1000, server.cpu_seconds() - before
    print(f"{label:40} {prompt:7} {cached:7} {seconds:10.2f} {cpu:7.2f}", flush=True)
    return prompt, cached


def bodies(tools: list[Json], question: str) -> dict[str, Json]:
    """The same question in each API, by path."""
    functions = [
        {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]} for tool in tools
    ]
    asked = [{"role": "user", "content": question}]
    common = {"model": "smollm2", "temperature": 0}
    chat = {
        "messages": [{"role": "system", "content": SYSTEM}, *asked],
        "tools": [{"type": "function", "function": function} for function in functions],
        "max_tokens": 4,
    }
    responses = {
        "instructions": SYSTEM,
        "input": asked,
        "tools": [{"type": "function", **function} for function in functions],
        "max_output_tokens": 4,
    }
    messages = {"system": SYSTEM, "messages": asked, "tools": tools, "max_tokens": 4}
    return {CHAT: common | chat, "/v1/responses": common | responses, "/v1/messages": common | messages}


def reported(path: str, events: list[Json]) -> dict[str, int]:
    """The server's own counts, as the proxy's disjoint kinds."""
    usage: Json = {}
    for event in events:
        usage |= (event.get("message") or event.get("response") or event).get("usage") or {}
    if path == "/v1/messages":
        read = usage["cache_read_input_tokens"]
        return {"input": usage["input_tokens"], "cache_read": read, "output": usage["output_tokens"]}
    prompt, output = ("prompt_tokens", "completion_tokens") if path == CHAT else ("input_tokens", "output_tokens")
    read = usage[f"{prompt}_details"]["cached_tokens"]
    return {"input": usage[prompt] - read, "cache_read": read, "output": usage[output]}


def counted(admin: str) -> dict[str, int]:
    return {kind: round(total(admin, f'tokens_total{{.*kind="{kind}"')) for kind in ("input", "cache_read", "output")}


def fetch_slowly(url: str, body: Json) -> str:
    with DIRECT.open(Request(url, json.dumps(body).encode(), HEADERS), timeout=1800) as reply:
        return str(reply.read().decode())


def read_tools(shared: Path, *servers: str) -> list[Json]:
    return [
        tool | {"name": f"{server}__{tool['name']}"}
        for server in servers
        for tool in json.loads((shared / f"data/servers/{server}.json").read_text())
    ]


def start_proxy(stack: ExitStack, folder: Path, warmfront: Path, server: str) -> tuple[str, str]:
    config = folder / "warmfront.toml"
    config.write_text(f"""
        upstreams.plain = {{ kind = "compatible", url = "{server}", prefix = "/plain" }}
        upstreams.deferring = {{ kind = "compatible", url = "{server}", prefix = "/deferring", defer = true }}
    """)
    ports = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]
    proxy = spawn(stack, [warmfront, "--config", config, "--state", folder / "state", *ports])
    return announced(proxy, "listening on"), announced(proxy, "metrics:")


if __name__ == "__main__":
    main()
