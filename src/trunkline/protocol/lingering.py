"""Lets a client that is still sending read the refusal of its body."""

import asyncio
import contextlib

from starlette.types import Message, Receive, Send

LINGER_SECONDS = 2


def lingering(receive: Receive, send: Send) -> Send:
    """The reply goes at once, but closing on unread data would reset it (RFC 9112, 9.6)."""

    async def send_and_discard(message: Message) -> None:
        if message["type"] != "http.response.body":
            return await send(message)
        await send({**message, "more_body": True})
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        return await send({"type": "http.response.body"})

    return send_and_discard
