"""The log of every call. It holds the names of arguments, and never a value or a result."""

import re
from collections.abc import Container, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, func, select

from trunkline.broker.calls import Action, Call
from trunkline.broker.outcomes import Answer, Cause, Outcome, name_of
from trunkline.broker.tables import activity
from trunkline.people import Caller
from trunkline.store import Database, Tx

MOST_NAMES = 50
LONGEST_TEXT = 1000
DELETED_AT_ONCE = 10_000
# A client chooses every name, and a model may put a value where one belongs: an address as a key,
# or a sentence as a tool. So a name that no server has declared is kept only if it looks like one.
ARGUMENT_NAME = re.compile(r"[A-Za-z_$][A-Za-z_.-]{0,31}[0-9]{0,2}")
TOOL_NAME = re.compile(r"[A-Za-z0-9_./-]{0,128}")
NOT_A_NAME = "(not a name)"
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


def entry(
    caller: Caller, call: Call, action: Action | None, outcome: Outcome, at: float, seconds: float
) -> Entry:
    if action:
        connector_id, tool = action.connector.id, action.tool.rules.name
    elif call.connector:
        connector_id, tool = call.connector, call.name
    else:  # as it was asked for, so that the row does not show whether such a connector exists
        connector_id, _, tool = (
            call.name.partition("__") if "__" in call.name else ("", "", call.name)
        )
    # A stand-in for a tool that no account has listed yet bears the client's name as its hash.
    is_listed = action is not None and action.tool.hash != action.tool.rules.name
    declared = action.tool.definition["inputSchema"].get("properties") if action else None
    return Entry(
        at,
        caller.person_id,
        connector_id[:64] if action else _tool_name(connector_id)[:64],
        (_text if is_listed else _tool_name)(tool.removeprefix(connector_id + "__")[:256]),
        caller.surface,
        caller.client_name,
        name_of(outcome),
        None if isinstance(outcome, Answer) else outcome.reason,
        round(seconds * 1000, 2),
        _argument_names(call.arguments, declared if isinstance(declared, dict) else ()),
    )


def insert(tx: Tx, rows: Sequence[Entry]) -> list[int]:
    """Returns their ids, which count up in the order of the rows."""
    if not rows:
        return []
    added = tx.connection.execute(_INSERT, [row._asdict() for row in rows])
    return sorted(added.scalars())


def overwrite(tx: Tx, rows: list[tuple[int, Entry]]) -> list[None]:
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


def count_since(tx: Tx, person_id: str, since: float) -> int:
    """The calls of one person that counted against their rate limit, on any node."""
    first = select(activity.c.id).where(activity.c.at > since).order_by(activity.c.at).limit(1)
    counted = select(func.count()).where(
        activity.c.person_id == person_id,
        activity.c.id >= first.scalar_subquery(),
        activity.c.reason.is_distinct_from(Cause.RATE_LIMITED),
    )
    count: int = tx.scalar(counted)
    return count


async def forget_person(db: Database, person_id: str) -> None:
    await _delete(db, activity.c.person_id == person_id)


async def forget_older_than(db: Database, moment: float) -> None:
    await _delete(db, activity.c.at < moment)


async def _delete(db: Database, condition: ColumnElement[bool]) -> None:
    """In batches short enough not to hold up calls."""
    batch = select(activity.c.id).where(condition).limit(DELETED_AT_ONCE)
    deleting = activity.delete().where(activity.c.id.in_(batch))
    while await db.write(lambda tx: tx.execute(deleting).rowcount) == DELETED_AT_ONCE:
        pass


def _argument_names(given: Iterable[str], declared: Container[str]) -> str:
    names = [
        name if name in declared or ARGUMENT_NAME.fullmatch(name) else NOT_A_NAME
        for name in islice(given, MOST_NAMES)
    ]
    return _text(", ".join(names)[:LONGEST_TEXT])


def _tool_name(asked_for: str) -> str:
    return asked_for if TOOL_NAME.fullmatch(asked_for) else NOT_A_NAME


def _text(text: str) -> str:
    """A server chose this text, and one character that a database refuses would fail its group."""
    return text if text.isprintable() else ascii(text)[1:-1]
