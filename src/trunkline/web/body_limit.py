"""Refuses a request body that is too large, before it has been read whole."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

MEGABYTE = 1024 * 1024


def limited(request: Request, megabytes: int) -> Request:
    too_large = HTTPException(413, f"That is more than {megabytes} MB. Send something smaller.")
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
