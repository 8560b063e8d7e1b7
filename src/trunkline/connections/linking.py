"""Create a connection from a credential, and run tool discovery for each account."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from trunkline.backends import Backend, RequestOptions, Target, ToolCall, Unauthorized
from trunkline.connections import connections, tables, tool_discovery
from trunkline.connections.connections import AccountState, Connection, Slot, replaced_by, slot_for
from trunkline.connections.credentials import Credentials, target_of
from trunkline.connections.oauth import Grant, profile_of
from trunkline.connections.tool_discovery import ServerListing, read_server, store_listing
from trunkline.connectors import AuthKind, Connector, Credential, connectors, icons
from trunkline.connectors.auth import clean_token
from trunkline.connectors.catalog import AccountLookup
from trunkline.egress import Egress
from trunkline.errors import Problem
from trunkline.settings import Latest
from trunkline.store import Database, Tx, jobs, new_id

LOOKUP_SECONDS = 10
LONGEST_NAME = 100

log = logging.getLogger(__name__)


class Linker:
    def __init__(
        self,
        db: Database,
        settings: Latest,
        egress: Egress,
        upstream: Backend,
        credentials: Credentials,
    ) -> None:
        self._db = db
        self._settings = settings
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
        """Connect an account with a pasted token, which is saved only if the server accepts it."""
        slot = await self._db.read(slot_for, person_id, connector_id, label, connection_id)
        with _pasted_credential(slot.connector, token) as credential:
            account = await self.name_of(slot.connector, credential)
            return await self.connect(slot, credential, account)

    async def try_token(self, connector: Connector, token: str) -> None:
        """Check a token as `connect_token` would, without saving anything."""
        await self._settings()
        connector = await self._credentials.identified(connector, None)
        with _pasted_credential(connector, token) as credential:
            await read_server(self._upstream, target_of(connector, credential, new_id()))

    async def name_of(self, connector: Connector, credential: Credential) -> str | None:
        """Return the account's name at the provider, if the catalog says how to look it up."""
        profile = profile_of(connector)
        if (lookup := profile.facts.account) is None:
            return None
        await self._settings()
        target = target_of(connector, credential, new_id())
        try:
            if lookup.url:  # on another host, which the fixed headers are not for
                bare = msgspec.structs.replace(connector, fixed_headers={})
                fetched = await self._egress.fetch(
                    lookup.method,
                    lookup.url,
                    reach=profile.reach_of(self._egress, lookup.url),
                    headers={
                        **target_of(bare, credential, "").headers,
                        "Accept": "application/json",
                    },
                    timeout=LOOKUP_SECONDS,
                )
                name = lookup.name_in(msgspec.json.decode(fetched.body))
            else:
                name = await _account_from_tool(self._upstream, lookup, target)
        except (Problem, msgspec.DecodeError, RecursionError):
            return None  # a missing name must not stop a sign-in
        return name[:LONGEST_NAME] if name and name.isprintable() else None

    async def connect(
        self,
        slot: Slot,
        credential: Credential,
        account: str | None = None,
        then: Callable[[Tx], None] = lambda tx: None,
    ) -> Connection:
        """List the account's tools, then save the connection. `then` runs in that transaction."""
        connection_id = new_id()
        await self._settings()
        connector = await self._credentials.identified(slot.connector, slot.holder_id)
        target = target_of(connector, credential, f"{slot.holder_id or ''}/{connection_id}")
        discovered = await read_server(self._upstream, target)

        def add(tx: Tx) -> Connection:
            connection = add_connection(tx, slot, connection_id, credential, account, discovered)
            then(tx)
            return connection

        return await self._db.write(add)

    async def read_again(self, connector_id: str, person_id: str) -> None:
        """Rediscover tools: now for this person's accounts, and in the background for others."""
        connector = await self._connector_unless_stopped(connector_id)
        if not connector.auth.uses_connections:
            return await self.read_tools(connector_id, None)
        held = await self._db.read(tool_discovery.readable, connector_id)
        if not held:
            raise Problem(
                f"Connect an account to {connector.name} first: it lists tools per account."
            )
        own = [each for each, holder in held.items() if holder in (person_id, None)]
        await tool_discovery.queue_reads(
            self._db, [(connector_id, each) for each in held if each not in own]
        )
        for connection_id in own:
            await self.read_tools(connector_id, connection_id)
        return None

    async def read_tools(self, connector_id: str, connection_id: str | None) -> None:
        connector = await self._connector_unless_stopped(connector_id)
        connection = await self._db.read(connections.get, connection_id) if connection_id else None
        discovered = await self._credentials.use(
            connector,
            connection,
            (connection and connection.person_id) or "",
            lambda target: read_server(self._upstream, target),
        )
        await self._db.write(tool_discovery.update_listing, connector, connection_id, discovered)

    async def queue_daily_reads(self) -> None:
        await tool_discovery.queue_reads(self._db, await self._db.read(tool_discovery.stale_reads))

    async def run_read(self, job: jobs.Job) -> None:
        connector_id, connection_id = job.payload["connector_id"], job.payload["connection_id"]
        try:
            if not (
                connection_id and await self._db.read(tool_discovery.lacks_grant, connection_id)
            ):
                await self.read_tools(connector_id, connection_id)
        except Problem as problem:  # the listing stays stale, so it is queued again
            log.warning("The tools of %s were not read: %s", connector_id, problem)

    async def run_icon_fetch(self, job: jobs.Job) -> None:
        await self._settings()
        connector = await self._db.read(connectors.find, job.payload["connector_id"])
        if connector and (icon := await icons.fetch(self._egress, connector, job.payload["icons"])):
            await self._db.write(icons.keep, connector.id, icon)

    async def _connector_unless_stopped(self, connector_id: str) -> Connector:
        if not (await self._settings()).connectors_enabled:
            raise Problem("All connectors are stopped. An admin can turn them on, under System.")
        connector = await self._db.read(connectors.get, connector_id)
        if not connector.url:
            raise Problem(f"{connector.name} has no address yet. Enter one on its Settings tab.")
        return connector


def add_connection(
    tx: Tx,
    slot: Slot,
    connection_id: str,
    credential: Credential,
    account: str | None,
    discovered: ServerListing,
) -> Connection:
    """Store a connection and its tool list, replacing the account that has the same label."""
    connector = slot.connector
    connectors.lock(tx, connector.id)
    held = connections.of_person(tx, slot.holder_id).get(connector.id, [])
    replaced = replaced_by(held, slot.label)
    slot_id = replaced.slot_id if replaced else connection_id
    tx.insert_new(tables.slots, id=slot_id)
    row = {
        "id": connection_id,
        "slot_id": slot_id,
        "connector_id": connector.id,
        "person_id": slot.holder_id,
        "label": slot.label,
        "account": account,
        "is_default": replaced.is_default if replaced else not held,
        "state": AccountState.WORKING,
        "secret": connections.seal(tx, connection_id, credential),
        "scopes": credential.scopes if isinstance(credential, Grant) else (),
        "demanded": slot.demanded,
        "listing": store_listing(tx, connector, discovered, replaced.listing if replaced else None),
        "tools_read_at": tx.now,
        "created_at": replaced.created_at if replaced else tx.now,
        "last_used_at": replaced.last_used_at if replaced else None,
    }
    tx.insert(tables.connections, [row])
    if replaced:  # it may be another account, so nothing approved for the old one carries over
        connections.end(tx, id=replaced.id, is_replaced=True)
    elif len(held) == 1:  # keep calls going to the account that was the only one
        connections.update(tx, held[0], is_default=True)
    connection = connections.get(tx, connection_id)
    tx.touch(connection.scope)
    return connection


async def _account_from_tool(
    upstream: Backend, lookup: AccountLookup, target: Target
) -> str | None:
    target = msgspec.structs.replace(target, timeout=LOOKUP_SECONDS)
    session_key = target.session_key.partition("#")[0]
    tool = ToolCall({"name": lookup.tool}, lookup.arguments)
    try:
        result = await upstream.call(target, tool, RequestOptions(repeatable=True))
    finally:
        await upstream.forget(target.connector_id, session_key)
    if result.get("isError"):
        return None
    if name := lookup.name_in(result.get("structuredContent")):
        return name
    match result.get("content"):
        case [{"text": str(text)}, *_]:
            return lookup.name_in(msgspec.json.decode(text))
    return None


@contextmanager
def _pasted_credential(connector: Connector, token: str) -> Iterator[Credential]:
    if connector.auth.kind is not AuthKind.TOKEN:
        raise Problem(f"{connector.name} does not take a personal token.")
    try:
        yield Credential(connector.origin, token=clean_token(token, "token"))
    except Unauthorized:
        raise Problem(f"{connector.name} did not accept that token.", field="token") from None
