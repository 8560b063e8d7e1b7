"""Bound the memory that HTTP bodies take, for every interface that reads or sends a large one.

An interface only chooses the limit, and the form in which it reports `BodyTooLarge`.
"""

import asyncio
import contextlib
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trunkline.errors import Problem
from trunkline.fairness import Usage

MEGABYTE = 1 << 20
LINGER_SECONDS = 2
SMALL_BODY = 100_000
PIECE = 256 << 10
UNREAD_SECONDS = 30


class BodyTooLarge(Problem):
    def __init__(self, limit: int) -> None:
        size = f"{limit >> 20} MB" if limit >> 20 else f"{limit >> 10} KB"
        super().__init__(f"A request here can be at most {size}.")


class BodyCutShort(Problem):
    def __init__(self) -> None:
        super().__init__("The request ended before its body did.")


def is_small(scope: Scope) -> bool:
    """Tell whether the body is small enough to read before its sender is authenticated."""
    headers = dict(scope["headers"])
    stated = int(headers.get(b"content-length", 0))
    return stated <= SMALL_BODY and b"transfer-encoding" not in headers


async def make_room(scope: Scope, usage: Usage, limit: int) -> None:
    """Wait until the node's memory budget has room for this request's body."""
    stated = int(dict(scope["headers"]).get(b"content-length", limit))
    if stated <= limit:  # a longer body is refused without being read
        await usage.admit_request(stated)


def paced(send: Send) -> Send:
    """Wrap `send` to pass a large body on only as fast as the client reads it.

    The server would otherwise buffer it whole, outside the memory budget. A client that stops
    reading is given up on: the response is left unfinished, which closes the connection.
    """
    is_abandoned = False

    async def send_in_pieces(message: Message) -> None:
        nonlocal is_abandoned
        body = message.get("body", b"")
        if is_abandoned:
            return
        try:
            while len(body) > PIECE:
                body = memoryview(body)
                async with asyncio.timeout(UNREAD_SECONDS):
                    await send({**message, "body": bytes(body[:PIECE]), "more_body": True})
                await asyncio.sleep(0)
                body = body[PIECE:]
            async with asyncio.timeout(UNREAD_SECONDS):
                await send({**message, "body": bytes(body)} if body else message)
        except TimeoutError:
            is_abandoned = True

    return send_in_pieces


def limited(
    scope: Scope, receive: Receive, limit: int, error: Callable[[int], Exception] = BodyTooLarge
) -> Receive:
    """Wrap `receive` to raise `error(limit)` past the limit, or now if that length is declared."""
    if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
        raise error(limit)
    room = limit

    async def receive_within_limit() -> Message:
        nonlocal room
        message = await receive()
        if (room := room - len(message.get("body", b""))) < 0:
            raise error(limit)
        return message

    return receive_within_limit


async def read_body(scope: Scope, receive: Receive, limit: int) -> bytes:
    receive, chunks = limited(scope, receive, limit), []
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise BodyCutShort
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)


def lingering(receive: Receive, send: Send) -> Send:
    """Wrap `send` for a response that refuses a body, and then closes the connection.

    The response goes at once, and the rest of the request is discarded for a moment, because
    closing with unread data would reset the connection and lose the response (RFC 9112, 9.6).
    """

    async def send_and_discard(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = [*message["headers"], (b"connection", b"close")]
            return await send({**message, "headers": headers})
        await send({**message, "more_body": True})
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        return await send({"type": "http.response.body"})

    return send_and_discard


class Lingering:
    """Middleware that applies `lingering` to any response sent before the request body is read."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread = scope["method"] not in ("GET", "HEAD")

        async def read() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def answer(message: Message) -> None:
            is_last = message["type"] == "http.response.body" and not message.get("more_body")
            await (lingering(receive, send) if unread and is_last else send)(message)

        await self.app(scope, read, answer)
