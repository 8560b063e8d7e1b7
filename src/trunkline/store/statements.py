"""Run frequent queries without rebuilding their SQLAlchemy statements each time.

SQLAlchemy takes several times as long to build a small statement and compute its cache key as the
database takes to run it. A statement that is kept, with `bindparam`s in place of its values, pays
that once.
"""

from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import (
    ColumnElement,
    CursorResult,
    Select,
    Table,
    bindparam,
)

from trunkline.store.database import Tx

Query = Select[*tuple[Any, ...]]
# The cache key of a set of filters: each column's name, with its value if that is None, True or
# False, and with `...` if the value is a bound parameter.
Shape = tuple[tuple[str, object], ...]

_filtered: WeakKeyDictionary[Query | Table, dict[Shape, Query]] = WeakKeyDictionary()


def matching(
    tx: Tx, query: Query | Table, /, *conditions: ColumnElement[bool], **equal: Any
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
