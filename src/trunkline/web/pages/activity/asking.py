"""Turns the filters in a page's address into a question for the activity log."""

from datetime import date, datetime, time, timedelta, tzinfo

from trunkline.activity import Filter, start_of
from trunkline.clock import DAY, HOUR
from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.web import Page

PERIODS = {
    "1": "Last 24 hours",
    "7": "Last 7 days",
    "30": "Last 30 days",
    "all": "All that is kept",
}
NAMES = ("person", "connector", "tool", "surface", "outcome", "period", "day")


def typed(page: Page) -> dict[str, str]:
    given = {name: page.request.query_params.get(name, "").strip() for name in NAMES}
    return given | {"period": given["period"] if given["period"] in PERIODS else "7"}


async def wanted(page: Page, person_id: str | None = None, connector_id: str = "") -> Filter:
    """A `person_id` or `connector_id` given here holds, whatever the address says."""
    given = typed(page)
    if person_id is None and given["person"]:
        person_id = (await page.db.read(accounts.by_email_or_id, given["person"])).id
    since, until = _span(given, page.core.clock.now(), page.person.zone)
    return Filter(
        person_id=person_id,
        connector_id=connector_id or given["connector"],
        tool=given["tool"],
        surface=given["surface"],
        outcome=given["outcome"],
        since=since,
        until=until,
    ).as_typed()


def _span(given: dict[str, str], now: float, zone: tzinfo) -> tuple[float | None, float | None]:
    """Periods are whole bars of the chart, so that it and the list count the same calls."""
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
        return start_of(now, HOUR, zone) + HOUR - DAY, None
    return _midnight(today - timedelta(days=int(given["period"]) - 1), zone), None


def _midnight(day: date, zone: tzinfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()
