"""Reads the proxy's spans with OpenTelemetry's own decoder, in each encoding, and compares them with the bill.

    python tests/checks/spans.py WARMFRONT SIMULATOR

It needs the packages in tests/checks/requirements.txt, and stays on loopback.
"""

import argparse
import base64
import gzip
import json
import math
import os
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from common import spawn
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from operations.rig import CLAUDE, Json, announced, fetch, require

CLIENT_SPAN = "00f067aa0ba902b7"
# It is in the key, the system prompt, the question and the tools' descriptions.
SECRET = "hunter2"
TOOL = "crm__find_3"
PATHS = ["/v1/messages", "/v1/responses", "/v1/chat/completions"]


class Collector(HTTPServer):
    """Keeps each export's path, key and decoded body."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Receiver)
        self.exports: list[tuple[str, str, ExportTraceServiceRequest]] = []


class Receiver(BaseHTTPRequestHandler):
    server: Collector

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        batch = ExportTraceServiceRequest()
        if self.headers["content-type"] == "application/x-protobuf":
            batch.ParseFromString(body)
        else:
            json_format.ParseDict(json.loads(body, object_hook=ids_in_base64), batch)
        self.server.exports.append((self.path, self.headers["authorization"], batch))
        self.send_response_only(200)
        self.send_header("content-length", "0")
        self.end_headers()


def ids_in_base64(members: Json) -> Json:
    """OTLP writes ids in hexadecimal, where protobuf's own JSON has base64."""
    for key in members.keys() & {"traceId", "spanId", "parentSpanId"}:
        members[key] = base64.b64encode(bytes.fromhex(members[key])).decode()
    return members


def attributes(owner: Span | Resource) -> dict[str, Any]:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value") or "") for pair in owner.attributes}


def request_body(path: str, stream: bool) -> Json:
    """A request whose model must load a deferred tool, which takes a hidden call."""
    schema = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    tools: list[Json] = [{"name": f"crm__find_{n}", "description": f"Finds {SECRET}. " * 30} for n in range(20)]
    system = f"Guard {SECRET}. " * 900
    question = [{"role": "user", "content": f'Task {stream}.\nCALL {TOOL} {{"query":"{SECRET}"}}'}]
    body: Json = {"model": "gpt-5.5", "stream": stream}
    if path == "/v1/messages":
        tools = [tool | {"input_schema": schema} for tool in tools]
        return body | {"model": CLAUDE, "max_tokens": 500, "system": system, "tools": tools, "messages": question}
    if path == "/v1/responses":
        tools = [tool | {"type": "function", "parameters": schema} for tool in tools]
        return body | {"instructions": system, "tools": tools, "input": question}
    tools = [{"type": "function", "function": tool | {"parameters": schema}} for tool in tools]
    return body | {"tools": tools, "messages": [{"role": "system", "content": system}, *question]}


def send_traffic(url: str) -> list[str]:
    """Sends a request on each API, streamed and not, and returns the ids of their traces."""
    traces = []
    for path in PATHS:
        for stream in (False, True):
            traces.append(os.urandom(16).hex())
            headers = {"content-type": "application/json", "traceparent": f"00-{traces[-1]}-{CLIENT_SPAN}-01"}
            if path == "/v1/messages":
                headers |= {"x-api-key": SECRET, "anthropic-version": "2023-06-01"}
            else:
                headers |= {"authorization": f"Bearer {SECRET}"}
            fetch(f"{url}{path}?note={SECRET}", json.dumps(request_body(path, stream)), headers)
    return traces


def received_spans(collector: Collector) -> list[Span]:
    spans: list[Span] = []
    for path, key, batch in collector.exports:
        require((path, key) == ("/otlp/v1/traces", "Bearer made-up"), f"an export went to {path} with {key}")
        require(SECRET.encode() not in batch.SerializeToString(), "a span holds content or a credential")
        for group in batch.resource_spans:
            resource = attributes(group.resource)
            require((resource["service.name"], resource["region"]) == ("proxy", "eu west"), f"wrong: {resource}")
            spans += [span for scope in group.scope_spans for span in scope.spans]
    return spans


def check_trace(spans: list[Span], began: int) -> None:
    require(len(spans) == 3, f"expected a request's span and two calls' spans: {spans}")
    request, first, hidden = spans
    require(request.parent_span_id.hex() == CLIENT_SPAN and request.kind == Span.SPAN_KIND_SERVER, f"wrong: {request}")
    require(began <= request.start_time_unix_nano < request.end_time_unix_nano <= time.time_ns(), "wrong times")
    for call in (first, hidden):
        found = attributes(call)
        require(call.parent_span_id == request.span_id and call.kind == Span.SPAN_KIND_CLIENT, f"wrong: {call}")
        require(call.name == f"{found['gen_ai.operation.name']} {found['gen_ai.request.model']}", call.name)
        vendor = "anthropic" if found["gen_ai.request.model"] == CLAUDE else "openai"
        require(found["gen_ai.provider.name"] == vendor and found["server.address"] == "127.0.0.1", f"wrong: {found}")
    loaded = attributes(first)["warmfront.tools.loaded"].values
    require([tool.string_value for tool in loaded] == [TOOL], f"the first call loaded {loaded}")


def check_sums(spans: list[Span], bill: Json) -> None:
    def summed(key: str) -> float:
        return math.fsum(attributes(span).get(key, 0) for span in spans)

    output = bill["tokens"]["output"]
    expected = {
        "gen_ai.usage.input_tokens": sum(bill["tokens"].values()) - output,
        "gen_ai.usage.cache_read.input_tokens": bill["tokens"]["cache_read"],
        "gen_ai.usage.output_tokens": output,
        "warmfront.call.dollars": bill["dollars"],
        "warmfront.request.dollars": bill["dollars"],
    }
    for key, billed in expected.items():
        require(billed > 0 and math.isclose(summed(key), billed), f"{key} sums to {summed(key)}, not {billed}")


def check(warmfront: Path, simulator: Path, protocol: str, compression: str) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        provider = announced(spawn(stack, [simulator]), "listening on")
        collector = stack.enter_context(Collector())
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        stack.callback(collector.shutdown)
        (folder / "warmfront.toml").write_text('tools = { deferred = ["crm__*"], preload = false }')
        command: list[str | Path] = [warmfront, "--config", folder / "warmfront.toml", "--state", folder / "state"]
        command += ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]
        command += [f"--upstream={kind}={provider}" for kind in ("anthropic", "openai")]
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}/otlp",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_COMPRESSION": compression,
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20made-up",
            "OTEL_SERVICE_NAME": "proxy",
            "OTEL_RESOURCE_ATTRIBUTES": "region=eu%20west",
        }
        proxy = stack.enter_context(subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True))
        stack.callback(proxy.kill)
        url = announced(proxy, "listening on")
        # A span's start is in whole milliseconds.
        began = time.time_ns() - 1_000_000
        traces = send_traffic(url)
        proxy.terminate()
        proxy.wait(30)

        spans = received_spans(collector)
        for trace in traces:
            check_trace([span for span in spans if span.trace_id.hex() == trace], began)
        check_sums(spans, json.loads(fetch(f"{provider}/simulator")))
        print(f"{protocol or 'the default protocol'}, compression {compression}: {len(spans)} spans match the bill")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("warmfront", type=Path)
    parser.add_argument("simulator", type=Path)
    arguments = parser.parse_args()
    for protocol, compression in [("", "none"), ("http/protobuf", "gzip"), ("http/json", "none")]:
        check(arguments.warmfront, arguments.simulator, protocol, compression)


if __name__ == "__main__":
    main()
