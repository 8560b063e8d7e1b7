"""Keep the hourly summary up to date with the log, in the background and in short transactions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, bindparam, cast, func, select

from trunkline import settings
from trunkline.activity.tables import ALL, CONNECTOR, PERSON, TOOL, activity, activity_rolled
from trunkline.activity.tables import activity_hours as hours
from trunkline.clock import HOUR
from trunkline.store import Database, Tx

# A row is dated when its call began, and is written or rewritten when it ends. So the latest
# hours are summed again at every run.
UNSETTLED = 2 * HOUR
HOURS_AT_ONCE = 6

Row = tuple[Any, ...]


class Coverage(NamedTuple):
    """How far the summary reaches, in time and in row ids."""

    until: float = 0.0
    last_id: int = 0


def coverage(tx: Tx) -> Coverage:
    return Coverage(*tx.first(select(*activity_rolled.c["until", "last_id"])) or ())


def period_of_call(tx: Tx, seconds: int = HOUR) -> ColumnElement[int]:
    """Build the SQL for the number of the hour, or other period, in which a call began."""
    return period_of(tx, activity.c.at, seconds).label("hour")


def period_of(tx: Tx, moment: ColumnElement[float], seconds: int = HOUR) -> ColumnElement[int]:
    exact = moment / seconds
    # SQLite's cast cuts a fraction off, and PostgreSQL's rounds it.
    on_sqlite = tx.connection.dialect.name == "sqlite"
    return cast(exact if on_sqlite else func.floor(exact), Integer)


class Step(NamedTuple):
    """The summary rows to delete and to insert for a few hours.

    It holds only the rows that differ, because on SQLite every call waits while they are written.
    """

    stale: set[Row]
    fresh: set[Row]
    next_hour: int


async def roll_up(db: Database) -> None:
    hour, goal = await db.read(_plan)
    while hour * HOUR < goal.until:
        step = await db.read(_next_step, hour, goal.until)
        await db.write(_take, step, goal)
        hour = step.next_hour
    while await db.write(_forget_an_old_hour):
        pass


def forget_person(tx: Tx, person_id: str) -> None:
    """Delete a person's own summary rows. The other totals name nobody, and stay."""
    tx.execute(hours.delete().filter_by(subject=PERSON + person_id))


def _plan(tx: Tx) -> tuple[int, Coverage]:
    """Return the first hour to sum, and how far the summary will then reach."""
    done = coverage(tx)
    earliest_new = tx.scalar(
        select(func.min(activity.c.at + 0)).where(activity.c.id > done.last_id)
    )
    start = max(min(done.until - UNSETTLED, earliest_new or tx.now), 0)
    last_id = tx.scalar(select(func.max(activity.c.id))) or 0
    return int(start // HOUR), Coverage(max(tx.now, done.until), last_id)


def _next_step(tx: Tx, first_hour: int, until: float) -> Step:
    """Sum the next few hours that hold calls."""
    onwards = activity.c.at >= first_hour * HOUR
    first_call = tx.scalar(select(func.min(activity.c.at)).where(onwards))
    next_hour = int((until if first_call is None else first_call) // HOUR) + HOURS_AT_ONCE
    summed = _sum(tx, onwards & (activity.c.at < min(next_hour * HOUR, until)))
    kept = select(hours).where(hours.c.hour >= first_hour, hours.c.hour < next_hour)
    stored = set(map(tuple, tx.all(kept)))
    return Step(stored - summed, summed - stored, next_hour)


def _sum(tx: Tx, during: ColumnElement[bool]) -> set[Row]:
    sums: dict[Row, tuple[int, int, int]] = {}
    for group in _groups(tx, during):
        for subject, connector_id in (
            (ALL, ""),
            (PERSON + group.person_id, ""),
            (CONNECTOR + group.connector_id, group.connector_id),
            (TOOL + group.folded_tool, group.connector_id),
        ):
            key = (subject, group.hour, connector_id, group.surface, group.outcome)
            calls, low, high = sums.get(key, (0, group.low, group.high))
            sums[key] = (calls + group.calls, min(low, group.low), max(high, group.high))
    return {key + totals for key, totals in sums.items()}


def _groups(tx: Tx, during: ColumnElement[bool]) -> Sequence[Any]:
    call = activity.c
    keys = (
        period_of_call(tx),
        func.lower(call.tool).label("folded_tool"),
        *call["person_id", "connector_id", "surface", "outcome"],
    )
    ids = (func.min(call.id).label("low"), func.max(call.id).label("high"))
    return tx.all(select(*keys, func.count().label("calls"), *ids).where(during).group_by(*keys))


def _take(tx: Tx, step: Step, goal: Coverage) -> None:
    """Write one step's summary rows, and advance the recorded coverage."""
    names = hours.c.keys()
    stale, fresh = (
        [dict(zip(names, row, strict=True)) for row in rows] for rows in (step.stale, step.fresh)
    )
    if stale:
        by_key = (column == bindparam(column.name) for column in hours.primary_key)
        tx.connection.execute(hours.delete().where(*by_key), stale)
    tx.insert(hours, fresh)
    done = coverage(tx)
    if step.next_hour * HOUR < goal.until:
        goal = done._replace(until=max(done.until, step.next_hour * HOUR))
    tx.upsert(activity_rolled, id=1, **goal._asdict())


def _forget_an_old_hour(tx: Tx) -> bool:
    first = tx.scalar(select(func.min(hours.c.hour)))
    if first is None or first >= tx.now // HOUR - settings.read(tx).activity_days * 24:
        return False
    tx.execute(hours.delete().filter_by(hour=first))
    return True
