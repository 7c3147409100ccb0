"""Fails if the official SDKs have a request field, or a type of tool, block or item, that a dialect does not list.

    python3 tests/checks/clients --install
    ~/.cache/warmfront-checks/clients/venv/bin/python tests/checks/features.py

The SDKs are those that tests/checks/clients pins. The lists are in src/wire/dialect/*/known.rs, and docs/features.md
says how to add to them.
"""

import ast
import collections.abc
import importlib
import importlib.metadata
import inspect
import re
import sys
import types
import typing
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REQUESTS = {
    "messages": [
        "anthropic.types.message_create_params.MessageCreateParamsStreaming",
        "anthropic.types.beta.message_create_params.MessageCreateParamsStreaming",
    ],
    "responses": [
        "openai.types.responses.response_create_params.ResponseCreateParamsStreaming",
        "openai.types.beta.response_create_params.ResponseCreateParamsStreaming",
    ],
    "chat": ["openai.types.chat.completion_create_params.CompletionCreateParamsStreaming"],
}
# For each list of types, the paths of fields that lead from a request to the objects which have those types.
PATHS = {
    "messages": {"tools": ["tools"], "blocks": ["system", "messages.content", "messages.content.content"]},
    "responses": {"tools": ["tools"], "items": ["input"], "blocks": ["input.content", "input.output"]},
    "chat": {"tools": ["tools"], "items": ["messages.tool_calls"], "blocks": ["messages.content"]},
}

# The names in each of a dialect's lists.
Lists = dict[str, set[str]]


def main() -> None:
    check_versions()
    missing = []
    sdks = {dialect: read_sdk(dialect) for dialect in REQUESTS} | {"converse": read_botocore(), "gemini": read_genai()}
    for dialect, in_sdk in sdks.items():
        source = (ROOT / "src/wire/dialect" / dialect / "known.rs").read_text()
        missing += [f"{dialect}: {name}" for name in unlisted(in_sdk, read_lists(source))]
        check_that_gaps_show(in_sdk, source)
        print(f"{dialect}: the SDK has " + ", ".join(f"{len(names)} {kind}" for kind, names in in_sdk.items()))
    if missing:
        sys.exit("The SDKs have these, and known.rs does not list them:\n" + "\n".join(missing))


def check_versions() -> None:
    pins = dict(line.split("==") for line in (ROOT / "tests/checks/clients/requirements.txt").read_text().split())
    for package in ("anthropic", "botocore", "google-genai", "openai"):
        installed = importlib.metadata.version(package)
        if installed != pins[package]:
            sys.exit(f"{package} {installed} is installed, but {pins[package]} is pinned.")


def unlisted(in_sdk: Lists, listed: Lists) -> list[str]:
    return [f"{kind} {name}" for kind, names in in_sdk.items() for name in sorted(names - listed.get(kind, set()))]


def check_that_gaps_show(in_sdk: Lists, source: str) -> None:
    """Guards against a check that passes only because it can no longer read an SDK or a list."""
    for kind, names in in_sdk.items():
        if not names:
            sys.exit(f"No {kind} were found in the SDK. Its types may have moved.")
        name = min(names)
        if f"{kind} {name}" not in unlisted(in_sdk, read_lists(source.replace(f'"{name}"', '""'))):
            sys.exit(f"Taking {name} out of the {kind} went unnoticed.")


def read_lists(source: str) -> Lists:
    """Reads each `const NAME: &[Group] = &[...];` of a known.rs."""
    code = re.sub(r"//.*", "", source)
    tables = re.findall(r"const (\w+): &\[Group\] =(.*?);", code, re.DOTALL)
    return {name.lower(): set(re.findall(r'"([^"]*)"', table)) for name, table in tables}


def read_sdk(dialect: str) -> Lists:
    requests = [load(name) for name in REQUESTS[dialect]]
    found = {"fields": {field for request in requests for field in fields_of(request)}}
    for kind, paths in PATHS[dialect].items():
        found[kind] = {name for path in paths for name in literals_at(requests, [*path.split("."), "type"])}
    return found


def read_botocore() -> Lists:
    """In Converse a tool or a block is an object with one key, which is its type."""
    service = importlib.import_module("botocore.session").get_session().get_service_model("bedrock-runtime")
    fields: set[str] = set()
    tools: set[str] = set()
    blocks: set[str] = set()
    for operation in ("Converse", "ConverseStream"):
        request = service.operation_model(operation).input_shape.members
        content = request["messages"].member.members["content"].member.members
        fields.update(request)
        tools.update(request["toolConfig"].members["tools"].member.members)
        blocks.update(
            content, request["system"].member.members, content["toolResult"].members["content"].member.members
        )
    return {"fields": fields, "tools": tools, "blocks": blocks}


def read_genai() -> Lists:
    """In Gemini's API each field of a tool or of a part counts as a type.

    The SDK has no type for a request's body, so the fields come from the functions that write one.
    """
    writers, sdk_types = importlib.import_module("google.genai.models"), importlib.import_module("google.genai.types")
    fields = set()
    for platform in ("mldev", "vertex"):
        for part, body in (("Parameters", "to_object"), ("Config", "parent_object")):
            fields |= keys_written(getattr(writers, f"_GenerateContent{part}_to_{platform}"), body)
    tools, blocks = (
        {field.alias for field in model.model_fields.values()} for model in (sdk_types.Tool, sdk_types.Part)
    )
    # What is written under this key goes into the path.
    return {"fields": fields - {"_url"}, "tools": tools, "blocks": blocks}


def keys_written(function: types.FunctionType, target: str) -> set[str]:
    """The first key of each `setv(target, [key, ...], value)` in a function of google-genai."""
    keys = set()
    for node in ast.walk(ast.parse(inspect.getsource(function))):
        match node:
            case ast.Call(ast.Name("setv"), [ast.Name(name), ast.List([ast.Constant(str(key)), *_]), _]) if (
                name == target
            ):
                keys.add(key)
    if not keys:
        sys.exit(f"{function.__name__} writes nothing to {target}. The SDK's code may have changed.")
    return keys


def load(name: str) -> object:
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(module), attribute)


def literals_at(annotations: list[object], path: list[str]) -> Iterator[str]:
    """The constant strings that may stand at the end of a path of fields."""
    for annotation in annotations:
        for choice in choices(annotation):
            if not path:
                yield from (value for value in typing.get_args(choice) if isinstance(value, str))
            elif field := fields_of(choice).get(path[0]):
                yield from literals_at([field], path[1:])


def choices(annotation: object) -> Iterator[object]:
    """The types that a value, or an element of it, may have."""
    origin = typing.get_origin(annotation)
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        yield from choices(typing.get_args(annotation)[0])
    elif origin in (typing.Union, types.UnionType, list, collections.abc.Iterable, collections.abc.Sequence):
        for argument in typing.get_args(annotation):
            yield from choices(argument)
    elif type(annotation).__name__ == "TypeAliasType":
        yield from choices(getattr(annotation, "__value__", None))
    else:
        yield annotation


def fields_of(annotation: object) -> dict[str, object]:
    """The fields of a TypedDict or of a model. Any other type has none."""
    if hasattr(annotation, "__required_keys__"):
        return dict(typing.get_type_hints(annotation))
    return {name: field.annotation for name, field in getattr(annotation, "model_fields", {}).items()}


if __name__ == "__main__":
    main()
