"""Runs plain query functions in transactions, off the event loop."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import exc

from trunkline.clock import Clock
from trunkline.errors import Problem, Unavailable
from trunkline.store.engine import POOL_SIZE, open_engine
from trunkline.store.transaction import Tx
from trunkline.vault import Vault

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger(__name__)


def database_away(error: BaseException) -> Unavailable:
    cause = str(error).partition("\n")[0]
    log.error("The database cannot be used: %s", cause)
    problem = Unavailable("Trunkline cannot use its database at the moment. Try again shortly.")
    problem.add_note(cause)  # for the operator's terminal; doors show only the message
    return problem


class Database:
    def __init__(self, url: str, vault: Vault, clock: Clock) -> None:
        self.engine = open_engine(url)
        self.vault = vault
        self.clock = clock
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        if self.is_sqlite:
            # SQLite would let everyone read a new file. Its log takes this file's mode.
            with suppress(OSError):  # it is there already, or connecting will say what is wrong
                Path(str(self.engine.url.database)).touch(0o600, exist_ok=False)
        self.jobs_queued = asyncio.Event()
        self._readers = ThreadPoolExecutor(POOL_SIZE // 2, "db-read")
        # SQLite has one writer at a time, and queueing here is cheaper than its busy-wait.
        self._writers = ThreadPoolExecutor(1 if self.is_sqlite else POOL_SIZE // 2, "db-write")

    async def read(
        self, query: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._run(lambda tx: query(tx, *args, **kwargs), write=False)

    async def write(
        self, change: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Commits what `change` did if it returns, and nothing if it raises."""
        return await self._run(lambda tx: change(tx, *args, **kwargs), write=True)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Tx]:
        """The blocking form, for code that is not on the event loop."""
        try:
            with self.engine.connect() as connection:
                if self.is_sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                tx = Tx(connection, self.vault, self.clock.now())
                yield tx
                if write:
                    tx.publish_revision()
                    connection.commit()
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            raise database_away(getattr(error, "orig", error)) from None
        except exc.DataError:
            raise Problem("A value is out of range, or holds a NUL character.") from None

    def close(self) -> None:
        self._readers.shutdown()
        self._writers.shutdown()
        self.engine.dispose()

    async def _run(self, work: Callable[[Tx], T], *, write: bool) -> T:
        def run() -> tuple[T, bool]:
            with self.transaction(write=write) as tx:
                return work(tx), tx.queued_jobs

        result, queued_jobs = await asyncio.get_running_loop().run_in_executor(
            self._writers if write else self._readers, contextvars.copy_context().run, run
        )
        if queued_jobs:
            self.jobs_queued.set()
        return result
