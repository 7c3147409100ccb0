"""boto3, on Converse or InvokeModel."""

import json
from typing import Any

import boto3  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]
from task import MODEL, OPTIONS, PROMPTS, STREAMS, SYSTEM, TOOLS, run

client = boto3.client("bedrock-runtime", config=Config(retries={"total_max_attempts": 1}))
Json = dict[str, Any]


def converse(messages: list[Json]) -> str:
    specs = [
        {"name": tool["name"], "description": tool["description"], "inputSchema": {"json": tool["schema"]}}
        for tool in TOOLS
    ]
    request: Json = {"modelId": MODEL, "system": [{"text": SYSTEM}], "messages": messages}
    if specs:
        request["toolConfig"] = {"tools": [{"toolSpec": spec} for spec in specs]}
    while True:
        if STREAMS:
            content = gather_converse(client.converse_stream(**request)["stream"])
        else:
            content = client.converse(**request)["output"]["message"]["content"]
        messages.append({"role": "assistant", "content": content})
        calls = [block["toolUse"] for block in content if "toolUse" in block]
        if not calls:
            return str(content[-1]["text"])
        results = [
            {"toolResult": {"toolUseId": call["toolUseId"], "content": [{"text": run(call["name"], call["input"])}]}}
            for call in calls
        ]
        messages.append({"role": "user", "content": results})


def gather_converse(events: Any) -> list[Json]:
    """Like most callers, this does not notice by itself that a stream has ended early."""
    blocks: dict[int, Json] = {}
    for event in events:
        ((kind, data),) = event.items()
        if kind == "contentBlockStart":
            blocks[data["contentBlockIndex"]] = data["start"]
        elif kind == "contentBlockDelta":
            append(blocks.setdefault(data["contentBlockIndex"], {}), data["delta"])
    assert list(blocks) == list(range(len(blocks))), f"the blocks are numbered {list(blocks)}"
    for block in blocks.values():
        if "toolUse" in block:
            block["toolUse"]["input"] = json.loads(block["toolUse"]["input"])
        elif "reasoningContent" in block:
            block["reasoningContent"] = {"reasoningText": {"text": "", **block["reasoningContent"]}}
    return list(blocks.values())


def invoke(messages: list[Json]) -> str:
    tools = [
        {"name": tool["name"], "description": tool["description"], "input_schema": tool["schema"]} for tool in TOOLS
    ]
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 2000, "system": SYSTEM, "tools": tools}
    while True:
        request = {"modelId": MODEL, "body": json.dumps(body | {"messages": messages})}
        if STREAMS:
            content = gather_invoke(client.invoke_model_with_response_stream(**request)["body"])
        else:
            content = read_invoke(client.invoke_model(**request))
        messages.append({"role": "assistant", "content": content})
        calls = [block for block in content if block["type"] == "tool_use"]
        if not calls:
            return str(content[-1]["text"])
        results = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": run(call["name"], call["input"])}
            for call in calls
        ]
        messages.append({"role": "user", "content": results})


def read_invoke(response: Json) -> list[Json]:
    reply = json.load(response["body"])
    # LangChain and others take the usage from the headers.
    headers = response["ResponseMetadata"]["HTTPHeaders"]
    for kind in ("input", "output"):
        stated = int(headers[f"x-amzn-bedrock-{kind}-token-count"])
        assert stated == reply["usage"][f"{kind}_tokens"], f"{headers} disagrees with {reply['usage']}"
    return list(reply["content"])


def gather_invoke(events: Any) -> list[Json]:
    blocks: list[Json] = []
    for event in (json.loads(event["chunk"]["bytes"]) for event in events):
        assert event["type"] not in ("ping", "error"), f"Bedrock sends no chunk like {event}"
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            append(blocks[event["index"]], {key: text for key, text in event["delta"].items() if key != "type"})
    for block in blocks:
        if arguments := block.pop("partial_json", ""):
            block["input"] = json.loads(arguments)
    return blocks


def append(block: Json, delta: Json) -> None:
    for key, piece in delta.items():
        if isinstance(piece, dict):
            append(block.setdefault(key, {}), piece)
        else:
            block[key] = block.get(key, "") + piece


history: list[Json] = []
for prompt in PROMPTS:
    if "converse" in OPTIONS:
        history.append({"role": "user", "content": [{"text": prompt}]})
        print(converse(history))
    else:
        history.append({"role": "user", "content": prompt})
        print(invoke(history))
