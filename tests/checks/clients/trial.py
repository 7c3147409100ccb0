"""One case, inside its namespace: client -> tap -> proxy -> simulated provider.

A case that spoils calls, or checks their signatures, has a relay before the provider.
"""

import json
import re
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1]))

import scenario
from cases import CASES, Case, Command, Setting
from clouds import CALLER_TOKEN, CLOUD_CASES, SIGNED_FOR_MANTLE
from common import spawn, total
from operations.rig import announced, fetch, require, wait_for
from relay import Relay
from sockets import SOCKET_CASES
from tap import Tap

ALL_CASES = CASES | CLOUD_CASES | SOCKET_CASES
HARNESSES = Path(__file__).resolve().parents[3] / "config/harnesses.toml"
OUR_NAMES = r"tools__(load|search|call|none)"
OUR_MECHANISMS = r'"(tool_reference|additional_tools|defer_loading)"|"namespace": ?"'


def main(name: str, warmfront: str, simulator: str) -> None:
    require([device for _, device in socket.if_nameindex()] == ["lo"], "clients run only where there is no network")
    case, scratch = ALL_CASES[name], Path.cwd().parent
    tools = scenario.tools() if case.has_tools else []
    task = {"tools": tools, "system": case.system, "prompts": [turn.prompt for turn in case.turns]}
    (scratch / "programs/task.json").write_text(json.dumps(task))

    with ExitStack() as stack:
        provider = announced(spawn(stack, [simulator]), "listening on")
        relay = Relay(provider, case.fault)
        upstream = relay.url if case.fault or case.proxy_keys else provider
        proxy = spawn(stack, [warmfront, *proxy_options(case, upstream, scratch)], case.proxy_keys)
        tap = Tap(announced(proxy, "listening on"))
        admin = announced(proxy, "metrics:")
        relay.may_go_on = lambda: wait_for("keep-alives", lambda: tap.replies().count(case.keep_alive) >= 2)
        setting = Setting(scratch, tap.url, case.turns)
        runs = [
            subprocess.run(command, capture_output=True, text=True, check=False) for command in case.prepare(setting)
        ]
        counts = json.loads(fetch(f"{provider}/simulator"))
        require(counts["refusals"] == 0, f"the provider refused a request: {counts['last_refusal']}")
        if case.raises:
            print(check_error(case.raises, runs[0]))
            return
        check_answers(case, runs)
        check_traffic(case, tap)
        check_harness(case, tap)
        if case.proxy_keys:
            check_paths(relay, tap)
            check_signatures(case, relay, counts["calls"], setting)
        print(check_counts(case, counts, admin))


def proxy_options(case: Case, url: str, scratch: Path) -> Command:
    if not case.upstream:
        return ["--upstream", f"anthropic={url}", "--upstream", f"openai={url}"]
    config = scratch / "warmfront.toml"
    config.write_text(f'{case.settings}\n[upstreams.cloud]\nurl = "{url}"\n{case.upstream}\n')
    return ["--config", config]


def check_counts(case: Case, counts: dict[str, Any], admin: str) -> str:
    """Returns a summary of them."""
    require(counts["dropped_reasoning"] == 0, "the provider dropped reasoning whose prefix had changed")
    on_sockets = counts["socket_requests"]
    require(on_sockets == (counts["calls"] if case.over_socket else 0), f"{on_sockets} calls went over a WebSocket")
    loads = 0 if case.defers_itself or case.over_socket else len(scenario.TOOLS_USED)
    require(counts["loader_calls"] == loads, f"{counts['loader_calls']} hidden loads, and not {loads}")
    billed = sum(counts["tokens"].values())
    wait_for(f"the proxy to count the {billed} tokens billed", lambda: total(admin, "tokens_total") == billed)
    require(total(admin, "recovered_requests_total") == 0, "the proxy lost the conversation")
    read = counts["tokens"].get("cache_read", 0) / billed
    require(read > 0, "the provider read nothing from its cache")
    return f"{counts['calls']} model calls, {loads} hidden loads, {read:.0%} of {billed} tokens from the cache"


def check_error(pattern: str, run: "subprocess.CompletedProcess[str]") -> str:
    """Returns the exception's class."""
    exception = run.stderr.strip().rpartition("\n")[2]
    is_expected = run.returncode and re.match(pattern, exception)
    require(is_expected, f"the client did not raise {pattern}:\n{run.stdout}\n{run.stderr[-1500:]}")
    return exception.partition(":")[0]


def check_paths(relay: Relay, tap: Tap) -> None:
    requests = tap.requests()
    for call in relay.calls:
        require(f"{call.method} {call.path} HTTP" in requests, f"the client did not spell its path as {call.path}")


def check_signatures(case: Case, relay: Relay, model_calls: int, setting: Setting) -> None:
    require(len(relay.calls) >= model_calls > 0, "some calls did not pass the relay")
    calls = json.dumps([asdict(call) for call in relay.calls])
    require(CALLER_TOKEN not in calls, "the caller token went upstream")
    service = "bedrock-mantle" if case.upstream == SIGNED_FOR_MANTLE.upstream else "bedrock"
    verifier = [*setting.script("signatures.py"), service]
    run = subprocess.run(verifier, input=calls, env=case.proxy_keys, capture_output=True, text=True, check=False)
    require(run.returncode == 0, f"a signature is wrong:\n{run.stderr}")


def check_answers(case: Case, runs: list["subprocess.CompletedProcess[str]"]) -> None:
    for run in runs:
        require(run.returncode == 0, f"the client exited with {run.returncode}:\n{run.stdout}\n{run.stderr}")
    output = "".join(run.stdout for run in runs)
    for turn in case.turns:
        answer = r"Done\." + "".join(f".*{re.escape(result)}" for result in turn.results)
        require(re.search(answer, output), f"no answer quotes {turn.results}:\n{output[-4000:]}")


def check_traffic(case: Case, tap: Tap) -> None:
    requests, replies = tap.requests(), tap.replies()
    for pattern in case.sends:
        require(re.search(pattern, requests + replies), f"the client's traffic has no {pattern}")
    statuses = set(re.findall(r"HTTP/1\.1 (\d{3}) ", replies))
    if case.forbidden:
        require(replies.count("HTTP/1.1 403 ") == requests.count(case.forbidden), "another request was forbidden")
        statuses.discard("403")
    success = "101" if case.over_socket else "200"
    require(
        success in statuses and statuses <= {success, "200", "426"}, f"the client was answered with {sorted(statuses)}"
    )
    leak = re.search(OUR_NAMES if case.defers_itself else f"{OUR_NAMES}|{OUR_MECHANISMS}", replies)
    require(not leak, f"the client saw {leak and replies[max(leak.start() - 200, 0) : leak.end() + 200]}")


def check_harness(case: Case, tap: Tap) -> None:
    if case.harness:
        offered = {tool.get("name") for body in tap.bodies() for tool in body.get("tools", [])}
        stale = set(tomllib.loads(HARNESSES.read_text())[case.harness]) - offered
        require(not stale, f"{HARNESSES.name} lists {sorted(stale)} for {case.harness}, which does not offer them")


if __name__ == "__main__":
    main(*sys.argv[1:])
