"""Read a server's description and tools, store them, and queue the jobs that read them again."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import select

from trunkline import settings
from trunkline.backends import Backend, ServerDescription, Target
from trunkline.clock import DAY
from trunkline.connections import connections, tables
from trunkline.connections.connections import AccountState
from trunkline.connections.credentials import KEY_REFUSED
from trunkline.connectors import Connector, connectors, listings, notes
from trunkline.connectors.listings import well_formed
from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.protocol import Json
from trunkline.store import Database, Tx, jobs

READ_TOOLS = "tools.read"
FETCH_ICON = "connector.fetch_icon"
QUEUED_AT_ONCE = 500

_COLUMNS = tables.connections.c
_PEOPLE = accounts.summaries().c
_DEACTIVATED = select(_PEOPLE.id).where(~_PEOPLE.active)
# The connections that tool discovery may use: working, and not a deactivated person's.
READABLE = (_COLUMNS.state == AccountState.WORKING) & (
    _COLUMNS.person_id.is_(None) | _COLUMNS.person_id.not_in(_DEACTIVATED)
)


class ServerListing(NamedTuple):
    server: ServerDescription
    tools: list[Json]
    left_out: Sequence[str] = ()


async def read_server(upstream: Backend, target: Target) -> ServerListing:
    server = await upstream.describe(target)
    if "tools" not in server.capabilities and server.capabilities.keys() & {"resources", "prompts"}:
        return ServerListing(server, [])
    listed = await upstream.list(target, "tools")
    return ServerListing(server, *await asyncio.to_thread(well_formed, listed))


def store_listing(
    tx: Tx, read_from: Connector, discovered: ServerListing, previous: str | None
) -> str:
    """Store a server's capabilities and tools, and return the digest of the tool list."""
    connectors.lock(tx, read_from.id)
    connector, server = connectors.get(tx, read_from.id), discovered.server
    now, then = ((c.url, c.openapi, c.auth.kind, c.auth.per_person) for c in (connector, read_from))
    if now != then:
        raise Problem(f"{connector.name} was edited meanwhile. Try again.")
    if (connector.dialect, connector.capabilities) != (server.dialect, server.capabilities):
        connectors.update(
            tx, connector.id, dialect=server.dialect, capabilities=server.capabilities
        )
    if connector.tools_read_at is None:
        queue_icon_fetch(tx, connector.id, server.icons)
    beside = notes.as_definitions(server.instructions, discovered.left_out)
    return listings.record(tx, connector.id, [*discovered.tools, *beside], previous)


def update_listing(
    tx: Tx, connector: Connector, connection_id: str | None, discovered: ServerListing
) -> None:
    """Store a newer tool list for a connection or, if there is none, for the connector itself."""
    connectors.lock(tx, connector.id)
    connection = connections.get(tx, connection_id) if connection_id else None
    before = connectors.get(tx, connector.id)
    previous = (connection or before).listing
    listing = store_listing(tx, connector, discovered, previous)
    if connection:
        connections.update(tx, connection, listing=listing, tools_read_at=tx.now)
    else:
        connectors.update(tx, connector.id, listing=listing, tools_read_at=tx.now)
        if before.attention != KEY_REFUSED:  # a listing does not prove that the key works
            connectors.flag(tx, connector.id, None)
    if not before.has_icon:
        queue_icon_fetch(tx, connector.id, discovered.server.icons, f"{FETCH_ICON}/{connector.id}")
    if listing != previous:  # retiring scans every account, so skip it when nothing changed
        connections.retire_listings(tx, connector.id)


def readable(tx: Tx, connector_id: str) -> dict[str, str | None]:
    """Map the id of each connection that tool discovery may use to its holder's id."""
    query = select(_COLUMNS.id, _COLUMNS.person_id).filter_by(connector_id=connector_id)
    return dict(tx.all(query.where(READABLE)))


def lacks_grant(tx: Tx, connection_id: str) -> bool:
    """Tell whether a connection's holder has lost access. Such a connection is kept but unused."""
    connection = connections.get(tx, connection_id)
    holder = accounts.get(tx, connection.person_id) if connection.person_id else None
    connector = connectors.get(tx, connection.connector_id)
    return holder is not None and not connector.granted_to(holder)


def stale_reads(tx: Tx) -> list[tuple[str, str | None]]:
    """List the connections and connectors whose tools were last read over a day ago."""
    if not settings.read(tx).connectors_enabled:
        return []
    gone = set(tx.scalars(_DEACTIVATED))
    on = {c.id: c for c in connectors.by_id(tx).values() if c.enabled and c.owner_id not in gone}
    stale = select(_COLUMNS.connector_id, _COLUMNS.id).where(READABLE)
    stale = stale.where(_COLUMNS.tools_read_at < tx.now - DAY)
    reads = [(row.connector_id, row.id) for row in tx.all(stale) if row.connector_id in on]
    for connector in on.values():
        if not connector.auth.uses_connections and (connector.tools_read_at or 0) < tx.now - DAY:
            reads.append((connector.id, None))
    return reads


async def queue_reads(db: Database, reads: Sequence[tuple[str, str | None]]) -> None:
    """Queue tool discovery for each (connector id, connection id) pair.

    A job counts against its connector's share of the workers, or its owner's if it is personal. So
    a server that hangs holds up no other.
    """
    owners = {c.id: c.owner_id for c in (await db.read(connectors.by_id)).values()}

    def queue(tx: Tx, batch: Sequence[tuple[str, str | None]]) -> None:
        added = [_read_job(of, connection_id, owners.get(of)) for of, connection_id in batch]
        jobs.enqueue_all(tx, READ_TOOLS, added)

    await db.write_in_batches(queue, reads, QUEUED_AT_ONCE)


def queue_reads_of(tx: Tx, connector: Connector) -> None:
    """Queue tool discovery for each of a connector's accounts, as part of an edit."""
    held = readable(tx, connector.id)
    jobs.enqueue_all(
        tx, READ_TOOLS, [_read_job(connector.id, each, connector.owner_id) for each in held]
    )


def _read_job(connector_id: str, connection_id: str | None, owner_id: str | None) -> dict[str, Any]:
    return {
        "payload": {"connector_id": connector_id, "connection_id": connection_id},
        "key": f"{READ_TOOLS}/{connector_id}/{connection_id}",
        "owner": owner_id or connector_id,
    }


def queue_icon_fetch(
    tx: Tx, connector_id: str, offered: Sequence[Any] = (), key: str | None = None
) -> None:
    jobs.enqueue(tx, FETCH_ICON, {"connector_id": connector_id, "icons": offered[:3]}, key=key)
