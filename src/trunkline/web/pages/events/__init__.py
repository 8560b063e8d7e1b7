"""Manage an inbound event URL: admins for a connector, and a person for their own connection."""

from typing import Any

from starlette.responses import Response

from trunkline.automations import events
from trunkline.automations.events import Source
from trunkline.web import Page, admin_router, member_router
from trunkline.web.pages.connectors import render_tab, shared

for_admins = admin_router("/admin/connectors/{connector_id}/events")
for_owners = member_router("/settings/connections/{connection_id}/events")


@for_admins.get("")
@for_owners.get("")
async def show(page: Page) -> Response:
    return await _render(page, await _source(page))


@for_admins.post("/url")
@for_owners.post("/url")
async def new_url(page: Page) -> Response:
    source = await _source(page)
    return await _render(page, source, await page.db.write(events.new_url, source))


@for_admins.post("/remove")
@for_owners.post("/remove")
async def remove(page: Page) -> Response:
    await page.db.write(events.remove_url, await _source(page))
    return page.back("The URL was removed.")


@for_admins.post("/signature")
@for_owners.post("/signature")
async def set_signature(page: Page) -> Response:
    typed = (page.form.text(name) for name in ("scheme", "secret", "header"))
    await page.db.write(events.set_signature, await _source(page), *typed)
    return page.back("Saved.")


@for_admins.post("/rate")
@for_owners.post("/rate")
async def set_rate(page: Page) -> Response:
    source = await _source(page)
    await page.db.write(events.set_rate, source, page.form.integer("per_minute"))
    return page.back("Saved.")


async def _source(page: Page) -> Source:
    """Return the connector or connection that the path names, if this person may manage it."""
    ids = page.request.path_params
    if "connector_id" in ids:
        connector = await shared(page, ids["connector_id"])
        return await page.db.read(events.of_connector, connector.id)
    return await page.db.read(events.of_connection, page.person, ids["connection_id"])


async def _render(page: Page, source: Source, url: str | None = None) -> Response:
    values: dict[str, Any] = {
        "inbox": await page.db.read(events.find_inbox, source),
        "events": await page.db.read(events.recent, source),
        "url": url,
    }
    if source.connection is None:
        return await render_tab(page, "events/connector_tab.html", source.connector, **values)
    return page.render(
        "events/own.html", connector=source.connector, connection=source.connection, **values
    )
