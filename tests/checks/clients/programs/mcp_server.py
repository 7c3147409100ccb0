"""The task's tools as an MCP server on standard input and output."""

import json
import sys
from typing import Any

from task import TOOLS, run


def answer(method: str, parameters: dict[str, Any]) -> dict[str, Any]:
    match method:
        case "initialize":
            version, server = parameters["protocolVersion"], {"name": "office", "version": "1"}
            return {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": server}}
        case "tools/list":
            tools = [
                {"name": tool["name"], "description": tool["description"], "inputSchema": tool["schema"]}
                for tool in TOOLS
            ]
            return {"result": {"tools": tools}}
        case "tools/call":
            return {"result": {"content": [{"type": "text", "text": run(parameters["name"], parameters["arguments"])}]}}
        case _:
            return {"error": {"code": -32601, "message": "Method not found"}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = {"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], request.get("params", {}))}
        print(json.dumps(reply), flush=True)
