"""A Strands agent, which speaks Converse."""

from typing import Any

from strands import Agent
from strands.models import BedrockModel, CacheConfig
from strands.tools.tools import PythonAgentTool
from task import MODEL, OPTIONS, PROMPTS, STREAMS, SYSTEM, TOOLS, run


def runnable(tool: dict[str, Any]) -> PythonAgentTool:
    def call(use: Any, **_: Any) -> Any:
        content = [{"text": run(tool["name"], use["input"])}]
        return {"toolUseId": use["toolUseId"], "status": "success", "content": content}

    spec: Any = {"name": tool["name"], "description": tool["description"], "inputSchema": {"json": tool["schema"]}}
    return PythonAgentTool(tool["name"], spec, call)


settings: dict[str, Any] = {"cache_config": CacheConfig(strategy="auto")} if "points" in OPTIONS else {}
if "key" in OPTIONS:
    settings["api_key"] = "made-up"
model = BedrockModel(model_id=MODEL, streaming=STREAMS, max_tokens=2000, **settings)
agent = Agent(model=model, system_prompt=SYSTEM, tools=[*map(runnable, TOOLS)], callback_handler=None)
for prompt in PROMPTS:
    print(agent(prompt))
