"""Inbound URLs. Only a URL's hash is kept, so it can be replaced but never shown again."""

from collections.abc import Awaitable
from typing import Any

from msgspec import Struct
from sqlalchemy import select

from trunkline import settings
from trunkline.automations.events import signatures
from trunkline.automations.events.signatures import Signature
from trunkline.automations.events.tables import inboxes
from trunkline.connections import Connection
from trunkline.connections import registry as connections
from trunkline.connectors import Connector
from trunkline.connectors import registry as connectors
from trunkline.errors import NotFound, Problem
from trunkline.identity import Person, audit
from trunkline.store import Cache, Tx, as_struct
from trunkline.vault import digest, new_secret

SCOPE = "event_inboxes"
DOOR = "events"
SHARED_PER_MINUTE = 120_000
OWN_PER_MINUTE = 600
MOST_PER_MINUTE = 10_000_000


class Source(Struct, frozen=True):
    """What a URL belongs to. `of_connector` and `of_connection` check who may manage it."""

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
    """For an admin. Its events reach everyone who is granted the connector."""
    connector = connectors.named(tx, connector_id)
    if connector.owner_id:
        raise Problem(f"{connector.id} is a personal connector, so its events are its owner's.")
    return Source(connector)


def of_connection(tx: Tx, person: Person, connection_id: str) -> Source:
    """A person's own connection. Its events reach only them."""
    connection = connections.get(tx, connection_id)
    connector = connectors.get(tx, connection.connector_id)
    if connection.person_id != person.id or not connector.granted_to(person):
        raise NotFound("There is no such connection.")
    return Source(connector, connection)


def find(tx: Tx, source: Source) -> Inbox | None:
    row = tx.first(select(inboxes).filter_by(id=source.inbox_id))
    return _inbox(tx, row) if row else None


def reaching(tx: Tx, person_id: str) -> set[str]:
    """The connectors that have a URL for everyone, or one of this person's own."""
    theirs = inboxes.c.person_id.is_(None) | (inboxes.c.person_id == person_id)
    return set(tx.scalars(select(inboxes.c.connector_id).where(theirs)))


def cached(cache: Cache) -> Awaitable[dict[str, Inbox]]:
    """By digest. One that went with its connection may linger here, so storing checks again."""
    return cache.get(SCOPE, _by_digest)


def new_url(tx: Tx, source: Source) -> str:
    """Makes the URL, or replaces it and keeps its other settings."""
    secret = new_secret()
    fresh = {"digest": digest(secret), "created_at": tx.now}
    added = tx.insert_new(
        inboxes,
        id=source.inbox_id,
        connector_id=source.connector.id,
        slot_id=source.connection and source.connection.slot_id,
        person_id=source.person_id,
        per_minute=OWN_PER_MINUTE if source.person_id else SHARED_PER_MINUTE,
        **fresh,
    )
    _update(tx, source, "made the event URL of" if added else "replaced the event URL of", **fresh)
    return f"{settings.read(tx).public_url}/{DOOR}/{secret}"


def remove(tx: Tx, source: Source) -> None:
    if tx.execute(inboxes.delete().filter_by(id=source.inbox_id)).rowcount:
        _changed(tx, source, "removed the event URL of")


def set_signature(
    tx: Tx, source: Source, scheme: str | None, secret: str = "", header: str = ""
) -> None:
    """No `scheme` turns the check off, and an empty `secret` keeps the stored one."""
    inbox, sealed = find(tx, source), None
    if scheme:
        kept = inbox.signature.secret if inbox and inbox.signature else ""
        signature = signatures.checked(scheme, secret.strip() or kept, header)
        sealed = tx.vault.seal(inboxes.c.signature, source.inbox_id, signature)
    verb = "set" if scheme else "turned off"
    _update(tx, source, f"{verb} the signature check for events of", signature=sealed)


def set_rate(tx: Tx, source: Source, per_minute: int) -> None:
    most = OWN_PER_MINUTE if source.person_id else MOST_PER_MINUTE
    if not 1 <= per_minute <= most:
        raise Problem(f"Enter a number from 1 to {most}.", field="per_minute")
    _update(tx, source, "set the rate limit for events of", per_minute=per_minute)


def _update(tx: Tx, source: Source, action: str, **values: Any) -> None:
    if not tx.execute(inboxes.update().filter_by(id=source.inbox_id).values(values)).rowcount:
        raise NotFound("There is no event URL here yet. Create one first.")
    _changed(tx, source, action)


def _changed(tx: Tx, source: Source, action: str) -> None:
    tx.touch(SCOPE)
    if source.person_id is None:
        audit.record(tx, action, source.connector.id)


def _by_digest(tx: Tx) -> dict[str, Inbox]:
    return {row.digest: _inbox(tx, row) for row in tx.all(select(inboxes))}


def _inbox(tx: Tx, row: Any) -> Inbox:
    sealed = row.signature
    signature = sealed and tx.vault.open(inboxes.c.signature, row.id, sealed, Signature)
    return as_struct(row, Inbox, signature=signature)
