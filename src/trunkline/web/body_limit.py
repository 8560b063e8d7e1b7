"""Refuse an oversized request body before it is read whole, in a way that the client can see."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trunkline.protocol.bodies import lingering

MEGABYTE = 1024 * 1024


def limited(request: Request, megabytes: int) -> Request:
    """Return the request, wrapped so that reading more than `megabytes` raises a 413."""
    too_large = HTTPException(413, f"That is more than {megabytes} MB in all. Send less.")
    room = megabytes * MEGABYTE
    if int(request.headers.get("content-length", 0)) > room:
        raise too_large

    async def receive() -> Message:
        nonlocal room
        message = await request.receive()
        room -= len(message.get("body", b""))
        if room < 0:
            raise too_large
        return message

    return Request(request.scope, receive)


class Lingering:
    """Middleware that drains the unread request body when the response is sent early.

    Closing with unread data resets the connection, so the client would never see a 413 or a
    redirect to the sign-in page.
    """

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
            is_early = unread and not message.get("more_body")
            await (lingering(receive, send) if is_early else send)(message)

        await self.app(scope, read, answer)
