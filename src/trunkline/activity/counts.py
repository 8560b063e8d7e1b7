"""Count calls and errors over time, from the hourly summary and the calls made since."""

from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, Table, case, func, literal, select

from trunkline.activity import rollup
from trunkline.activity.history import ERRORS, Filter, stretches
from trunkline.activity.tables import CONNECTOR, activity
from trunkline.activity.tables import activity_hours as hours
from trunkline.clock import HOUR
from trunkline.connectors import connectors
from trunkline.store import Tx

QUARTER = HOUR // 4  # every time zone is a whole number of these from UTC


class Count(NamedTuple):
    calls: int = 0
    errors: int = 0

    def plus(self, calls: int, errors: int) -> "Count":
        return Count(self.calls + calls, self.errors + errors)


@lru_cache(maxsize=20_000)  # every chart asks about the same hours
def start_of(moment: float, step: int, zone: tzinfo) -> int:
    """Return when the hour or day that holds `moment` began in a zone. `step` is HOUR or DAY."""
    local = datetime.fromtimestamp(moment, zone).replace(minute=0, second=0, microsecond=0)
    return int((local if step == HOUR else local.replace(hour=0, fold=0)).timestamp())


def over_time(tx: Tx, wanted: Filter, step: int, zone: tzinfo = UTC) -> dict[int, Count]:
    """Count calls by the start of each hour or day in `zone` that had any.

    The summary holds whole UTC hours. An hour that is split by the filter's limits or by a local
    boundary, such as midnight in India, is counted from the log instead.
    """
    wanted = wanted.in_the_log(tx)
    counts: dict[int, Count] = {}
    for hour, count in _by_hour(tx, wanted).items():
        begins, ends = hour * HOUR, (hour + 1) * HOUR
        is_cut = start_of(ends - 1, step, zone) > begins or any(
            limit is not None and begins < limit < ends for limit in (wanted.since, wanted.until)
        )
        for at, part in _by_quarter(tx, wanted, begins) if is_cut else [(begins, count)]:
            start = start_of(at, step, zone)
            counts[start] = counts.get(start, Count()).plus(*part)
    return counts


def by_connector(tx: Tx, connector_ids: Iterable[str], since: float) -> dict[str, Count]:
    """Count each connector's calls, from the start of the hour that holds `since`."""
    counts, first_hour = dict.fromkeys(connector_ids, Count()), int(since // HOUR)
    theirs = hours.c.subject.in_([CONNECTOR + connector_id for connector_id in counts])
    summed = _counted(hours, hours.c.connector_id).where(theirs, hours.c.hour >= first_hour)
    newer = activity.c.at >= max(rollup.coverage(tx).until, first_hour * HOUR)
    live = _counted(activity, (activity.c.connector_id + "").label("connector")).where(newer)
    for connector_id, calls, errors in (*tx.all(summed), *tx.all(live)):
        if connector_id in counts:
            counts[connector_id] = counts[connector_id].plus(calls, errors)
    for gone in connectors.deleted(tx).values():
        if gone.id in counts and gone.deleted_at > first_hour * HOUR:
            own = over_time(tx, Filter(connector_id=gone.id), HOUR).values()
            counts[gone.id] = Count(*map(sum, zip(*own, strict=True)))
    return counts


def _by_hour(tx: Tx, wanted: Filter) -> dict[int, Count]:
    live = _counted(activity, rollup.period_of_call(tx))
    if wanted.is_summed:
        newer = activity.c.at >= rollup.coverage(tx).until
        summed = _counted(hours, hours.c.hour).where(*wanted.on_hours())
        queries = [summed, live.where(newer, *wanted.on_calls(indexed=False))]
    else:
        queries = [live.where(activity.c.id >= stretches(tx, wanted)[-1][0], *wanted.on_calls())]
    counts: dict[int, Count] = {}
    for query in queries:
        for hour, calls, errors in tx.all(query):
            counts[hour] = counts.get(hour, Count()).plus(calls, errors)
    return counts


def _by_quarter(tx: Tx, wanted: Filter, hour_begins: int) -> list[tuple[int, Count]]:
    """Count one hour's calls, by the start of each quarter that had any."""
    during = (activity.c.at >= hour_begins) & (activity.c.at < hour_begins + HOUR)
    query = _counted(activity, rollup.period_of_call(tx, QUARTER))
    rows = tx.all(query.where(during, *wanted.on_calls(indexed=False)))
    return [(quarter * QUARTER, Count(calls, errors)) for quarter, calls, errors in rows]


def _counted(table: Table, key: ColumnElement[Any]) -> Select[Any]:
    calls = table.c.get("calls", literal(1))
    errors = case((table.c.outcome.in_(ERRORS), calls), else_=0)
    return select(key, func.sum(calls), func.sum(errors)).group_by(key)
