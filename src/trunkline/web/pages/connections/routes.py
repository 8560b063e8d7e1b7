"""The list of a person's connectors, each one's page, and the choices made there."""

from starlette.responses import Response

from trunkline.calls import CallerContext
from trunkline.connections import registry as connections
from trunkline.connectors import Connector, preferences, registry
from trunkline.errors import NotFound
from trunkline.identity import Caller
from trunkline.policy import Trust
from trunkline.web import Page, member_router
from trunkline.web.pages.connections import overview

router = member_router("/settings/connections")


@router.get("")
async def listing(page: Page) -> Response:
    context = await _context(page)
    granted = sorted(context.granted(), key=lambda connector: connector.name.casefold())
    every = await registry.cached(page.core.cache)
    held = await page.db.read(connections.of_person, page.person.id)
    return page.render(
        "connections/list.html",
        services=[overview.service(context, connector) for connector in granted],
        # Losing a grant keeps the tokens, so the person must still be able to give them up.
        withdrawn=[
            (every[connector_id], connection)
            for connector_id, theirs in held.items()
            if connector_id in every and context.connector(connector_id) is None
            for connection in theirs
        ],
    )


@router.get("/{connector_id}")
async def one(page: Page, connector_id: str, q: str = "") -> Response:
    context, connector = await _granted(page, connector_id)
    rows = await overview.tool_rows(context, connector)
    return page.render(
        "connections/connector.html",
        service=overview.service(context, connector),
        access=context.access(connector),
        tools=rows,
        found=overview.matching(rows, q),
        paging=page.paging(25),
        q=q,
    )


@router.post("/{connector_id}/switch")
async def switch(page: Page, connector_id: str) -> Response:
    _, connector = await _granted(page, connector_id)
    enabled = page.form.flag("on")
    await page.db.write(preferences.update, page.person.id, connector.id, enabled=enabled)
    return page.back(f"{connector.name} is {'on' if enabled else 'off'} for you.")


@router.post("/{connector_id}/trust")
async def trust(page: Page, connector_id: str) -> Response:
    """Each has its own form, so that a page left open cannot bring back the other's old value."""
    _, connector = await _granted(page, connector_id)
    reads, changes = (
        Trust(page.form.choice(name, *Trust)) if name in page.form else None
        for name in ("reads", "changes")
    )
    person_id = page.person.id
    await page.db.write(preferences.update, person_id, connector.id, reads=reads, changes=changes)
    return page.back("Saved.")


@router.post("/{connector_id}/tools")
async def switch_tools(page: Page, connector_id: str) -> Response:
    """One tool by its name, or else all that match the search."""
    form, rows = page.form, await overview.tool_rows(*await _granted(page, connector_id))
    if "tool" in form:
        rows = [row for row in rows if row.tool.rules.name == form.raw("tool")]
    if not (rows := overview.matching(rows, form.text("q"))):
        raise NotFound("There is no such tool. The list may have changed.")
    switches = dict.fromkeys((row.tool.rules.name for row in rows), form.flag("on"))
    await page.db.write(preferences.update, page.person.id, connector_id, tools=switches)
    if form.flag("on") and (barred := sum(not row.decision.usable for row in rows)):
        return page.back(f"Switched on, but {barred:,} of {len(rows):,} cannot be used.", "warn")
    what = f"{rows[0].tool.title} is" if len(rows) == 1 else f"{len(rows):,} tools are"
    return page.back(f"{what} {'on' if form.flag('on') else 'off'} for you.")


@router.post("/rename")
async def rename(page: Page) -> Response:
    connection_id, label = page.form.text("connection"), page.form.text("label")
    await page.db.write(connections.rename, page.person.id, connection_id, label)
    return page.back("The label is saved.")


@router.post("/disconnect")
async def disconnect(page: Page) -> Response:
    await page.db.write(connections.disconnect, page.person.id, page.form.text("connection"))
    return page.back("Disconnected.")


async def _context(page: Page) -> CallerContext:
    return await page.core.pipeline.open(Caller.looking(page.person.id))


async def _granted(page: Page, connector_id: str) -> tuple[CallerContext, Connector]:
    context = await _context(page)
    if connector := context.connector(connector_id):
        return context, connector
    raise NotFound("There is no such connector, or you do not have access to it.")
