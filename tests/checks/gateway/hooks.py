"""Loaded by LiteLLM in place of its database, which would hold the teams' keys and the spend log."""

import json
from pathlib import Path
from typing import Any

from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy._types import UserAPIKeyAuth


async def authenticate(request: object, api_key: str) -> UserAPIKeyAuth:
    """The key `sk-support` belongs to the team `support`."""
    return UserAPIKeyAuth(api_key=api_key, team_alias=api_key.removeprefix("sk-"))


class SpendLog(CustomLogger):
    async def async_log_success_event(
        self, kwargs: dict[str, Any], response_obj: object, start_time: object, end_time: object
    ) -> None:
        entry = kwargs["standard_logging_object"]
        row = {"input": entry["prompt_tokens"], "output": entry["completion_tokens"], "dollars": entry["response_cost"]}
        append(row)


def append(row: dict[str, float]) -> None:
    with Path("spend.jsonl").open("a") as log:
        log.write(json.dumps(row) + "\n")


spend_log = SpendLog()
