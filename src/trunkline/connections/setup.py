"""Adding, editing and deleting a connector, for pages, commands and setup files alike.

Saving has two steps, so that no transaction is open across the network and many connectors can
be saved all or nothing: `Setup.check` talks to the server, and `commit` writes the result.
"""

import secrets
from typing import NamedTuple

from msgspec.structs import replace

from trunkline import settings
from trunkline.connections import registry
from trunkline.connections.credentials import Credentials, target_of
from trunkline.connections.linking import Reading, add_connection, keep_reading, read_server
from trunkline.connections.oauth import clients, saving
from trunkline.connections.oauth.records import Client, Grant
from trunkline.connections.slots import Slot
from trunkline.connections.tables import connections
from trunkline.connectors import (
    AuthKind,
    Connector,
    Credential,
    Draft,
    drafts,
    listings,
    preferences,
    tables,
)
from trunkline.connectors import registry as connectors
from trunkline.egress import Egress
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.people import Person, audit
from trunkline.settings import Settings
from trunkline.store import Database, Tx, new_id
from trunkline.upstream import Denied, NeedsScope, Unauthorized, Upstream, UpstreamError

CHECK_SECONDS = 30
EDITABLE = ("name", "description", "url", "auth", *drafts.PLAIN_FIELDS)


class Plan(NamedTuple):
    before: Connector | None
    after: Connector
    credential: Credential | None = None  # a new shared one
    reading: Reading | None = None
    client: Client | None = None  # a newly entered one
    service_account: tuple[Grant, Reading] | None = None

    @property
    def changes(self) -> list[str]:
        """The names of the settings that differ."""
        changed = [n for n in EDITABLE if getattr(self.before, n, None) != getattr(self.after, n)]
        return [*changed, "credential"] if self.credential or self.client else changed


class Setup:
    def __init__(self, db: Database, credentials: Credentials) -> None:
        self._db = db
        self._credentials = credentials

    async def add(self, draft: Draft, by: Person | None = None) -> Connector:
        """`by` is None for the operator. A member's connector is their own."""
        return await self._db.write(commit, await self.check(draft, None, by))

    async def edit(self, connector_id: str, draft: Draft, by: Person | None = None) -> Connector:
        before = await self._db.read(connectors.get, connector_id)
        return await self._db.write(commit, await self.check(draft, before, by))

    async def check(
        self,
        draft: Draft,
        before: Connector | None,
        by: Person | None = None,
        *,
        under: Settings | None = None,
        unchecked: bool = False,
    ) -> Plan:
        """`under` are settings not yet saved. An `unchecked` connector is saved off, untried."""
        system = under or await self._db.read(settings.read)
        after = drafts.revise(before or _start(draft, by), draft)
        _check_allowed(before, after, by, system)
        credential = self._shared_credential(draft, before, after)
        is_new_key = credential != (self._credentials.open_shared(before) if before else None)
        stored = await self._db.read(clients.own, before.id) if before else None
        client = saving.entered_client(draft.auth, before, after, stored)
        if client and not client.secret:
            after = replace(after, auth=replace(after.auth, client_secret=None))
        is_new_client = client is not None and client != stored
        moved = before is None or (before.url, before.auth) != (after.url, after.auth)
        plan = Plan(before, after, credential if is_new_key else None)
        plan = plan._replace(client=client if is_new_client else None)
        if unchecked:
            return plan._replace(after=replace(after, enabled=False, checked=False))
        if not (moved or is_new_key or is_new_client or (after.enabled and not after.checked)):
            return plan
        if not after.url:
            raise Problem("Give the server's address, or a catalog entry.", field="url")
        # A client of its own, since `under` must not reach calls until it is saved.
        egress = Egress()
        egress.configure(system.network)
        upstream = Upstream(egress)
        try:
            reading, proven = await _try(upstream, after, credential)
            if after.auth.kind is AuthKind.OAUTH:
                if after.auth.client_of:
                    client = await self._db.read(clients.of, after)
                client, grant = await saving.check(egress, self._db.clock, system, after, client)
                if after.auth.client_id and client != stored:
                    plan = plan._replace(client=client)
                if grant:
                    plan = plan._replace(
                        service_account=(grant, await _read(upstream, after, grant))
                    )
        finally:
            await upstream.close()
            await egress.close()
        if draft.open_web is None and moved and after.catalog_id is None:
            anonymous = after.auth.kind is AuthKind.NONE and not egress.is_internal(after.url)
            after = replace(after, open_web=after.open_web or anonymous)
        return plan._replace(after=replace(after, checked=True, proven=proven), reading=reading)

    def _shared_credential(
        self, draft: Draft, before: Connector | None, after: Connector
    ) -> Credential | None:
        if after.auth.kind is not AuthKind.SHARED:
            return None
        if draft.auth and draft.auth != after.auth:
            return Credential(after.origin, after.shared_headers(draft.auth))
        if before and before.auth == after.auth and before.origin == after.origin:
            return self._credentials.open_shared(before)
        why = " again: it never follows a change of host" if before and before.secret else ""
        raise Problem(f"Enter the connector's key or password{why}.", field="auth")


def commit(tx: Tx, plan: Plan) -> Connector:
    before, after = plan.before, plan.after
    if before is None:
        connectors.insert(tx, after)
        audit.record(tx, "added the connector", after.id, after.origin)
    elif plan.changes or plan.reading or after.checked != before.checked:
        _edit(tx, plan, before)
    saving.commit(tx, before, after, plan.client)
    if plan.service_account:
        grant, reading = plan.service_account
        add_connection(tx, Slot(after, None), new_id(), grant, None, reading)
    if plan.credential:
        secret = tx.vault.seal(tables.connectors.c.secret, after.id, plan.credential)
        connectors.update(tx, after.id, secret=secret)
    if plan.reading:
        previous = connectors.get(tx, after.id).listing
        listing = keep_reading(tx, after, plan.reading, previous)
        connectors.update(tx, after.id, listing=listing, tools_read_at=tx.now)
        registry.retire_listings(tx, after.id)
    return connectors.get(tx, after.id)


def delete(tx: Tx, connector_id: str, by: Person | None = None) -> None:
    connector = connectors.get(tx, connector_id)
    if by and not (by.is_admin or connector.managed_by(by)):
        raise NotFound(f"There is no connector called {connector_id}.")
    registry.end(tx, connections.c.connector_id == connector_id)
    clients.hand_over(tx, connector)
    preferences.forget(tx, connector_id)
    connectors.delete(tx, connector)


def _edit(tx: Tx, plan: Plan, before: Connector) -> None:
    after = plan.after
    tx.lock("connector:" + after.id)
    now = connectors.get(tx, after.id)
    if (now.url, now.auth) != (before.url, before.auth):
        raise Problem(f"{now.name} was edited meanwhile. Look at it again, then save.")
    values = {name: getattr(after, name) for name in plan.changes if name in EDITABLE}
    if (
        plan.reading
        or plan.client
        or values.keys() & {"url", "auth"}
        or after.checked != before.checked
    ):
        values |= {"checked": after.checked, "proven": after.proven, "attention": None}
    if after.auth.kind is not AuthKind.SHARED:
        values["secret"] = None
    if after.auth.uses_connections:
        values["listing"] = None
    signs_in = [(c.origin, c.auth.kind, c.auth.per_person, c.auth.grant) for c in (before, after)]
    if signs_in[0] != signs_in[1]:
        registry.end(tx, connections.c.connector_id == after.id)
    if values:
        connectors.update(tx, after.id, **values)
    if before.origin != after.origin:
        listings.reset(tx, after.id)
    if plan.changes:
        audit.record(tx, "changed the connector", after.id, ", ".join(plan.changes))


def _start(draft: Draft, by: Person | None) -> Connector:
    if by is None or by.is_admin:
        return drafts.start(draft, draft.connector_id(), None)
    if draft.catalog:
        raise Forbidden("Only an admin can add a connector from the catalog.")
    # The suffix keeps a member from taking, or probing for, an id that an admin would use.
    own_id = f"{draft.connector_id()[:33].rstrip('_')}-{secrets.token_hex(3)}"
    return drafts.start(draft, own_id, by.id)


def _check_allowed(
    before: Connector | None, after: Connector, by: Person | None, system: Settings
) -> None:
    if by and not after.managed_by(by):
        raise NotFound(f"There is no connector called {after.id}.")
    if by and after.owner_id and not after.open_web and (before is None or before.open_web):
        raise Forbidden("Only an admin can clear the open web mark.", field="open_web")
    for_everyone = after.auth.uses_connections and not after.auth.per_person
    if after.owner_id and (after.auth.client_of or for_everyone):
        raise Forbidden(
            "A personal connector signs in as its owner, with its own client.", field="auth"
        )
    if not drafts.is_custom(after) or (before and before.origin == after.origin):
        return
    if system.custom_connectors == "off":
        raise Forbidden("Custom connectors are off (custom_connectors). Choose from the catalog.")
    if after.owner_id and system.custom_connectors != "everyone":
        raise Forbidden("Only admins can add a custom connector here.")


async def _try(
    upstream: Upstream, connector: Connector, credential: Credential | None
) -> tuple[Reading | None, bool]:
    """The server's tools, where they are not per account, and whether they prove the key."""
    connector = replace(connector, timeout=min(connector.timeout, CHECK_SECONDS), dialect=None)
    anonymous = target_of(connector, None, "anonymous")
    if connector.auth.uses_connections:
        try:
            await upstream.describe(anonymous)
        except (Unauthorized, Denied):
            pass
        except UpstreamError as error:
            raise Problem(error.message, field="url") from None
        return None, True
    reading = await _read(upstream, connector, credential)
    if credential is None:
        return reading, True
    try:
        await upstream.list(anonymous, "tools/list", "tools")
    except UpstreamError:
        return reading, True
    return reading, False


async def _read(upstream: Upstream, connector: Connector, credential: Credential | None) -> Reading:
    try:
        return await read_server(upstream, target_of(connector, credential, "check"))
    except (Unauthorized, Denied, NeedsScope) as refusal:
        hint = "Check the key." if credential else "Choose how this connector signs in."
        raise Problem(f"{refusal.message} {hint}", field="auth") from None
    except UpstreamError as error:
        raise Problem(error.message, field="url") from None
