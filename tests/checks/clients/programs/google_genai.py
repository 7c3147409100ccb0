"""The `google-genai` package: a hand-written loop, or a chat that keeps the history and can run the tools."""

from typing import Any

from google import genai
from google.genai import types
from google.oauth2.credentials import Credentials
from task import MODEL, OPTIONS, PROMPTS, STREAMS, SYSTEM, TOOLS, run


def declaration(tool: dict[str, Any]) -> types.FunctionDeclaration:
    if "openapi" in OPTIONS:
        schema: Any = {key: value for key, value in tool["schema"].items() if key != "additionalProperties"}
        return types.FunctionDeclaration(name=tool["name"], description=tool["description"], parameters=schema)
    return types.FunctionDeclaration(
        name=tool["name"], description=tool["description"], parameters_json_schema=tool["schema"]
    )


def send(parts: list[types.Part]) -> list[types.Part]:
    """Returns the parts of the model's reply."""
    if "chats" in OPTIONS:
        replies = list(chat.send_message_stream(parts)) if STREAMS else [chat.send_message(parts)]
        return parts_of(replies)
    history.append(types.Content(role="user", parts=parts))
    request: dict[str, Any] = {"model": MODEL, "contents": history, "config": config}
    if STREAMS:
        replies = list(client.models.generate_content_stream(**request))
    else:
        replies = [client.models.generate_content(**request)]
    history.append(types.Content(role="model", parts=parts_of(replies)))
    return parts_of(replies)


def parts_of(replies: list[types.GenerateContentResponse]) -> list[types.Part]:
    assert all(reply.candidates for reply in replies), f"a chunk has no candidate: {replies}"
    return [part for reply in replies for part in reply.parts or []]


def result(call: Any) -> types.Part:
    response = {"output": run(call.name, call.args)}
    return types.Part(function_response=types.FunctionResponse(id=call.id, name=call.name, response=response))


def runnable(tool: dict[str, Any]) -> Any:
    def call(query: str) -> str:
        return run(tool["name"], {"query": query})

    call.__name__, call.__doc__ = tool["name"], tool["description"]
    return call


def connect() -> genai.Client:
    if "vertex" not in OPTIONS:
        return genai.Client()
    # Beside a base URL, the SDK ignores a project and a location that come from the environment.
    credentials = Credentials("ya29.made-up")  # type: ignore[no-untyped-call]
    return genai.Client(vertexai=True, project="made-up", location="global", credentials=credentials)


client = connect()
tools: list[Any] | None = None
if "automatic" in OPTIONS:
    tools = [*map(runnable, TOOLS)]
elif TOOLS:
    tools = [types.Tool(function_declarations=[*map(declaration, TOOLS)])]
config = types.GenerateContentConfig(system_instruction=SYSTEM, tools=tools)
chat = client.chats.create(model=MODEL, config=config)
history: list[types.Content] = []
for prompt in PROMPTS:
    reply = send([types.Part(text=prompt)])
    while "automatic" not in OPTIONS and (calls := [part.function_call for part in reply if part.function_call]):
        reply = send([*map(result, calls)])
    print("".join(part.text or "" for part in reply if not part.thought))
# A chat leaves a turn out of its next request if any of the turn's chunks was empty.
assert chat.get_history(curated=True) == chat.get_history(), "the chat has dropped a turn"
