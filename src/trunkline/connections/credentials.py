"""Attach the right credential to a request, and handle the server's refusal of it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from trunkline.backends import NeedsScope, Target, Unauthorized
from trunkline.backends.interface import IDENTITY_HEADER
from trunkline.connections import connections, tables
from trunkline.connections.connections import AccountState, Connection, NeedsReconnecting
from trunkline.connections.oauth.errors import SIGN_IN_FAILS, ProviderError, advice
from trunkline.connections.refresh import TokenRefresher
from trunkline.connectors import AuthKind, Connector, Credential, connectors
from trunkline.egress import Egress
from trunkline.errors import Unavailable
from trunkline.identity.signing import Signer
from trunkline.settings import Latest
from trunkline.store import Database, Tx

T = TypeVar("T")

KEY_REFUSED = "The server refused this connector's credential. An admin must enter a new one."
_SECRET = tables.connections.c.secret
LAST_USE_DELAY = 10.0
EARLY_REFRESH_WAIT = 3.0


def session_of(person_id: str, connection_id: str) -> str:
    """Return a session key. People who share an account still get an MCP session each."""
    return f"{person_id}/{connection_id}"


def _shared_session(person_id: str, connector: Connector) -> str:
    """Return a session key for a shared credential. A new credential gets new MCP sessions."""
    return f"{person_id}/{hash(connector.secret)}"


def person_of(target: Target) -> str:
    """Return the person id in a target's session key.

    For a request that is made for no person, such as a setup check, the result matches nobody.
    """
    return target.session_key.partition("/")[0]


def is_current(target: Target, connector: Connector, accounts: Iterable[Connection]) -> bool:
    """Tell whether a call made now, with one of these accounts, would use this target's session."""
    person_id = person_of(target)
    if connector.auth.uses_connections:
        keys = [session_of(person_id, it.id) for it in accounts if it.state is AccountState.WORKING]
    else:
        keys = [_shared_session(person_id, connector)]
    return target.url == connector.url and any(
        target.session_key == target_of(connector, None, key).session_key for key in keys
    )


def target_of(connector: Connector, credential: Credential | None, session_key: str) -> Target:
    """Build a request's target. Refuses a credential that was given for another origin."""
    if credential is None:
        headers = {}
    elif credential.origin != connector.origin:
        raise NeedsReconnecting("The connector's address has changed. Connect it again.")
    elif credential.token is None:
        headers = credential.headers
    else:
        headers = connector.token_headers(credential.token)
    if fixed := connector.fixed_headers:
        headers = fixed | headers
        session_key += f"#{hash(tuple(fixed.items()))}"  # another tenant is another session
    if connector.identity_token:
        headers = {**headers, IDENTITY_HEADER: connector.identity_token}
    return Target(
        connector.id,
        connector.url,
        connector.reach,
        headers,
        session_key,
        connector.timeout,
        connector.dialect,
        openapi=connector.openapi,
    )


class Credentials:
    def __init__(self, db: Database, settings: Latest, egress: Egress, signer: Signer) -> None:
        self._db = db
        self._signer = signer
        self._refresher = TokenRefresher(db, settings, egress)
        self._used: set[str] = set()
        self._noting_use: asyncio.Task[None] | None = None

    def use(
        self,
        connector: Connector,
        connection: Connection | None,
        person_id: str,
        request: Callable[[Target], Awaitable[T]],
    ) -> Awaitable[T]:
        """Run `request` with this person's credential. After a 401, refresh it and retry once."""
        if connector.send_identity and not connector.identity_token:
            return self._use_identified(connector, connection, person_id, request)
        if connection is None:
            return self._use_shared(connector, person_id, request)
        return self._use_account(connector, connection, person_id, request)

    async def identified(
        self, connector: Connector, person_id: str | None, issuer: str | None = None
    ) -> Connector:
        """Return a copy of a `send_identity` connector whose requests name this person."""
        if not connector.send_identity:
            return connector
        token = await self._signer.token(person_id, connector.url, issuer)
        return replace(connector, identity_token=token)

    async def _use_identified(
        self,
        connector: Connector,
        connection: Connection | None,
        person_id: str,
        request: Callable[[Target], Awaitable[T]],
    ) -> T:
        connector = await self.identified(connector, person_id)
        return await self.use(connector, connection, person_id, request)

    async def _use_account(
        self,
        connector: Connector,
        connection: Connection,
        person_id: str,
        request: Callable[[Target], Awaitable[T]],
    ) -> T:
        vault, session_key = self._db.vault, session_of(person_id, connection.id)
        credential = vault.open(_SECRET, connection.id, connection.secret, Credential)
        if credential.renew_at is not None and credential.renew_at <= self._db.clock.now():
            connection = await self._refresh_if_possible(connector, connection, credential)
            credential = connection.open(vault, Credential)
        try:
            try:
                return await request(target_of(connector, credential, session_key))
            except Unauthorized:
                if connector.auth.kind is not AuthKind.OAUTH:
                    raise
            connection = await self._refresher.refresh(connector, connection, credential.token)
            credential = connection.open(vault, Credential)
            return await request(target_of(connector, credential, session_key))
        except Unauthorized as refusal:
            if credential.expires_at and credential.expires_at <= self._db.clock.now():
                # The token expired during the wait, so do not treat the connection as broken.
                raise
            raise await self._db.write(_record_refusal, connector, connection, refusal) from None
        except NeedsScope as demand:
            raise await self._step_up(connector, connection, demand) from None

    def open_shared(self, connector: Connector) -> Credential | None:
        return connector.open_secret(self._db.vault)

    def note_use(self, connection: Connection) -> None:
        """Record a connection's last use, in a later batch so that no call waits for the write."""
        if not self._used:
            self._noting_use = asyncio.create_task(self._write_use(LAST_USE_DELAY))
        self._used.add(connection.id)

    async def note_accepted(self, connector: Connector) -> None:
        """Record that a call succeeded, which is the only sure proof that a shared key works."""
        if not connector.proven or connector.attention == KEY_REFUSED:
            await self._db.write(_mark_proven, connector)

    async def close(self) -> None:
        await self._refresher.close()
        if self._noting_use:
            self._noting_use.cancel()
        if self._used:
            await self._write_use(0)

    async def _refresh_if_possible(
        self, connector: Connector, connection: Connection, credential: Credential
    ) -> Connection:
        """Refresh an expiring token. If that is slow or fails, keep the old token while valid."""
        refreshing = self._refresher.refresh(connector, connection, credential.token)
        now, expires_at = self._db.clock.now, credential.expires_at or 0
        can_go_without = expires_at - now() > 2 * EARLY_REFRESH_WAIT
        try:
            return await asyncio.wait_for(
                refreshing, EARLY_REFRESH_WAIT if can_go_without else None
            )
        except TimeoutError:
            return connection
        except ProviderError:
            if now() < expires_at:
                return connection
            raise

    async def _step_up(
        self, connector: Connector, connection: Connection, demand: NeedsScope
    ) -> Exception:
        """Return the error for a scope challenge. The person is asked for each scope only once."""
        auth = connector.auth
        can_consent = auth.kind is AuthKind.OAUTH and auth.grant == "authorization_code"
        if not (
            can_consent and (wider := connections.widen_scopes(connection.scopes, demand.scope))
        ):
            demand.message = (
                "The server wants a permission that this account has not been given (HTTP 403). "
                "Connect again and allow everything that is asked, or tell an admin."
            )
            return demand
        await self._db.write(connections.record_scope_demand, connection, wider)
        return NeedsReconnecting("This needs more permissions. Connect again to allow them.")

    async def _use_shared(
        self, connector: Connector, person_id: str, request: Callable[[Target], Awaitable[T]]
    ) -> T:
        session_key = _shared_session(person_id, connector)
        try:
            return await request(target_of(connector, self.open_shared(connector), session_key))
        except Unauthorized:
            if connector.attention != KEY_REFUSED:
                await self._db.write(connectors.flag, connector.id, KEY_REFUSED)
            raise

    async def _write_use(self, delay: float) -> None:
        await asyncio.sleep(delay)
        used, self._used = self._used, set()
        with contextlib.suppress(Unavailable):
            await self._db.write(connections.mark_used, used)


def _mark_proven(tx: Tx, used: Connector) -> None:
    connectors.lock(tx, used.id)
    now = connectors.find(tx, used.id)
    if now and now.secret == used.secret:
        attention = None if now.attention == KEY_REFUSED else now.attention
        connectors.update(tx, used.id, proven=True, attention=attention)


def _record_refusal(
    tx: Tx, connector: Connector, refused: Connection, refusal: Unauthorized
) -> Exception:
    """Handle a 401 that no refresh can fix, and return the error for the caller."""
    for latest in connections.where(tx, id=refused.id, locked=True):
        if (latest.renewing_until or 0) > tx.now:
            return refusal  # a refresh in progress may have invalidated the refused token
    connections.mark_broken(tx, refused)
    if connections.where(tx, id=refused.id, state=AccountState.WORKING):
        return refusal  # another call has refreshed it again meanwhile
    if connector.auth.kind is AuthKind.TOKEN:
        return NeedsReconnecting("This account's token is no longer accepted. Enter a new one.")
    message, who = advice(connector, refusal)
    if message == refusal.message:
        return NeedsReconnecting()
    if who != "person":
        connectors.flag(tx, connector.id, SIGN_IN_FAILS + message)
    return NeedsReconnecting(message)
