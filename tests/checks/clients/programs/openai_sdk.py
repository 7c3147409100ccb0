"""The `openai` package: Chat Completions, and Responses with the history on either side."""

import json
from typing import Any

from openai import OpenAI
from task import MODEL, OPTIONS, PROMPTS, STREAMS, SYSTEM, TOOLS, run

client = OpenAI(max_retries=0)
FUNCTIONS = [
    {"name": tool["name"], "description": tool["description"], "parameters": tool["schema"], "strict": False}
    for tool in TOOLS
]


def chat() -> None:
    messages: list[Any] = [{"role": "system", "content": SYSTEM}]
    tools = [{"type": "function", "function": function} for function in FUNCTIONS]
    request: dict[str, Any] = {"model": MODEL, "tools": tools, "messages": messages}
    for prompt in PROMPTS:
        messages.append({"role": "user", "content": prompt})
        while True:
            if STREAMS:
                with client.chat.completions.stream(**request) as stream:
                    reply: Any = stream.get_final_completion().choices[0].message
            else:
                reply = client.chat.completions.create(**request).choices[0].message
            messages.append(reply)
            if not reply.tool_calls:
                break
            for call in reply.tool_calls:
                result = run(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        print(reply.content)


def responses(stored: bool) -> None:
    tools = [{"type": "function", **function} for function in FUNCTIONS]
    request: dict[str, Any] = {"model": MODEL, "instructions": SYSTEM, "tools": tools, "store": stored, "input": []}
    for prompt in PROMPTS:
        request["input"].append({"role": "user", "content": prompt})
        while True:
            if STREAMS:
                with client.responses.stream(**request) as stream:
                    reply: Any = stream.get_final_response()
            else:
                reply = client.responses.create(**request)
            if stored:
                request.update(previous_response_id=reply.id, input=[])
            else:
                request["input"] += reply.output
            calls = [item for item in reply.output if item.type == "function_call"]
            if not calls:
                break
            for call in calls:
                result = run(call.name, json.loads(call.arguments))
                request["input"].append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        print(reply.output_text)


if "chat" in OPTIONS:
    chat()
else:
    responses("stored" in OPTIONS)
