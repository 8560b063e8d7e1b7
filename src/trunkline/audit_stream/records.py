"""Read the logs of calls, admin changes and security events from a cursor, as audit records.

Reading every row after the last id would miss records in three ways, which `Position` handles.
PostgreSQL assigns ids before the commit, so a lower id can appear later. A call that changes
something is logged as "unknown" before it is sent, and its row is overwritten afterwards. And ids
are reused after a failover or, on SQLite, after the newest rows are deleted.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import Subquery, func, or_, select

from trunkline.activity import log as activity
from trunkline.clock import HOUR, iso
from trunkline.identity import accounts, security_events
from trunkline.protocol import Json
from trunkline.store import Tx

BATCH = 200  # from each log
WATCH_SECONDS = 2 * HOUR  # longer than any transaction or call
MOST_GAPS, MOST_UNSETTLED = 400, 5000


class Gap(NamedTuple):
    """A range of skipped ids, whose transactions may yet commit. It is rechecked until `until`."""

    first: int
    last: int
    until: float


class Position(Struct, frozen=True, omit_defaults=True):
    """How far one log has been read."""

    id: int = 0
    at: float = 0  # that row's time, to detect that its id has been reused
    gaps: tuple[Gap, ...] = ()
    unsettled: tuple[tuple[int, float], ...] = ()  # (row id, deadline) of calls read as "unknown"


Cursor = dict[str, Position]


class Batch(NamedTuple):
    records: list[Json]
    cursor: Cursor  # where to resume, once the records have been delivered


def read(tx: Tx, cursor: Cursor) -> Batch:
    """Return the next records, oldest first. An empty cursor starts at the oldest that is kept."""
    records: list[Json] = []
    moved = {}
    for name, (log, describe) in _LOGS.items():
        position = _rewound(tx, log, cursor.get(name, Position()))
        rows, position = _advance(tx, log, position)
        records += map(describe, rows)
        if log is _CALLS:
            settled, position = _settle(tx, position, rows)
            records += map(_settled_call, settled)
        moved[name] = position
    _name_people(tx, records)
    return Batch(sorted(records, key=lambda record: record["time"]), moved)


def end(tx: Tx) -> Cursor:
    """Return the cursor from which only later records are read."""
    return {name: _last(tx, log) for name, (log, _) in _LOGS.items()}


def has_unread_calls(tx: Tx, cursor: Cursor, person_id: str) -> bool:
    """Tell whether reading on from a cursor may yet return one of a person's calls."""
    position = _rewound(tx, _CALLS, cursor.get("calls", Position()))
    unread = or_(
        _CALLS.c.id > position.id,
        _CALLS.c.id.in_(dict(position.unsettled)),
        *(_CALLS.c.id.between(gap.first, gap.last) for gap in position.gaps),
    )
    theirs = select(_CALLS.c.id).where(_CALLS.c.person_id == person_id, unread)
    return tx.first(theirs.limit(1)) is not None


def _last(tx: Tx, log: Subquery, *conditions: Any) -> Position:
    row = tx.first(select(log.c.id, log.c.at).where(*conditions).order_by(log.c.id.desc()).limit(1))
    return Position(*row) if row else Position()


def _rewound(tx: Tx, log: Subquery, position: Position) -> Position:
    """Rewind the position by `WATCH_SECONDS` if its row was deleted or its id was reused."""
    if not position.id or tx.scalar(select(log.c.at).where(log.c.id == position.id)) == position.at:
        return position
    first = tx.scalar(select(func.min(log.c.id)).where(log.c.at >= position.at - WATCH_SECONDS))
    return _last(tx, log, log.c.id < min(first or position.id, position.id))


def _advance(tx: Tx, log: Subquery, position: Position) -> tuple[list[Any], Position]:
    """Read the rows that have appeared in gaps, and then new ones."""
    in_order, gaps = select(log).order_by(log.c.id).limit(BATCH), list(position.gaps)
    in_gaps = [log.c.id.between(gap.first, gap.last) for gap in gaps]
    late = list(tx.all(in_order.where(or_(*in_gaps)))) if gaps else []
    if len(late) < BATCH:  # expire gaps only once fully read, even after a long outage
        gaps = [gap for gap in gaps if tx.now < gap.until]
    for row in late:
        gaps = [part for gap in gaps for part in _without(gap, row.id)]
    new, last_id, at = tx.all(in_order.where(log.c.id > position.id)), position.id, position.at
    for row in new:
        if row.id > last_id + 1 and tx.now < row.at + WATCH_SECONDS:
            gaps.append(Gap(last_id + 1, row.id - 1, tx.now + WATCH_SECONDS))
        last_id, at = row.id, row.at
    return [*late, *new], Position(last_id, at, tuple(gaps[-MOST_GAPS:]), position.unsettled)


def _without(gap: Gap, row_id: int) -> list[Gap]:
    if not gap.first <= row_id <= gap.last:
        return [gap]
    halves = gap._replace(last=row_id - 1), gap._replace(first=row_id + 1)
    return [half for half in halves if half.first <= half.last]


def _settle(tx: Tx, position: Position, just_read: list[Any]) -> tuple[list[Any], Position]:
    """Find the calls that were read with the outcome "unknown", and have a real outcome now."""
    watched = dict(position.unsettled)
    known = select(_CALLS).where(_CALLS.c.id.in_(watched), _CALLS.c.outcome != "unknown")
    settled = list(tx.all(known)) if watched else []
    for row in settled:
        del watched[row.id]
    watched |= {row.id: row.at + WATCH_SECONDS for row in just_read if row.outcome == "unknown"}
    unsettled = tuple(each for each in watched.items() if tx.now < each[1])[-MOST_UNSETTLED:]
    return settled, Position(position.id, position.at, position.gaps, unsettled)


def _record(log: str, row: Any, kind: str) -> Json:
    """Start a record. Its id includes the time, since a row's id alone may be used again."""
    return {"id": f"{log}-{row.id}-{int(row.at * 1000)}", "time": iso(row.at), "type": kind}


def _call(row: Any) -> Json:
    return _record("call", row, "call") | {
        "person_id": row.person_id,
        "connector": row.connector_id,
        "tool": row.tool,
        "surface": row.surface,
        "client": row.client,
        "outcome": row.outcome,
        "reason": row.reason,
        "rule": row.rule,
        "account": row.account,
        "duration_ms": row.duration_ms,
        "argument_names": row.argument_names,
    }


def _settled_call(row: Any) -> Json:
    record = _call(row)
    return record | {"id": f"{record['id']}-settled", "replaces": record["id"]}


def _change(row: Any) -> Json:
    said = {name: getattr(row, name) for name in ("actor", "action", "subject", "detail")}
    return _record("change", row, "change") | said


def _event(row: Any) -> Json:
    about = {"person_id": row.person_id, **security_events.details_of(row)}
    return _record("event", row, row.type) | about


def _name_people(tx: Tx, records: list[Json]) -> None:
    about = [record for record in records if "person_id" in record]
    people = accounts.by_ids(tx, {record["person_id"] for record in about}) if about else {}
    for record in about:
        person = people.get(record["person_id"])
        record["person"] = person.label if person else None


_CALLS, (_EVENTS, _CHANGES) = activity.rows(), security_events.logs()
_LOGS: dict[str, tuple[Subquery, Callable[[Any], Json]]] = {
    "calls": (_CALLS, _call),
    "changes": (_CHANGES, _change),
    "events": (_EVENTS, _event),
}
