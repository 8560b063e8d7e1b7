"""Keep an `Appender`'s batches in files while another transaction holds SQLite's write lock.

SQLite has one writer at a time, and a call's reply waits for its activity row. Without the spool,
a long transaction, such as that of a large setup file, would hold up every read.
"""

import asyncio
from contextlib import suppress
from pathlib import Path
from time import time_ns

from sqlalchemy import func, select

from trunkline.errors import Unavailable
from trunkline.fairness import current_usage
from trunkline.store.database import Database, Tx
from trunkline.store.schema import new_id
from trunkline.store.tables import appended_batches

MOVED_AT_ONCE = 50  # batches
RETRY_SECONDS = 1.0


class Spool:
    """A folder of batches beside the database, which every process on it shares.

    A spooled batch survives a crash of its process. The next process to start moves it into the
    database.
    """

    def __init__(self, db: Database, insert: str) -> None:
        self._db, self._insert = db, insert
        self._folder = Path(f"{db.engine.url.database}-spool")
        self._mover: asyncio.Task[None] | None = None
        self._has_more = False
        if self._batches():
            self.move_soon()

    @property
    def is_moving(self) -> bool:
        return self._mover is not None and not self._mover.done()

    def add(self, rows: str) -> None:
        """Write a batch to its file, which appears whole or not at all."""
        self._folder.mkdir(0o700, exist_ok=True)
        partial = self._folder / f"{time_ns()}-{new_id()}.partial"
        try:
            partial.write_text(rows, "utf-8")
            partial.rename(partial.with_suffix(".json"))
        finally:
            partial.unlink(missing_ok=True)

    def move_soon(self) -> None:
        """Move the batches into the database, as soon as it takes writes again."""
        self._has_more = True
        if not self.is_moving:
            self._mover = asyncio.create_task(self._move_all())

    async def close(self) -> None:
        """Move what can be moved at once, and leave the rest for the next start."""
        if self._mover:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._mover, RETRY_SECONDS)

    def _batches(self) -> list[Path]:
        return sorted(self._folder.glob("*.json"))

    async def _move_all(self) -> None:
        current_usage.set(None)  # shared work must not count against one person's share
        while self._has_more:
            self._has_more = False
            try:
                if await self._db.write(self._move_some):
                    self._has_more = True
            except Unavailable:
                self._has_more = True
                await asyncio.sleep(RETRY_SECONDS)

    def _move_some(self, tx: Tx) -> bool:
        """Insert the oldest batches, and return whether there were any.

        The file names are committed with the rows, and the next transaction deletes those files. So
        each batch is inserted exactly once, whenever the process is killed.
        """
        for name in tx.scalars(appended_batches.delete().returning(appended_batches.c.appender)):
            (self._folder / name).unlink(missing_ok=True)
        batches = self._batches()[:MOVED_AT_ONCE]
        for batch in batches:
            rows = batch.read_text("utf-8", "replace")
            if tx.scalar(select(func.json_valid(rows))):  # a power cut can leave a file empty
                tx.connection.exec_driver_sql(self._insert, (rows,))
        names = [{"appender": batch.name, "batch": 0, "at": tx.now} for batch in batches]
        tx.insert(appended_batches, names)
        return bool(batches)
