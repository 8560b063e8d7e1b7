"""What a process remembers of the database, and how it learns at once that this has changed.

A change calls `Tx.touch(scope)`. A request awaits `Cache.refresh()` once, on arrival, and so sees
every change that committed before it, on any node.
"""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

from trunkline.store.database import Database
from trunkline.store.lanes import Lane
from trunkline.store.transaction import Tx

T = TypeVar("T")
Args = TypeVarTuple("Args")

EVERYTHING = "*"  # a scope that stands for all the others
MOST_ENTRIES = 100_000


class Cache(Lane[None]):
    def __init__(self, db: Database) -> None:
        # A reader of SQLite's write-ahead log never waits, so it needs no thread.
        super().__init__(db, threaded=not db.is_sqlite)
        self.revision = -1
        self._scopes: dict[str, dict[object, asyncio.Task[Any]]] = {}
        self._loads = 0
        mark = "?" if db.is_sqlite else "%s"
        self._statement = f"SELECT scope, number FROM revisions WHERE number > {mark}"

    def refresh(self) -> asyncio.Future[None]:
        """Raises `Unavailable` when the database is away: nothing is served from memory alone."""
        return self.submit(None)

    async def get(self, scope: str, load: Callable[[Tx, *Args], T], *args: *Args) -> T:
        """What `load(tx, *args)` returns, read once per change of `scope`. Never change it."""
        key = (load, args)
        try:
            loading = self._scopes[scope][key]
        except KeyError:
            loading = self._start(scope, key, lambda tx: load(tx, *args))
        value: T = loading.result() if loading.done() else await asyncio.shield(loading)
        return value

    def work(self, connection: Any, items: list[None]) -> Any:
        return connection.execute(self._statement, (self.revision,)).fetchall()

    def worked(self, result: list[tuple[str, int]]) -> None:
        for scope, number in result:
            if scope == EVERYTHING:
                self._scopes = {}
            self._scopes.pop(scope, None)
            self.revision = max(self.revision, number)

    def _start(self, scope: str, key: object, load: Callable[[Tx], T]) -> asyncio.Task[T]:
        self._loads += 1
        if self._loads > MOST_ENTRIES:
            self._scopes, self._loads = {}, 0
        # The load is kept from its start, so a change that overtakes it evicts it too.
        entries = self._scopes.setdefault(scope, {})
        loading = entries[key] = asyncio.create_task(self._db.read(load))

        def forget_failure(_: object) -> None:
            if loading.cancelled() or loading.exception():
                del entries[key]
                if not entries and self._scopes.get(scope) is entries:
                    del self._scopes[scope]

        loading.add_done_callback(forget_failure)
        return loading
