"""MERGED (rewrite this docstring)

The bytes of an HTTP/1.1 request.
An answer whose body has yet to be read, always within a limit on its decompressed size.
"""

import asyncio
import re
from base64 import b64encode
from collections.abc import Mapping
from functools import lru_cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Self

from aiohttp import ClientError, StreamReader
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDictProxy
from yarl import URL

from trunkline.egress.errors import Disconnected, EgressError, TooLarge

_USER_AGENT = f"Trunkline/{version('trunkline')}"
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# These say where a request goes and how it is framed, so no caller chooses them.
FRAMING_HEADERS = frozenset(
    {"host", "content-length", "transfer-encoding", "connection", "upgrade", "expect", "te"}
    | {"accept-encoding", "proxy-authorization", "user-agent"}
)


def proxy_login(proxy: URL) -> dict[str, str]:
    if not (proxy.user or proxy.password):
        return {}
    secret = b64encode(f"{proxy.user or ''}:{proxy.password or ''}".encode()).decode()
    return {"Proxy-Authorization": f"Basic {secret}"}


def opening_lines(url: URL, proxy: URL | None) -> str:
    """All that follows the method and is the same for every request to `url`."""
    target, login = url.raw_path_qs, ""
    if proxy and url.scheme == "http":  # https goes through a tunnel instead.
        target = f"{url.origin()}{target}"
        login = "".join(f"{name}: {value}\r\n" for name, value in proxy_login(proxy).items())
    return (
        f" {target} HTTP/1.1\r\nHost: {url.host_port_subcomponent}\r\n{login}"
        f"User-Agent: {_USER_AGENT}\r\nAccept-Encoding: gzip\r\n"
    )


def frame(method: str, opening: str, headers: Mapping[str, str], body: bytes | None) -> bytes:
    head = method + opening
    for name, value in headers.items():
        if _is_callers(name):
            if not value.isprintable():
                raise EgressError(f"The {name} header holds a line break or a hidden character.")
            head += f"{name}: {value}\r\n"
    if body or method in ("POST", "PUT", "PATCH"):
        body = body or b""
        return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
    return f"{head}\r\n".encode()


@lru_cache(maxsize=1024)
def _is_callers(name: str) -> bool:
    if not HEADER_NAME.fullmatch(name):
        raise EgressError("A header's name holds a space, a colon or another character it cannot.")
    return name.lower() not in FRAMING_HEADERS


if TYPE_CHECKING:
    from trunkline.egress.client import Pool

MAX_ANSWER_BYTES = 32 * 2**20
_LONG_ANSWER_BYTES = 256 * 1024


class Response:
    """Use it in a `with` block, which gives the connection back."""

    __slots__ = ("_body", "_connection", "_pool", "headers", "received", "status", "url")

    def __init__(
        self,
        status: int,
        headers: CIMultiDictProxy[str],
        body: StreamReader,
        connection: Connection,
        pool: "Pool",
    ) -> None:
        self.status = status
        self.headers = headers
        self.url = ""  # Where it came from, after any redirects.
        self.received = 0
        self._body = body
        self._connection: Connection | None = connection
        self._pool = pool

    @property
    def host(self) -> str:
        return self._pool.host

    async def read_chunk(self, max_bytes: float = MAX_ANSWER_BYTES) -> bytes:
        """The next piece of the body, or nothing at its end. The limit is for all pieces."""
        if self.received > _LONG_ANSWER_BYTES:
            await asyncio.sleep(0)  # A compressed body is always ready, and would starve the loop.
        try:
            chunk = await self._body.readany()
        except (ClientError, HttpProcessingError, OSError, RuntimeError):
            raise Disconnected(self.host) from None
        self.received += len(chunk)
        if self.received > max_bytes:
            raise TooLarge(self.host, int(max_bytes))
        return chunk

    async def read(self, max_bytes: int = MAX_ANSWER_BYTES) -> bytes:
        first = await self.read_chunk(max_bytes)
        if self._body.at_eof():
            return first
        body = bytearray(first)
        while chunk := await self.read_chunk(max_bytes):
            body += chunk
        return bytes(body)

    def close(self, *, nearly_over: bool = False) -> None:
        """Hang up on an unfinished body, unless the caller knows that it is `nearly_over`."""
        connection, self._connection = self._connection, None
        if connection is None:
            return
        if self._body.is_eof():
            self._pool.release(connection)
        elif nearly_over:
            self._pool.release_at_end(connection, self._body)
        else:
            self._pool.discard(connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
