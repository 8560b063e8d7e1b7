"""Add a connector, from the catalog or by its URL."""

import itertools
from typing import Any

from msgspec.structs import replace
from starlette.responses import JSONResponse, Response

from trunkline.connections.oauth import clients
from trunkline.connectors import Auth, AuthKind, Connector, Draft, catalog, grants
from trunkline.connectors.naming import suggest_name
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.web import Page
from trunkline.web.pages import connect
from trunkline.web.pages.connectors import (
    ADMINS,
    access,
    auth_form,
    for_admins,
    for_owners,
)


@for_admins.get("/new")
async def browse(page: Page, category: str = "") -> Response:
    known = await page.connectors()
    return page.render(
        "connectors/catalog.html",
        entries=catalog.most_used_first(catalog.search("", category)),
        categories=catalog.categories(),
        added={connector.catalog_id for connector in known.values()},
        category=category,
    )


@for_admins.get("/new/catalog/{entry_id}")
async def entry_panel(page: Page, entry_id: str) -> Response:
    entry, known = _entry(entry_id), await page.connectors()
    numbers = itertools.chain([""], map(str, itertools.count(2)))
    number = next(n for n in numbers if f"{entry.id}-{n}".rstrip("-") not in known)
    return page.render(
        "connectors/entry.html",
        name=f"{entry.name} {number}".strip(),
        free_id=f"{entry.id}-{number}".rstrip("-"),
        siblings=[connector for connector in known.values() if connector.catalog_id == entry.id],
        auth=Auth(kind=AuthKind(entry.auth), header=entry.header),
        teams=await page.db.read(access.grantable_teams),
        **await sign_in_facts(page, entry),
    )


@for_admins.post("/new/catalog/{entry_id}")
async def add_entry(page: Page, entry_id: str) -> Response:
    return await add_from_form(page, Draft(catalog=_entry(entry_id).id))


@for_admins.get("/new/custom")
@for_owners.get("/new")
async def custom_form(page: Page) -> Response:
    is_admin, allowed = page.person.is_admin, page.settings.custom_connectors
    if allowed == "off" or not (is_admin or allowed == "everyone"):
        remedy = "Allow them under Admin › System." if is_admin else "Ask an admin to add it."
        raise Forbidden(f"You cannot add a custom connector here. {remedy}")
    if is_admin and not page.address.startswith(ADMINS):
        return page.redirect(f"{ADMINS}/new/custom")
    return page.render(
        "connectors/custom.html",
        auth=Auth(kind=AuthKind.OAUTH),
        teams=await page.db.read(access.grantable_teams) if is_admin else None,
        **await sign_in_facts(page, None),
    )


@for_admins.post("/new/custom")
@for_owners.post("/new")
async def add_custom(page: Page) -> Response:
    return await add_from_form(page, Draft())


@for_owners.post("/new/name")
async def name_for_host(page: Page) -> Response:
    return JSONResponse({"name": suggest_name(page.form.text("url")[:2000])})


async def sign_in_facts(page: Page, entry: catalog.Entry | None) -> dict[str, Any]:
    """Return the values that the macros in `auth.html` need, other than the `Auth` itself."""
    uri = clients.redirect_uri(page.public_url) if entry else None
    if connector_id := page.request.path_params.get("connector_id"):
        saved = (await page.connectors()).get(connector_id)
        if saved and clients.gets_own_path(saved, None):
            uri = None  # the URI depends on the issuer, so the page's script looks it up
        uri = await page.db.read(clients.entered_uri, page.public_url, connector_id) or uri
    return {
        "entry": entry,
        "redirect_uri": uri,
        "redirect_warning": entry and catalog.redirect_warning(entry, page.public_url),
        "lenders": await page.db.read(clients.lenders, entry) if entry else [],
    }


async def add_from_form(page: Page, start: Draft) -> Response:
    """Add a connector from a posted form. `start` holds any catalog entry or OpenAPI document."""
    form, wanted = page.form, None
    if page.person.is_admin:
        wanted = await page.db.read(access.read_grants, form, grants.Grants())
    with auth_form.errors_at_its_fields(form):
        draft = replace(
            start,
            variables=form.group("variables") or None,
            id=form.text("id") or None,
            name=form.text("name") or None,
            url=form.text("url") or start.url,
            auth=auth_form.read(form),
            allow_changes=form.flag("allow_changes"),
        )
        connector = await page.core.setup.add(draft, page.person, wanted)
    return await _go_on(page, connector)


async def _go_on(page: Page, connector: Connector) -> Response:
    """Start a new connector's sign-in if it needs one, or else redirect to its Tools tab."""
    tools, auth = f"{connector.page_path}/tools", connector.auth
    if not auth.uses_connections or auth.grant == "client_credentials":
        return page.redirect(tools, f"{connector.name} was added. It starts read-only.")
    try:
        return await connect.start_sign_in(page, connector, next=tools)
    except Problem as problem:  # the connector is saved, so do not show the form again
        return page.redirect(tools, f"Added, but sign-in did not start. {problem.message}", "warn")


def _entry(entry_id: str) -> catalog.Entry:
    if entry := catalog.find(entry_id):
        return entry
    raise NotFound("The catalog has no such entry.")
