"""The cases on Bedrock, Vertex and Gemini."""

import hashlib
import os
from dataclasses import dataclass, field, replace
from functools import partial

import scenario
from cases import CLAUDE, KEY, Case, Command, Setting, claude_code_session
from relay import Fault

REGION = "us-east-1"
CALLER_TOKEN = "a-made-up-caller-token"
PROXY_KEYS = {"AWS_ACCESS_KEY_ID": "AKIDMADEUP", "AWS_SECRET_ACCESS_KEY": "made-up/secret", "AWS_REGION": REGION}
TEMPORARY_PROXY_KEYS = PROXY_KEYS | {"AWS_SESSION_TOKEN": "made/up+session=="}

BEDROCK_CLAUDE = f"global.anthropic.{CLAUDE}"
# Clients escape the colons and the slash in these, each in its own way, and a signature escapes them once more.
DATED_CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
CLAUDE_BY_ARN = f"arn:aws:bedrock:{REGION}:123456789012:inference-profile/{DATED_CLAUDE}"
GEMINI = "gemini-3.6-flash"
GEMINI_WITHOUT_IDS = "gemini-2.5-flash"


@dataclass(frozen=True)
class Route:
    """One way to set up the proxy and a client's credentials."""

    upstream: str
    """The upstream's settings, but for its URL."""
    variables: dict[str, str]
    """The client's environment."""
    proxy_keys: dict[str, str] = field(default_factory=dict)


def aws_keys(key_id: str) -> dict[str, str]:
    return {"AWS_ACCESS_KEY_ID": key_id, "AWS_SECRET_ACCESS_KEY": "unused"}


BEDROCK = f'kind = "bedrock"\nregion = "{REGION}"'
TOKENS = f'caller_tokens = {{ support = ["sha256:{hashlib.sha256(CALLER_TOKEN.encode()).hexdigest()}"] }}'
WITH_API_KEY = Route(BEDROCK, {"AWS_BEARER_TOKEN_BEDROCK": KEY})
SIGNED = Route(f"{BEDROCK}\nsign = true", aws_keys("unused"), PROXY_KEYS)
WITH_CALLER_TOKEN = Route(f"{SIGNED.upstream}\n{TOKENS}", aws_keys(CALLER_TOKEN), TEMPORARY_PROXY_KEYS)
SIGNED_FOR_MANTLE = replace(SIGNED, upstream=f"{SIGNED.upstream}\nmantle = true")
VERTEX = Route('kind = "vertex"', {})
GEMINI_ON_VERTEX = Route('kind = "vertex"\ndefer = true', {})
AI_STUDIO = Route('kind = "gemini"\ndefer = true', {"GEMINI_API_KEY": KEY})

# The request line of each API, whole and streamed.
PATHS = {
    "converse": (r"POST /model/\S+/converse ", r"POST /model/\S+/converse-stream "),
    "invoke": (r"POST /model/\S+/invoke ", r"POST /model/\S+/invoke-with-response-stream "),
    "mantle": (r"POST /anthropic/v1/messages", r'(?s)POST /anthropic/v1/messages.*"stream": ?true'),
    "vertex": (r"/publishers/anthropic/models/\S+:rawPredict", r"/publishers/anthropic/models/\S+:streamRawPredict"),
    "gemini": (r"/models/\S+:generateContent", r"/models/\S+:streamGenerateContent"),
}
# What further options of the programs look like on the wire.
SIGNS = {
    "arn": "inference-profile%2F",
    "dated": "v1%3A0",
    "points": '"cachePoint"',
    "openapi": '"OBJECT"',
    "vertex": "/projects/made-up/locations/global/",
}


def point_at_proxy(route: Route, setting: Setting) -> None:
    """Each client gets its address as docs/clients.md says."""
    os.environ.update(
        route.variables,
        AWS_REGION=REGION,
        AWS_DEFAULT_REGION=REGION,
        AWS_ENDPOINT_URL_BEDROCK_RUNTIME=setting.url,
        ANTHROPIC_BEDROCK_BASE_URL=setting.url,
        ANTHROPIC_BEDROCK_MANTLE_BASE_URL=f"{setting.url}/anthropic",
        ANTHROPIC_VERTEX_BASE_URL=f"{setting.url}/v1",
        ANTHROPIC_VERTEX_PROJECT_ID="made-up",
        CLOUD_ML_REGION="global",
        GOOGLE_GEMINI_BASE_URL=setting.url,
        GOOGLE_VERTEX_BASE_URL=setting.url,
    )


def cloud_library(route: Route, program: str, model: str, options: list[str], setting: Setting) -> list[Command]:
    point_at_proxy(route, setting)
    return [[*setting.script(program), model, *options]]


def cloud_claude_code(route: Route, model: str, tool_search: bool, setting: Setting) -> list[Command]:
    point_at_proxy(route, setting)
    cloud = "VERTEX" if route is VERTEX else "BEDROCK"
    os.environ.update({f"CLAUDE_CODE_USE_{cloud}": "1", "ANTHROPIC_MODEL": model})
    if route is VERTEX:
        # It would otherwise ask Google for a token.
        os.environ.update(CLAUDE_CODE_SKIP_VERTEX_AUTH="1", ANTHROPIC_AUTH_TOKEN="ya29.made-up")
    return claude_code_session(tool_search, setting)


def library_case(route: Route, model: str, command: str) -> Case:
    """The command is a program, its API, and any further options."""
    program, api, *options = command.split()
    whole, streamed = PATHS[api]
    sends = (streamed if "stream" in options else whole, *(SIGNS[option] for option in options if option in SIGNS))
    prepare = partial(cloud_library, route, program, model, [api, *options])
    system = scenario.LONG_SYSTEM if api == "gemini" else scenario.SYSTEM
    return Case(prepare, sends, system=system, upstream=route.upstream, proxy_keys=route.proxy_keys)


def claude_code_case(route: Route, model: str, api: str, tool_search: bool) -> Case:
    _, streamed = PATHS[api]
    sends = (streamed, '"tool_reference"') if tool_search else (streamed,)
    prepare = partial(cloud_claude_code, route, model, tool_search)
    # The proxy signs only requests that run a model.
    forbidden = "GET /inference-profiles" if route.proxy_keys else None
    return Case(prepare, sends, tool_search, upstream=route.upstream, proxy_keys=route.proxy_keys, forbidden=forbidden)


# Each of these runs streamed and not. Its program ignores the words that only tell cases apart.
LIBRARIES = [
    (SIGNED, BEDROCK_CLAUDE, "langchain_loop.py converse"),
    (SIGNED, BEDROCK_CLAUDE, "langchain_loop.py invoke"),
    (AI_STUDIO, GEMINI, "langchain_loop.py gemini"),
    (SIGNED, BEDROCK_CLAUDE, "pydantic_agent.py converse"),
    (AI_STUDIO, GEMINI, "pydantic_agent.py gemini"),
    (WITH_CALLER_TOKEN, BEDROCK_CLAUDE, "strands_agent.py converse"),
    (Route(BEDROCK, {}), BEDROCK_CLAUDE, "strands_agent.py converse key points"),
    (SIGNED, BEDROCK_CLAUDE, "boto.py converse"),
    (SIGNED, BEDROCK_CLAUDE, "boto.py invoke"),
    (WITH_CALLER_TOKEN, CLAUDE_BY_ARN, "boto.py converse arn caller-token"),
    (WITH_CALLER_TOKEN, DATED_CLAUDE, "boto.py invoke dated caller-token"),
    (WITH_API_KEY, BEDROCK_CLAUDE, "anthropic_sdk.py invoke key"),
    (SIGNED, CLAUDE_BY_ARN, "anthropic_sdk.py invoke arn"),
    (SIGNED_FOR_MANTLE, f"anthropic.{CLAUDE}", "anthropic_sdk.py mantle"),
    (VERTEX, CLAUDE, "anthropic_sdk.py vertex"),
    (AI_STUDIO, GEMINI, "google_genai.py gemini"),
    (AI_STUDIO, GEMINI, "google_genai.py gemini chats openapi"),
    (AI_STUDIO, GEMINI_WITHOUT_IDS, "google_genai.py gemini chats no-ids"),
    (GEMINI_ON_VERTEX, GEMINI, "google_genai.py gemini vertex"),
    (GEMINI_ON_VERTEX, GEMINI, "google_genai.py gemini vertex chats automatic"),
    (AI_STUDIO, GEMINI, "google_genai.js gemini"),
    (WITH_API_KEY, BEDROCK_CLAUDE, "ai_sdk.js converse key"),
    (AI_STUDIO, GEMINI, "ai_sdk.js gemini"),
]

CONVERSE = library_case(SIGNED, BEDROCK_CLAUDE, "boto.py converse")
CONVERSE_STREAM = library_case(SIGNED, BEDROCK_CLAUDE, "boto.py converse stream")
INVOKE_STREAM = library_case(SIGNED, BEDROCK_CLAUDE, "boto.py invoke stream")
GENAI = library_case(AI_STUDIO, GEMINI, "google_genai.py gemini")
GENAI_STREAM = library_case(AI_STUDIO, GEMINI, "google_genai.py gemini chats stream")
GENAI_JS_STREAM = library_case(AI_STUDIO, GEMINI, "google_genai.js gemini stream")
AI_SDK_CONVERSE_STREAM = library_case(WITH_API_KEY, BEDROCK_CLAUDE, "ai_sdk.js converse stream")
AI_SDK_GEMINI_STREAM = library_case(AI_STUDIO, GEMINI, "ai_sdk.js gemini stream")
ANTHROPIC_STREAM = library_case(WITH_API_KEY, BEDROCK_CLAUDE, "anthropic_sdk.py invoke stream")

# boto3 has a class in this module for each error that the API declares, and raises a plain ClientError for any other.
TYPED = r"botocore\.errorfactory\."
IN_STREAM = r"botocore\.exceptions\.EventStreamError: An error occurred \("
GOOGLE = r"google\.genai\.errors\."
SMALL_BODIES = 'limits.body = "1KB"'


def slow(case: Case, keep_alive: str) -> Case:
    return replace(case, fault=Fault.SLOW_HIDDEN_CALL, keep_alive=keep_alive)


def cut_short(case: Case, exception: str) -> Case:
    return replace(case, fault=Fault.HIDDEN_CALL_CUT, raises=f"{exception}.*stream ended")


def turned_away(route: Route, raises: str) -> Case:
    return replace(library_case(route, BEDROCK_CLAUDE, "boto.py converse"), raises=raises)


def broken_streams(name: str, case: Case, cut: str, throttled: str) -> dict[str, Case]:
    return {
        f"{name} error hidden call cut": replace(case, fault=Fault.HIDDEN_CALL_CUT, raises=cut),
        f"{name} error first call cut": replace(case, fault=Fault.FIRST_CALL_CUT, raises=cut),
        f"{name} error cut with no tools": replace(case, fault=Fault.FIRST_CALL_CUT, raises=cut, has_tools=False),
        f"{name} error hidden call throttled": replace(case, fault=Fault.HIDDEN_CALL_THROTTLED, raises=throttled),
    }


KEEP_ALIVE_FRAME = ":event-type\x07\x00\x04ping"
BLANK_LINES = "\r\n4\r\n\r\n\r\n\r\n"
CUT = r"(internalServer|modelStreamError|serviceUnavailable)Exception\).*stream ended"
TROUBLE = {
    "boto.py converse slow": slow(CONVERSE_STREAM, KEEP_ALIVE_FRAME),
    "boto.py invoke slow": slow(INVOKE_STREAM, KEEP_ALIVE_FRAME),
    "anthropic_sdk.py invoke slow": slow(ANTHROPIC_STREAM, KEEP_ALIVE_FRAME),
    "google_genai.py slow": slow(GENAI_STREAM, BLANK_LINES),
    "google_genai.js slow": slow(GENAI_JS_STREAM, BLANK_LINES),
    "ai_sdk.js converse slow": slow(AI_SDK_CONVERSE_STREAM, KEEP_ALIVE_FRAME),
    "ai_sdk.js gemini slow": slow(AI_SDK_GEMINI_STREAM, BLANK_LINES),
    "strands_agent.py slow": slow(
        library_case(SIGNED, BEDROCK_CLAUDE, "strands_agent.py converse stream"), KEEP_ALIVE_FRAME
    ),
    "boto.py error no reply": replace(
        CONVERSE, fault=Fault.NO_REPLY, raises=f"{TYPED}(InternalServer|ServiceUnavailable)"
    ),
    "boto.py error too large": replace(CONVERSE, settings=SMALL_BODIES, raises=f"{TYPED}Validation.*limits.body"),
    "boto.py error wrong caller token": turned_away(
        replace(WITH_CALLER_TOKEN, variables=aws_keys("another-token")), f"{TYPED}AccessDenied"
    ),
    "boto.py error signing is off": turned_away(Route(BEDROCK, SIGNED.variables), f"{TYPED}.*sign = true"),
    "google_genai.py error no reply": replace(
        GENAI, fault=Fault.NO_REPLY, raises=f"{GOOGLE}ServerError: 502 [A-Z]{{2}}"
    ),
    "google_genai.py error too large": replace(
        GENAI, settings=SMALL_BODIES, raises=f"{GOOGLE}ClientError: 413 [A-Z]{{2}}.*limits.body"
    ),
    "google_genai.js error hidden call cut": cut_short(GENAI_JS_STREAM, "ApiError"),
    "ai_sdk.js gemini error hidden call cut": cut_short(AI_SDK_GEMINI_STREAM, r"\w*APICallError"),
    "ai_sdk.js converse error hidden call cut": cut_short(AI_SDK_CONVERSE_STREAM, "Object"),
    "anthropic_sdk.py invoke error hidden call cut": cut_short(ANTHROPIC_STREAM, r"anthropic\.APIStatusError"),
    **broken_streams("boto.py converse", CONVERSE_STREAM, IN_STREAM + CUT, f"{IN_STREAM}throttlingException"),
    **broken_streams("boto.py invoke", INVOKE_STREAM, IN_STREAM + CUT, f"{IN_STREAM}throttlingException"),
    **broken_streams(
        "google_genai.py",
        GENAI_STREAM,
        f"{GOOGLE}ServerError: 502 .*stream ended",
        f"{GOOGLE}ClientError: 429 RESOURCE",
    ),
}

# The slowest come first.
CLOUD_CASES = {
    "claude-code bedrock tool search off": slow(
        claude_code_case(WITH_CALLER_TOKEN, BEDROCK_CLAUDE, "invoke", False), KEEP_ALIVE_FRAME
    ),
    "claude-code bedrock tool search on": claude_code_case(WITH_API_KEY, BEDROCK_CLAUDE, "invoke", True),
    "claude-code vertex tool search off": claude_code_case(VERTEX, CLAUDE, "vertex", False),
    "claude-code vertex tool search on": claude_code_case(VERTEX, CLAUDE, "vertex", True),
    **{
        command + streamed: library_case(route, model, command + streamed)
        for route, model, command in LIBRARIES
        for streamed in ("", " stream")
    },
    **TROUBLE,
}
