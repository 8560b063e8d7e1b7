"""Slack's Socket Mode: open the WebSocket, read its envelopes, and acknowledge them.

See https://docs.slack.dev/apis/events-api/using-socket-mode.
"""

import asyncio
import contextlib
import html
import re
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec
from msgspec import Struct

from trunkline.channels.channel import Message, TryLater
from trunkline.egress import Egress, Reach
from trunkline.errors import Problem
from trunkline.identity.chat_links import Account

if TYPE_CHECKING:
    from websockets.asyncio.client import ClientConnection

Socket: TypeAlias = "ClientConnection"

HELLO_SECONDS = 15
_LINK = re.compile(r"<(?:mailto:|tel:)?([^<>|]*)(?:\|([^<>]*))?>")


class Envelope(Struct):
    type: str
    envelope_id: str = ""
    payload: dict[str, Any] = {}
    reason: str = ""  # of a disconnect
    connection_info: dict[str, Any] = {}  # of a hello


class _Attachment(Struct):
    text: str = ""
    is_share: bool = False


class _Event(Struct):
    type: str
    user: str
    ts: float
    channel_type: str = ""
    subtype: str = ""
    bot_id: str | None = None
    text: str = ""
    attachments: list[_Attachment] = []


class _Callback(Struct):
    event_id: str
    event: _Event


class _Command(Struct):
    trigger_id: str
    user_id: str
    command: str


async def connect(egress: Egress, url: str, reach: Reach) -> Socket:
    """Open the WebSocket at `url`, which holds a ticket and so is never shown."""
    from websockets.asyncio import client
    from websockets.exceptions import WebSocketException

    is_secure = url.startswith("wss://")
    tls = await asyncio.to_thread(egress.network.tls_context) if is_secure else None
    try:
        sock = await egress.open_socket(re.sub("^ws", "http", url), reach)
        return await client.connect(url, sock=sock, ssl=tls, proxy=None, close_timeout=2)
    except Problem as problem:
        raise TryLater(problem.message) from None
    except (OSError, ValueError, WebSocketException) as error:
        kind = type(error).__name__
        raise TryLater(f"The WebSocket to Slack could not be opened ({kind}).") from None


async def app_id_in_hello(socket: Socket) -> str | None:
    """Wait for Slack's greeting, and return the id of the app that the socket is for."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(HELLO_SECONDS):
            if (hello := await next_envelope(socket)) and hello.type == "hello":
                return hello.connection_info.get("app_id")
    raise TryLater("Slack opened the WebSocket, but sent no greeting.")


async def next_envelope(socket: Socket) -> Envelope | None:
    """Return the next envelope, or None when Slack ends the socket, as it does every few hours."""
    from websockets.exceptions import ConnectionClosed

    while True:
        try:
            envelope = msgspec.json.decode(await socket.recv(), type=Envelope)
        except ConnectionClosed:
            return None
        except msgspec.DecodeError:
            continue
        if envelope.reason == "link_disabled":
            raise TryLater("Socket Mode is off for this Slack app. Turn it on in its settings.")
        return None if envelope.type == "disconnect" else envelope


async def acknowledge(socket: Socket, envelope: Envelope) -> None:
    from websockets.exceptions import ConnectionClosed

    if envelope.envelope_id:
        # If the socket has closed, Slack resends the envelope, and `intake` drops the repeat.
        with contextlib.suppress(ConnectionClosed):
            await socket.send(msgspec.json.encode({"envelope_id": envelope.envelope_id}).decode())


def message_in(envelope: Envelope, team_id: str, now: float) -> Message | None:
    """Return the envelope's slash command or direct message, if it is from our Slack workspace."""
    if envelope.payload.get("team_id") != team_id:
        return None
    with contextlib.suppress(msgspec.ValidationError):  # such as an edit, which has no `user`
        if envelope.type == "slash_commands":
            typed = msgspec.convert(envelope.payload, _Command)
            account = Account(typed.user_id, typed.user_id)
            return Message(id=typed.trigger_id, account=account, sent_at=now, text=typed.command)
        if envelope.type == "events_api":
            return _to_message(msgspec.convert(envelope.payload, _Callback, strict=False))
    return None


def _to_message(callback: _Callback) -> Message | None:
    event = callback.event
    is_direct = (event.type, event.channel_type) == ("message", "im")
    if not is_direct or event.bot_id or event.subtype not in ("", "file_share"):
        return None
    shared = [attachment.text for attachment in event.attachments if attachment.is_share]
    return Message(
        id=callback.event_id,
        account=Account(event.user, event.user),
        sent_at=event.ts,
        text=_as_typed("\n\n".join(filter(None, [event.text, *shared]))),
        forwarded=bool(shared),
    )


def _as_typed(text: str) -> str:
    """Undo the markup that Slack puts around addresses, and its escapes."""

    def plain(link: re.Match[str]) -> str:
        target, label = link[1], link[2]
        if not label or label in (target, target.partition("://")[2]):
            return label or target
        return f"{label} ({target})"

    return html.unescape(_LINK.sub(plain, text))
