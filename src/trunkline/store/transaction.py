"""One transaction, as the functions that hold a package's queries see it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, CursorResult, Executable, Table, dialects, func, select

from trunkline.store.schema import new_id
from trunkline.store.tables import revision_stamps, revisions
from trunkline.vault import Vault

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

Values = Mapping[str, Any]

STAMPS_KEPT = 1000  # a node that falls further behind than this empties its cache


class Tx:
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
        """The first row, or None."""
        return self.execute(statement).first()

    def scalar(self, statement: Executable) -> Any:
        return self.execute(statement).scalar()

    def scalars(self, statement: Executable) -> Sequence[Any]:
        return self.execute(statement).scalars().all()

    def insert(self, table: Table, rows: Sequence[Values]) -> None:
        if rows:
            self.connection.execute(table.insert(), rows)

    def insert_new(self, table: Table, /, **values: Any) -> bool:
        """Adds the row unless it would repeat a unique key, and says whether it did."""
        statement = self._insert(table).values(values).on_conflict_do_nothing()
        return self.first(statement.returning(*table.primary_key)) is not None

    def insert_all_new(self, table: Table, rows: Sequence[Values]) -> Sequence[Any]:
        """As `insert_new`, in one statement. Returns the `id` of each row that was added."""
        statement = self._insert(table).on_conflict_do_nothing().returning(table.c.id)
        return self.connection.execute(statement, rows).scalars().all() if rows else []

    def upsert(self, table: Table, /, **values: Any) -> None:
        """Adds the row, or overwrites these columns of the one with its primary key."""
        statement = self._insert(table).values(values)
        self.execute(statement.on_conflict_do_update(index_elements=table.primary_key, set_=values))

    def lock(self, name: str) -> None:
        """Makes writers of `name` take turns until commit. On SQLite all writers already do."""
        if self.connection.dialect.name == "postgresql":
            self.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(name, 0))))

    def touch(self, *scopes: str) -> None:
        """Says that what `Cache` holds under these scopes is out of date once this commits."""
        self._touched.update(scopes)

    def publish_revision(self) -> None:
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
