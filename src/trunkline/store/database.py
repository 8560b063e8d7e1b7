"""Open SQLite or PostgreSQL, and run query functions in transactions, off the event loop."""

import asyncio
import contextvars
import logging
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import msgspec
from sqlalchemy import (
    ARRAY,
    JSON,
    Column,
    ColumnElement,
    Connection,
    CursorResult,
    Engine,
    Executable,
    Insert,
    LargeBinary,
    Table,
    any_,
    bindparam,
    create_engine,
    dialects,
    event,
    exc,
    func,
    literal,
    make_url,
    select,
    true,
)
from sqlalchemy.exc import ArgumentError

from trunkline.clock import Clock
from trunkline.errors import Problem, Unavailable
from trunkline.fairness import current_usage
from trunkline.store.health import CANNOT_USE, Health
from trunkline.store.schema import new_id
from trunkline.store.tables import appended_batches, revision_stamps, revisions
from trunkline.vault import Vault

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

POOL_SIZE = 8
SQLITE_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "secure_delete=ON",
    f"journal_size_limit={32 << 20}",  # or the log stays as large as it has ever been
    "busy_timeout=3000",  # per attempt at the write lock: see `Database._begin_writing`
)
LOCK_SECONDS = 20.0
READ_ONLY = "25006"  # the SQLSTATE of a hosted PostgreSQL that has run out of disk
# An unresponsive server must fail a call in seconds, without waiting for TCP's default timeouts.
POSTGRES_DEFAULTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "application_name": "trunkline",
    # A standby may not have heard of a revocation yet, so it is not used until it is promoted.
    "target_session_attrs": "read-write",
}

Values = Mapping[str, Any]

FETCHED_AT_ONCE = 2000
MANY_ROWS = 100  # SQLite gets this many or more as one JSON parameter: see `Tx._run_insert`
# On SQLite, `write_in_batches` pauses for 30 ms after each 50 ms of work. That is long enough for
# another process, which at first polls for the write lock at least every 25 ms.
BATCHES_SECONDS, BATCHES_PAUSE = 0.05, 0.03
EVERYTHING = "*"  # a scope that stands for all the others
MOST_SCOPES = 5000  # in one revision, since every node reads them before its next call
STAMPS_KEPT = 1000  # a node that falls further behind than this empties its cache
_NEXT_REVISION = (
    revisions.update()
    .where(revisions.c.scope == "")
    .values(number=revisions.c.number + 1)
    .returning(revisions.c.number)
)


P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")

log = logging.getLogger(__name__)


class Tx:
    """One transaction. Every query function takes it as its first argument."""

    # Each is called with the touched scopes just before a commit, and may write in the transaction.
    BEFORE_COMMIT: ClassVar[list[Callable[["Tx", Collection[str]], None]]] = []

    def __init__(self, connection: Connection, vault: Vault, now: float) -> None:
        self.connection = connection
        self.vault = vault
        self.now = now
        self.queued_jobs = False
        self._touched: set[str] = set()

    def execute(self, statement: Executable) -> CursorResult[Any]:
        return self.connection.execute(statement)

    def all(self, statement: Executable) -> Sequence[Any]:
        # psycopg keeps the GIL for the whole of a fetch, so a long result is taken in parts.
        return [row for part in self.execute(statement).partitions(FETCHED_AT_ONCE) for row in part]

    def first(self, statement: Executable) -> Any:
        """Return the first row, or None."""
        return self.execute(statement).first()

    def scalar(self, statement: Executable) -> Any:
        return self.execute(statement).scalar()

    def scalars(self, statement: Executable) -> Sequence[Any]:
        return self.execute(statement).scalars().all()

    def among(self, column: ColumnElement[Any], ids: Collection[str]) -> ColumnElement[bool]:
        """Build `column IN ids`. A long list is sent as one parameter: faster, and unlimited."""
        if len(ids) < MANY_ROWS:
            return column.in_(ids)
        if self._is_sqlite:
            return column.in_(select(_json_each(sorted(ids))))  # sorted ids index faster
        return column == any_(literal(list(ids), ARRAY(column.type)))

    def insert(self, table: Table, rows: Sequence[Values]) -> None:
        if rows:
            self._run_insert(_insert(self._dialect, table), rows)

    def set_each(self, column: Column[str], values: Mapping[str, str]) -> None:
        """Set a text column in many rows, each to its own value. `values` is keyed by `id`."""
        each = func.json_each if self._is_sqlite else func.json_each_text
        given = each(bindparam("given", dict(values), JSON)).table_valued("key", "value")
        if values:
            rows = column.table.update().where(column.table.c.id == given.c.key)
            self.execute(rows.values({column: given.c.value}))

    def insert_new(self, table: Table, /, **values: Any) -> bool:
        """Insert the row unless it would repeat a unique key. Return whether it was inserted."""
        statement = _insert_new(self._dialect, table, *values)
        return self.connection.execute(statement, values).first() is not None

    def insert_all_new(self, table: Table, rows: Sequence[Values]) -> Sequence[Any]:
        """Insert the rows that repeat no unique key, and return their `id`s."""
        insert = _insert(self._dialect, table)
        statement = insert.on_conflict_do_nothing().returning(table.c.id)
        return self.connection.execute(statement, rows).scalars().all() if rows else []

    def upsert(self, table: Table, /, **values: Any) -> None:
        """Insert the row, or update these columns of the row with the same primary key."""
        self._write(_upsert(self._dialect, table, *values), [values])

    def upsert_all(self, table: Table, rows: Sequence[Values]) -> None:
        """Upsert many rows, which all give the same columns."""
        if rows:
            self._run_insert(_upsert(self._dialect, table, *rows[0]), rows)

    def lock(self, name: str) -> None:
        """Take an advisory lock until commit. SQLite needs none, as it has one writer at a time."""
        if not self._is_sqlite:
            self.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(name, 0))))

    def touch(self, *scopes: str) -> None:
        """Invalidate these cache scopes, on every node, when the transaction commits."""
        self._touched.update(scopes)

    def publish_revision(self) -> None:
        """Give the touched scopes a new revision number, just before the commit."""
        # The counter row stays locked until commit, so revision numbers become visible in order. It
        # is locked last, so that no transaction waits for another row while holding it.
        if not self._touched:
            return
        for follow in self.BEFORE_COMMIT:
            follow(self, frozenset(self._touched))
        number = self.scalar(_NEXT_REVISION)
        scopes = sorted(self._touched) if len(self._touched) <= MOST_SCOPES else [EVERYTHING]
        self.upsert_all(revisions, [{"scope": scope, "number": number} for scope in scopes])
        self.insert(revision_stamps, [{"number": number, "stamp": new_id()}])
        if number % STAMPS_KEPT == 0:
            old = revision_stamps.c.number < number - STAMPS_KEPT
            self.execute(revision_stamps.delete().where(old))

    @property
    def _dialect(self) -> str:
        return self.connection.dialect.name

    @property
    def _is_sqlite(self) -> bool:
        return self._dialect == "sqlite"

    def _write(self, statement: Executable, rows: Sequence[Values] | None = None) -> None:
        self.connection.execute(statement, rows)

    def _run_insert(self, insert: Insert, rows: Sequence[Values]) -> None:
        """Insert rows, giving them to SQLite as one JSON array if they are many and plain.

        Row by row, the thread would wait for the GIL after each, with the write lock held.
        """
        names = list(rows[0])
        if not (self._is_sqlite and len(rows) >= MANY_ROWS and _fit_json(insert.table, rows)):
            self._write(insert, rows)
            return
        columns = {name: [row[name] for row in rows] for name in names}
        varying = [name for name, cells in columns.items() if cells.count(cells[0]) < len(cells)]
        row = _json_each(list(zip(range(len(rows)), *(columns[n] for n in varying), strict=True)))
        values = [
            func.json_extract(row, f"$[{varying.index(name) + 1}]")
            if name in varying
            else literal(rows[0][name], insert.table.c[name].type)
            for name in names
        ]
        # Without a WHERE, SQLite takes the ON of ON CONFLICT for a join's.
        self._write(insert.from_select(names, select(*values).select_from(row.table).where(true())))


class Deferred(Tx):
    """Collects statements without running them, so that many rows are built with no lock held.

    Give it only to query functions that read nothing, not even the result of a write.
    """

    def __init__(self, tx: Tx) -> None:
        super().__init__(tx.connection, tx.vault, tx.now)
        self._statements: list[tuple[Executable, Sequence[Values] | None]] = []

    def execute(self, statement: Executable) -> Any:
        self._write(statement)

    def run_in(self, tx: Tx) -> None:
        for statement, rows in self._statements:
            tx.connection.execute(statement, rows)
        tx.touch(*self._touched)

    def _write(self, statement: Executable, rows: Sequence[Values] | None = None) -> None:
        self._statements.append((statement, rows))


@cache
def _insert(dialect: str, table: Table) -> "postgresql.Insert | sqlite.Insert":
    # The engine has loaded its own dialect. The other would cost every node 3 MB.
    statement: postgresql.Insert | sqlite.Insert = getattr(dialects, dialect).insert(table)
    return statement


@cache
def _insert_new(dialect: str, table: Table, *names: str) -> Executable:
    """Return an insert of these columns that returns the primary key, unless a key repeats."""
    statement = _insert(dialect, table).values({name: bindparam(name) for name in names})
    return statement.on_conflict_do_nothing().returning(*table.primary_key)


@cache
def _upsert(dialect: str, table: Table, *names: str) -> Insert:
    """Return an insert that updates these columns if the primary key is there already."""
    statement = _insert(dialect, table)
    given = {name: statement.excluded[name] for name in names if name not in table.primary_key.c}
    return statement.on_conflict_do_update(index_elements=table.primary_key, set_=given)


def _json_each(values: Sequence[Any]) -> ColumnElement[Any]:
    """Return a SQLite `json_each` column of these values, which are passed as one parameter."""
    return func.json_each(msgspec.json.encode(values).decode()).table_valued("value").c.value


def _fit_json(table: Any, rows: Sequence[Values]) -> bool:
    """Tell whether rows come out of JSON unchanged. SQLite ends a JSON string at a NUL."""
    if any(isinstance(table.c[name].type, JSON | LargeBinary) for name in rows[0]):
        return False
    return b"\\u0000" not in msgspec.json.encode(rows)


class Database:
    def __init__(self, url: str, vault: Vault, clock: Clock) -> None:
        self.engine = open_engine(url)
        self.vault = vault
        self.clock = clock
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        if self.is_sqlite:
            # Create the file with mode 0600, since SQLite would make it world-readable. The
            # write-ahead log inherits this mode.
            with suppress(OSError):  # it is there already, or connecting will say what is wrong
                Path(str(self.engine.url.database)).touch(0o600, exist_ok=False)
        self.jobs_queued = asyncio.Event()
        self._readers = ThreadPoolExecutor(POOL_SIZE // 2, "db-read")
        # Reads queue here and not in the executor. So while the event loop is behind, the threads
        # get no further work, and stop competing with it for the interpreter's lock.
        self._free_readers = asyncio.Semaphore(POOL_SIZE // 2)
        # SQLite has one writer at a time, and queueing here is cheaper than its busy-wait.
        self._writers = ThreadPoolExecutor(1 if self.is_sqlite else POOL_SIZE // 2, "db-write")
        self.health = Health(self._test_write)
        self._next_writer, self._writer = threading.Lock(), threading.Lock()
        self._shares: WeakValueDictionary[tuple[str, bool], asyncio.Semaphore] = (
            WeakValueDictionary()
        )

    async def read(
        self, query: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._run(lambda tx: query(tx, *args, **kwargs), write=False)

    async def write(
        self, change: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `change` in a transaction. Commit if it returns, and roll back if it raises."""
        return await self._run(lambda tx: change(tx, *args, **kwargs), write=True)

    async def write_in_batches(
        self, change: Callable[[Tx, Sequence[Item]], T], items: Sequence[Item], size: int
    ) -> list[T]:
        """Run `change` on `size` items at a time, so that other writes get their turn in between.

        Each batch commits by itself, so a failure leaves the earlier ones done.
        """
        results, paused_at = [], monotonic()
        for start in range(0, len(items), size):
            if self.is_sqlite and monotonic() > paused_at + BATCHES_SECONDS:
                await asyncio.sleep(BATCHES_PAUSE)  # let another process, such as the server, write
                paused_at = monotonic()
            results.append(await self.write(change, items[start : start + size]))
        return results

    @contextmanager
    def turn_to_write(self, patience: float) -> Iterator[None]:
        """Make this process's SQLite writers take turns. Raises `TimeoutError` after `patience`.

        SQLite's own lock is polled, so a stream of transactions would starve the activity insert.
        """
        is_ours = False
        # Two locks make this fair: a thread that has just written must take `_next_writer` first,
        # and so queues behind the thread that is already waiting.
        if self._next_writer.acquire(timeout=patience):
            is_ours = self._writer.acquire(timeout=patience)
            self._next_writer.release()
        if not is_ours:
            raise TimeoutError("another write is taking too long")
        try:
            yield
        finally:
            self._writer.release()

    def _begin_writing(self, connection: Connection, turn: ExitStack, asked_at: float) -> None:
        """Take SQLite's write lock, which another process may hold."""
        try:
            turn.enter_context(self.turn_to_write(LOCK_SECONDS))
        except TimeoutError as error:
            raise database_away(error) from None
        turn.callback(connection.rollback)
        while True:
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                return
            except exc.OperationalError as error:
                self.health.in_doubt = True
                if not is_locked(error.orig) or monotonic() > asked_at + LOCK_SECONDS:
                    raise

    @contextmanager
    def transaction(self, *, write: bool, asked_at: float | None = None) -> Iterator[Tx]:
        """Open a blocking transaction, for code that is not on the event loop."""
        try:
            with self.engine.connect() as connection, ExitStack() as turn:
                if self.is_sqlite and write:
                    self._begin_writing(connection, turn, asked_at or monotonic())
                elif self.is_sqlite:
                    connection.exec_driver_sql("BEGIN")
                tx = Tx(connection, self.vault, self.clock.now())
                yield tx
                if write:
                    tx.publish_revision()
                    connection.commit()
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            self.health.in_doubt |= write
            raise database_away(getattr(error, "orig", error)) from None
        except exc.InternalError as error:
            if getattr(error.orig, "sqlstate", None) != READ_ONLY:
                raise
            self.health.in_doubt = True
            raise database_away(error.orig or error) from None
        except exc.DataError:
            raise Problem("A value is out of range, or holds a NUL character.") from None

    def close(self) -> None:
        self._readers.shutdown()
        self._writers.shutdown()
        self.engine.dispose()

    async def _test_write(self) -> None:
        """Test that the database accepts writes, by inserting and deleting some rows.

        After a failure the test is larger, because a nearly full disk can accept a small write and
        still refuse a call's activity row.
        """
        current_usage.set(None)
        names = [new_id() * 100 for _ in range(32)] if self.health.in_doubt else [new_id()]

        def write(tx: Tx) -> None:
            tx.insert(appended_batches, [{"appender": n, "batch": 0, "at": tx.now} for n in names])
            tx.execute(appended_batches.delete().where(appended_batches.c.appender.in_(names)))

        await self.write(write)

    def _share(self, write: bool) -> AbstractAsyncContextManager[None]:
        """Let one person's queries take at most half the threads, and queue among themselves."""
        if (usage := current_usage.get()) is None or not usage.person_id:
            return nullcontext()
        most = 1 if write and self.is_sqlite else POOL_SIZE // 4
        return self._shares.setdefault((usage.person_id, write), asyncio.Semaphore(most))

    async def _run(self, work: Callable[[Tx], T], *, write: bool) -> T:
        asked_at = monotonic()

        def run() -> tuple[T, bool]:
            if write and self.health.in_doubt and monotonic() > asked_at + LOCK_SECONDS:
                # Fail now, or each queued write would time out in turn.
                raise Unavailable(CANNOT_USE)
            with self.transaction(write=write, asked_at=asked_at) as tx:
                return work(tx), tx.queued_jobs

        async with self._share(write), nullcontext() if write else self._free_readers:
            result, queued_jobs = await asyncio.get_running_loop().run_in_executor(
                self._writers if write else self._readers, contextvars.copy_context().run, run
            )
        if queued_jobs:
            self.jobs_queued.set()
        return result


def open_engine(address: str) -> Engine:
    """Create the engine for a database URL, set up so that the same queries are safe on both."""
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = make_url("unknown://")
    shared: dict[str, Any] = {
        "hide_parameters": True,
        "pool_size": POOL_SIZE,
        "json_serializer": lambda value: msgspec.json.encode(value).decode(),
        "json_deserializer": msgspec.json.decode,
    }
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        engine = create_engine(url, connect_args={"timeout": 30}, **shared)
        event.listen(engine, "connect", _prepare_sqlite)
        return engine
    if url.get_backend_name() in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg", query={**POSTGRES_DEFAULTS, **url.query})
        try:
            engine = create_engine(url, pool_pre_ping=True, **shared)
        except ImportError:
            raise Problem("PostgreSQL needs Trunkline's `postgres` extra. Install it.") from None
        event.listen(engine, "connect", _prepare_postgres, insert=True)
        return engine
    raise Problem(
        "TRUNKLINE_DATABASE_URL must look like postgresql://user:password@host/name "
        "or sqlite:///path/to/file."
    )


def is_locked(error: BaseException | None) -> bool:
    """Tell whether SQLite gave up because another connection holds its write lock."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def database_away(error: BaseException) -> Unavailable:
    """Log why the database cannot be used, and return the error to show to the caller."""
    cause = str(error).partition("\n")[0]
    log.error("The database cannot be used: %s", cause)
    problem = Unavailable(CANNOT_USE)
    problem.add_note(cause)  # for the operator's terminal; pages and REST show only the message
    return problem


def _prepare_postgres(connection: Any, _record: object) -> None:
    """Turn off prepared statements behind a pooler, where each transaction may get another backend.

    A pooler such as PgBouncer is detected by the process id that it reports on connection, which
    differs from the real backend's.
    """
    (backend,) = connection.execute("SELECT pg_backend_pid()").fetchone()
    connection.rollback()
    if backend != connection.info.backend_pid:
        connection.prepare_threshold = None


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # `Database` begins transactions itself
    for pragma in SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
