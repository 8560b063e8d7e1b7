"""Queue messages to a linked person, split into parts that a chat app accepts.

A message that cannot be delivered is held until the person next writes.
"""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import func, select

from trunkline.channels import links
from trunkline.channels.channel import Bounce
from trunkline.channels.tables import outbox
from trunkline.clock import DAY
from trunkline.identity import chat_links
from trunkline.identity.chat_links import Link
from trunkline.store import Tx, jobs, new_id
from trunkline.store.jobs import Job

# Telegram's limit, in UTF-16 code units. A part of this size also fits WhatsApp's limit.
LONGEST_PART = 4096


MOST_HELD = 20
BOUNCE_SECONDS = DAY


class PartState(StrEnum):
    WAITING = auto()
    HELD = auto()
    SENT = auto()  # kept in case it bounces


class Content(Struct, frozen=True):
    text: str
    connectors: tuple[str, ...] = ()  # the connectors whose content the text may hold
    url: str | None = None  # where it can also be read


class Part(NamedTuple):
    id: str
    message_id: str
    content: Content
    tries: int


def add(tx: Tx, link: Link, content: Content) -> None:
    last = tx.scalar(select(func.max(outbox.c.position)).filter_by(link_id=link.id)) or 0
    shared = {"link_id": link.id, "message_id": new_id(), "state": PartState.WAITING, "tries": 0}
    for position, text in enumerate(split(content.text), last + 1):
        part_id = new_id()
        sealed = tx.vault.seal(outbox.c.content, part_id, replace(content, text=text))
        tx.insert(outbox, [{"id": part_id, "position": position, "content": sealed, **shared}])
    links.wake(tx, link)


def message_person(tx: Tx, job: Job, channels: Iterable[str]) -> None:
    """Queue a task's message for each chat that its owner has linked."""
    content = Content(job.secret, tuple(job.payload["connectors"]), job.payload["url"])
    for channel in channels:
        links.lock(tx, channel)
    if not jobs.is_held(tx, job):
        return  # another node has taken the job over, and will queue the message
    for link in chat_links.of_person(tx, job.payload["person_id"]).values():
        add(tx, link, content)
    jobs.finish(tx, job)  # in the same commit, so that a crash cannot double the message


def next_part(tx: Tx, link: Link) -> Part | None:
    waiting = (
        select(outbox).filter_by(link_id=link.id, state=PartState.WAITING).order_by("position")
    )
    row = tx.first(waiting.limit(1))
    if row is None:
        return None
    content = tx.vault.open(outbox.c.content, row.id, row.content, Content)
    return Part(row.id, row.message_id, content, row.tries)


def note_sent(tx: Tx, part: Part, *, may_bounce: bool) -> None:
    if may_bounce:  # keep the part, and leave it HELD if it has already bounced
        _update(
            tx, {"id": part.id, "state": PartState.WAITING}, state=PartState.SENT, sent_at=tx.now
        )
    else:
        tx.execute(outbox.delete().filter_by(id=part.id))


def note_failure(tx: Tx, part: Part) -> None:
    _update(tx, {"id": part.id}, tries=part.tries + 1)


def withhold(tx: Tx, link: Link, part: Part, note: str) -> None:
    """Replace this part and the rest of its message with `note`."""
    rest = outbox.delete().filter_by(link_id=link.id, message_id=part.message_id)
    tx.execute(rest.where(outbox.c.id != part.id))
    _update(tx, {"id": part.id}, content=tx.vault.seal(outbox.c.content, part.id, Content(note)))


def hold(tx: Tx, link: Link, part: Part, reason: str) -> None:
    """Hold the rest of a message until the person writes, and drop the oldest past the limit."""
    links.lock(tx, link.channel)
    rest = {"link_id": link.id, "message_id": part.message_id, "state": PartState.WAITING}
    _update(tx, rest, state=PartState.HELD)
    too_old = _held_messages(tx, link)[:-MOST_HELD]
    tx.execute(outbox.delete().filter_by(link_id=link.id).where(outbox.c.message_id.in_(too_old)))
    chat_links.update(tx, link, held_because=reason, dropped=link.dropped + len(too_old))


def hold_bounced(tx: Tx, bounce: Bounce) -> None:
    link_id = tx.scalar(select(outbox.c.link_id).filter_by(id=bounce.part_id))
    if link := link_id and chat_links.get(tx, link_id):
        _update(tx, {"id": bounce.part_id}, state=PartState.HELD)
        chat_links.update(tx, link, held_because=bounce.reason)


def release(tx: Tx, link: Link) -> None:
    """Queue the held messages again, and tell the person how many were dropped."""
    _update(tx, {"link_id": link.id, "state": PartState.HELD}, state=PartState.WAITING)
    chat_links.update(tx, link, held_because=None, dropped=0)
    if link.dropped:
        note = f"Older messages that could not be delivered were dropped ({link.dropped})."
        add(tx, link, Content(f"{note} Every result is still under Tasks in Trunkline."))


def count_held(tx: Tx, link: Link) -> int:
    return len(_held_messages(tx, link))


def delete_sent(tx: Tx) -> None:
    sent = outbox.delete().filter_by(state=PartState.SENT)
    tx.execute(sent.where(outbox.c.sent_at < tx.now - BOUNCE_SECONDS))


def _held_messages(tx: Tx, link: Link) -> list[str]:
    held = select(outbox.c.message_id).filter_by(link_id=link.id, state=PartState.HELD)
    return list(tx.scalars(held.group_by("message_id").order_by(func.min(outbox.c.position))))


def _update(tx: Tx, which: dict[str, str], **values: Any) -> None:
    tx.execute(outbox.update().filter_by(**which).values(values))


def split(text: str) -> list[str]:
    """Split a long text into parts, each at the most natural break that fits."""
    parts, start = [], 0
    while start < len(text):
        # A surrogate pair that the limit would split is left for the next part.
        fitting = text[start : start + LONGEST_PART].encode("utf-16-le")[: 2 * LONGEST_PART]
        part = fitting.decode("utf-16-le", errors="ignore")
        if start + len(part) < len(text):
            part = _to_last_break(part)
        start += len(part)
        if part.strip():
            parts.append(part.strip("\n").rstrip())
    return parts


def _to_last_break(part: str) -> str:
    for separator in ("\n\n", "\n", " "):
        if (at := part.rfind(separator, len(part) // 2)) >= 0:
            return part[: at + len(separator)]
    return part
