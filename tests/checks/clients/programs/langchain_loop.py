"""LangChain's Anthropic model in a tool loop."""

from langchain_anthropic import ChatAnthropic
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage
from task import MODEL, PROMPTS, STREAMS, SYSTEM, TOOLS, run

tools = [{"name": tool["name"], "description": tool["description"], "parameters": tool["schema"]} for tool in TOOLS]
chat = ChatAnthropic.model_validate({"model": MODEL, "max_tokens": 2000, "max_retries": 0, "streaming": STREAMS})
model = chat.bind_tools(tools)
messages: list[BaseMessage] = [SystemMessage(SYSTEM)]
for prompt in PROMPTS:
    messages.append(HumanMessage(prompt))
    while (reply := model.invoke(messages)).tool_calls:
        messages.append(reply)
        messages += [ToolMessage(run(call["name"], call["args"]), tool_call_id=call["id"]) for call in reply.tool_calls]
    messages.append(reply)
    print(reply.text)
