"""A person's own clients: listing them, making a token, and each one's switches."""

from starlette.responses import Response

from trunkline.calls import clients, taint
from trunkline.calls.clients import Connected
from trunkline.clock import DAY
from trunkline.gateway.authorization import redirects
from trunkline.identity import tokens
from trunkline.policy import Surface
from trunkline.web import Page, member_router
from trunkline.web.pages.clients import snippets
from trunkline.web.pages.clients.choices import own_workspaces

HERE = "/settings/clients"
LIFETIMES = {"7": "In 7 days", "30": "In 30 days", "90": "In 90 days", "365": "In a year"}

router = member_router(HERE)


@router.get("")
async def listing(page: Page) -> Response:
    return page.render(
        "clients/list.html",
        clients=await page.db.read(clients.listed, page.person.id),
        workspaces=await own_workspaces(page),
        snippets=snippets.for_clients(page.public_url + "/mcp"),
        lifetimes=LIFETIMES,
        now=page.core.clock.now(),
    )


@router.post("/tokens")
async def create_token(page: Page) -> Response:
    form = page.form
    surface = Surface(form.choice("surface", Surface.AGENT, Surface.NOTEBOOK))
    days = form.choice("days", *LIFETIMES, "never")
    token = await page.db.write(
        tokens.create,
        page.person.id,
        form.text("name"),
        surface=surface,
        workspace_id=form.text("workspace") or None,
        read_only=form.text("access") != "changes",
        list_all=form.flag("list_all"),
        lifetime=None if days == "never" else int(days) * DAY,
    )
    ready = snippets.for_clients(page.public_url + "/mcp", token)
    return page.render(
        "clients/token.html",
        name=form.text("name"),
        token=token,
        snippets=ready if surface is Surface.AGENT else None,
    )


@router.get("/{client_id}")
async def client(page: Page, client_id: str) -> Response:
    return page.render(
        "clients/client.html",
        client=await _own(page, client_id),
        destination=redirects.destination,
        workspaces=await own_workspaces(page),
        now=page.core.clock.now(),
    )


@router.post("/{client_id}/list-all")
async def list_all(page: Page, client_id: str) -> Response:
    await _own(page, client_id)
    await page.db.write(clients.set_list_all, page.person.id, client_id, page.form.flag("on"))
    return page.back("Saved. The client sees the change when it next lists its tools.")


@router.post("/{client_id}/clear")
async def clear_mark(page: Page, client_id: str) -> Response:
    await _own(page, client_id)
    await page.db.write(taint.clear, page.person.id, client_id)
    return page.back("The mark is cleared.")


@router.post("/{client_id}/waive")
async def waive(page: Page, client_id: str) -> Response:
    await _own(page, client_id)
    waived = page.form.flag("on")
    await page.db.write(taint.set_waived, page.person.id, client_id, waived)
    return page.back("The rule is waived for this client." if waived else "The rule applies again.")


@router.post("/{client_id}/revoke")
async def revoke(page: Page, client_id: str) -> Response:
    name = (await _own(page, client_id)).caller.client_name
    await page.db.write(clients.revoke, page.person.id, client_id)
    return page.redirect(HERE, f"{name} can no longer act for you.")


async def _own(page: Page, client_id: str) -> Connected:
    return await page.core.db.read(clients.get, page.person.id, client_id)
