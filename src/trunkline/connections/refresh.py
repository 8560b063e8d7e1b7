"""Refresh a connection's tokens once, however many calls on however many nodes need it.

Calls on one node share a task, and nodes take turns by a lease on the connection's row.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable

from msgspec.structs import replace

from trunkline.connections import connections, tables
from trunkline.connections.connections import AccountState, Connection, NeedsReconnecting
from trunkline.connections.oauth import (
    Backoff,
    Grant,
    clients,
    delegation,
    profile_of,
    provider_for,
)
from trunkline.connections.oauth.errors import (
    REFRESH_FAILS,
    ClientRefused,
    GrantRefused,
    ProviderError,
    ProviderUnavailable,
    advice,
)
from trunkline.connectors import Connector, connectors
from trunkline.egress import Egress
from trunkline.errors import Problem, Unavailable
from trunkline.settings import Latest
from trunkline.store import Database, Tx
from trunkline.wording import counted

# The backoff after each failure in a row. The first retry is immediate: if the provider's reply was
# lost, it may accept the used refresh token only briefly.
PAUSE_SECONDS = (0, 5, 10, 20, 40, 60)

log = logging.getLogger(__name__)

# A refresh token may work only once, so the lease outlasts the longest wait for the provider.
PROVIDER_SECONDS = 35
LEASE_SECONDS = 45
POLL_SECONDS = 0.1
# How long other nodes wait after a lease expires. Its holder may have the new tokens and be waiting
# for the database, and reusing the old refresh token then would revoke the grant.
TAKEOVER_SECONDS = 7
SAVE_RETRY_SECONDS = 1.0
SAVE_ATTEMPTS_WHEN_STOPPING = 30
LONGEST_WAIT_SECONDS = 120
STILL_REFRESHING = "The sign-in is still being renewed. Try again shortly."


class TokenRefresher:
    def __init__(self, db: Database, settings: Latest, egress: Egress) -> None:
        self._db = db
        self._settings = settings
        self._egress = egress
        self._running: dict[tuple[str, str | None], asyncio.Task[Connection]] = {}
        self._stopping = False

    async def refresh(
        self, connector: Connector, connection: Connection, token: str | None
    ) -> Connection:
        """Return the connection once `token` is replaced. Cancelling does not stop the refresh."""
        key = (connection.id, token)
        if (task := self._running.get(key)) is None:
            task = asyncio.create_task(self._refresh(connector, connection.id, token))
            self._running[key] = task
            task.add_done_callback(lambda _: self._forget(key))
        try:
            return await asyncio.wait_for(asyncio.shield(task), LONGEST_WAIT_SECONDS)
        except TimeoutError:
            raise ProviderUnavailable(STILL_REFRESHING) from None

    async def close(self) -> None:
        self._stopping = True
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    def _forget(self, key: tuple[str, str | None]) -> None:
        """Drop a finished task, and log any unexpected error, since its callers may have gone."""
        task = self._running.pop(key)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Problem):
            log.error("A token refresh failed inside Trunkline", exc_info=error)

    async def _refresh(
        self, connector: Connector, connection_id: str, token: str | None
    ) -> Connection:
        await self._settings()
        provider = await provider_for(self._egress, self._db.clock, profile_of(connector))
        connection, grant = await self._acquire_lease(connector, connection_id, token)
        if grant.token != token:
            return connection
        # If "began" is logged without "ended", the node died mid-refresh and may have lost the only
        # valid refresh token.
        log.debug("Token refresh began: %s", connection_id)
        try:
            if connector.auth.is_delegated and (person_id := connection.person_id):
                request = delegation.obtain(self._db, self._egress, connector, person_id, grant)
            else:
                request = provider.refresh(grant)
            refreshed = await _request_tokens(request)
            saved = await self._save(connector, connection, grant, refreshed)
        except ProviderError as error:
            raise await self._db.write(
                _record_failure, connector, connection, grant, error
            ) from None
        finally:
            log.debug("Token refresh ended: %s", connection_id)
        if saved is None:
            raise NeedsReconnecting
        return saved

    async def _acquire_lease(
        self, connector: Connector, connection_id: str, token: str | None
    ) -> tuple[Connection, Grant]:
        """Wait until this node holds the lease, or another node has replaced `token`."""
        # Time since the lease expired, not counting database outages, when its holder could not
        # save either.
        lapsed_for = 0.0
        for _ in range(int((LEASE_SECONDS + TAKEOVER_SECONDS + 5) / POLL_SECONDS)):
            connection, grant = await self._db.read(_look, connector, connection_id)
            if grant.token != token:
                return connection, grant
            now = self._db.clock.now()
            if grant.backoff and now < grant.backoff.until:
                raise _backoff_error(grant.backoff, now)
            leased_until = connection.renewing_until
            lapsed_for = lapsed_for + POLL_SECONDS if leased_until and leased_until <= now else 0
            is_free = leased_until is None or lapsed_for > TAKEOVER_SECONDS
            if is_free and await self._db.write(_take_lease, connection):
                return connection, grant
            await asyncio.sleep(POLL_SECONDS)
        raise ProviderUnavailable(STILL_REFRESHING)

    async def _save(
        self, connector: Connector, connection: Connection, old: Grant, new: Grant
    ) -> Connection | None:
        """Store the new tokens, retrying through a database outage: the old ones may be spent."""
        attempts = 0
        while True:
            try:
                return await self._db.write(_keep, connector, connection, old, new)
            except Unavailable:
                attempts += 1
                if self._stopping and attempts > SAVE_ATTEMPTS_WHEN_STOPPING:
                    raise
            await asyncio.sleep(SAVE_RETRY_SECONDS)


async def _request_tokens(request: Awaitable[Grant]) -> Grant:
    try:
        return await asyncio.wait_for(request, PROVIDER_SECONDS)
    except TimeoutError:
        raise ProviderUnavailable("The sign-in service did not answer. Try again later.") from None


def _look(tx: Tx, connector: Connector, connection_id: str) -> tuple[Connection, Grant]:
    """Read a connection and its grant, or raise if it can no longer be refreshed."""
    for connection in connections.where(tx, id=connection_id):
        grant = connection.open(tx.vault, Grant)
        if connection.state is AccountState.WORKING and grant.origin == connector.origin:
            return connection, clients.with_latest_secret(tx, connector, grant)
    raise NeedsReconnecting


def _take_lease(tx: Tx, seen: Connection) -> bool:
    unchanged = tables.connections.update().filter_by(
        id=seen.id,
        secret=seen.secret,
        state=AccountState.WORKING,
        renewing_until=seen.renewing_until,
    )
    return bool(tx.execute(unchanged.values(renewing_until=tx.now + LEASE_SECONDS)).rowcount)


def _keep(
    tx: Tx, connector: Connector, seen: Connection, old: Grant, new: Grant
) -> Connection | None:
    """Store refreshed tokens. If the connection has ended meanwhile, revoke them instead."""
    for latest in connections.where(tx, id=seen.id, locked=True):
        if (connector.attention or "").startswith(REFRESH_FAILS):
            connections.clear_attention(tx, connector.id)
        if latest.open(tx.vault, Grant).token == old.token:
            connections.update(
                tx, latest, secret=connections.seal(tx, latest.id, new), renewing_until=None
            )
        return connections.get(tx, latest.id)
    connections.revoke_at_provider(tx, connector, seen, new)
    return None


def _record_failure(
    tx: Tx, connector: Connector, connection: Connection, grant: Grant, error: ProviderError
) -> Problem:
    """Release the lease, then back off or mark the connection broken. Returns the error."""
    unchanged = tables.connections.update().filter_by(id=connection.id, secret=connection.secret)
    tx.execute(unchanged.values(renewing_until=None))
    if _needs_a_new_sign_in(tx, connector, grant, error):
        if isinstance(error, ClientRefused):
            clients.forget(tx, connector.id, only=grant.client)
        connections.mark_broken(tx, connection)
        remedy = connector.entry and connector.entry.remedy_for(error.code or "")
        return NeedsReconnecting(remedy.text) if remedy else NeedsReconnecting()
    is_outage, message = isinstance(error, ProviderUnavailable), error.message
    if not is_outage:
        message = advice(connector, error)[0]
        connectors.flag(tx, connector.id, REFRESH_FAILS + message)
        message += " An admin has been told."
    earlier = grant.backoff.count if grant.backoff else 0
    pause = max(PAUSE_SECONDS[min(earlier, len(PAUSE_SECONDS) - 1)], error.retry_after or 0)
    backoff = Backoff(count=earlier + 1, until=tx.now + pause, message=message, is_outage=is_outage)
    sealed = connections.seal(tx, connection.id, replace(grant, backoff=backoff))
    tx.execute(unchanged.values(secret=sealed))
    return _backoff_error(backoff, tx.now)


def _backoff_error(backoff: Backoff, now: float) -> ProviderError:
    message = backoff.message
    if (seconds := math.ceil(backoff.until - now)) > 0:
        message += f" The provider is not asked again for {counted(seconds, 'second')}."
    return ProviderUnavailable(message) if backoff.is_outage else ProviderError(message)


def _needs_a_new_sign_in(tx: Tx, connector: Connector, grant: Grant, error: ProviderError) -> bool:
    if isinstance(error, ClientRefused):  # an admin can fix the current entered client
        latest = clients.of(tx, connector)
        return grant.client.kind == "dynamic" or not (latest and latest.is_same(grant.client))
    return isinstance(error, GrantRefused) and not profile_of(connector).uses_client_credentials
