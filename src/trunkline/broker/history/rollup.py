"""Keeps the hourly summary up with the log, in the background and in short transactions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, cast, func, select

from trunkline import settings
from trunkline.broker.history.filters import ALL, CONNECTOR, HOUR, PERSON, TOOL
from trunkline.broker.history.tables import activity_hours as hours
from trunkline.broker.history.tables import activity_rolled
from trunkline.broker.tables import activity
from trunkline.store import Database, Tx

# A row is dated when its call began, and is written or rewritten when it ends. So the latest
# hours are summed again at every run.
UNSETTLED = 2 * HOUR
HOURS_AT_ONCE = 6


class Reach(NamedTuple):
    until: float = 0.0
    last_id: int = 0


def reach(tx: Tx) -> Reach:
    return Reach(*tx.first(select(*activity_rolled.c["until", "last_id"])) or ())


def hour_of_call(tx: Tx) -> ColumnElement[int]:
    """SQLite's cast cuts a fraction off, and PostgreSQL's rounds it."""
    exact = activity.c.at / HOUR
    on_sqlite = tx.connection.dialect.name == "sqlite"
    return cast(exact if on_sqlite else func.floor(exact), Integer).label("hour")


async def roll_up(db: Database) -> None:
    hour, goal = await db.read(_plan)
    while hour * HOUR < goal.until:
        rows, next_hour = await db.read(_sum, hour, goal.until)
        await db.write(_replace, hour, next_hour, rows, goal)
        hour = next_hour
    await db.write(_forget_the_old)


def forget_person(tx: Tx, person_id: str) -> None:
    """Their calls stay in the other totals, which name nobody."""
    tx.execute(hours.delete().filter_by(subject=PERSON + person_id))


def _plan(tx: Tx) -> tuple[int, Reach]:
    """The first hour to sum, and how far the summary will then reach."""
    done = reach(tx)
    earliest_new = tx.scalar(
        select(func.min(activity.c.at + 0)).where(activity.c.id > done.last_id)
    )
    start = max(min(done.until - UNSETTLED, earliest_new or tx.now), 0)
    last_id = tx.scalar(select(func.max(activity.c.id))) or 0
    return int(start // HOUR), Reach(max(tx.now, done.until), last_id)


def _sum(tx: Tx, first_hour: int, until: float) -> tuple[list[dict[str, Any]], int]:
    """The summary of the next few hours that hold calls, and the hour that follows them."""
    ahead = (activity.c.at >= first_hour * HOUR) & (activity.c.at < until)
    first_call = tx.scalar(select(func.min(activity.c.at)).where(ahead))
    next_hour = int((until if first_call is None else first_call) // HOUR) + HOURS_AT_ONCE
    sums: dict[tuple[Any, ...], tuple[int, int, int]] = {}
    for group in _groups(tx, ahead & (activity.c.at < next_hour * HOUR)):
        for subject, connector_id in (
            (ALL, ""),
            (PERSON + group.person_id, ""),
            (CONNECTOR + group.connector_id, group.connector_id),
            (TOOL + group.folded_tool, group.connector_id),
        ):
            key = (subject, group.hour, connector_id, group.surface, group.outcome)
            calls, low, high = sums.get(key, (0, group.low, group.high))
            sums[key] = (calls + group.calls, min(low, group.low), max(high, group.high))
    names = hours.c.keys()
    return [dict(zip(names, key + sums[key], strict=True)) for key in sums], next_hour


def _groups(tx: Tx, during: ColumnElement[bool]) -> Sequence[Any]:
    call = activity.c
    keys = (
        hour_of_call(tx),
        func.lower(call.tool).label("folded_tool"),
        *call["person_id", "connector_id", "surface", "outcome"],
    )
    ids = (func.min(call.id).label("low"), func.max(call.id).label("high"))
    return tx.all(select(*keys, func.count().label("calls"), *ids).where(during).group_by(*keys))


def _replace(tx: Tx, first: int, next_hour: int, rows: list[dict[str, Any]], goal: Reach) -> None:
    tx.lock("activity_hours")
    tx.execute(hours.delete().where(hours.c.hour >= first, hours.c.hour < next_hour))
    tx.insert(hours, rows)
    done = reach(tx)
    if next_hour * HOUR < goal.until:
        goal = done._replace(until=max(done.until, next_hour * HOUR))
    tx.upsert(activity_rolled, id=1, **goal._asdict())


def _forget_the_old(tx: Tx) -> None:
    oldest = int(tx.now // HOUR) - settings.read(tx).activity_days * 24
    tx.execute(hours.delete().where(hours.c.hour < oldest))
