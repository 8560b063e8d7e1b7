"""Manage the secret URLs that services post events to, and store those events.

An inbox is one such URL with its settings. Only a hash of the URL's secret is stored, so the URL
can be replaced but never shown again.
"""

from collections.abc import Awaitable, Collection, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct
from sqlalchemy import Column, ColumnElement, select

from trunkline import settings
from trunkline.automations.senders import Signature, checked_signature
from trunkline.automations.tables import delivery_rows, event_rows, inbox_rows
from trunkline.clock import DAY
from trunkline.connections import Connection, connections
from trunkline.connectors import Connector, connectors
from trunkline.core import Core
from trunkline.errors import NotFound, Problem
from trunkline.identity import Person, audit
from trunkline.store import Cache, Tx, as_struct
from trunkline.vault import digest, new_secret

SCOPE = "event_inboxes"
PATH = "events"
SHARED_PER_MINUTE = 120_000
OWN_PER_MINUTE = 600
MOST_PER_MINUTE = 10_000_000
DELETE_BATCH = 1000


class Content(msgspec.Struct, frozen=True):
    """An event's body, which is external data. A form is held as the JSON of its fields."""

    format: Literal["json", "form", "text"]
    text: str
    kind: str | None = None  # the sender's name for what happened, where a header gives it

    @property
    def value(self) -> msgspec.Raw | str:
        """The body for embedding in JSON, with numbers and key order exactly as they came."""
        return self.text if self.format == "text" else msgspec.Raw(self.text)


class Event(Struct, frozen=True, kw_only=True):
    id: str
    inbox_id: str
    connector_id: str
    person_id: str | None
    received_at: float
    size: int
    content: Content
    signed_digest: str | None = None


class Source(Struct, frozen=True):
    """The connector or connection that an event URL belongs to.

    Get one from `of_connector` or `of_connection`, which check who may manage it.
    """

    connector: Connector
    connection: Connection | None = None

    @property
    def person_id(self) -> str | None:
        return self.connection.person_id if self.connection else None

    @property
    def inbox_id(self) -> str:
        return self.connection.slot_id if self.connection else f"connector:{self.connector.id}"


class Inbox(Struct, frozen=True, kw_only=True):
    id: str
    digest: str
    connector_id: str
    person_id: str | None
    signature: Signature | None
    per_minute: int
    created_at: float


def of_connector(tx: Tx, connector_id: str) -> Source:
    """Return the source that an admin manages. Its events reach everyone with the connector."""
    connector = connectors.named(tx, connector_id)
    if connector.owner_id:
        raise Problem(f"{connector.id} is a personal connector, so its events are its owner's.")
    return Source(connector)


def of_connection(tx: Tx, person: Person, connection_id: str) -> Source:
    """Return the source of a person's own connection. Its events reach only them."""
    connection = connections.get(tx, connection_id)
    connector = connectors.get(tx, connection.connector_id)
    if connection.person_id != person.id or not connector.granted_to(person):
        raise NotFound("There is no such connection.")
    return Source(connector, connection)


def find_inbox(tx: Tx, source: Source) -> Inbox | None:
    row = tx.first(select(inbox_rows).filter_by(id=source.inbox_id))
    return _inbox(tx, row) if row else None


def connectors_with_url(tx: Tx, person_id: str) -> set[str]:
    """Return the connectors that have a URL for everyone, or one of this person's own."""
    theirs = inbox_rows.c.person_id.is_(None) | (inbox_rows.c.person_id == person_id)
    return set(tx.scalars(select(inbox_rows.c.connector_id).where(theirs)))


def cached_inboxes(cache: Cache) -> Awaitable[dict[str, Inbox]]:
    """Return the inboxes by the digest of their URL.

    An inbox that was deleted with its connection may stay cached, so `intake.commit` checks again.
    """
    return cache.get(SCOPE, _by_digest)


def new_url(tx: Tx, source: Source) -> str:
    """Make the URL, or replace it and keep the inbox's other settings."""
    secret = new_secret()
    fresh = {"digest": digest(secret), "created_at": tx.now}
    added = tx.insert_new(
        inbox_rows,
        id=source.inbox_id,
        connector_id=source.connector.id,
        slot_id=source.connection and source.connection.slot_id,
        person_id=source.person_id,
        per_minute=OWN_PER_MINUTE if source.person_id else SHARED_PER_MINUTE,
        **fresh,
    )
    _update(tx, source, "made the event URL of" if added else "replaced the event URL of", **fresh)
    return f"{settings.read(tx).public_url}/{PATH}/{secret}"


def remove_url(tx: Tx, source: Source) -> None:
    if tx.execute(inbox_rows.delete().filter_by(id=source.inbox_id)).rowcount:
        _changed(tx, source, "removed the event URL of")


def set_signature(
    tx: Tx, source: Source, scheme: str | None, secret: str = "", header: str = ""
) -> None:
    """Set the signature check. No `scheme` turns it off; an empty `secret` keeps the old one."""
    inbox, sealed = find_inbox(tx, source), None
    if scheme:
        kept = inbox.signature.secret if inbox and inbox.signature else ""
        signature = checked_signature(scheme, secret.strip() or kept, header)
        sealed = tx.vault.seal(inbox_rows.c.signature, source.inbox_id, signature)
    verb = "set" if scheme else "turned off"
    _update(tx, source, f"{verb} the signature check for events of", signature=sealed)


def set_rate(tx: Tx, source: Source, per_minute: int) -> None:
    most = OWN_PER_MINUTE if source.person_id else MOST_PER_MINUTE
    if not 1 <= per_minute <= most:
        raise Problem(f"Enter a number from 1 to {most}.", field="per_minute")
    _update(tx, source, "set the rate limit for events of", per_minute=per_minute)


def _update(tx: Tx, source: Source, action: str, **values: Any) -> None:
    if not tx.execute(inbox_rows.update().filter_by(id=source.inbox_id).values(values)).rowcount:
        raise NotFound("There is no event URL here yet. Create one first.")
    _changed(tx, source, action)


def _changed(tx: Tx, source: Source, action: str) -> None:
    tx.touch(SCOPE)
    if source.person_id is None:
        audit.record(tx, action, source.connector.id)


def _by_digest(tx: Tx) -> dict[str, Inbox]:
    return {row.digest: _inbox(tx, row) for row in tx.all(select(inbox_rows))}


def _inbox(tx: Tx, row: Any) -> Inbox:
    sealed = row.signature
    signature = sealed and tx.vault.open(inbox_rows.c.signature, row.id, sealed, Signature)
    return as_struct(row, Inbox, signature=signature)


def add(tx: Tx, posted: Sequence[Event]) -> list[Event]:
    """Store and return the events whose id and signed digest are both new."""
    by_id = {event.id: event for event in reversed(posted)}
    rows = [
        {
            "id": event.id,
            "inbox_id": event.inbox_id,
            "connector_id": event.connector_id,
            "person_id": event.person_id,
            "received_at": event.received_at,
            "size": event.size,
            "content": tx.vault.seal(event_rows.c.content, event.id, event.content),
            "signed_digest": event.signed_digest,
        }
        # Insert in id order, so that two nodes storing the same events cannot deadlock.
        for _, event in sorted(by_id.items())
    ]
    return [by_id[event_id] for event_id in tx.insert_all_new(event_rows, rows)]


def stored_ids(tx: Tx, ids: Collection[str]) -> set[str]:
    return (
        set(tx.scalars(select(event_rows.c.id).where(event_rows.c.id.in_(ids)))) if ids else set()
    )


def where(
    tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None, offset: int | None = None
) -> list[Event]:
    """Return the matching events, newest first."""
    query = select(event_rows).where(*conditions).order_by(event_rows.c.received_at.desc())
    return [
        as_struct(
            row, Event, content=tx.vault.open(event_rows.c.content, row.id, row.content, Content)
        )
        for row in tx.all(query.limit(limit).offset(offset))
    ]


def recent(tx: Tx, source: Source, limit: int = 20, offset: int = 0) -> list[Event]:
    return where(tx, event_rows.c.inbox_id == source.inbox_id, limit=limit, offset=offset)


async def delete_expired(core: Core) -> None:
    """Delete events and webhook deliveries older than `event_days`, in batches."""
    oldest = core.clock.now() - (await core.settings()).event_days * DAY
    for time in (event_rows.c.received_at, delivery_rows.c.created_at):
        while await core.db.write(_delete_some, time, oldest):
            pass


def _delete_some(tx: Tx, time: Column[float], oldest: float) -> int:
    table = time.table
    some = select(table.c.id).where(time < oldest).limit(DELETE_BATCH)
    return tx.execute(table.delete().where(table.c.id.in_(some))).rowcount
