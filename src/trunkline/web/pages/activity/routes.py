"""The three views of the activity log, and their exports."""

from collections.abc import AsyncIterator
from typing import Any

from starlette.responses import Response, StreamingResponse

from trunkline import activity
from trunkline.connectors import registry
from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.policy import Reason
from trunkline.web import Page, admin_router, member_router
from trunkline.web.pages.activity import asking, chart
from trunkline.web.pages.connectors.managing import managed, render_tab

everyones = admin_router("/admin")
own = member_router("/settings/activity")

ROWS = 50


@everyones.get("/activity")
async def of_everyone(page: Page, before: int | None = None) -> Response:
    return page.render("activity/list.html", **await _log(page, before))


@everyones.get("/connectors/{connector_id}/activity")
async def of_connector(page: Page, connector_id: str, before: int | None = None) -> Response:
    connector = await managed(page, connector_id, personal=False)
    log = await _log(page, before, connector_id=connector.id)
    return await render_tab(page, "activity/connector_tab.html", connector, **log)


@own.get("")
async def of_oneself(page: Page, before: int | None = None) -> Response:
    return page.render("activity/list.html", **await _log(page, before, page.person.id))


@everyones.get("/activity/export")
async def export(page: Page) -> Response:
    return _csv(page, await asking.wanted(page))


@own.get("/export")
async def export_own(page: Page) -> Response:
    return _csv(page, await asking.wanted(page, page.person.id))


async def _log(
    page: Page, before: int | None, person_id: str | None = None, connector_id: str = ""
) -> dict[str, Any]:
    known = (await registry.cached(page.core.cache)).values()
    # A refused call must not teach a member the name of a connector that they are not granted.
    named = [c for c in known if person_id is None or c.granted_to(page.person)]
    typed = asking.typed(page)
    log = {
        "own": person_id is not None,
        "one_connector": connector_id,
        "connectors": {c.id: c for c in sorted(named, key=lambda c: c.name.casefold())},
        "typed": typed,
        "periods": asking.PERIODS,
        "explained": set(Reason),
        "before": before,
    }
    try:
        wanted = await asking.wanted(page, person_id, connector_id)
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
        "chart": await page.db.read(chart.read, wanted, page.person.zone),
    }


def _csv(page: Page, wanted: activity.Filter) -> Response:
    return StreamingResponse(
        _for_spreadsheets(activity.as_csv(activity.batches(page.db, wanted))),
        media_type="text/csv",
        headers={"content-disposition": 'attachment; filename="activity.csv"'},
    )


async def _for_spreadsheets(lines: AsyncIterator[str]) -> AsyncIterator[str]:
    yield "\ufeff"  # without it, Excel does not read the file as UTF-8
    async for text in lines:
        yield text
