"""The activity log with its filters, chart and CSV export, and the log of admin changes.

The activity log has three views: everyone's calls, one connector's, and a person's own.
"""

import math
from bisect import bisect_right
from collections.abc import AsyncIterator
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Annotated, Any, NamedTuple

from fastapi import Query
from starlette.responses import Response, StreamingResponse

from trunkline import activity
from trunkline.clock import DAY, HOUR
from trunkline.errors import Problem
from trunkline.identity import accounts, audit
from trunkline.policy import Reason
from trunkline.store import Tx
from trunkline.web import Page, admin_router, member_router
from trunkline.web.pages.connectors import SharedConnector, render_tab

PERIODS = {
    "1": "Last 24 hours",
    "7": "Last 7 days",
    "30": "Last 30 days",
    "all": "All that is kept",
}
FILTER_NAMES = ("person", "connector", "tool", "surface", "outcome", "period", "day")
MOST_BARS = 120
ROWS = 50

for_admins = admin_router("/admin")
for_members = member_router("/settings/activity")


class Chart(NamedTuple):
    """The counts of calls and errors, in bars of `step` seconds."""

    step: int
    bars: dict[int, activity.Count]  # by start, oldest first, with no gaps
    zone: tzinfo

    def local(self, start: int) -> datetime:
        return datetime.fromtimestamp(start, self.zone)

    @property
    def total(self) -> activity.Count:
        return activity.Count(*map(sum, zip(*self.bars.values(), strict=True)))

    @property
    def top(self) -> int:
        """The top of the vertical axis: a round, even number that no bar exceeds."""
        highest = max(2, *(count.calls for count in self.bars.values()))
        unit = 2 * 10 ** max(len(str(highest)) - 2, 0)
        return int(math.ceil(highest / unit) * unit)


@for_admins.get("/activity")
async def of_everyone(page: Page, before: int | None = None) -> Response:
    return page.render("activity/list.html", **await _log(page, before))


@for_admins.get("/connectors/{connector_id}/activity")
async def of_connector(
    page: Page, connector: SharedConnector, before: int | None = None
) -> Response:
    log = await _log(page, before, connector_id=connector.id)
    return await render_tab(page, "activity/connector_tab.html", connector, **log)


@for_members.get("")
async def of_oneself(page: Page, before: int | None = None) -> Response:
    return page.render("activity/list.html", **await _log(page, before, page.person.id))


@for_admins.get("/activity/export")
async def export(page: Page) -> Response:
    return _csv(page, await _filter(page))


@for_members.get("/export")
async def export_own(page: Page) -> Response:
    return _csv(page, await _filter(page, page.person.id))


@for_admins.get("/changes")
async def changes(
    page: Page, before: Annotated[int | None, Query(ge=0, lt=2**63)] = None
) -> Response:
    found = await page.db.read(audit.recent, before=before, limit=ROWS + 1)
    return page.render(
        "activity/changes.html",
        changes=found[:ROWS],
        newest=before is not None and page.url_with(before=None),
        older=len(found) > ROWS and page.url_with(before=found[ROWS - 1].id),
    )


def _typed_filters(page: Page) -> dict[str, str]:
    """Return the filters in the query string, with the default period filled in."""
    given = {name: page.request.query_params.get(name, "").strip() for name in FILTER_NAMES}
    return given | {"period": given["period"] if given["period"] in PERIODS else "7"}


async def _filter(
    page: Page, person_id: str | None = None, connector_id: str = ""
) -> activity.Filter:
    """Build the log's filter from the query string. `person_id` and `connector_id` override it."""
    given = _typed_filters(page)
    if person_id is None and given["person"]:
        person_id = (await page.db.read(accounts.by_email_or_id, given["person"])).id
    since, until = _span(given, page.core.clock.now(), page.person.zone)
    return activity.Filter(
        person_id=person_id,
        connector_id=connector_id or given["connector"],
        tool=given["tool"],
        surface=given["surface"],
        outcome=given["outcome"],
        since=since,
        until=until,
    ).as_typed()


def _span(given: dict[str, str], now: float, zone: tzinfo) -> tuple[float | None, float | None]:
    """Return the start and end of the chosen day or period.

    A period starts where a bar of the chart does, so the chart and the list count the same calls.
    """
    today = datetime.fromtimestamp(now, zone).date()
    if given["day"]:
        try:
            day = date.fromisoformat(given["day"])
        except ValueError:
            day = date.min
        if not date(1970, 1, 2) <= day <= today:
            raise Problem("Enter a day that has begun, in the form 2030-01-31.")
        return _midnight(day, zone), _midnight(day + timedelta(days=1), zone)
    if given["period"] == "all":
        return None, None
    if given["period"] == "1":
        return activity.start_of(now, HOUR, zone) + HOUR - DAY, None
    return _midnight(today - timedelta(days=int(given["period"]) - 1), zone), None


def _midnight(day: date, zone: tzinfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()


def read_chart(tx: Tx, wanted: activity.Filter, zone: tzinfo) -> Chart:
    """Count the matching calls by hour or by day, in at most `MOST_BARS` bars.

    Days differ in length when the clocks change, so each bar's start is looked up, not calculated.
    """
    end = wanted.until or tx.now
    step = HOUR if wanted.since is not None and end - wanted.since < 2 * DAY else DAY
    counts = activity.over_time(tx, wanted, step, zone)
    first = activity.start_of(wanted.since or min([*counts, end - 6 * DAY]), step, zone)
    moments = [*range(first, math.ceil(end), step // 4), max(first, math.ceil(end) - 1)]
    starts = sorted({activity.start_of(moment, step, zone) for moment in moments})
    per_bar = math.ceil(len(starts) / MOST_BARS)
    starts = starts[::per_bar]
    bars = dict.fromkeys(starts, activity.Count())
    for at, count in counts.items():
        bar = starts[bisect_right(starts, at) - 1]
        bars[bar] = bars[bar].plus(*count)
    return Chart(step * per_bar, bars, zone)


async def _log(
    page: Page, before: int | None, person_id: str | None = None, connector_id: str = ""
) -> dict[str, Any]:
    """Return the values that `log.html` needs."""
    known = (await page.connectors()).values()
    # A refused call must not reveal to a member the name of a connector that they are not granted.
    named = [c for c in known if person_id is None or c.granted_to(page.person)]
    typed = _typed_filters(page)
    deleted = await page.db.read(activity.deleted_with_calls, person_id)
    names = {c.id: c.name for c in named}
    names |= {c.id + activity.DELETED: f"{c.name} (deleted)" for c in deleted.values()}

    def connector_of(call: activity.Record) -> str:
        """Return the key in `names` of the connector that a call went to."""
        gone = deleted.get(call.connector_id)
        return call.connector_id + (activity.DELETED if gone and call.at < gone.deleted_at else "")

    log = {
        "own": person_id is not None,
        "one_connector": connector_id,
        "connectors": dict(sorted(names.items(), key=lambda pair: pair[1].casefold())),
        "connector_of": connector_of,
        "typed": typed,
        "periods": PERIODS,
        "explained": set(Reason),
        "before": before,
    }
    try:
        wanted = await _filter(page, person_id, connector_id)
    except Problem as problem:
        return log | {"problem": problem.message}
    records = await page.db.read(activity.recent, wanted, before=before, limit=ROWS + 1)
    if wanted.person_id and person_id is None:
        who = await page.db.read(accounts.get, wanted.person_id)
        typed["person"] = who.email or who.id
    return log | {
        "problem": None,
        "records": records[:ROWS],
        "has_older": len(records) > ROWS,
        "chart": await page.db.read(read_chart, wanted, page.person.zone),
    }


def _csv(page: Page, wanted: activity.Filter) -> Response:
    return StreamingResponse(
        _for_spreadsheets(activity.as_csv(activity.batches(page.db, wanted))),
        media_type="text/csv",
        headers={"content-disposition": 'attachment; filename="activity.csv"'},
    )


async def _for_spreadsheets(lines: AsyncIterator[str]) -> AsyncIterator[str]:
    yield "\ufeff"  # without a byte order mark, Excel does not read the file as UTF-8
    async for text in lines:
        yield text
