"""Open SQLite or PostgreSQL, and run query functions in transactions, off the event loop."""

import asyncio
import contextvars
import logging
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import msgspec
from sqlalchemy import (
    Connection,
    CursorResult,
    Engine,
    Executable,
    Table,
    create_engine,
    dialects,
    event,
    exc,
    func,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError

from trunkline.clock import Clock
from trunkline.errors import Problem, Unavailable
from trunkline.store.schema import new_id
from trunkline.store.tables import revision_stamps, revisions
from trunkline.vault import Vault

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

POOL_SIZE = 8
SQLITE_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
# A server that has gone silent must fail a call in seconds, not at TCP's leisure.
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

STAMPS_KEPT = 1000  # a node that falls further behind than this empties its cache


P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger(__name__)


class Tx:
    """One transaction. Every query function takes it as its first argument."""

    def __init__(self, connection: Connection, vault: Vault, now: float) -> None:
        self.connection = connection
        self.vault = vault
        self.now = now
        self.queued_jobs = False
        self._touched: set[str] = set()

    def execute(self, statement: Executable) -> CursorResult[Any]:
        return self.connection.execute(statement)

    def all(self, statement: Executable) -> Sequence[Any]:
        return self.execute(statement).all()

    def first(self, statement: Executable) -> Any:
        """Return the first row, or None."""
        return self.execute(statement).first()

    def scalar(self, statement: Executable) -> Any:
        return self.execute(statement).scalar()

    def scalars(self, statement: Executable) -> Sequence[Any]:
        return self.execute(statement).scalars().all()

    def insert(self, table: Table, rows: Sequence[Values]) -> None:
        if rows:
            self.connection.execute(table.insert(), rows)

    def insert_new(self, table: Table, /, **values: Any) -> bool:
        """Insert the row unless it would repeat a unique key. Return whether it was inserted."""
        statement = self._insert(table).values(values).on_conflict_do_nothing()
        return self.first(statement.returning(*table.primary_key)) is not None

    def insert_all_new(self, table: Table, rows: Sequence[Values]) -> Sequence[Any]:
        """Insert the rows that repeat no unique key, and return their `id`s."""
        statement = self._insert(table).on_conflict_do_nothing().returning(table.c.id)
        return self.connection.execute(statement, rows).scalars().all() if rows else []

    def upsert(self, table: Table, /, **values: Any) -> None:
        """Insert the row, or update these columns of the row with the same primary key."""
        statement = self._insert(table).values(values)
        self.execute(statement.on_conflict_do_update(index_elements=table.primary_key, set_=values))

    def lock(self, name: str) -> None:
        """Take an advisory lock until commit. SQLite needs none, as it has one writer at a time."""
        if self.connection.dialect.name == "postgresql":
            self.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(name, 0))))

    def touch(self, *scopes: str) -> None:
        """Invalidate these cache scopes, on every node, when the transaction commits."""
        self._touched.update(scopes)

    def publish_revision(self) -> None:
        """Give the touched scopes a new revision number, just before the commit."""
        # The counter stays locked until commit, so numbers become visible in order. It is taken
        # last, so that nobody waits for another row while holding it.
        if not self._touched:
            return
        counter = revisions.update().where(revisions.c.scope == "")
        number = self.scalar(
            counter.values(number=revisions.c.number + 1).returning(revisions.c.number)
        )
        statement = self._insert(revisions).on_conflict_do_update(
            index_elements=["scope"], set_={"number": number}
        )
        self.connection.execute(statement, [{"scope": s, "number": number} for s in self._touched])
        self.insert(revision_stamps, [{"number": number, "stamp": new_id()}])
        if number % STAMPS_KEPT == 0:
            old = revision_stamps.c.number < number - STAMPS_KEPT
            self.execute(revision_stamps.delete().where(old))

    def _insert(self, table: Table) -> "postgresql.Insert | sqlite.Insert":
        # The engine has loaded its own dialect. The other would cost every node 3 MB.
        dialect = getattr(dialects, self.connection.dialect.name)
        statement: postgresql.Insert | sqlite.Insert = dialect.insert(table)
        return statement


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
        """Run `change` in a transaction. Commit if it returns, and roll back if it raises."""
        return await self._run(lambda tx: change(tx, *args, **kwargs), write=True)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Tx]:
        """Open a blocking transaction, for code that is not on the event loop."""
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
            return create_engine(url, pool_pre_ping=True, **shared)
        except ImportError:
            raise Problem("PostgreSQL needs Trunkline's `postgres` extra. Install it.") from None
    raise Problem(
        "TRUNKLINE_DATABASE_URL must look like postgresql://user:password@host/name "
        "or sqlite:///path/to/file."
    )


def database_away(error: BaseException) -> Unavailable:
    """Log why the database cannot be used, and return the error to show to the caller."""
    cause = str(error).partition("\n")[0]
    log.error("The database cannot be used: %s", cause)
    problem = Unavailable("Trunkline cannot use its database at the moment. Try again shortly.")
    problem.add_note(cause)  # for the operator's terminal; pages and REST show only the message
    return problem


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # `Database` begins transactions itself
    for pragma in SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
