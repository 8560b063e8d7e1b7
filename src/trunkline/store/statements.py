"""Build the statements that run often only once.

SQLAlchemy takes several times as long to build a small statement and compute its cache key as
the database takes to run it. A statement that is kept, with `bindparam`s in place of its values,
pays that once.
"""

from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from sqlalchemy import (
    ColumnElement,
    CursorResult,
    Executable,
    Insert,
    Select,
    Table,
    bindparam,
    dialects,
)

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

    from trunkline.store.database import Tx

Query = Select[*tuple[Any, ...]]
# For each filter: the column's name, and None, True or False if that is its value, or else `...`.
Shape = tuple[tuple[str, object], ...]

_filtered: WeakKeyDictionary[Query | Table, dict[Shape, Query]] = WeakKeyDictionary()


def matching(
    tx: "Tx", query: Query | Table, /, *conditions: ColumnElement[bool], **equal: Any
) -> CursorResult[*tuple[Any, ...]]:
    """Run `query.filter_by(**equal).where(*conditions)`. A table stands for all its columns.

    Nothing is built anew if `query` is a constant and there are no `conditions`. The query may use
    `bindparam("now")` for the transaction's time.
    """
    # None and the booleans stay in the SQL, as `IS NULL` needs and as partial indexes do.
    shape = tuple((name, it if isinstance(it, bool | None) else ...) for name, it in equal.items())
    known = _filtered.setdefault(query, {})
    if (statement := known.get(shape)) is None:
        filters: dict[str, Any] = {
            name: bindparam(f"is_{name}") if it is ... else it for name, it in shape
        }
        unfiltered = query.select() if isinstance(query, Table) else query
        statement = known[shape] = unfiltered.filter_by(**filters)
    if conditions:
        statement = statement.where(*conditions)
    values = {f"is_{name}": value for name, value in equal.items()}
    return tx.connection.execute(statement, values | {"now": tx.now})


@cache
def insert(dialect: str, table: Table) -> "postgresql.Insert | sqlite.Insert":
    # The engine has loaded its own dialect. The other would cost every node 3 MB.
    statement: postgresql.Insert | sqlite.Insert = getattr(dialects, dialect).insert(table)
    return statement


@cache
def insert_new(dialect: str, table: Table, *names: str) -> Executable:
    """Return an insert of these columns that returns the primary key, unless a key repeats."""
    statement = insert(dialect, table).values({name: bindparam(name) for name in names})
    return statement.on_conflict_do_nothing().returning(*table.primary_key)


@cache
def upsert(dialect: str, table: Table, *names: str) -> Insert:
    """Return an insert that updates these columns if the primary key is there already."""
    statement = insert(dialect, table)
    given = {name: statement.excluded[name] for name in names if name not in table.primary_key.c}
    return statement.on_conflict_do_update(index_elements=table.primary_key, set_=given)
