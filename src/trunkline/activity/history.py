"""Read the calls that match a filter, newest first, and export them as CSV.

The hourly summary says in which ranges of ids the matches lie, so a filter that few calls match is
as quick as one that many do.
"""

import csv
import io
import math
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Table, func, literal, select

from trunkline.activity import rollup
from trunkline.activity.tables import ALL, CONNECTOR, PERSON, TOOL, activity
from trunkline.activity.tables import activity_hours as hours
from trunkline.clock import HOUR, iso
from trunkline.connectors import connectors, review
from trunkline.connectors.connectors import DeletedConnector
from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.policy import Reason, Surface
from trunkline.store import Database, Tx

OUTCOMES = (
    "answer",
    "error",
    "failed",
    "unknown",
    "refused",
    "needs_approval",
    "needs_connection",
    "needs_input",
)
ERRORS = ("error", "failed", "unknown")
ANY_ERROR = "any_error"
DELETED = ":deleted"  # a suffix for a connector id, to select deleted connectors with that id
CLIENT_PREFIX = re.compile(r"^mcp__[\w-]+?__(?=.+__)")  # as in mcp__trunkline__mail__search


NO_END = 2**63 - 1
BATCH = 2000
# Id ranges closer than this are read in one query. Calls are indexed by person, so a filter on one
# person can span a much wider gap cheaply.
GAP_WORTH_A_QUERY = {"anyone": 100, "one person": 20_000}
COLUMNS = (
    "time",
    "person",
    "connector",
    "tool",
    "surface",
    "client",
    "outcome",
    "reason",
    "duration_ms",
    "argument_names",
    "rule",
    "account",
)
# Where lists are separated by semicolons or tabs, a spreadsheet starts a new cell at each.
FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-+=@\uff0b\uff0d\uff1d\uff20])""")


class Filter(Struct, frozen=True, kw_only=True):
    """Selects calls from the log. A field that is None matches every call."""

    person_id: str | None = None
    connector_id: str | None = None
    tool: str | None = None  # the server's own name, in any letter case
    surface: str | None = None
    outcome: str | None = None  # one of OUTCOMES, or ANY_ERROR
    since: float | None = None
    until: float | None = None

    def as_typed(self) -> Self:
        """Normalize a typed filter. A tool such as `mail__search` also sets the connector."""
        connector, tool = (self.connector_id or "").strip().lower(), (self.tool or "").strip()
        prefix, underscores, rest = CLIENT_PREFIX.sub("", tool).partition("__")
        if underscores and connector.removesuffix(DELETED) in ("", prefix.lower()):
            connector, tool = connector or prefix.lower(), rest
        return replace(
            self,
            connector_id=connector or None,
            tool=tool or None,
            surface=_one_of(tuple(Surface), self.surface, "surface"),
            outcome=_one_of((*OUTCOMES, ANY_ERROR), self.outcome, "outcome"),
        )

    def in_the_log(self, tx: Tx) -> Self:
        """Translate the connector and tool into what the log holds.

        The log stores only connector ids, so a time limit separates a connector from a deleted one
        with the same id. It stores the server's own name for a tool, which may differ from the name
        that clients see.
        """
        if not self.connector_id:
            return self
        connector_id, since, until = self.connector_id.removesuffix(DELETED), self.since, self.until
        gone = connectors.deleted(tx, connector_id).get(connector_id)
        if connector_id != self.connector_id:
            end = gone.deleted_at if gone else 0
            until = end if until is None else min(until, end)
        elif gone and connectors.find(tx, connector_id):
            since = max(since or 0, gone.deleted_at)
        exposed = f"{connector_id}__{self.tool}"
        tool = self.tool and (review.own_name(tx, connector_id, exposed) or self.tool)
        return replace(self, connector_id=connector_id, tool=tool, since=since, until=until)

    @property
    def is_summed(self) -> bool:
        """Whether the hourly summary can count exactly the calls that match this filter."""
        return not (self.person_id and (self.connector_id or self.tool))

    def on_calls(self, *, indexed: bool = True) -> list[ColumnElement[bool]]:
        """Build the conditions on the log's own table.

        Adding 0 or "" to a column keeps the database from choosing that column's index.
        """
        found, call = self._shared(activity), activity.c
        if self.person_id:
            found.append((call.person_id if indexed else call.person_id + "") == self.person_id)
        if self.connector_id:
            connector = (
                call.connector_id if indexed and not self.person_id else call.connector_id + ""
            )
            found.append(connector == self.connector_id)
        if self.tool:
            found.append(func.lower(activity.c.tool) == func.lower(self.tool))
        if self.since is not None:
            found.append(activity.c.at + 0 >= self.since)
        if self.until is not None:
            found.append(activity.c.at + 0 < self.until)
        return found

    def on_hours(self) -> list[ColumnElement[bool]]:
        """Build the conditions on the hourly summary, with times rounded outwards to the hour."""
        found = self._shared(hours)
        if self.tool:
            found.append(hours.c.subject == literal(TOOL).concat(func.lower(self.tool)))
            if self.connector_id:
                found.append(hours.c.connector_id == self.connector_id)
        elif self.connector_id:
            found.append(hours.c.subject == CONNECTOR + self.connector_id)
        else:
            found.append(hours.c.subject == (PERSON + self.person_id if self.person_id else ALL))
        if self.since is not None:
            found.append(hours.c.hour >= int(max(self.since, 0) // HOUR))
        if self.until is not None:
            found.append(hours.c.hour < math.ceil(self.until / HOUR))
        return found

    def _shared(self, table: Table) -> list[ColumnElement[bool]]:
        found = [table.c.surface == self.surface] if self.surface else []
        if self.outcome:
            found.append(
                table.c.outcome.in_(ERRORS if self.outcome == ANY_ERROR else [self.outcome])
            )
        return found


def _one_of(choices: Sequence[str], typed: str | None, field: str) -> str | None:
    word = "_".join((typed or "").lower().replace("-", " ").split())
    if word and word not in choices:
        raise Problem(f"The {field} is one of: {', '.join(choices)}.", field=field)
    return word or None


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
    rule: str | None
    account: str | None
    person: str  # their address or name


def recent(tx: Tx, wanted: Filter, *, before: int | None = None, limit: int = 50) -> list[Record]:
    """Read one page of calls. For the next page, pass the id of the last record as `before`."""
    wanted = wanted.in_the_log(tx)
    query = select(activity).where(*wanted.on_calls()).order_by(activity.c.id.desc())
    end = NO_END if before is None else max(0, min(before, NO_END) - 1)
    rows: list[Any] = []
    for low, high in stretches(tx, wanted):
        if low <= end and len(rows) < limit:
            inside = activity.c.id.between(low, min(high, end))
            rows += tx.all(query.where(inside).limit(limit - len(rows)))
    people = accounts.by_ids(tx, {row.person_id for row in rows}).values()
    labels = {person.id: person.email or person.name or person.external_id for person in people}
    return [Record._make((*row, labels.get(row.person_id) or "Deleted person")) for row in rows]


def deleted_with_calls(tx: Tx, person_id: str | None) -> dict[str, DeletedConnector]:
    """Return the deleted connectors that have calls in the log.

    With `person_id`, only that person's calls count, and not those refused for lack of access.
    """

    def was_called(gone: DeletedConnector) -> bool:
        calls = select(activity.c.id).where(activity.c.at + 0 < gone.deleted_at).limit(1)
        if person_id:
            calls = calls.where(activity.c.reason.is_distinct_from(Reason.NO_ACCESS))
        wanted = Filter(person_id=person_id, connector_id=gone.id)
        return tx.first(calls.where(*wanted.on_calls())) is not None

    return {gone.id: gone for gone in connectors.deleted(tx).values() if was_called(gone)}


async def batches(db: Database, wanted: Filter) -> AsyncIterator[list[Record]]:
    """Yield every match in batches, with no transaction left open while the reader is slow."""
    before = None
    while batch := await db.read(recent, wanted, before=before, limit=BATCH):
        yield batch
        before = batch[-1].id


def stretches(tx: Tx, wanted: Filter) -> list[tuple[int, int]]:
    """Return ranges of ids that hold every match: highest first, and never overlapping."""
    done = rollup.coverage(tx)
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


async def as_csv(batches: AsyncIterator[list[Record]]) -> AsyncIterator[str]:
    yield _lines([COLUMNS])
    async for batch in batches:
        yield _lines(map(_cells, batch))


def as_cell(text: str) -> str:
    """Escape text so that a spreadsheet reads it as text, and never as a formula."""
    return FORMULA_START.sub(r"\1'", text)


def _cells(record: Record) -> list[object]:
    time = iso(record.at)
    chosen = (record.person, record.connector_id, record.tool, record.client, record.argument_names)
    person, connector, tool, client, names = map(as_cell, chosen)
    ending = (record.outcome, record.reason, record.duration_ms)
    return [
        time,
        person,
        connector,
        tool,
        record.surface,
        client,
        *ending,
        names,
        as_cell(record.rule or ""),
        as_cell(record.account or ""),
    ]


def _lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
