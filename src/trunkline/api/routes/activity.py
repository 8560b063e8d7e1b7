"""Routes for the activity log, as pages, counts or CSV, and for the log of admin changes."""

from datetime import UTC
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta, Struct

from trunkline import activity
from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import PERSONAL, Router
from trunkline.api.schemas import Csv, Page, Paging, showing, shown
from trunkline.clock import DAY, HOUR
from trunkline.identity import accounts, audit

Moment = Annotated[float, Meta(ge=0, le=1e11, description="Seconds since the epoch.")]
Step = Literal["hour", "day"]
STEPS = {"hour": HOUR, "day": DAY}

personal = Router("Activity", PERSONAL)
admin = Router("Activity", {"/admin": Audience.ADMIN})


class OwnCalls(Struct, frozen=True):
    connector: str | None = None
    tool: str | None = None
    surface: str | None = None
    outcome: str | None = None
    since: Moment | None = None
    until: Moment | None = None

    def filter(self, by: AsPerson) -> activity.Filter:
        return self._about(by.person.id)

    def _about(self, person_id: str | None) -> activity.Filter:
        typed = shown(activity.Filter, self, connector_id=self.connector, person_id=person_id)
        return typed.as_typed()


class AnyCalls(OwnCalls, frozen=True):
    person_id: str | None = None

    def filter(self, by: AsPerson) -> activity.Filter:
        return self._about(self.person_id)


class CallRecord(Struct):
    """One tool call. The record holds the names of the arguments, and never their values."""

    id: int
    at: float
    person_id: str
    person: str
    connector_id: str
    tool: str
    surface: str
    client: str
    outcome: str
    reason: str | None
    duration_ms: float
    argument_names: str
    account: str | None
    rule: str | None


class AdminChange(Struct):
    id: int
    at: float
    actor: str
    action: str
    subject: str
    detail: str


class CallCount(Struct):
    start: int
    calls: int
    errors: int


@personal("GET", "/activity")
async def calls(by: AsPerson, wanted: OwnCalls, paging: Paging) -> Page[CallRecord]:
    """The person's calls, newest first."""
    before = paging.offset or None
    rows = await by.db.read(activity.recent, wanted.filter(by), before=before, limit=paging.wanted)
    return paging.of_log(rows, showing(CallRecord))


@personal("GET", "/activity/counts")
async def counts(
    by: AsPerson, wanted: OwnCalls, paging: Paging, step: Step = "day", time_zone: str = ""
) -> Page[CallCount]:
    """The person's calls and errors in each UTC hour, or each day, that had any, oldest first.

    Days are those of `time_zone`, which is the person's own if it is left out.
    """
    zone = ZoneInfo(accounts.clean_time_zone(time_zone)) if time_zone else by.person.zone
    found = await by.db.read(
        activity.over_time, wanted.filter(by), STEPS[step], zone if step == "day" else UTC
    )
    return paging.of_all(sorted(found), lambda start: CallCount(start, *found[start]))


@personal("GET", "/activity/export")
async def export(by: AsPerson, wanted: OwnCalls) -> Csv:
    """The person's calls as CSV."""
    return Csv(activity.as_csv(activity.batches(by.db, wanted.filter(by))))


@admin("GET", "/activity")
async def all_calls(by: AsPerson, wanted: AnyCalls, paging: Paging) -> Page[CallRecord]:
    """Everyone's calls, newest first."""
    return await calls(by, wanted, paging)


@admin("GET", "/activity/counts")
async def all_counts(
    by: AsPerson, wanted: AnyCalls, paging: Paging, step: Step = "day", time_zone: str = ""
) -> Page[CallCount]:
    """Everyone's calls and errors in each UTC hour, or each day, that had any, oldest first.

    Days are those of `time_zone`, which is the admin's own if it is left out.
    """
    return await counts(by, wanted, paging, step, time_zone)


@admin("GET", "/activity/export")
async def export_all(by: AsPerson, wanted: AnyCalls) -> Csv:
    """Everyone's calls as CSV."""
    return await export(by, wanted)


@admin("GET", "/changes")
async def changes(by: AsPerson, paging: Paging) -> Page[AdminChange]:
    """What admins have changed, newest first."""
    rows = await by.db.read(audit.recent, before=paging.offset or None, limit=paging.wanted)
    return paging.of_log(rows, showing(AdminChange))
