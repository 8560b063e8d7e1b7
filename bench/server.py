"""An MCP server that does next to nothing, so that the gateway in front is what gets measured."""

import argparse
import asyncio
import os
import signal
import ssl
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, cast

import httptools
import uvloop
from msgspec import json

from bench.tools import ANSWERS, LEGACY, MODERN, TOOLSETS

ABOUT = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bench", "version": "1"}}
CACHING = {"ttlMs": 0, "cacheScope": "private"}
ESCAPED_ANSWERS = {tool: json.encode(text)[1:-1] for tool, text in ANSWERS.items()}
Respond = Callable[[bytes, bytes, bytes, bytes], bytes]


class Server:
    def __init__(self, bearer: str, revision: str, streamed: bool) -> None:
        self.authorization = f"Bearer {bearer}".encode()
        self.streamed = streamed
        self.modern = revision == MODERN
        self.result_type = b'"resultType":"complete",' if self.modern else b""
        self.session = b"" if self.modern else b"mcp-session-id: bench\r\n"
        self.results: dict[tuple[bytes, str], bytes] = {}
        for name, tools in TOOLSETS.items():
            for method, result in self._fixed_results(tools).items():
                self.results[f"/{name}/mcp".encode(), method] = json.encode(result)

    def _fixed_results(self, tools: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
        if self.modern:
            complete = {"resultType": "complete", **CACHING}
            return {
                "server/discover": {"supportedVersions": [MODERN], **ABOUT, **complete},
                "tools/list": {"tools": tools, **complete},
            }
        return {
            "initialize": {"protocolVersion": LEGACY, **ABOUT},
            "ping": {},
            "tools/list": {"tools": tools},
        }

    def respond(self, verb: bytes, path: bytes, authorization: bytes, body: bytes) -> bytes:
        if path == b"/webhook":
            return self._http(200)
        if authorization != self.authorization:
            return self._http(401)
        if verb != b"POST":
            return self._http(405)
        request = json.decode(body)
        if "id" not in request:
            return self._http(202)
        envelope = b'{"jsonrpc":"2.0","id":%b,' % json.encode(request["id"])
        if request["method"] == "tools/call":
            result = self._call(request["params"])
        elif not (result := self.results.get((path, request["method"]), b"")):
            error = b'"error":{"code":-32601,"message":"Method not found"}}'
            return self._http(404 if self.modern else 400, envelope + error)
        return self._http(200, b'%b"result":%b}' % (envelope, result))

    def _call(self, params: dict[str, Any]) -> bytes:
        query = json.encode(params["arguments"]["query"])[1:-1]
        template = b'{%b"content":[{"type":"text","text":"%b%b"}],"isError":false}'
        return template % (self.result_type, query, ESCAPED_ANSWERS[params["name"]])

    def _http(self, status: int, body: bytes = b"") -> bytes:
        head = b"HTTP/1.1 %d %b\r\n" % (status, HTTPStatus(status).phrase.encode())
        if status == 200:
            head += self.session
        if status == 200 and self.streamed:
            head += b"content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
            event = b"event: message\ndata: %b\n\n" % body
            return b"%b%x\r\n%b\r\n0\r\n\r\n" % (head, len(event), event)
        head += b"content-type: application/json\r\n"
        return b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body)


class Requests(asyncio.Protocol):
    """One connection. httptools calls the `on_` methods."""

    def __init__(self, respond: Respond) -> None:
        self.respond = respond
        self.parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_message_begin(self) -> None:
        self.path = self.authorization = self.body = b""

    def on_url(self, part: bytes) -> None:
        self.path += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"authorization":
            self.authorization = value

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        verb = self.parser.get_method()
        self.transport.write(self.respond(verb, self.path, self.authorization, self.body))


class HeldRequests(Requests):
    def __init__(self, respond: Respond, released: asyncio.Future[None]) -> None:
        super().__init__(respond)
        self.released = released

    def on_message_complete(self) -> None:
        answer = super().on_message_complete
        if b'"tools/call"' in self.body:
            self.released.add_done_callback(lambda _: answer())
        else:
            answer()


async def main(kind: type[Server] = Server) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--revision", choices=[LEGACY, MODERN], default=LEGACY)
    parser.add_argument("--streamed", action="store_true")
    parser.add_argument("--certificate", help="a PEM file with the key and chain; turns on TLS")
    parser.add_argument("--hold", action="store_true", help="answer no call until SIGUSR1")
    options = parser.parse_args()

    tls = None
    if options.certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(options.certificate)
    server = kind(os.environ["BENCH_BEARER"], options.revision, options.streamed)
    loop = asyncio.get_running_loop()
    released: asyncio.Future[None] = loop.create_future()
    loop.add_signal_handler(signal.SIGUSR1, released.set_result, None)

    def accept() -> Requests:
        return HeldRequests(server.respond, released) if options.hold else Requests(server.respond)

    listener = await loop.create_server(accept, "127.0.0.1", options.port, ssl=tls, backlog=4096)
    await listener.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
