"""Read, authenticate and answer one HTTP request to `/mcp`.

The response is plain JSON, unless a message has to go out before the result. Then it becomes a
stream of server-sent events.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from math import inf
from urllib.parse import quote, urlsplit

from msgspec.structs import replace
from starlette.types import Receive, Scope, Send

from trunkline.calls import CallerContext
from trunkline.calls.call import Listener
from trunkline.core import Core
from trunkline.egress.guard import LOOPBACK_NAMES
from trunkline.fairness import Busy, Usage, take_turn
from trunkline.protocol import Json, encode_json, sse_event
from trunkline.protocol.bodies import (
    MEGABYTE,
    PIECE,
    SMALL_BODY,
    BodyCutShort,
    BodyTooLarge,
    lingering,
    make_room,
    paced,
    read_body,
)

LARGEST_BODY = 10 * MEGABYTE
MOST_QUEUED = 1000
KEEP_ALIVE_SECONDS = 25
Headers = Sequence[tuple[bytes, bytes]]

_JSON = (b"content-type", b"application/json")
_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class HttpError(Exception):
    def __init__(self, status: int, message: str, headers: Headers = ()) -> None:
        self.status, self.message, self.headers = status, message, headers


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.scope = scope
        self.connector: str | None = scope["path"][len("/mcp/") :].rstrip("/").lower() or None
        self.session = self.headers.get(b"mcp-session-id")
        self.reply_headers: Headers = ()
        self.listener = Listener(inf)
        self.usage: Usage | None = None
        self._replied = self._has_parts = False
        self._receive, self._send = receive, send
        self._queue: deque[bytes] | None = None
        self._pump: asyncio.Task[None] | None = None

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode("latin-1")

    def bearer(self) -> str:
        scheme, _, token = self.headers.get(b"authorization", b"").partition(b" ")
        return token.strip().decode("latin-1") if scheme.lower() == b"bearer" else ""

    @property
    def can_stream(self) -> bool:
        return b"text/event-stream" in self.headers.get(b"accept", b"")

    @property
    def is_streaming(self) -> bool:
        return self._pump is not None

    @property
    def is_small(self) -> bool:
        """Whether the declared body is small enough to read without reserving memory for it."""
        stated = int(self.headers.get(b"content-length", 0))
        return stated <= SMALL_BODY and b"transfer-encoding" not in self.headers

    async def small_body(self) -> bytes:
        chunks = []
        while (message := await self._receive())["type"] != "http.disconnect":
            chunks.append(message.get("body", b""))
            if not message.get("more_body"):
                return b"".join(chunks)
        raise HttpError(400, BodyCutShort().message)

    async def large_body(self, usage: Usage) -> bytes:
        try:
            await make_room(self.scope, usage, LARGEST_BODY)
            return await read_body(self.scope, self._receive, LARGEST_BODY)
        except BodyTooLarge as problem:
            self._send = lingering(self._receive, self._send)
            raise HttpError(413, problem.message) from None
        except Busy:
            self._send = lingering(self._receive, self._send)
            raise
        except BodyCutShort as problem:
            raise HttpError(400, problem.message) from None

    async def disconnected(self) -> None:
        """Return when the client has closed the connection."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    def send_event(self, message: Json) -> None:
        """Queue a message ahead of the reply. If the queue is full, the oldest is dropped."""
        self._push(sse_event(encode_json({"jsonrpc": "2.0", **message})))

    def keep_alive(self) -> None:
        self._push(b": keep-alive\n\n")

    async def reply_in_part(self, encoded: bytes) -> None:
        """Send one of a batch's replies now. `reply` then sends the list of the rest."""
        if not self._has_parts:
            self._send, self._replied = paced(self._send), True
            await self._send({"type": "http.response.start", "status": 200, "headers": [_JSON]})
        for piece in (b"," if self._has_parts else b"[", encoded):
            await self._send({"type": "http.response.body", "body": piece, "more_body": True})
        self._has_parts = True

    async def reply(self, status: int, message: object = None, headers: Headers = ()) -> None:
        # Drop later events: a call held open for an elicitation may still report progress.
        self._replied = True
        if self.usage and self.usage.held:
            await take_turn()
        body = b"" if message is None else encode_json(message)
        if self._has_parts:
            # A message that is not a list is a single error.
            others = body[1:-1] if isinstance(message, list) else body
            rest = b",%b]" % others if others else b"]"
            await self._send({"type": "http.response.body", "body": rest})
            return
        if len(body) > PIECE:
            self._send = paced(self._send)
        if self._pump:
            await self._pump
            await self._send({"type": "http.response.body", "body": body and sse_event(body)})
            return
        sent = [(b"content-length", b"%d" % len(body)), *self.reply_headers, *headers]
        if body:
            sent.append(_JSON)
        await self._send({"type": "http.response.start", "status": status, "headers": sent})
        await self._send({"type": "http.response.body", "body": body})

    def _push(self, data: bytes) -> None:
        if self._replied:
            return
        if self._queue is None:
            self._queue = deque(maxlen=MOST_QUEUED)
        self._queue.append(data)
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._drain(self._queue, opens=self._pump is None))

    async def _drain(self, queue: deque[bytes], *, opens: bool) -> None:
        if opens:
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM})
        while queue:
            event = {"type": "http.response.body", "body": queue.popleft(), "more_body": True}
            await self._send(event)


async def authenticate(core: Core, exchange: Exchange) -> CallerContext:
    """Load the caller whose token is live for this address, and refuse cross-site requests."""
    token, connector = exchange.bearer(), exchange.connector
    context = await core.pipeline.authenticate(token) if token else None
    system = context.settings if context else await core.settings()
    origin = exchange.header(b"origin")
    if origin is not None and not _is_own_origin(origin, system.public_url):
        raise HttpError(403, "Requests from other sites' pages are refused.")
    if context is None or context.caller.only_connector not in (None, connector):
        raise _unauthorized(system.public_url, exchange.scope["path"], had_token=bool(token))
    context.listener = exchange.listener
    if connector:
        context.caller = replace(context.caller, only_connector=connector)
    return context


def _is_own_origin(origin: str, public_url: str) -> bool:
    """Tell whether `origin` is ours. A page that uses DNS rebinding still sends its own name."""
    try:
        hosts = urlsplit(origin).hostname, urlsplit(public_url).hostname
    except ValueError:
        return False
    return origin == public_url or all(host in LOOPBACK_NAMES for host in hosts)


def _unauthorized(public_url: str, path: str, *, had_token: bool) -> HttpError:
    metadata = f"{public_url}/.well-known/oauth-protected-resource{quote(path)}"
    challenge = f'Bearer resource_metadata="{metadata}"'
    message = "Sign in, or send a token from Settings › MCP clients as `Authorization: Bearer`."
    if had_token:
        challenge += ', error="invalid_token"'
        message = "The token is wrong, expired, revoked, or for another address. " + message
    return HttpError(401, message, [(b"www-authenticate", challenge.encode())])
