"""Write the log of every call. It holds the names of arguments, and never a value or a result."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Subquery, bindparam, func, select

from trunkline.activity.tables import activity
from trunkline.clock import MINUTE
from trunkline.connectors import connectors
from trunkline.store import Appender, Database, Tx

DELETED_AT_ONCE = 2000
_INSERT = activity.insert().returning(activity.c.id)
_OVERWRITE = activity.update().where(activity.c.id == bindparam("row"))


class Entry(NamedTuple):
    at: float
    person_id: str
    connector_id: str
    tool: str
    surface: str
    client: str
    outcome: str
    reason: str | None
    duration_ms: float
    argument_names: str
    rule: str | None = None
    account: str | None = None


def appender(db: Database) -> Appender:
    return Appender(db, activity, Entry._fields)


def insert(tx: Tx, rows: Sequence[Entry]) -> list[int]:
    """Insert rows, and return their ids, which count up in the order of the rows."""
    if not rows:
        return []
    added = tx.connection.execute(_INSERT, [row._asdict() for row in rows])
    return sorted(added.scalars())


def overwrite(tx: Tx, rows: list[tuple[int, Entry]]) -> list[None]:
    """Store the real outcome of calls that were logged as "unknown" before they were sent."""
    endings = [
        {
            "row": row_id,
            "outcome": row.outcome,
            "reason": row.reason,
            "duration_ms": row.duration_ms,
        }
        for row_id, row in rows
    ]
    tx.connection.execute(_OVERWRITE, endings)
    return [None] * len(rows)


def rows() -> Subquery:
    """Return the log as a subquery, for the audit stream to read."""
    return select(activity).subquery()


def count_since(tx: Tx, person_id: str, since: float) -> int:
    """Count the calls that one person has made against their rate limit, on any node."""
    first = select(activity.c.id).where(activity.c.at > since).order_by(activity.c.at).limit(1)
    counted = select(func.count()).where(
        activity.c.person_id == person_id,
        activity.c.id >= first.scalar_subquery(),
        # Ignore rows dated in the future, as happens after a clock is set back.
        activity.c.at.between(since, tx.now + MINUTE),
        activity.c.reason.is_distinct_from("rate_limited"),
    )
    count: int = tx.scalar(counted)
    return count


async def forget_person(db: Database, person_id: str) -> None:
    await _delete(db, activity.c.person_id == person_id)


async def forget_older_than(db: Database, moment: float) -> None:
    await _delete(db, activity.c.at < moment)
    await db.write(connectors.forget_deleted_before, moment)


async def _delete(db: Database, condition: ColumnElement[bool]) -> None:
    """Delete rows in batches that are short enough not to hold up calls."""
    batch = select(activity.c.id).where(condition).limit(DELETED_AT_ONCE)
    deleting = activity.delete().where(activity.c.id.in_(batch))
    while await db.write(lambda tx: tx.execute(deleting).rowcount) == DELETED_AT_ONCE:
        pass
