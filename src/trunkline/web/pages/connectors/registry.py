"""Search an MCP registry from the Add page, and add a result as a custom connector."""

from starlette.responses import Response

from trunkline.connectors import Auth, AuthKind, registry
from trunkline.connectors.catalog.variables import PLACEHOLDER
from trunkline.connectors.drafts import Draft
from trunkline.errors import Problem
from trunkline.web import Page
from trunkline.web.pages.connectors import access, adding, for_admins


@for_admins.get("/new/registry")
async def search(page: Page, q: str = "", cursor: str = "") -> Response:
    found = failure = None
    if page.settings.registry_url and q.strip():
        try:
            found = await registry.search(page.core.egress, await page.core.settings(), q, cursor)
        except Problem as problem:
            failure = problem.message
    return page.render(
        "connectors/registry.html", q=q, found=found, failure=failure, official=registry.OFFICIAL
    )


@for_admins.get("/new/registry/add")
async def form(page: Page, server: str = "") -> Response:
    listed = await registry.latest(page.core.egress, await page.core.settings(), server)
    wants_key = any(header.is_required for header in listed.remotes[0].headers)
    return page.render(
        "connectors/registry_add.html",
        server=listed,
        auth=Auth(kind=AuthKind.SHARED if wants_key else AuthKind.OAUTH),
        teams=await page.db.read(access.grantable_teams),
        **await adding.sign_in_facts(page, None),
    )


@for_admins.post("/new/registry/add")
async def add(page: Page) -> Response:
    if left := PLACEHOLDER.search(page.form.text("url")):
        raise Problem(f"Replace {left[0][:60]} in the address with your own value.", field="url")
    return await adding.add_from_form(page, Draft())
