"""An agent's loop on each API, with the vendors' own SDKs."""

import json
from typing import Any

from anthropic import Anthropic
from clients import scenario
from openai import OpenAI

SYSTEM = "You keep the office's records."
TOOLS = scenario.tools()
FUNCTIONS = [{"name": tool["name"], "description": tool["description"], "parameters": tool["schema"]} for tool in TOOLS]


class Conversation:
    """Each method named for an API makes one request. It returns the answer, or None after it has run tools."""

    def __init__(self, url: str, key: str, headers: dict[str, str], model: str, streams: bool) -> None:
        self.anthropic = Anthropic(base_url=url, api_key=key, default_headers=headers, max_retries=0, timeout=60)
        self.openai = OpenAI(base_url=f"{url}/v1", api_key=key, default_headers=headers, max_retries=0, timeout=60)
        self.model, self.streams = model, streams
        self.history: list[Any] = []
        self.requests = 0

    def ask(self, api: str, prompt: str) -> str:
        self.history.append({"role": "user", "content": prompt})
        send = {"messages": self.messages, "chat": self.chat, "responses": self.responses}[api]
        for _ in range(5):
            self.requests += 1
            if (answer := send()) is not None:
                return answer
        return "The model never stopped calling tools."

    def messages(self) -> str | None:
        tools = [{"name": t["name"], "description": t["description"], "input_schema": t["schema"]} for t in TOOLS]
        request: dict[str, Any] = {"model": self.model, "max_tokens": 2000, "system": SYSTEM, "tools": tools}
        if self.streams:
            with self.anthropic.messages.stream(messages=self.history, **request) as stream:
                reply: Any = stream.get_final_message()
        else:
            reply = self.anthropic.messages.create(messages=self.history, **request)
        self.history.append({"role": "assistant", "content": reply.content})
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return "".join(block.text for block in reply.content if block.type == "text")
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": run(c.name, c.input)} for c in calls]
        self.history.append({"role": "user", "content": results})
        return None

    def chat(self) -> str | None:
        request: dict[str, Any] = {
            "model": self.model,
            "tools": [{"type": "function", "function": function} for function in FUNCTIONS],
            "messages": [{"role": "system", "content": SYSTEM}, *self.history],
        }
        if self.streams:
            with self.openai.chat.completions.stream(**request) as stream:
                reply: Any = stream.get_final_completion()
        else:
            reply = self.openai.chat.completions.create(**request)
        message = reply.choices[0].message
        if not message.tool_calls:
            self.history.append({"role": "assistant", "content": message.content})
            return str(message.content)
        fields = {"id": True, "type": True, "function": {"name", "arguments"}}
        calls = [call.model_dump(include=fields) for call in message.tool_calls]
        self.history.append({"role": "assistant", "content": message.content, "tool_calls": calls})
        for call in message.tool_calls:
            result = run(call.function.name, json.loads(call.function.arguments))
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return None

    def responses(self) -> str | None:
        request: dict[str, Any] = {
            "model": self.model,
            "tools": [{"type": "function", **function} for function in FUNCTIONS],
            "input": [{"role": "developer", "content": SYSTEM}, *self.history],
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        if self.streams:
            events: list[Any] = list(self.openai.responses.create(stream=True, **request))
            reply = next(event.response for event in events if event.type == "response.completed")
        else:
            reply = self.openai.responses.create(**request)
        self.history += [item.model_dump(exclude_none=True) for item in reply.output]
        calls = [item for item in reply.output if item.type == "function_call"]
        for call in calls:
            result = run(call.name, json.loads(call.arguments))
            self.history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        return None if calls else str(reply.output_text)


def run(tool: str, arguments: dict[str, Any]) -> str:
    # The simulated model would take a name in a result for a tool's.
    return f"{tool.replace('_', '-')} ran for {arguments['query']}"
