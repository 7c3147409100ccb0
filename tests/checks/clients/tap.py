"""A TCP relay that keeps every byte between a client and the proxy, as a client's output may hide a leak."""

import base64
import json
import re
import socket
from contextlib import suppress
from threading import Thread
from typing import Any
from urllib.parse import urlsplit


class Tap:
    def __init__(self, target: str) -> None:
        self.port = urlsplit(target).port or 80
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.sent: list[bytearray] = []
        self.received: list[bytearray] = []
        Thread(target=self.accept, daemon=True).start()

    def requests(self) -> str:
        return b"".join(self.sent).decode(errors="replace")

    def replies(self) -> str:
        """InvokeModel's streams hold their events in base64, so those follow in plain text."""
        received = b"".join(self.received)
        events = map(base64.b64decode, re.findall(rb'"bytes": ?"([A-Za-z0-9+/=]+)"', received))
        return b"\n".join([received, *events]).decode(errors="replace")

    def bodies(self) -> list[dict[str, Any]]:
        text = self.requests()
        return [json.JSONDecoder().raw_decode(text, head.end())[0] for head in re.finditer(r"\r\n\r\n(?=\{)", text)]

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            proxy = socket.create_connection(("127.0.0.1", self.port))
            for source, sink, records in ((client, proxy, self.sent), (proxy, client, self.received)):
                records.append(bytearray())
                Thread(target=copy, args=(source, sink, records[-1]), daemon=True).start()


def copy(source: socket.socket, sink: socket.socket, record: bytearray) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            record += data
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
