"""Adapt uvicorn to a node: its settings, its shutdown, and two changes to its HTTP protocol.

uvicorn's `http` setting takes a protocol class. Ours extends uvicorn's own and uses its `parser`,
`headers` and `url`, which are not documented, so pyproject.toml caps uvicorn's version.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import Awaitable, Iterator
from typing import Any

import httptools
import uvicorn
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from trunkline.server.node import Node

SHUTDOWN_SECONDS = 20


class Http1Only(HttpToolsProtocol):
    """Ignores an offer to upgrade the connection, such as Java's `Upgrade: h2c` (RFC 9110, 7.8).

    httptools treats everything after such a request's head as another protocol, which would lose
    the body. So the head is skipped, and then parsed again without its `Upgrade` header.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(_JoiningTransport(transport))  # type: ignore[arg-type]
        self.parser = _Parser(self)

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def head_without_offer(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":  # an upgrade in itself
            raise httptools.HttpParserError("This is not a proxy.")
        fields = b"".join(b"%b: %b\r\n" % each for each in self.headers if each[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, fields)


class _JoiningTransport:
    """Sends a response's head and body in one system call, where uvicorn would make two."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self._soon = asyncio.get_running_loop().call_soon
        self.is_closing = transport.is_closing  # called often, so it avoids the slow `__getattr__`

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if head := self._head:
            self._head = b""
            self._transport.writelines((head, data))
        elif data[:9] == b"HTTP/1.1 ":
            self._head = data
            self._soon(self._flush)  # for a response whose body comes later, or never
        else:
            self._transport.write(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")


class _Parser(httptools.HttpRequestParser):
    """Carries on as HTTP/1.1 after an offer to upgrade, with a new parser."""

    def __init__(self, protocol: Http1Only) -> None:
        super().__init__(protocol)
        self.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own parser
        self._protocol = protocol

    def feed_data(self, data: Any) -> None:
        parser = self
        while True:
            try:
                return httptools.HttpRequestParser.feed_data(parser, data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._protocol.head_without_offer() + data[upgrade.args[0] :]
                parser = self._protocol.parser = _Parser(self._protocol)


class Server(uvicorn.Server):
    """A uvicorn server that ends the node's open streams when it shuts down."""

    def __init__(self, node: Node) -> None:
        # No access log: some paths are secrets, and calls have the activity log.
        forwarded = ProxyHeadersMiddleware(node, os.environ.get("FORWARDED_ALLOW_IPS", "127.0.0.1"))  # type: ignore[arg-type]
        mcp = node.endpoints["mcp"]

        def app(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
            # `/mcp` has no use for the client's address, so its calls skip reading it.
            return (mcp if scope["path"] == "/mcp" else forwarded)(scope, receive, send)

        config = uvicorn.Config(
            app,
            proxy_headers=False,
            http=Http1Only,
            ws="none",
            lifespan="off",
            interface="asgi3",
            access_log=False,
            log_config=None,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        super().__init__(config)
        self._node = node

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._node.core.stopping.set()
        await super().shutdown(sockets)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn's handler would re-raise the signal before the node has closed
