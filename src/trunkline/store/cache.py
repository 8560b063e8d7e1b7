"""Cache database reads in the process, and invalidate them as soon as any node commits a change.

A change calls `Tx.touch(scope)`. A request awaits `Cache.refresh()` once, on arrival, and so sees
every change that committed before it.

A failover or restore can undo commits without touching the scopes that they changed. So each
refresh also checks that the revisions from which the cache was filled are still in the database's
history. If one is not, the whole cache is dropped.

The cache is bounded by weight, which is roughly bytes of memory. A value that can be large states
its own `weight`. Past the bound, the scopes that were used least recently are dropped.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from trunkline.fairness import current_usage
from trunkline.store.batching import Batcher
from trunkline.store.database import EVERYTHING, Database, Tx

T = TypeVar("T")
Args = TypeVarTuple("Args")

# The cache's size limit, and the base weight of an entry. A larger cache would lengthen the pauses
# of full garbage collections, which traverse it.
MOST_WEIGHT, ENTRY_WEIGHT = 96 << 20, 4 << 10

Revision = tuple[int, str]  # its number and its stamp

_LATEST = "SELECT number, {stamp} FROM revision_stamps ORDER BY number DESC LIMIT 1"
_CHANGES = (
    "SELECT number, {stamp}, NULL FROM revision_stamps WHERE number >= {param} "
    "UNION ALL SELECT number, NULL, scope FROM revisions WHERE number > {param}"
)
# A failover can also undo a commit that made no revision, such as a new token's. So on PostgreSQL
# a stamp includes the server's start time, and nothing read from another server is kept.
_STAMP_AND_SERVER = "stamp || date_part('epoch', pg_postmaster_start_time())"


class _Changes(NamedTuple):
    checked: frozenset[Revision]
    latest: Revision
    scopes: list[str]


class _Scope(dict[object, Any]):
    """One scope's values, and the tasks that are still loading others."""

    __slots__ = ("weight",)

    def __init__(self) -> None:
        self.weight = 0


class Cache(Batcher[None]):
    def __init__(self, db: Database) -> None:
        # A reader of SQLite's write-ahead log never waits, so it needs no thread.
        super().__init__(db, threaded=not db.is_sqlite)
        # Goes up whenever a refresh finds a change. It is a per-process counter, not the database's
        # revision number, so two equal values always mean that nothing changed in between.
        self.revision = 0
        # Each is called with the scopes that a refresh found changed.
        self.observers: list[Callable[[Collection[str]], None]] = []
        self._latest: Revision | None = None
        # The revisions that cached values depend on: the last refresh's, and any that a load has
        # seen since. The batcher's thread reads this set, so replace it and never mutate it.
        self._relied_on: frozenset[Revision] = frozenset()
        self._scopes: OrderedDict[str, _Scope] = OrderedDict()  # least recently used first
        self._weight = 0
        stamp, param = ("stamp", "?") if db.is_sqlite else (_STAMP_AND_SERVER, "%s")
        self._changes_query = _CHANGES.format(stamp=stamp, param=param)
        self._latest_query = _LATEST.format(stamp=stamp)

    def refresh(self) -> asyncio.Future[None]:
        """Drop the scopes that have changed. Concurrent refreshes share one query.

        Raise `Unavailable` when the database is down: nothing is served from memory alone.
        """
        return self.submit(None)

    async def get(self, scope: str, load: Callable[[Tx, *Args], T], *args: *Args) -> T:
        """Return `load(tx, *args)`, cached until `scope` changes. Never mutate the shared value."""
        key = (load, args)
        try:
            found = self._scopes[scope][key]
        except KeyError:
            found = self._start(scope, key, lambda tx: load(tx, *args))
        self._scopes.move_to_end(scope)
        value: T = await asyncio.shield(found) if isinstance(found, asyncio.Task) else found
        return value

    def work(self, connection: Any, items: list[None]) -> _Changes:
        relied_on = self._relied_on
        if self._latest:
            bounds = (min(relied_on)[0], self._latest[0])
            rows = connection.execute(self._changes_query, bounds).fetchall()
            history = {(number, stamp) for number, stamp, _ in rows if stamp}
            if relied_on <= history:
                return _Changes(relied_on, max(history), [scope for _, _, scope in rows if scope])
        [latest] = connection.execute(self._latest_query).fetchall()
        return _Changes(relied_on, latest, [EVERYTHING])

    def worked(self, result: _Changes) -> None:
        self._latest = result.latest
        self._relied_on = (self._relied_on - result.checked) | {result.latest}
        if not result.scopes:
            return
        self.revision += 1
        for scope in result.scopes:
            if scope == EVERYTHING:
                self._scopes, self._weight = OrderedDict(), 0
            self._drop(scope)
        for observe in self.observers:
            observe(result.scopes)

    async def _load(self, load: Callable[[Tx], T]) -> T:
        """Run `load`, and note the revision that it saw, which may be ahead of the last refresh."""

        def read(tx: Tx) -> tuple[T, Any]:
            return load(tx), tx.connection.exec_driver_sql(self._latest_query).one()

        current_usage.set(None)  # others may wait for this load, so it joins no person's queue
        value, (number, stamp) = await self._db.read(read)
        self._relied_on |= {(number, stamp)}
        return value

    def _start(self, scope: str, key: object, load: Callable[[Tx], T]) -> asyncio.Task[T]:
        # Store the task before it runs, so that a change during the load evicts its result too.
        entries = self._scopes.setdefault(scope, _Scope())
        loading = entries[key] = asyncio.create_task(self._load(load))

        def loaded(_: object) -> None:
            is_kept = self._scopes.get(scope) is entries
            if loading.cancelled() or loading.exception():
                del entries[key]
                if is_kept and not entries:
                    self._drop(scope)
            elif is_kept:
                value = entries[key] = loading.result()
                self._add_weight(entries, ENTRY_WEIGHT + getattr(value, "weight", 0))

        loading.add_done_callback(loaded)
        return loading

    def _add_weight(self, entries: _Scope, weight: int) -> None:
        entries.weight += weight
        self._weight += weight
        while self._weight > max(MOST_WEIGHT, weight):  # one value is kept, however heavy
            self._drop(next(iter(self._scopes)))

    def _drop(self, scope: str) -> None:
        if (dropped := self._scopes.pop(scope, None)) is not None:
            self._weight -= dropped.weight
