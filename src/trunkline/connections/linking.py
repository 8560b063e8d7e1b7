"""Makes a connection from a credential, and reads the tools that each account is offered."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import select

from trunkline import settings
from trunkline.connections import account_names, registry
from trunkline.connections.credentials import Credentials, target_of
from trunkline.connections.oauth.profile import profile_of
from trunkline.connections.oauth.records import Grant
from trunkline.connections.registry import Connection, State
from trunkline.connections.slots import Slot, labelled, slot_for
from trunkline.connections.tables import connections
from trunkline.connectors import AuthKind, Connector, Credential, icons, listings, tools
from trunkline.connectors import registry as connectors
from trunkline.connectors.auth import clean_token
from trunkline.egress import Egress
from trunkline.errors import Problem
from trunkline.protocol import Json
from trunkline.store import Database, Tx, jobs, new_id
from trunkline.upstream import ServerDescription, Target, Unauthorized, Upstream

log = logging.getLogger(__name__)

READ_TOOLS = "tools.read"
FETCH_ICON = "connector.fetch_icon"
DAY = 86_400


class Reading(NamedTuple):
    server: ServerDescription
    tools: list[Json]


async def read_server(upstream: Upstream, target: Target) -> Reading:
    server = await upstream.describe(target)
    if "tools" not in server.capabilities and server.capabilities.keys() & {"resources", "prompts"}:
        return Reading(server, [])
    return Reading(server, await upstream.list(target, "tools/list", "tools"))


def keep_reading(tx: Tx, read_from: Connector, reading: Reading, previous: str | None) -> str:
    """Stores what a server said of itself, and returns the digest of its listing."""
    tx.lock(tools.scope(read_from.id))
    connector, server = connectors.get(tx, read_from.id), reading.server
    now, then = ((c.url, c.auth.kind, c.auth.per_person) for c in (connector, read_from))
    if now != then:
        raise Problem(f"{connector.name} was edited meanwhile. Try again.")
    if (connector.dialect, connector.capabilities) != (server.dialect, server.capabilities):
        connectors.update(
            tx, connector.id, dialect=server.dialect, capabilities=server.capabilities
        )
    if connector.tools_read_at is None:
        payload = {"connector_id": connector.id, "icons": server.icons[:3]}
        jobs.enqueue(tx, FETCH_ICON, payload)
    return listings.record(tx, connector.id, reading.tools, previous)


class Linker:
    def __init__(
        self, db: Database, egress: Egress, upstream: Upstream, credentials: Credentials
    ) -> None:
        self._db = db
        self._egress = egress
        self._upstream = upstream
        self._credentials = credentials

    async def connect_token(
        self,
        person_id: str,
        connector_id: str,
        token: str,
        label: str = "",
        connection_id: str | None = None,
    ) -> Connection:
        """A token that the server refuses is never saved."""
        slot = await self._db.read(slot_for, person_id, connector_id, label, connection_id)
        connector = slot.connector
        if connector.auth.kind is not AuthKind.TOKEN:
            raise Problem(f"{connector.name} does not take a personal token.")
        credential = Credential(connector.origin, token=clean_token(token, "token"))
        try:
            return await self.connect(slot, credential, await self.name_of(connector, credential))
        except Unauthorized:
            raise Problem(f"{connector.name} did not accept that token.", field="token") from None

    async def name_of(self, connector: Connector, credential: Credential) -> str | None:
        """Whose account this is, where the catalog says how to ask."""
        await self._configure()
        target = target_of(connector, credential, new_id())
        return await account_names.look_up(
            self._egress, self._upstream, profile_of(connector), target
        )

    async def connect(
        self,
        slot: Slot,
        credential: Credential,
        account: str | None = None,
        then: Callable[[Tx], None] = lambda tx: None,
    ) -> Connection:
        """Ends with a real listing of tools. `then` is committed together with the connection."""
        connection_id = new_id()
        await self._configure()
        target = target_of(slot.connector, credential, f"{slot.holder_id or ''}/{connection_id}")
        reading = await read_server(self._upstream, target)

        def add(tx: Tx) -> Connection:
            connection = add_connection(tx, slot, connection_id, credential, account, reading)
            then(tx)
            return connection

        return await self._db.write(add)

    async def read_again(self, connector_id: str, person_id: str) -> None:
        """Reads now with this person's accounts, and with everyone else's in the background."""
        connector = await self._db.read(connectors.get, connector_id)
        if not connector.auth.uses_connections:
            return await self.read_tools(connector_id, None)
        working = (connections.c.connector_id == connector_id, connections.c.state == State.WORKING)
        held = await self._db.read(registry.where, *working)
        if not held:
            raise Problem(
                f"Connect an account to {connector.name} first: it lists tools per account."
            )
        own = [connection for connection in held if connection.person_id in (person_id, None)]
        await self._db.write(_queue_reads, [(connector_id, c.id) for c in held if c not in own])
        for connection in own:
            await self.read_tools(connector_id, connection.id)
        return None

    async def read_tools(self, connector_id: str, connection_id: str | None) -> None:
        await self._configure()
        connector = await self._db.read(connectors.get, connector_id)
        connection = await self._db.read(registry.get, connection_id) if connection_id else None
        reading = await self._credentials.use(
            connector,
            connection,
            (connection and connection.person_id) or "",
            lambda target: read_server(self._upstream, target),
        )
        await self._db.write(_keep_again, connector, connection_id, reading)

    async def queue_daily_reads(self) -> None:
        await self._db.write(_queue_stale_reads)

    async def run_read(self, job: jobs.Job) -> None:
        try:
            await self.read_tools(job.payload["connector_id"], job.payload["connection_id"])
        except Problem as problem:  # it stays stale, so the next round tries again
            log.warning("The tools of %s were not read: %s", job.payload["connector_id"], problem)

    async def run_icon_fetch(self, job: jobs.Job) -> None:
        await self._configure()
        connector = await self._db.read(connectors.find, job.payload["connector_id"])
        if connector and (icon := await icons.fetch(self._egress, connector, job.payload["icons"])):
            await self._db.write(icons.keep, connector.id, icon)

    async def _configure(self) -> None:
        self._egress.configure((await self._db.read(settings.read)).network)


def add_connection(
    tx: Tx,
    slot: Slot,
    connection_id: str,
    credential: Credential,
    account: str | None,
    reading: Reading,
) -> Connection:
    """It replaces the account that has the same label."""
    connector = slot.connector
    tx.lock(tools.scope(connector.id))
    replaced = labelled(registry.of_person(tx, slot.holder_id).get(connector.id, []), slot.label)
    row = {
        "id": connection_id,
        "connector_id": connector.id,
        "person_id": slot.holder_id,
        "label": slot.label,
        "account": account,
        "state": State.WORKING,
        "secret": registry.seal(tx, connection_id, credential),
        "scopes": credential.scopes if isinstance(credential, Grant) else (),
        "demanded": slot.demanded,
        "listing": keep_reading(tx, connector, reading, replaced.listing if replaced else None),
        "tools_read_at": tx.now,
        "created_at": replaced.created_at if replaced else tx.now,
    }
    tx.insert(connections, [row])
    if replaced:  # it may be another account, so nothing approved for the old one carries over
        registry.end(tx, connections.c.id == replaced.id)
    connection = registry.get(tx, connection_id)
    tx.touch(connection.scope)
    return connection


def _keep_again(tx: Tx, connector: Connector, connection_id: str | None, reading: Reading) -> None:
    tx.lock(tools.scope(connector.id))
    if connection_id:
        connection = registry.get(tx, connection_id)
        listing = keep_reading(tx, connector, reading, connection.listing)
        registry.update(tx, connection, listing=listing, tools_read_at=tx.now)
    else:
        listing = keep_reading(tx, connector, reading, connectors.get(tx, connector.id).listing)
        connectors.update(tx, connector.id, listing=listing, tools_read_at=tx.now, attention=None)
    registry.retire_listings(tx, connector.id)


def _queue_stale_reads(tx: Tx) -> None:
    if not settings.read(tx).connectors_enabled:
        return
    on = {c.id: c for c in connectors.by_id(tx).values() if c.enabled}
    stale = select(connections.c.connector_id, connections.c.id).filter_by(state=State.WORKING)
    stale = stale.where(connections.c.tools_read_at < tx.now - DAY)
    reads = [(row.connector_id, row.id) for row in tx.all(stale) if row.connector_id in on]
    for connector in on.values():
        if not connector.auth.uses_connections and (connector.tools_read_at or 0) < tx.now - DAY:
            reads.append((connector.id, None))
    _queue_reads(tx, reads)


def _queue_reads(tx: Tx, reads: list[tuple[str, str | None]]) -> None:
    for connector_id, connection_id in reads:
        payload = {"connector_id": connector_id, "connection_id": connection_id}
        jobs.enqueue(tx, READ_TOOLS, payload, key=f"{READ_TOOLS}/{connector_id}/{connection_id}")
