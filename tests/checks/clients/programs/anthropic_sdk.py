"""The `anthropic` package, direct or on a cloud: a hand-written loop, or its tool runner."""

from typing import Any

from anthropic import Anthropic, AnthropicBedrock, AnthropicBedrockMantle, AnthropicVertex, beta_tool
from task import MODEL, OPTIONS, PROMPTS, STREAMS, SYSTEM, TOOLS, run


def connect() -> Any:
    if "invoke" in OPTIONS:
        return AnthropicBedrock(max_retries=0)
    if "mantle" in OPTIONS:
        return AnthropicBedrockMantle(max_retries=0)
    if "vertex" in OPTIONS:
        return AnthropicVertex(access_token="ya29.made-up", max_retries=0)
    return Anthropic(max_retries=0)


client = connect()
SETTINGS: dict[str, Any] = {"model": MODEL, "max_tokens": 2000, "system": SYSTEM}


def loop(messages: list[Any]) -> Any:
    tools = [
        {"name": tool["name"], "description": tool["description"], "input_schema": tool["schema"]} for tool in TOOLS
    ]
    request: dict[str, Any] = SETTINGS | {"tools": tools, "messages": messages}
    while True:
        if STREAMS:
            with client.messages.stream(**request) as stream:
                reply: Any = stream.get_final_message()
        else:
            reply = client.messages.create(**request)
        messages.append({"role": "assistant", "content": reply.content})
        if reply.stop_reason != "tool_use":
            return reply
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": run(call.name, call.input)} for call in calls
        ]
        messages.append({"role": "user", "content": results})


def runner(messages: list[Any]) -> Any:
    request: dict[str, Any] = SETTINGS | {
        "tools": list(map(runnable, TOOLS)),
        "messages": list(messages),
        "stream": STREAMS,
    }
    turns: Any = client.beta.messages.tool_runner(**request)
    for turn in turns:
        reply = turn.get_final_message() if STREAMS else turn
        messages.append({"role": "assistant", "content": reply.content})
        if results := turns.generate_tool_call_response():
            messages.append(results)
    return reply


def runnable(tool: dict[str, Any]) -> Any:
    def call(query: str) -> str:
        return run(tool["name"], {"query": query})

    return beta_tool(call, name=tool["name"], description=tool["description"], input_schema=tool["schema"])


history: list[Any] = []
for prompt in PROMPTS:
    history.append({"role": "user", "content": prompt})
    print((runner if "runner" in OPTIONS else loop)(history).content[-1].text)
