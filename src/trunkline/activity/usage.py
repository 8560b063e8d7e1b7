"""Find which tools and people have had calls, from the hourly summary and the calls made since."""

from collections import defaultdict
from collections.abc import Collection
from datetime import tzinfo

from sqlalchemy import ColumnElement, Subquery, case, exists, func, literal, select

from trunkline import settings
from trunkline.activity import rollup
from trunkline.activity.counts import start_of
from trunkline.activity.tables import CONNECTOR, PERSON, TOOL, activity
from trunkline.activity.tables import activity_hours as hours
from trunkline.clock import DAY, HOUR
from trunkline.connectors import review
from trunkline.store import Tx

USAGE_DAYS = 30


def usage_period(tx: Tx, zone: tzinfo) -> tuple[int, int]:
    """Return the length in days of the period for usage figures, and the time that it began."""
    days = min(USAGE_DAYS, settings.read(tx).activity_days)
    noon = start_of(tx.now, DAY, zone) + DAY // 2  # from noon, a DST shift cannot change the day
    return days, start_of(noon - (days - 1) * DAY, DAY, zone)


def unused_tools(tx: Tx, since: float, only: str | None = None) -> dict[str, list[str]]:
    """Return, by connector id, the enabled tools that have had no calls, or only refused calls.

    Calls from before a connector was added are ignored: they went to a deleted connector with the
    same id.
    """
    tool, call = review.select_on(only).c, activity.c
    start = case((tool.created_at > since, tool.created_at), else_=since)
    # Select a column, because with `SELECT *` SQLite ignores the index made for this query.
    summed = exists(hours.c.hour).where(
        hours.c.connector_id == tool.connector_id,
        hours.c.subject == literal(TOOL).concat(func.lower(tool.name)),
        hours.c.hour >= rollup.period_of(tx, start),
        hours.c.outcome != "refused",
    )
    live = select(call.connector_id + "", call.tool).where(_not_summed(tx, since))
    lately = set(map(tuple, tx.all(live.where(call.outcome != "refused").distinct())))
    unused = defaultdict(list)
    for connector_id, name in tx.all(select(tool.connector_id, tool.name).where(~summed)):
        if (connector_id, name) not in lately:
            unused[connector_id].append(name)
    return {connector_id: sorted(names) for connector_id, names in unused.items()}


def count_callers(tx: Tx, people: Subquery, since: float) -> int:
    """Count the people who have made a call since `since`. `people` needs an `id` column."""
    summed = exists().where(
        hours.c.subject == literal(PERSON).concat(people.c.id), hours.c.hour >= int(since // HOUR)
    )
    lately = select(activity.c.person_id + "").where(_not_summed(tx, since))
    called = people.c.id.in_(lately) | summed
    return int(tx.scalar(select(func.count()).select_from(people).where(called)))


def any_answered(tx: Tx, connector_ids: Collection[str]) -> bool:
    """Tell whether the log holds a call that one of these connectors answered."""
    subjects = [CONNECTOR + connector_id for connector_id in connector_ids]
    summed = select(hours.c.hour).where(hours.c.subject.in_(subjects)).filter_by(outcome="answer")
    live = select(activity.c.id).filter_by(outcome="answer").where(_not_summed(tx, 0))
    live = live.where((activity.c.connector_id + "").in_(connector_ids))
    return any(tx.first(query.limit(1)) is not None for query in (summed, live))


def _not_summed(tx: Tx, since: float) -> ColumnElement[bool]:
    return activity.c.at >= max(rollup.coverage(tx).until, since)
