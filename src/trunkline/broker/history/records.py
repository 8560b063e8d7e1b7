"""The calls that match a filter, newest first, as quickly when few match as when many do."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from sqlalchemy import func, select

from trunkline.broker.history import rollup
from trunkline.broker.history.filters import Filter
from trunkline.broker.history.tables import activity_hours as hours
from trunkline.broker.tables import activity
from trunkline.people.tables import people
from trunkline.store import Database, Tx

NO_END = 2**63 - 1
BATCH = 2000
# One person's calls have an index, so there a wide stretch costs less than one more query.
GAP_WORTH_A_QUERY = {"anyone": 100, "one person": 20_000}


class Record(NamedTuple):
    id: int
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
    person: str  # their address or name


def recent(tx: Tx, wanted: Filter, *, before: int | None = None, limit: int = 50) -> list[Record]:
    """For the next page, pass the id of the last record as `before`."""
    query = select(activity).where(*wanted.on_calls()).order_by(activity.c.id.desc())
    end = NO_END if before is None else max(0, min(before, NO_END) - 1)
    rows: list[Any] = []
    for low, high in stretches(tx, wanted):
        if low <= end and len(rows) < limit:
            inside = activity.c.id.between(low, min(high, end))
            rows += tx.all(query.where(inside).limit(limit - len(rows)))
    labels = _labels(tx, {row.person_id for row in rows})
    return [Record._make((*row, labels.get(row.person_id) or "Deleted person")) for row in rows]


async def batches(db: Database, wanted: Filter) -> AsyncIterator[list[Record]]:
    """Every match, with no transaction left open while the reader is slow."""
    before = None
    while batch := await db.read(recent, wanted, before=before, limit=BATCH):
        yield batch
        before = batch[-1].id


def stretches(tx: Tx, wanted: Filter) -> list[tuple[int, int]]:
    """Ranges of ids that hold every match between them: highest first, and never overlapping."""
    done = rollup.reach(tx)
    unsettled = activity.c.at >= done.until - rollup.UNSETTLED
    first_unsettled = done.until and tx.scalar(select(func.min(activity.c.id + 0)).where(unsettled))
    merged = [(min(first_unsettled or NO_END, done.last_id + 1), NO_END)]
    summed = select(func.max(hours.c.last_id), func.min(hours.c.first_id)).where(*wanted.on_hours())
    gap = GAP_WORTH_A_QUERY["one person" if wanted.person_id else "anyone"]
    for high, low in sorted(map(tuple, tx.all(summed.group_by(hours.c.hour))), reverse=True):
        if high + gap < merged[-1][0]:
            merged.append((low, high))
        else:
            merged[-1] = (min(low, merged[-1][0]), merged[-1][1])
    return merged


def _labels(tx: Tx, person_ids: set[str]) -> dict[str, str | None]:
    rows = tx.all(select(people).where(people.c.id.in_(person_ids)))
    return {row.id: row.email or row.name or row.external_id for row in rows}
