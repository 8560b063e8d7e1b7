"""Opens a credential for one request, and deals with the server's refusal of it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from trunkline.connections import registry
from trunkline.connections.registry import Connection
from trunkline.connections.tables import connections
from trunkline.connectors import Connector, Credential
from trunkline.connectors import registry as connectors
from trunkline.connectors.tables import connectors as connectors_table
from trunkline.errors import Problem, Unavailable
from trunkline.store import Database
from trunkline.upstream import Target, Unauthorized

T = TypeVar("T")

KEY_REFUSED = "The server refused this connector's credential. An admin must enter a new one."
LAST_USE_DELAY = 10.0


class NeedsReconnecting(Problem):
    """The request did not run, and only the person can mend that."""

    def __init__(self, message: str = "This account needs you to sign in again.") -> None:
        super().__init__(message)


def target_of(connector: Connector, credential: Credential | None, session_key: str) -> Target:
    if credential is None:
        headers = {}
    elif credential.origin != connector.origin:
        raise NeedsReconnecting("The connector's address has changed. Connect it again.")
    elif credential.token is None:
        headers = credential.headers
    else:
        headers = connector.token_headers(credential.token)
    return Target(
        connector.id,
        connector.url,
        connector.reach,
        headers,
        session_key,
        connector.timeout,
        connector.dialect,
    )


class Credentials:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._used: set[str] = set()
        self._noting_use: asyncio.Task[None] | None = None

    async def use(
        self,
        connector: Connector,
        connection: Connection | None,
        person_id: str,
        request: Callable[[Target], Awaitable[T]],
    ) -> T:
        """Runs `request` as this person, in a session on the server that is theirs alone."""
        if connection is None:
            return await self._use_shared(connector, person_id, request)
        credential = self._db.vault.open(
            connections.c.secret, connection.id, connection.secret, Credential
        )
        try:
            return await request(target_of(connector, credential, f"{person_id}/{connection.id}"))
        except Unauthorized:
            await self._db.write(registry.mark_broken, connection)
            raise NeedsReconnecting from None

    def open_shared(self, connector: Connector) -> Credential | None:
        if connector.secret is None:
            return None
        return self._db.vault.open(
            connectors_table.c.secret, connector.id, connector.secret, Credential
        )

    def note_use(self, connection: Connection) -> None:
        """Written a little later, for all accounts together, so that no call waits for it."""
        if not self._used:
            self._noting_use = asyncio.create_task(self._write_use(LAST_USE_DELAY))
        self._used.add(connection.id)

    async def close(self) -> None:
        if self._noting_use:
            self._noting_use.cancel()
        if self._used:
            await self._write_use(0)

    async def _use_shared(
        self, connector: Connector, person_id: str, request: Callable[[Target], Awaitable[T]]
    ) -> T:
        # A new key must not carry on in a session that the old one opened.
        session_key = f"{person_id}/{hash(connector.secret)}"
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
            await self._db.write(registry.mark_used, used)
