"""pydantic-ai, on Messages, Responses, Converse or Gemini."""

from collections.abc import AsyncIterable
from typing import Any

from pydantic_ai import Agent, ModelMessage, Tool
from task import MODEL, OPTIONS, PROMPTS, STREAMS, SYSTEM, TOOLS, run


def runnable(tool: dict[str, Any]) -> Tool[Any]:
    def call(**arguments: Any) -> str:
        return run(tool["name"], arguments)

    return Tool.from_schema(call, tool["name"], tool["description"], tool["schema"])


async def drain(_context: object, events: AsyncIterable[object]) -> None:
    async for _ in events:
        pass


provider = {"messages": "anthropic", "responses": "openai-responses", "converse": "bedrock", "gemini": "google"}[
    OPTIONS[0]
]
# With its default limit on output, the Anthropic model always streams.
agent = Agent(
    f"{provider}:{MODEL}", instructions=SYSTEM, tools=[*map(runnable, TOOLS)], model_settings={"max_tokens": 2000}
)
history: list[ModelMessage] = []
for prompt in PROMPTS:
    result = agent.run_sync(prompt, message_history=history, event_stream_handler=drain if STREAMS else None)
    history = result.all_messages()
    print(result.output)
