"""Which calls someone asks about, as conditions on the log and on its hourly summary."""

import math

from msgspec import Struct
from sqlalchemy import ColumnElement, Table, func, literal

from trunkline.broker.history.tables import activity_hours as hours
from trunkline.broker.tables import activity

HOUR = 3600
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

ALL, CONNECTOR, TOOL = "all", "connector:", "tool:"


class Filter(Struct, frozen=True, kw_only=True):
    """What is left as None matches every call."""

    person_id: str | None = None
    connector_id: str | None = None
    tool: str | None = None  # the server's own name, in any letter case
    surface: str | None = None
    outcome: str | None = None  # one of OUTCOMES, or ANY_ERROR
    since: float | None = None
    until: float | None = None

    def on_calls(self) -> list[ColumnElement[bool]]:
        """Adding 0 or "" to a column keeps the database from choosing that column's index."""
        found = self._shared(activity)
        connector: ColumnElement[str] = activity.c.connector_id
        if self.person_id:
            found.append(activity.c.person_id == self.person_id)
            connector = connector + ""
        if self.connector_id:
            found.append(connector == self.connector_id)
        if self.tool:
            found.append(func.lower(activity.c.tool) == func.lower(self.tool))
        if self.since is not None:
            found.append(activity.c.at + 0 >= self.since)
        if self.until is not None:
            found.append(activity.c.at + 0 < self.until)
        return found

    def on_hours(self) -> list[ColumnElement[bool]]:
        """The summary knows nothing of people, and times only to the hour."""
        found = self._shared(hours)
        if self.tool:
            found.append(hours.c.subject == literal(TOOL).concat(func.lower(self.tool)))
            if self.connector_id:
                found.append(hours.c.connector_id == self.connector_id)
        else:
            subject = CONNECTOR + self.connector_id if self.connector_id else ALL
            found.append(hours.c.subject == subject)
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
