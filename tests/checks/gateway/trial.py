"""One recipe, inside its namespace."""

import itertools
import math
import re
import socket
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from client import TOOLS, Conversation
from clients.scenario import ask
from common import spawn, total
from operations.rig import AGENT, announced, require, wait_for
from servers import ADMIN, LITELLM, WARMFRONT, Bill, Recipe, start_litellm, start_warmfront, take_spend

CLAUDE = "claude-sonnet-5-5"
GPT = "gpt-6.1-sol"
TEAM = "support"


@dataclass(frozen=True)
class Case:
    api: str
    model: str
    streams: bool

    def __str__(self) -> str:
        return f"{self.api}-{self.model}-{'streamed' if self.streams else 'whole'}"


CASES = [Case(*case) for case in itertools.product(["chat", "messages", "responses"], [CLAUDE, GPT], [False, True])]


def main(front: str, warmfront: str, simulator: str) -> None:
    require([device for _, device in socket.if_nameindex()] == ["lo"], "LiteLLM runs only where there is no network")
    with ExitStack() as stack:
        provider = announced(spawn(stack, [simulator]), "listening on")
        check = check_litellm_in_front if front == "litellm" else check_warmfront_in_front
        check(stack, warmfront, provider)


def check_litellm_in_front(stack: ExitStack, warmfront: str, provider: str) -> None:
    recipe = Recipe.under("LiteLLM in front of warmfront")
    command: list[str | Path] = [warmfront, "--upstream", f"anthropic={provider}", "--upstream", f"openai={provider}"]
    start_litellm(stack, recipe.litellm, {})
    trial = Trial(LITELLM, provider)

    with ExitStack() as proxy:
        start_warmfront(proxy, command, recipe.warmfront)
        for case in CASES:
            # The team of the key must win over the one that the client claims.
            bill, requests = trial.converse(case, {AGENT: str(case), "x-litellm-user_api_key_team_alias": "sales"})
            require(bill.loads > 0 and bill.read > 0, f"no tool was loaded, or nothing was cached: {bill}")
            require_spend(bill, requests)
        whole = Bill.of(provider)
        require_metrics(whole)
        of_team = total(ADMIN, f'tokens_total.*tenant="{TEAM}"')
        require(of_team == whole.input + whole.output, f"the team has only {of_team} tokens of {whole}")

    # Only one agent now has the setting, so whether LiteLLM counts all shows whether that agent's name arrived.
    start_warmfront(stack, command, recipe.warmfront.replace('match = "*"', 'match = "refunds"'))
    print('With usage = "total" for the agent "refunds" only:')
    for case, headers in (Case("chat", GPT, True), {AGENT: "refunds"}), (Case("messages", "refunds-claude", True), {}):
        bill, requests = trial.converse(case, headers)
        require(bill.loads > 0, "no tool was loaded")
        require_spend(bill, requests)
    for case in CASES:
        bill, requests = trial.converse(case, {AGENT: str(case)})
        spend = take_spend(requests)
        require(spend.input < bill.input and spend.dollars < bill.dollars, f"{spend} is not below {bill}")
        print(f"    LiteLLM counted {1 - spend.dollars / bill.dollars:.0%} too few dollars")


def check_warmfront_in_front(stack: ExitStack, warmfront: str, provider: str) -> None:
    recipe = Recipe.under("warmfront in front of LiteLLM")
    start_litellm(stack, recipe.litellm, {"ANTHROPIC_API_BASE": provider, "OPENAI_BASE_URL": f"{provider}/v1"})
    start_warmfront(stack, [warmfront], recipe.warmfront)
    trial = Trial(WARMFRONT, provider)
    # The exceptions here are those of the page's table.
    for case in CASES:
        if (case.api, case.model) == ("messages", GPT):
            continue
        bill, _ = trial.converse(case, {AGENT: str(case)})
        require(bill.loads > 0, "the model loaded no tool")
        caches = (case.api, case.model) != ("responses", CLAUDE)
        require((bill.read > 0) == caches, f"the provider read {bill.read} tokens from its cache")
        require_spend(bill, bill.calls)
        require_metrics(Bill.of(provider))


class Trial:
    def __init__(self, url: str, provider: str) -> None:
        self.url, self.provider = url, provider
        # warmfront would make a tool resident if it were often used, so no two conversations use the same one.
        self.unused_tools = (tool["name"] for tool in TOOLS)

    def converse(self, case: Case, headers: dict[str, str]) -> tuple[Bill, int]:
        """Returns what one conversation was billed, and how many requests its client made."""
        print(f"  {case!s:42}", end="", flush=True)
        before = Bill.of(self.provider)
        conversation = Conversation(self.url, f"sk-{TEAM}", headers, case.model, case.streams)
        first, second = next(self.unused_tools), next(self.unused_tools)
        for turn in ask((first, "Ada")), ask((first, "Grace"), (second, "March")):
            answer = conversation.ask(case.api, turn.prompt)
            quotes = ".*".join(map(re.escape, turn.results))
            require(re.search(quotes, answer, re.DOTALL), f"the answer does not quote {turn.results}: {answer}")
        bill = Bill.of(self.provider).since(before)
        print(f"{bill.calls} model calls, {bill.loads} hidden loads, {bill.read / bill.input:.0%} from the cache")
        return bill, conversation.requests


def require_spend(bill: Bill, requests: int) -> None:
    spend = take_spend(requests)
    same_tokens = (spend.input, spend.output) == (bill.input, bill.output)
    require(same_tokens and math.isclose(spend.dollars, bill.dollars, rel_tol=1e-6), f"LiteLLM has {spend} for {bill}")


def require_metrics(bill: Bill) -> None:
    tokens = bill.input + bill.output
    wait_for(f"warmfront to count the {tokens} tokens billed", lambda: total(ADMIN, "tokens_total") == tokens)
    wait_for(
        f"warmfront to count the ${bill.dollars} billed",
        lambda: math.isclose(total(ADMIN, "cost_dollars_total"), bill.dollars, rel_tol=1e-6),
    )
    require(total(ADMIN, "recovered_requests_total") == 0, "warmfront lost a conversation")


if __name__ == "__main__":
    main(*sys.argv[1:])
