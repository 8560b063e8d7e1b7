"""Searching an MCP registry, played by a server on loopback, and adding what it lists."""

from types import SimpleNamespace

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support.mcp_servers import serve_http
from trunkline.connectors import connectors, drafts

PAGE = "/admin/connectors/new/registry"
DELETED = {"io.modelcontextprotocol.registry/official": {"status": "deleted"}}


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def registry(world, start_peer, start_desk):
    desk = await start_desk()
    remote = {
        "type": "streamable-http",
        "url": desk.url + "?team={team}",
        "variables": {"team": {"description": "Your team.", "isRequired": True}},
    }
    notes = {"name": "com.example/notes", "description": "<b>Keeps</b> notes", "remotes": [remote]}
    unusable = [
        {"server": {"name": "com.example/notes-cli", "packages": [{}]}},
        {"server": notes | {"name": "com.example/notes-old"}, "_meta": DELETED},
        {"server": {"name": 7}},
    ]
    fake = SimpleNamespace(requests=[], desk=desk, answer=None)

    async def handle(request):
        fake.requests.append(request)
        if fake.answer:
            return web.Response(**fake.answer)
        if request.raw_path == "/v0.1/servers/com.example%2Fnotes/versions/latest":
            return web.json_response({"server": notes})
        assert request.path == "/v0.1/servers"
        if "cursor" not in request.query:
            return web.json_response({"servers": unusable, "metadata": {"nextCursor": "2"}})
        return web.json_response({"servers": [{"server": notes}], "metadata": {}})

    fake.url = await start_peer(serve_http(handle))
    await world.allow(fake.url)
    await world.allow(desk.url)
    return fake


async def test_an_admin_turns_it_on_and_adds_a_custom_connector(open_page, world, ana, registry):
    page = await open_page(ana, "/admin/connectors/new")
    await screenshot(page, "catalog")
    await page.get_by_role("link", name="Search a registry").click()
    await page.get_by_label("Address").fill(f"{registry.url}/v0.1/servers/")
    await page.get_by_role("button", name="Turn on").click()
    await page.get_by_label("Search by name").fill(" my notes ")
    assert registry.requests == []
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Unvetted", exact=True)).to_have_count(1)
    await expect(page.get_by_text("<b>Keeps</b> notes")).to_be_visible()
    assert registry.requests[0].query["search"] == "my-notes"
    await assert_accessible(page)
    await screenshot(page, "registry")

    await page.get_by_role("link", name="com.example/notes").click()
    await page.locator("[name=kind][value=none]").check(force=True)
    await page.get_by_role("button", name="Add connector").click()
    await expect(page.get_by_text("Replace {team} in the address")).to_be_visible()
    await screenshot(page, "registry-add")
    await page.get_by_label("Server address").fill(registry.desk.url)
    await page.get_by_role("button", name="Add connector").click()
    await page.wait_for_url("**/notes/tools")
    added = await world.db.read(connectors.get, "notes")
    assert drafts.is_custom(added) and not added.accept_changes


async def test_it_is_not_contacted_while_it_or_custom_connectors_are_off(
    world, admin, ana, api, personal_key, registry
):
    rest = api(await personal_key(ana))
    for changes in ({}, {"registry_url": registry.url, "custom_connectors": "off"}):
        await world.settings(**changes)
        await admin.get(PAGE, params={"q": "notes"})
        assert (await admin.get(f"{PAGE}/add", params={"server": "a/b"})).status_code == 403
        assert (await rest.get("/admin/registry?q=notes")).status_code == 403
    assert registry.requests == []

    await world.settings(custom_connectors="admins")
    found = (await rest.get("/admin/registry?q=notes")).json()
    assert [server["name"] for server in found["items"]] == ["com.example/notes"]


@pytest.mark.parametrize(
    ("answer", "cause"), [({"status": 503}, "HTTP 503"), ({"text": "<p>"}, "as an MCP registry")]
)
async def test_a_registry_that_fails_is_named_as_the_cause(world, admin, registry, answer, cause):
    await world.settings(registry_url=registry.url)
    registry.answer = answer
    assert cause in text_of(await admin.get(PAGE, params={"q": "notes"}))
