"""Batch database work, so that concurrent requests share one statement or one commit.

`Batcher` serves the two statements that every tool call makes: the cache refresh and the activity
insert. It uses the driver directly, on a dedicated connection, because at thousands of calls a
second SQLAlchemy's overhead would be most of the work. `Grouped` batches ordinary, durable
transactions.
"""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Sequence
from math import inf
from queue import SimpleQueue
from time import monotonic
from typing import Any, Generic, TypeVar

import msgspec
from sqlalchemy import Table, exc

from trunkline.clock import DAY
from trunkline.fairness import current_usage
from trunkline.store.database import Database, Tx, database_away, is_locked
from trunkline.store.health import STALL_SECONDS
from trunkline.store.schema import new_id
from trunkline.store.spool import Spool

Item = TypeVar("Item")
Waiters = list[asyncio.Future[None]]

SPOOL_AFTER_SECONDS = 0.05  # how long to wait for SQLite's write lock before spooling

# PostgreSQL may have committed a statement whose reply was lost, or may still be running it. So the
# same statement records the batch's number: a retry waits for that row, and then inserts nothing.
_ONCE = """
WITH first_time AS (
    INSERT INTO appended_batches AS last (appender, batch, at) VALUES (%s, %s, %s)
    ON CONFLICT (appender) DO UPDATE SET batch = excluded.batch, at = excluded.at
    WHERE last.batch < excluded.batch RETURNING 1
) {insert} WHERE EXISTS (SELECT FROM first_time)
"""


class Batcher(Generic[Item]):
    """Run `work` once for all the items that were submitted while the last batch was running.

    `work` is retried if its connection fails, so it must be safe to repeat for the same `batch`.
    """

    def __init__(self, db: Database, *, threaded: bool) -> None:
        self._db = db
        self._loop = asyncio.get_running_loop()
        self._connection: Any = None
        self._items: list[Item] = []
        self._waiters: Waiters = []
        self._busy = False
        self.batch = 0  # the number of the current batch
        self._batches: SimpleQueue[tuple[list[Item], Waiters] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True) if threaded else None
        if self._thread:
            self._thread.start()

    def work(self, connection: Any, items: list[Item]) -> Any:
        raise NotImplementedError

    def worked(self, result: Any) -> None:
        """Handle the result of `work` on the event loop, before the waiters resume."""

    def submit(self, item: Item) -> asyncio.Future[None]:
        """Return a future that resolves after a run of `work` that started later than this call."""
        waiter: asyncio.Future[None] = self._loop.create_future()
        self._items.append(item)
        self._waiters.append(waiter)
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._dispatch)
        return waiter

    async def close(self) -> None:
        while self._busy:  # noqa: ASYNC110 (an event would cost every call; this runs once)
            await asyncio.sleep(0.001)
        if self._thread:
            self._batches.put(None)
            self._thread.join()
        self._disconnect()

    def _dispatch(self) -> None:
        items, waiters = self._items, self._waiters
        self._items, self._waiters = [], []
        self.batch += 1
        if self._thread:
            self._batches.put((items, waiters))
        else:
            self._finish(waiters, self._attempt(items))

    def _serve(self) -> None:
        while batch := self._batches.get():
            self._loop.call_soon_threadsafe(self._finish, batch[1], self._attempt(batch[0]))

    def _attempt(self, items: list[Item]) -> Any:
        reused = self._connection is not None
        try:
            self._connection = self._connection or self._connect()
            return self.work(self._connection, items)
        except Exception as error:
            self._disconnect()
            # A connection that sat idle may have outlived a restart of the server.
            if reused and not self._db.is_sqlite:
                return self._attempt(items)
            return database_away(
                error.orig or error if isinstance(error, exc.DBAPIError) else error
            )

    def _finish(self, waiters: Waiters, result: Any) -> None:
        failed = isinstance(result, Exception)
        if not failed:
            self.worked(result)
        for waiter in waiters:
            if waiter.cancelled():
                continue
            if failed:
                waiter.set_exception(result)
            else:
                waiter.set_result(None)
        self._busy = bool(self._waiters)
        if self._busy:
            self._dispatch()

    def _connect(self) -> Any:
        pooled = self._db.engine.raw_connection()
        connection: Any = pooled.driver_connection
        pooled.detach()
        if isinstance(connection, sqlite3.Connection):
            # Appended rows survive a crash of the process; only a power cut can lose the last.
            connection.execute("PRAGMA synchronous=NORMAL")
        else:
            connection.autocommit = True
        self._pooled = pooled  # dropping it would close the connection
        return connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


class Appender(Batcher[tuple[Any, ...]]):
    """Insert rows into one table in batches, each row at most once."""

    def __init__(self, db: Database, table: Table, columns: Sequence[str]) -> None:
        super().__init__(db, threaded=True)
        # One statement takes the whole group as JSON, so the thread needs the GIL only once.
        if db.is_sqlite:
            values = [f"json_extract(value, '$[{n}]')" for n in range(len(columns))]
            source = "json_each(?)"
        else:
            types = [table.c[name].type.compile(db.engine.dialect) for name in columns]
            values = [f"(value->>{n})::{name}" for n, name in enumerate(types)]
            source = "jsonb_array_elements(%s::jsonb)"
        self._statement = (
            f"INSERT INTO {table.name} ({', '.join(columns)}) "
            f"SELECT {', '.join(values)} FROM {source}"
        )
        if not db.is_sqlite:
            self._statement = _ONCE.format(insert=self._statement)
        self._id = new_id()
        self._spool = Spool(db, self._statement) if db.is_sqlite else None
        self._patience: float | None = None  # the connection's wait for SQLite's lock

    def work(self, connection: Any, items: list[tuple[Any, ...]]) -> bool:
        """Insert the rows or spool them, and return whether they were spooled."""
        rows, health = msgspec.json.encode(items).decode(), self._db.health
        health.stalls_at = monotonic() + STALL_SECONDS
        try:
            if self._spool:
                return self._insert_or_spool(connection, rows, self._spool)
            self._insert_once(connection, rows)
            return False
        except Exception:
            health.in_doubt = True
            raise
        finally:
            health.stalls_at = inf

    def worked(self, result: bool) -> None:
        if result and self._spool:
            self._spool.move_soon()

    async def close(self) -> None:
        await super().close()
        if self._spool:
            await self._spool.close()

    def _insert_or_spool(self, connection: Any, rows: str, spool: Spool) -> bool:
        patience = 0 if spool.is_moving else SPOOL_AFTER_SECONDS
        if patience != self._patience:
            connection.execute(f"PRAGMA busy_timeout={int(patience * 1000)}")
            self._patience = patience
        try:
            with self._db.turn_to_write(patience):
                connection.execute(self._statement, (rows,))  # if this fails, it has not committed
            return False
        except (TimeoutError, sqlite3.OperationalError) as error:
            if not (isinstance(error, TimeoutError) or is_locked(error)):
                raise
        spool.add(rows)
        return True

    def _disconnect(self) -> None:
        super()._disconnect()
        self._patience = None

    def _insert_once(self, connection: Any, rows: str) -> None:
        now = self._db.clock.now()
        if self.batch == 1:
            connection.execute("DELETE FROM appended_batches WHERE at < %s", (now - DAY,))
        connection.execute(self._statement, (self._id, self.batch, now, rows))


Result = TypeVar("Result")

LARGEST_GROUP = 200


class Grouped(Generic[Item, Result]):
    """Group commit: write many small changes in one transaction.

    `change` takes the waiting items, and returns a result for each, in order.
    """

    def __init__(self, db: Database, change: Callable[[Tx, list[Item]], Sequence[Result]]) -> None:
        self._db, self._change = db, change
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._writer: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Result]:
        """Return a future that resolves on commit. Cancelling it does not stop the write."""
        done: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, done))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return done

    async def close(self) -> None:
        if self._writer:
            await self._writer

    async def _write(self) -> None:
        current_usage.set(None)  # shared work must not count against one person's share
        while group := self._waiting[:LARGEST_GROUP]:
            del self._waiting[:LARGEST_GROUP]
            try:
                results = await self._db.write(self._change, [item for item, _ in group])
            except Exception as error:
                for _, done in group:
                    if not done.cancelled():
                        done.set_exception(error)
            else:
                for (_, done), result in zip(group, results, strict=True):
                    if not done.cancelled():
                        done.set_result(result)
