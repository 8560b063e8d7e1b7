"""Receive what the chat apps deliver: verify it, drop repeats, and queue it for an answer.

Only a linked person's message is queued, so a stranger's never reaches the model.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import func, select
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from trunkline.channels import links, outbox
from trunkline.channels.channel import (
    PATH,
    Bounce,
    Channel,
    Message,
    Rejected,
    Setup,
    Throttled,
    TryLater,
    note_message,
    note_trouble,
)
from trunkline.channels.outbox import Content
from trunkline.channels.tables import counters, inbox
from trunkline.clock import HOUR
from trunkline.errors import Unavailable
from trunkline.identity import accounts, chat_links
from trunkline.identity.chat_links import Account, Link
from trunkline.policy import Surface
from trunkline.protocol.bodies import BodyCutShort, BodyTooLarge, lingering, read_body
from trunkline.store import Tx, jobs, new_id
from trunkline.store.jobs import Job, Retry

MOST_WAITING = 20
TELL_STRANGER = "channel.tell_stranger"  # a job kind
REDELIVERY_SECONDS = 8 * 24 * HOUR  # WhatsApp repeats a delivery for up to seven days
GUESSES_AN_HOUR = 5
STARTS_A_MINUTE = 5
HOW_TO_LINK = "Get a code in Trunkline under Settings > Chat apps, and send it here."
HELP = (
    "Ask me about the services that you have connected. I can only read here.\n"
    "/new starts a new conversation, and /unlink ends the link."
)
LARGEST_BODY = 3 * 2**20  # WhatsApp's own limit


class ChannelEndpoint:
    """The ASGI app at `/channels/<name>`. It commits a delivery before acknowledging it."""

    def __init__(self, channels: Mapping[str, Channel[Any]]) -> None:
        self._channels = channels

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._accept(Request(scope, receive))
        except BodyCutShort:
            return
        except BodyTooLarge as problem:
            response = _plain(413, problem.message)
            send = lingering(receive, send)
        except Unavailable as problem:
            response = _plain(503, problem.message)
        await response(scope, receive, send)

    async def _accept(self, request: Request) -> Response:
        channel = self._channels.get(request.scope["path"].removeprefix(f"/{PATH}/").rstrip("/"))
        setup = await channel.saved() if channel else None
        if channel is None or setup is None:
            return _plain(404, "No such channel is set up.")
        if request.method != "POST":
            answer = channel.challenge(request.query_params)
            return _plain(403, "Not verified.") if answer is None else _plain(200, answer)
        body = await read_body(request.scope, request.receive, LARGEST_BODY)
        if not channel.is_authentic(setup, request.headers, body):
            return _plain(403, "Not verified.")
        try:
            items = channel.read(setup, body)
        except msgspec.DecodeError:
            return _plain(400, f"This is not a delivery from {channel.name}.")
        if items:
            await channel.core.db.write(receive, channel, setup, items)
        return _plain(200, "")


def _plain(status: int, text: str) -> Response:
    return PlainTextResponse(text, status, {"X-Content-Type-Options": "nosniff"})


def receive(tx: Tx, channel: Channel[Any], setup: Setup, items: list[Message | Bounce]) -> None:
    """Handle each item of a verified delivery, unless it has been handled before."""
    surface = channel.surface
    links.lock(tx, surface)
    for item in items:
        if _count(tx, "delivery", setup.bot_id, item.id, lasting=REDELIVERY_SECONDS) > 1:
            continue
        if isinstance(item, Bounce):
            outbox.hold_bounced(tx, item)
            if item.for_everyone:
                note_trouble(tx, surface, item.reason)
            continue
        note_message(tx, surface)
        if link := _link_of(tx, surface, item):
            _from_person(tx, link, item)
        else:
            _from_stranger(tx, surface, item)


def command_in(message: Message) -> str | None:
    """Return the message, normalized, if it starts with a slash and was not forwarded.

    Words after the first are kept, so `/gmail any news?` equals no command and goes to the model.
    """
    text = message.text.strip().lower().partition("@")[0]
    return text if text.startswith("/") and not message.forwarded else None


def asks_for_help(message: Message) -> bool:
    """Whether the message is `/help`, or the `/start` that a channel's Start button sends."""
    command = command_in(message) or ""
    return command == "/help" or command.split()[:1] == ["/start"]


def _link_of(tx: Tx, channel: Surface, message: Message) -> Link | None:
    known = (
        chat_links.of_account(tx, channel, id)
        for id in (message.account.id, message.former_id)
        if id
    )
    return next(filter(None, known), None)


def _from_person(tx: Tx, link: Link, message: Message) -> None:
    if command_in(message) == "/unlink":
        links.unlink(tx, link.channel, link.person_id)
        _tell(tx, link.channel, message.account, "This chat is no longer linked.")
        return
    chat_links.note_message(tx, link, message.account, message.sent_at)
    outbox.release(tx, link)
    if chat_links.code_in(message.text, introduced=True):
        owner = accounts.get(tx, link.person_id).label
        note = f"This chat is already linked to {owner}. To change that, send /unlink first."
        outbox.add(tx, link, Content(note))
    elif not _enqueue(tx, link, message) and _count(tx, "full", link.id, lasting=60) == 1:
        note = f"{MOST_WAITING} of your messages are waiting, so I am skipping new ones."
        outbox.add(tx, link, Content(f"{note} Send them again once I have caught up."))


def _from_stranger(tx: Tx, channel: Surface, message: Message) -> None:
    account = message.account
    code = chat_links.code_in(message.text)
    # Reply to /start and /help even within an hour of the last greeting, up to a rate limit.
    expects_reply = (
        asks_for_help(message)
        and _count(tx, "start", channel, account.id, lasting=60) <= STARTS_A_MINUTE
    )
    if code is None:
        if _count(tx, "greeting", channel, account.id, lasting=HOUR) == 1 or expects_reply:
            _tell(tx, channel, account, f"This assistant is private. {HOW_TO_LINK}")
        return
    guesses = _count(tx, "guess", channel, account.id, lasting=HOUR)
    if guesses > GUESSES_AN_HOUR:
        if guesses == GUESSES_AN_HOUR + 1 or expects_reply:
            _tell(tx, channel, account, "That is too many codes. Try again in an hour.")
        return
    person_id = chat_links.redeem_code(tx, channel, code)
    person = accounts.get(tx, person_id) if person_id else None
    if person and person.active:
        link = links.add(tx, channel, person.id, account)
        outbox.add(tx, link, Content(f"This chat is now linked to {person.label}.\n\n{HELP}"))
    else:
        _tell(tx, channel, account, f"That code is wrong, used or expired. {HOW_TO_LINK}")


def _tell(tx: Tx, channel: Surface, account: Account, text: str) -> None:
    jobs.enqueue(tx, TELL_STRANGER, {"channel": channel, "text": text}, secret=account.id)


async def tell_stranger(channels: Mapping[str, Channel[Any]], job: Job) -> None:
    """Send a fixed text to an account that has no link, and so no outbox."""
    channel = channels[job.payload["channel"]]
    if setup := await channel.saved():
        try:
            with contextlib.suppress(Rejected):
                await channel.send(setup, Account(job.secret, ""), job.payload["text"])
        except TryLater as later:
            raise Retry(later.seconds if isinstance(later, Throttled) else None) from None


class QueuedMessage(NamedTuple):
    id: str
    message: Message
    tries: int


def _enqueue(tx: Tx, link: Link, message: Message) -> bool:
    """Queue a message for an answer. Return False if the link's queue is full."""
    totals = select(func.count(), func.max(inbox.c.position)).filter_by(link_id=link.id)
    waiting, last = tx.first(totals)
    if waiting >= MOST_WAITING:
        return False
    row_id = new_id()
    sealed = tx.vault.seal(inbox.c.message, row_id, message)
    place = {"link_id": link.id, "sent_at": message.sent_at, "position": (last or 0) + 1}
    tx.insert(inbox, [{"id": row_id, "message": sealed, "tries": 0, **place}])
    links.wake(tx, link)
    return True


def next_message(tx: Tx, link: Link) -> QueuedMessage | None:
    """Return the queued message with the earliest send time, and count one more try for it."""
    waiting = select(inbox).filter_by(link_id=link.id).order_by("sent_at", "position")
    row = tx.first(waiting.limit(1))
    if row is None:
        return None
    tx.execute(inbox.update().filter_by(id=row.id).values(tries=row.tries + 1))
    message = tx.vault.open(inbox.c.message, row.id, row.message, Message)
    return QueuedMessage(row.id, message, row.tries + 1)


def finish_message(tx: Tx, queued: QueuedMessage) -> bool:
    """Remove an answered message. Return False if another node or an unlink already removed it."""
    return tx.execute(inbox.delete().filter_by(id=queued.id)).rowcount > 0


def _count(tx: Tx, *about: str, lasting: float) -> int:
    """Increment a counter that all nodes share, and return its new value.

    The counter expires `lasting` seconds after its first increment. The caller must hold the
    channel's lock.
    """
    key = tx.vault.fingerprint(about)
    row = tx.first(select(counters).where(counters.c.key == key, counters.c.expires_at > tx.now))
    times, expires_at = (row.times + 1, row.expires_at) if row else (1, tx.now + lasting)
    tx.upsert(counters, key=key, times=times, expires_at=expires_at)
    return int(times)


def delete_expired(tx: Tx) -> None:
    chat_links.delete_expired_codes(tx)
    tx.execute(counters.delete().where(counters.c.expires_at <= tx.now))
    outbox.delete_sent(tx)
