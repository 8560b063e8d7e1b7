"""Stored events: adding, reading and forgetting them."""

from collections.abc import Collection, Sequence

from msgspec import Struct
from sqlalchemy import ColumnElement, select

from trunkline.automations.events.content import Content
from trunkline.automations.events.inboxes import Source
from trunkline.automations.events.tables import events
from trunkline.store import Tx, as_struct


class Event(Struct, frozen=True, kw_only=True):
    id: str
    inbox_id: str
    connector_id: str
    person_id: str | None
    received_at: float
    size: int
    content: Content
    signed_digest: str | None = None


def add(tx: Tx, posted: Sequence[Event]) -> list[Event]:
    """Stores and returns the events whose id and signed digest are both new."""
    by_id = {event.id: event for event in reversed(posted)}
    rows = [
        {
            "id": event.id,
            "inbox_id": event.inbox_id,
            "connector_id": event.connector_id,
            "person_id": event.person_id,
            "received_at": event.received_at,
            "size": event.size,
            "content": tx.vault.seal(events.c.content, event.id, event.content),
            "signed_digest": event.signed_digest,
        }
        # In one order on every node, so that two with the same repeats cannot deadlock.
        for _, event in sorted(by_id.items())
    ]
    return [by_id[event_id] for event_id in tx.insert_all_new(events, rows)]


def stored_ids(tx: Tx, ids: Collection[str]) -> set[str]:
    return set(tx.scalars(select(events.c.id).where(events.c.id.in_(ids)))) if ids else set()


def where(
    tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None, offset: int | None = None
) -> list[Event]:
    """Newest first."""
    query = select(events).where(*conditions).order_by(events.c.received_at.desc())
    return [
        as_struct(row, Event, content=tx.vault.open(events.c.content, row.id, row.content, Content))
        for row in tx.all(query.limit(limit).offset(offset))
    ]


def recent(tx: Tx, source: Source, limit: int = 20, offset: int = 0) -> list[Event]:
    return where(tx, events.c.inbox_id == source.inbox_id, limit=limit, offset=offset)
