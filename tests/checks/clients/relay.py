"""An HTTP relay between the proxy and the simulated provider, which keeps each call and can spoil some."""

import http.client
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

NOT_RELAYED = {"connection", "content-length", "date", "transfer-encoding"}


class Fault(Enum):
    """What goes wrong. The task's first call loads a tool, so its second is a hidden one."""

    NO_REPLY = auto()
    """Every connection closes before a reply."""
    SLOW_HIDDEN_CALL = auto()
    """The second call waits until the relay's `may_go_on` returns."""
    HIDDEN_CALL_THROTTLED = auto()
    """Every call after the first gets a 429."""
    HIDDEN_CALL_CUT = auto()
    """The stream of every call after the first ends properly, but after its first event."""
    FIRST_CALL_CUT = auto()
    """The same, from the first call on."""


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    headers: dict[str, str]
    body: str


class Relay(ThreadingHTTPServer):
    def __init__(self, target: str, fault: Fault | None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.target = urlsplit(target).netloc
        self.fault = fault
        self.may_go_on: Callable[[], None] = lambda: None
        self.calls: list[Call] = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Relay

    def do_POST(self) -> None:
        relay = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): ",".join(self.headers.get_all(name, [])) for name in self.headers}
        relay.calls.append(Call(self.command, self.path, headers, body.decode()))
        is_later = len(relay.calls) > 1
        if relay.fault == Fault.NO_REPLY:
            self.close_connection = True
            return
        if relay.fault == Fault.HIDDEN_CALL_THROTTLED and is_later:
            self.throttle()
            return
        if relay.fault == Fault.SLOW_HIDDEN_CALL and len(relay.calls) == 2:
            relay.may_go_on()

        provider = http.client.HTTPConnection(relay.target)
        provider.request(self.command, self.path, body, headers)
        reply = provider.getresponse()
        content = reply.read()
        provider.close()
        if relay.fault == Fault.FIRST_CALL_CUT or (relay.fault == Fault.HIDDEN_CALL_CUT and is_later):
            content = first_event(reply.headers["content-type"], content)
        self.reply(reply.status, dict(reply.getheaders()), content)

    do_GET = do_POST

    def throttle(self) -> None:
        headers = {"content-type": "application/json", "retry-after": "0"}
        if self.path.startswith("/model/"):
            self.reply(429, headers | {"x-amzn-errortype": "ThrottlingException"}, b'{"message":"Too many tokens"}')
        else:
            self.reply(
                429, headers, b'{"error":{"code":429,"message":"Too many tokens","status":"RESOURCE_EXHAUSTED"}}'
            )

    def reply(self, status: int, headers: dict[str, str], content: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in NOT_RELAYED:
                self.send_header(name, value)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(content), content) if content else b"0\r\n\r\n")

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


def first_event(content_type: str, stream: bytes) -> bytes:
    if "eventstream" in content_type:
        return stream[: int.from_bytes(stream[:4])]
    end = b"\r\n\r\n" if b"\r\n\r\n" in stream else b"\n\n"
    return stream.partition(end)[0] + end
