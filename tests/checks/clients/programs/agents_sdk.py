"""The OpenAI Agents SDK, with the history on either side."""

import asyncio
import json
from typing import Any

from agents import Agent, FunctionTool, Runner, set_default_openai_responses_transport, set_tracing_disabled
from task import MODEL, OPTIONS, PROMPTS, STREAMS, SYSTEM, TOOLS, run


def runnable(tool: dict[str, Any]) -> FunctionTool:
    async def call(_context: object, arguments: str) -> str:
        return run(tool["name"], json.loads(arguments))

    return FunctionTool(tool["name"], tool["description"], tool["schema"], call)


async def main(stored: bool) -> None:
    agent = Agent(name="clerk", instructions=SYSTEM, model=MODEL, tools=[runnable(tool) for tool in TOOLS])
    history: list[Any] = []
    settings: dict[str, Any] = {"auto_previous_response_id": stored}
    for prompt in PROMPTS:
        history.append({"role": "user", "content": prompt})
        if STREAMS:
            result: Any = Runner.run_streamed(agent, history, **settings)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(agent, history, **settings)
        history = [] if stored else result.to_input_list()
        settings["previous_response_id"] = result.last_response_id if stored else None
        print(result.final_output)


set_tracing_disabled(True)
if "websocket" in OPTIONS:
    set_default_openai_responses_transport("websocket")
asyncio.run(main("stored" in OPTIONS))
