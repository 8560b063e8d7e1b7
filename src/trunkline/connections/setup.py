"""Add, edit and delete connectors, for pages, commands and setup files alike.

Saving has two steps, so that no transaction is open across the network and many connectors can be
saved all or nothing: `Setup.check` talks to the server, and `commit` writes the result.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from msgspec.structs import replace

from trunkline import settings
from trunkline.backends import (
    Backend,
    Denied,
    NeedsScope,
    RequestOptions,
    ToolCall,
    Unauthorized,
    UpstreamError,
    create_backend,
)
from trunkline.connections import connections, openapi
from trunkline.connections.connections import Slot
from trunkline.connections.credentials import KEY_REFUSED, Credentials, target_of
from trunkline.connections.linking import add_connection
from trunkline.connections.oauth import Client, Grant, clients, profile_of, provider_for
from trunkline.connections.tool_discovery import (
    ServerListing,
    queue_icon_fetch,
    queue_reads_of,
    read_server,
    store_listing,
)
from trunkline.connectors import (
    Auth,
    AuthKind,
    Connector,
    Credential,
    Draft,
    connectors,
    drafts,
    grants,
    listings,
    preferences,
)
from trunkline.connectors.auth import clean_secret
from trunkline.egress import Egress, Network, Resolver
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity import Person, audit
from trunkline.settings import Settings
from trunkline.store import Database, Tx, new_id

CHECK_SECONDS = 30
LEAST_SECONDS = 5  # a check is many requests, so a short limit on one call must not fail it

EDITABLE = ("name", "description", "url", "openapi", "auth", *drafts.PLAIN_FIELDS)


class Plan(NamedTuple):
    """A checked change to a connector, ready for `commit`."""

    before: Connector | None
    after: Connector
    credential: Credential | None = None  # a new shared key or new fixed headers
    discovered: ServerListing | None = None
    client: Client | None = None  # a newly entered OAuth client
    client_grant: tuple[Grant, ServerListing] | None = None  # by client credentials, with its tools

    @property
    def changes(self) -> list[str]:
        """The names of the settings that differ."""
        changed = [n for n in EDITABLE if getattr(self.before, n, None) != getattr(self.after, n)]
        return [*changed, "credential"] if self.credential or self.client else changed


class Setup:
    def __init__(self, db: Database, credentials: Credentials) -> None:
        self._db = db
        self._credentials = credentials

    async def add(
        self, draft: Draft, by: Person | None = None, access: grants.Grants | None = None
    ) -> Connector:
        """Add a connector. `by` is None for the operator. A member's connector is personal."""
        return await self._db.write(commit_with_access, await self.check(draft, None, by), access)

    async def edit(
        self, connector_id: str, draft: Draft, by: Person | None = None, *, recheck: bool = False
    ) -> Connector:
        """Edit a connector. Its server is contacted if the edit affects it, or with `recheck`."""
        before = await self._db.read(connectors.get, connector_id)
        return await self._db.write(commit, await self.check(draft, before, by, recheck=recheck))

    async def delete(self, connector_id: str, by: Person | None = None) -> None:
        """Delete a connector, after ending its connections in batches."""
        await self._db.read(_deletable, connector_id, by)
        await connections.end_in_batches(self._db, connector_id)
        await self._db.write(delete, connector_id, by)

    async def check(
        self,
        draft: Draft,
        before: Connector | None,
        by: Person | None = None,
        *,
        under: Settings | None = None,
        unchecked: bool = False,
        incomplete: bool = False,
        recheck: bool = False,
        on_server: bool = False,
    ) -> Plan:
        """Validate a draft, try it against its server, and return what `commit` should write.

        `under` gives system settings that are not saved yet. With `unchecked`, the server is not
        contacted and the connector is saved turned off. With `incomplete` as well, secrets may be
        left blank, to be entered before it is turned on. `on_server` means that a command on
        Trunkline's host is asking. Only such a command may set up or change a delegated grant,
        which sends people's tokens without their consent.
        """
        system = under or await self._db.read(settings.read)
        draft = drafts.with_variables(draft, before)
        after = drafts.revise(before or drafts.new_connector(draft, by), draft)
        after = await openapi.revised(after, draft, is_new=before is None)
        if draft.open_web is None:
            after = replace(after, open_web=drafts.default_open_web(before, after, system.network))
        drafts.check_allowed(before, after, by, system)
        held = self._credentials.open_shared(before) if before else None
        given = draft.auth or after.auth
        if incomplete:
            given = _without_blanks(given)
        credential = _secret_after(given, before, after, held)
        after, is_new_key = after.with_fixed_headers(credential), credential != held
        stored = await self._db.read(clients.own, before.id) if before else None
        client = clients.entered_client(draft.auth, before, after, stored)
        if client and not client.secret:
            after = replace(after, auth=replace(after.auth, client_secret=None))
        is_new_client = client is not None and client != stored
        moved = before is None or (before.url, before.auth) != (after.url, after.auth)
        moved = moved or (before is not None and before.openapi != after.openapi)
        if moved and after.auth.is_delegated and not on_server:
            raise Forbidden(
                "This would send a token for each person to the server without asking them, so it "
                "is accepted only on the server: put it in a setup file, "
                "and run `trunkline apply` there.",
                field="auth",
            )
        plan = Plan(before, after, credential if is_new_key else None)
        plan = plan._replace(client=client if is_new_client else None)
        if unchecked:
            return plan._replace(after=replace(after, enabled=False, checked=False))
        differs = moved or is_new_key or is_new_client
        if not (differs or recheck or (after.enabled and not after.checked)):
            return plan
        if not after.url:
            raise Problem("Give the server's address, or a catalog entry.", field="url")
        for name in after.lacking_secrets(credential):
            raise Problem(
                f"Enter the value of the {name} header first, on the Settings tab.", field="auth"
            )
        if after.auth.client_of:
            client = await self._db.read(clients.of, after)
        client_grant = None
        probe = await self._credentials.identified(after, None, system.public_url)
        async with isolated_egress(system.network) as (egress, upstream):
            await openapi.check_choices(egress, before, after, credential)
            discovered, proven = await _try_server(upstream, probe, credential)
            if after.auth.kind is AuthKind.OAUTH and not after.auth.is_issued_by_company:
                clock = self._db.clock
                client, grant = await clients.check_sign_in(egress, clock, system, after, client)
                client_grant = (grant, await _read(upstream, probe, grant)) if grant else None
        if after.auth.client_id and client != stored:  # it is now pinned to its endpoints
            plan = plan._replace(client=client)
        # Earlier calls may have proven this key, even if the server lists its tools for anyone.
        proven_by_calls = recheck and not differs and after.checked and after.proven
        proven = proven or (proven_by_calls and after.attention != KEY_REFUSED)
        still_refused = after.attention == KEY_REFUSED and not (differs or proven)
        attention = KEY_REFUSED if still_refused else None
        return plan._replace(
            after=replace(after, checked=True, proven=proven, attention=attention),
            discovered=discovered,
            client_grant=client_grant,
        )

    async def calls_need_sign_in(self, connector: Connector) -> bool:
        """Tell whether a server that lists its tools for anyone wants OAuth for calls.

        If the server publishes OAuth metadata, call a tool with a random name and look for a 401.
        No real tool runs.
        """
        if connector.auth.kind is not AuthKind.NONE or connector.entry:
            return False
        connector = replace(connector, timeout=CHECK_SECONDS)
        async with isolated_egress((await self._db.read(settings.read)).network) as (
            egress,
            upstream,
        ):
            try:
                await (await provider_for(egress, self._db.clock, profile_of(connector))).discover()
                nothing = ToolCall({"name": f"no_such_tool_{new_id()}"}, {})
                await upstream.call(
                    target_of(connector, None, "check"), nothing, RequestOptions(True)
                )
            except UpstreamError as error:
                return isinstance(error, Unauthorized)
        return False


def _without_blanks(auth: Auth) -> Auth:
    headers = {name: value for name, value in (auth.headers or {}).items() if value}
    return replace(auth, bearer=auth.bearer or None, headers=headers)


def _secret_after(
    given: Auth, before: Connector | None, after: Connector, held: Credential | None
) -> Credential | None:
    """Return the shared key and the fixed headers. Blank values are filled in from `held`."""
    if not (after.auth.has_key or after.auth.headers):
        return None
    stays = before is not None and before.origin == after.origin
    if before and stays and before.auth == after.auth == given:
        return held
    earlier = before.auth if before and stays else Auth(kind=AuthKind.NONE)
    kept = held.headers if held and stays else {}
    why = " again: it never follows a change of host" if held and not stays else ""
    key, key_name = replace(given, headers=None), given.credential_header
    if not given.has_key or key != key.blanked():
        headers = after.key_headers(given)
    elif key == replace(earlier, headers=None) and key_name and key_name in kept:
        headers = {key_name: kept[key_name]}
    else:
        raise Problem(f"Enter the connector's key or password{why}.", field="auth")
    for name, value in (given.headers or {}).items():
        name = name.strip()
        if not value.strip() and not (name in kept and name in (earlier.headers or ())):
            raise Problem(f"Enter the value of the {name} header{why}.", field="headers")
        headers[name] = clean_secret(value.strip() or kept[name], "headers")
    return Credential(after.origin, headers) if headers else None


def commit_with_access(tx: Tx, plan: Plan, access: grants.Grants | None) -> Connector:
    """Save a connector and its grants together, so that a refused grant leaves nothing behind."""
    connector = commit(tx, plan)
    if access is not None:
        grants.replace(tx, connector.id, access)
    return connector


def commit(tx: Tx, plan: Plan) -> Connector:
    before, after = plan.before, plan.after
    if before is None:
        connectors.insert(tx, after)
        audit.record(tx, "added the connector", after.id, after.origin)
    elif plan.changes or plan.discovered or after.checked != before.checked:
        _edit(tx, plan, before)
    clients.commit_edit(tx, before, after, plan.client)
    if plan.client_grant:
        grant, discovered = plan.client_grant
        add_connection(tx, Slot(after, None), new_id(), grant, None, discovered)
    if plan.credential:
        connectors.set_secret(tx, after.id, plan.credential)
    if plan.discovered:
        previous = connectors.get(tx, after.id).listing
        listing = store_listing(tx, after, plan.discovered, previous)
        connectors.update(tx, after.id, listing=listing, tools_read_at=tx.now)
        connections.retire_listings(tx, after.id)
    elif after.checked and not (before and before.checked and before.origin == after.origin):
        queue_icon_fetch(tx, after.id)  # the favicon, until an account lists the server's icons
    return connectors.get(tx, after.id)


def _deletable(tx: Tx, connector_id: str, by: Person | None) -> Connector:
    connector = connectors.get(tx, connector_id)
    if by and not (by.is_admin or connector.managed_by(by)):
        raise NotFound(f"There is no connector called {connector_id}.")
    return connector


def delete(tx: Tx, connector_id: str, by: Person | None = None) -> None:
    connectors.lock(tx, connector_id)
    connector = _deletable(tx, connector_id, by)
    connections.end(tx, connector_id=connector_id)
    clients.hand_over(tx, connector)
    preferences.forget(tx, connector_id)
    connectors.delete(tx, connector)


def _edit(tx: Tx, plan: Plan, before: Connector) -> None:
    after = plan.after
    connectors.lock(tx, after.id)
    now = connectors.get(tx, after.id)
    if (now.url, now.openapi, now.auth) != (before.url, before.openapi, before.auth):
        raise Problem(f"{now.name} was edited meanwhile. Look at it again, then save.")
    values = {name: getattr(after, name) for name in plan.changes if name in EDITABLE}
    if (
        plan.discovered
        or plan.client
        or values.keys() & {"url", "auth"}
        or after.checked != before.checked
    ):
        attention = after.attention if plan.discovered else None
        values |= {"checked": after.checked, "proven": after.proven, "attention": attention}
    if not (after.auth.has_key or after.auth.headers):
        values["secret"] = None
    if after.auth.uses_connections:
        values["listing"] = None
    signs_in = [(c.origin, c.auth.kind, c.auth.per_person, c.auth.grant) for c in (before, after)]
    if signs_in[0] != signs_in[1]:
        connections.outdate_all(tx, now)
    if values:
        connectors.update(tx, after.id, **values)
    if before.origin not in ("", after.origin):
        listings.reset(tx, after.id)
        preferences.withdraw_trust(tx, after.id)
    if "openapi" in values:  # each account has its own list
        queue_reads_of(tx, after)
    changed = plan.changes + ["origin"] * (before.origin != after.origin)
    hidden = ("url", "openapi", "auth", "credential", "description")
    audit.record_edit(tx, "connector", after.id, before, after, changed, hidden=hidden)


@asynccontextmanager
async def isolated_egress(
    network: Network, resolver: Resolver | None = None
) -> AsyncIterator[tuple[Egress, Backend]]:
    """Open a separate outbound client, so that unsaved network settings never affect calls."""
    egress = Egress(resolver)
    egress.configure(network)
    upstream = create_backend(egress)
    try:
        yield egress, upstream
    finally:
        await upstream.close()
        await egress.close()


async def _try_server(
    upstream: Backend, connector: Connector, credential: Credential | None
) -> tuple[ServerListing | None, bool]:
    """Contact the server, and return its tools and whether the shared key is known to work.

    The tools are None if each account lists its own. A successful listing does not prove the key if
    the server also lists its tools anonymously.
    """
    seconds = min(max(connector.timeout, LEAST_SECONDS), CHECK_SECONDS)
    connector = replace(connector, timeout=seconds, dialect=None)
    anonymous = target_of(connector, None, "anonymous")
    if connector.auth.uses_connections:
        try:
            await upstream.describe(anonymous)
        except (Unauthorized, Denied):
            pass
        except UpstreamError as error:
            raise Problem(error.message, field=error.field or "url") from None
        return None, True
    discovered = await _read(upstream, connector, credential)
    if connector.auth.kind is AuthKind.NONE or credential is None:
        return discovered, True
    try:
        await upstream.list(anonymous, "tools")
    except UpstreamError:
        return discovered, True
    return discovered, False


async def _read(
    upstream: Backend, connector: Connector, credential: Credential | None
) -> ServerListing:
    try:
        return await read_server(upstream, target_of(connector, credential, "check"))
    except (Unauthorized, Denied, NeedsScope) as refusal:
        hint = "Check the key." if credential else "Choose how this connector signs in."
        raise Problem(f"{refusal.message} {hint}", field="auth") from None
    except UpstreamError as error:
        raise Problem(error.message, field=error.field or "url") from None
