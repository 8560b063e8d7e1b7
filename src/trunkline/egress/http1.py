"""HTTP/1.1 on one connection: write a request, and read its response within limits.

asyncio carries the bytes, httptools parses them and zlib decompresses. docs/architecture.md says
why this is not a ready-made client.
"""

import asyncio
import io
import re
import zlib
from base64 import b64encode
from collections.abc import Callable, Mapping
from functools import lru_cache
from importlib.metadata import version
from math import inf
from typing import Any, Self

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from multidict import CIMultiDict
from yarl import URL

from trunkline.egress.errors import Disconnected, EgressError, TooLarge
from trunkline.fairness import FREE_ANSWER, current_usage

MAX_ANSWER_BYTES = 32 * 2**20
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# These say where a request goes and how it is framed, so no caller may set them.
FRAMING_HEADERS = frozenset(
    {"host", "content-length", "transfer-encoding", "connection", "upgrade", "expect", "te"}
    | {"accept-encoding", "proxy-authorization", "user-agent"}
)
_USER_AGENT = f"User-Agent: Trunkline/{version('trunkline')}\r\n"
_MAX_HEADER_BYTES = 128 * 1024
_BUFFER_BYTES = 256 * 1024
_DRAIN_SECONDS = 1


def request_prefix(url: URL, proxy: URL | None) -> str:
    """Return the text after the method that is the same in every request to `url`."""
    target, login = url.raw_path_qs, ""
    if proxy and url.scheme == "http":  # https goes through a tunnel instead.
        target, login = f"{url.origin()}{target}", _proxy_login(proxy)
    host = f"Host: {url.host_port_subcomponent}\r\n"
    return f" {target} HTTP/1.1\r\n{host}{login}{_USER_AGENT}Accept-Encoding: gzip\r\n"


def encode_request(
    method: str, prefix: str, headers: Mapping[str, str], body: bytes | None
) -> bytes:
    template, values = _header_template(*headers), tuple(headers.values())
    if not "".join(values).isprintable():
        name = next(name for name, value in headers.items() if not value.isprintable())
        raise EgressError(f"The {name} header holds a line break or a hidden character.")
    head = method + prefix + template % values
    if body or method in ("POST", "PUT", "PATCH"):
        body = body or b""
        return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
    return f"{head}\r\n".encode()


def encode_connect(url: URL, proxy: URL) -> bytes:
    """Return the request that asks `proxy` for a tunnel to the host of `url`."""
    host, login = f"{url.host_subcomponent}:{url.port}", _proxy_login(proxy)
    return f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n{login}{_USER_AGENT}\r\n".encode()


def _proxy_login(proxy: URL) -> str:
    if not (proxy.user or proxy.password):
        return ""
    secret = b64encode(f"{proxy.user or ''}:{proxy.password or ''}".encode()).decode()
    return f"Proxy-Authorization: Basic {secret}\r\n"


@lru_cache(maxsize=1024)
def _header_template(*names: str) -> str:
    """Return these headers' lines, with a `%s` for each value. Framing headers are left out."""
    if not all(map(HEADER_NAME.fullmatch, names)):
        raise EgressError("A header's name holds a space, a colon or another character it cannot.")
    return "".join(
        "%.0s" if name.lower() in FRAMING_HEADERS else f"{name.replace('%', '%%')}: %s\r\n"
        for name in names
    )


class Connection(asyncio.Protocol):
    """Carries one exchange at a time. Bytes that answer no request close it."""

    transport: asyncio.Transport

    def __init__(self, host: str) -> None:
        self.host = host
        self.on_idle: Callable[[Connection], None] | None = None  # called after each response
        self.keep_alive = False
        self.is_written = False  # whether the latest request has been given to the transport
        self._loop = asyncio.get_running_loop()
        self._parser = self._new_parser()
        self._response: Response | None = None
        self._headers_only = False
        self._bytes_since_body = 0

    async def send(self, request: bytes, on_sent: Callable[[], None] | None = None) -> "Response":
        """Write a request, and return its response as soon as the headers have arrived.

        `on_sent` is called just before the write, and never if the connection closes first.
        """
        self.is_written = False
        if self.transport.is_closing():
            raise Disconnected(self.host)
        response = self._response = Response(self)
        self._headers_only = request.startswith((b"HEAD ", b"CONNECT "))
        # Requests that become ready together are written together. A system call between two of
        # them would evict the interpreter from the processor's caches, and wake the server twice.
        self._loop.call_soon(self._write, request, response, on_sent)
        try:
            while not response.status:
                await self.progress(response)
        except BaseException:
            response.close()
            raise
        return response

    def progress(self, response: "Response") -> asyncio.Future[None]:
        """Return a future that resolves when more of `response` has arrived, or none will."""
        if response is not self._response:
            raise Disconnected(self.host)
        response.waiter = self._loop.create_future()
        return response.waiter

    def close(self) -> None:
        response, self._response = self._response, None
        self.transport.abort()
        if response:
            response.wake()

    def _write(
        self, request: bytes, response: "Response", on_sent: Callable[[], None] | None
    ) -> None:
        is_cancelled = response.waiter and response.waiter.cancelled()
        if response is self._response and not (is_cancelled or self.transport.is_closing()):
            self.is_written = True
            if on_sent:
                on_sent()
            self.transport.write(request)

    # Called by asyncio.

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        response = self._response
        if response is None or not self.is_written:
            return self.close()
        self._bytes_since_body += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            return self.close()
        if response.complete:
            self._response, self._bytes_since_body = None, 0
            if self._headers_only:  # The parser still expects the body that the headers describe.
                self._parser = self._new_parser()
            if self.on_idle:
                self.on_idle(self)
        elif self._bytes_since_body > _MAX_HEADER_BYTES:
            self.close()
        elif response.buffered > _BUFFER_BYTES:
            self.transport.pause_reading()
        return response.wake()

    def eof_received(self) -> None:
        if (response := self._response) and response.status:
            # A body with no stated length ends where the connection does (RFC 9112, 6.3).
            chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
            response.complete = not chunked and "Content-Length" not in response.headers
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    # Called by the parser, which reports an exception raised here as HttpParserError.

    def on_header(self, name: bytes, value: bytes) -> None:
        response = self._unfinished()
        if not response.status:  # Trailers are dropped.
            text = value.strip().decode(errors="surrogateescape")
            response.headers.add(name.decode("latin-1"), text)

    def on_headers_complete(self) -> None:
        response, status = self._unfinished(), self._parser.get_status_code()
        if status < 200:  # An interim response; the real one follows.
            response.headers.clear()
        else:
            response.status, response.complete = status, self._headers_only
            self.keep_alive = self._parser.should_keep_alive()

    def on_body(self, data: bytes) -> None:
        response = self._unfinished()
        response.chunks.append(data)
        response.buffered += len(data)
        self._bytes_since_body = 0

    def on_message_complete(self) -> None:
        if self._response and self._response.status:
            self._response.complete = True

    def _unfinished(self) -> "Response":
        if self._response is None or self._response.complete:
            raise Disconnected(self.host)
        return self._response

    on_message_begin = _unfinished

    def _new_parser(self) -> HttpResponseParser:
        parser = HttpResponseParser(self)
        # Real servers make these slips. They endanger only a proxy that passes the bytes on.
        parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        return parser


class Response:
    """A response whose body is read on demand. Use it in a `with` block."""

    url = ""  # where it came from, after any redirects
    _inflater: "zlib._Decompress | None" = None
    _compressed = b""

    def __init__(self, connection: Connection) -> None:
        self.host = connection.host
        self.status = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.received = 0  # bytes of the body handed out so far, after decompression
        # The connection fills these in.
        self.chunks: list[bytes] = []
        self.buffered = 0
        self.complete = False
        self.waiter: asyncio.Future[None] | None = None
        self._connection = connection
        self._closed = False

    def wake(self) -> None:
        if self.waiter and not self.waiter.done():
            self.waiter.set_result(None)

    async def read(self, max_bytes: int = MAX_ANSWER_BYTES) -> bytes:
        size = self.received + self.buffered
        is_small = size <= max_bytes and size <= FREE_ANSWER
        if self.complete and is_small and "Content-Encoding" not in self.headers:
            self.received = size
            return self._take_buffered()
        body = io.BytesIO()  # unlike a bytearray, it hands over its bytes without a copy
        while chunk := await self.read_chunk(max_bytes):
            body.write(chunk)
        return body.getvalue()

    async def read_chunk(self, max_bytes: float = MAX_ANSWER_BYTES) -> bytes:
        """Return the next piece of the body, or b"" at its end. The limit is for all pieces."""
        encoding = self.headers.get("Content-Encoding")
        if encoding and encoding.lower() in ("gzip", "deflate"):
            chunk = await self._read_inflated()
        else:
            chunk = await self._read_raw()
        self.received += len(chunk)
        if self.received > max_bytes:
            raise TooLarge(self.host, int(max_bytes))
        if self.received > FREE_ANSWER and max_bytes < inf and (usage := current_usage.get()):
            # While this waits, the socket is not read, so the rest stays at the server.
            stated = "" if self._inflater else self.headers.get("Content-Length", "")
            length = int(stated) if stated.isdecimal() else 0
            await usage.admit_answer(length or self.received, int(min(length or inf, max_bytes)))
        return chunk

    async def _read_raw(self) -> bytes:
        while not (self.chunks or self.complete):
            await self._connection.progress(self)
        transport = self._connection.transport
        if self.buffered > _BUFFER_BYTES and not (self.complete or transport.is_closing()):
            transport.resume_reading()
        return self._take_buffered()

    def _take_buffered(self) -> bytes:
        data, self.chunks, self.buffered = b"".join(self.chunks), [], 0
        return data

    async def _read_inflated(self) -> bytes:
        """Decompress one buffer's worth, so that a small body cannot fill the memory at once."""
        while True:
            inflater = self._inflater
            if inflater:
                await asyncio.sleep(0)  # Input that is always ready would starve the loop.
            if inflater is None or inflater.eof:  # gzip allows several members in a row.
                self._compressed = self._compressed or await self._read_raw()
                if not self._compressed:
                    return b""
                has_header = self._compressed[0] == 0x1F or self._compressed[0] & 0x0F == 8
                inflater = self._inflater = zlib.decompressobj(47 if has_header else -15)
            try:
                chunk = inflater.decompress(self._compressed, _BUFFER_BYTES)
            except zlib.error:
                raise Disconnected(self.host) from None
            self._compressed = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if chunk:
                return chunk
            if not inflater.eof:
                self._compressed = await self._read_raw()
                if not self._compressed:
                    raise Disconnected(self.host)

    def close(self, *, nearly_over: bool = False) -> None:
        """Hang up on an unfinished body. One that is `nearly_over` gets a moment to finish."""
        if not (self.complete or self._closed):
            self._closed = True
            if nearly_over:
                asyncio.get_running_loop().call_later(_DRAIN_SECONDS, self._hang_up)
            else:
                self._hang_up()

    def _hang_up(self) -> None:
        if not self.complete:  # Once it is, the connection may be serving another request.
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
