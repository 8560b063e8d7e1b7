"""Renews a connection's tokens: once, however many calls on however many nodes want that."""

import asyncio
import contextlib
import logging
from typing import NamedTuple

from trunkline import settings
from trunkline.connections import registry
from trunkline.connections.oauth import clients
from trunkline.connections.oauth.failures import (
    RENEWAL_FAILS,
    ClientRefused,
    GrantRefused,
    ProviderAway,
    ProviderError,
    advice,
)
from trunkline.connections.oauth.profile import profile_of
from trunkline.connections.oauth.provider import provider_for
from trunkline.connections.oauth.records import Grant
from trunkline.connections.registry import Connection, NeedsReconnecting, State
from trunkline.connections.tables import connections
from trunkline.connectors import Connector
from trunkline.connectors import registry as connectors
from trunkline.egress import Egress
from trunkline.errors import Problem, Unavailable
from trunkline.store import Database, Tx

log = logging.getLogger(__name__)

# A refresh token may work only once, so the lease outlasts the longest wait for the provider.
PROVIDER_SECONDS = 35
LEASE_SECONDS = 45
POLL_SECONDS = 0.1
SAVE_ATTEMPTS = 30


class _Look(NamedTuple):
    connection: Connection
    grant: Grant


class Renewals:
    def __init__(self, db: Database, egress: Egress) -> None:
        self._db = db
        self._egress = egress
        self._running: dict[tuple[str, str | None], asyncio.Task[Connection]] = {}

    def of(
        self, connector: Connector, connection: Connection, token: str | None
    ) -> asyncio.Future[Connection]:
        """The connection, once it holds another token. It goes on though its callers give up."""
        key = (connection.id, token)
        if (task := self._running.get(key)) is None:
            task = asyncio.create_task(self._renew(connector, connection.id, token))
            self._running[key] = task
            task.add_done_callback(lambda _: self._forget(key))
        return asyncio.shield(task)

    async def close(self) -> None:
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    def _forget(self, key: tuple[str, str | None]) -> None:
        """Its callers may all have left, and a provider's refusal is no fault to be logged."""
        task = self._running.pop(key)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Problem):
            log.error("A renewal failed inside Trunkline", exc_info=error)

    async def _renew(
        self, connector: Connector, connection_id: str, token: str | None
    ) -> Connection:
        self._egress.configure((await self._db.read(settings.read)).network)
        provider = await provider_for(self._egress, self._db.clock, profile_of(connector))
        for _ in range(int((LEASE_SECONDS + 5) / POLL_SECONDS)):
            connection, grant = await self._db.read(_look, connector, connection_id)
            if grant.token != token:
                return connection
            is_free = (connection.renewing_until or 0) <= self._db.clock.now()
            if is_free and await self._db.write(_take_lease, connection):
                break
            await asyncio.sleep(POLL_SECONDS)
        else:
            raise ProviderAway("The sign-in is still being renewed. Try again shortly.")
        try:
            try:
                async with asyncio.timeout(PROVIDER_SECONDS):
                    renewed = await provider.renew(grant)
            except TimeoutError:
                raise ProviderAway("The sign-in service did not answer. Try again later.") from None
        except ProviderError as error:
            raise await self._db.write(_note_failure, connector, connection, grant, error) from None
        if saved := await self._save(connector, connection, grant, renewed):
            return saved
        raise NeedsReconnecting

    async def _save(
        self, connector: Connector, connection: Connection, old: Grant, new: Grant
    ) -> Connection | None:
        """The old refresh token may be spent, so the new one is worth waiting for the database."""
        for _ in range(SAVE_ATTEMPTS):
            with contextlib.suppress(Unavailable):
                return await self._db.write(_keep, connector, connection, old, new)
            await asyncio.sleep(1)
        return await self._db.write(_keep, connector, connection, old, new)


def _look(tx: Tx, connector: Connector, connection_id: str) -> _Look:
    for connection in registry.where(tx, connections.c.id == connection_id):
        grant = connection.open(tx.vault, Grant)
        if connection.state is State.WORKING and grant.origin == connector.origin:
            return _Look(connection, clients.with_latest_secret(tx, connector, grant))
    raise NeedsReconnecting


def _take_lease(tx: Tx, seen: Connection) -> bool:
    unchanged = connections.update().filter_by(
        id=seen.id, secret=seen.secret, state=State.WORKING, renewing_until=seen.renewing_until
    )
    return bool(tx.execute(unchanged.values(renewing_until=tx.now + LEASE_SECONDS)).rowcount)


def _keep(
    tx: Tx, connector: Connector, seen: Connection, old: Grant, new: Grant
) -> Connection | None:
    """Only ever an update, so that a connection which ended meanwhile stays ended."""
    for now in registry.where(tx, connections.c.id == seen.id, locked=True):
        if (connector.attention or "").startswith(RENEWAL_FAILS):
            registry.clear_attention(tx, connector.id)
        if now.open(tx.vault, Grant).token == old.token:
            registry.update(tx, now, secret=registry.seal(tx, now.id, new), renewing_until=None)
        return registry.get(tx, now.id)
    registry.revoke_at_provider(tx, connector, seen, new)
    return None


def _note_failure(
    tx: Tx, connector: Connector, connection: Connection, grant: Grant, error: ProviderError
) -> Exception:
    """Only a refusal that a new sign-in would mend costs the connection."""
    same = connections.update().filter_by(id=connection.id, secret=connection.secret)
    tx.execute(same.values(renewing_until=None))
    if isinstance(error, ProviderAway):
        return error
    latest = clients.of(tx, connector)
    client_is_gone = grant.client.kind == "dynamic" or not (latest and latest.is_same(grant.client))
    if isinstance(error, ClientRefused) and client_is_gone:
        clients.forget(tx, connector.id, only=grant.client)
    elif not isinstance(error, GrantRefused) or profile_of(connector).service_account:
        message = advice(connector, error)[0]
        connectors.flag(tx, connector.id, RENEWAL_FAILS + message)
        return ProviderError(f"{message} An admin has been told.", error.code)
    registry.mark_broken(tx, connection)
    remedy = connector.entry and connector.entry.remedy_for(error.code or "")
    return NeedsReconnecting(remedy.text) if remedy else NeedsReconnecting()
