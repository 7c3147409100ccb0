"""LangChain's models for Anthropic, Bedrock and Gemini, in a tool loop."""

import operator
from functools import reduce
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage
from task import MODEL, OPTIONS, PROMPTS, STREAMS, SYSTEM, TOOLS, run


def chat_model() -> Any:
    """Imports only the package that the case needs, as each takes a second or more."""
    if "converse" in OPTIONS or "invoke" in OPTIONS:
        from langchain_aws import ChatBedrock, ChatBedrockConverse

        return (ChatBedrockConverse if "converse" in OPTIONS else ChatBedrock)(model=MODEL, max_tokens=2000)
    if "gemini" in OPTIONS:
        from langchain_google_genai import ChatGoogleGenerativeAI

        return ChatGoogleGenerativeAI(model=MODEL, max_retries=0)
    from langchain_anthropic import ChatAnthropic

    return ChatAnthropic.model_validate({"model": MODEL, "max_tokens": 2000, "max_retries": 0})


def ask() -> Any:
    return reduce(operator.add, model.stream(messages)) if STREAMS else model.invoke(messages)


tools = [{"name": tool["name"], "description": tool["description"], "parameters": tool["schema"]} for tool in TOOLS]
model = chat_model().bind_tools(tools)
messages: list[BaseMessage] = [SystemMessage(SYSTEM)]
for prompt in PROMPTS:
    messages.append(HumanMessage(prompt))
    while (reply := ask()).tool_calls:
        messages.append(reply)
        messages += [ToolMessage(run(call["name"], call["args"]), tool_call_id=call["id"]) for call in reply.tool_calls]
    messages.append(reply)
    print(reply.text)
