"""The pages for service accounts, MCP clients, audit streams and signing keys, in a browser."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot


@pytest.fixture
def database_kind():
    return "sqlite"


async def submit(page, opener, button, **fields):
    await page.get_by_role("button", name=opener, exact=True).click()
    dialog = page.get_by_role("dialog")
    for name, value in fields.items():
        await dialog.locator(f"[name={name}]").fill(value)
    await dialog.get_by_role("button", name=button, exact=True).click()


async def test_an_admin_sets_them_up(world, desk, open_page):
    ana = await world.person("ana", admin=True)
    await world.token(ana, "Laptop", only=("desk__echo",))
    page = await open_page(ana, "/admin/service-accounts")
    await submit(page, "New service account", "Create", id="triage-bot")
    await page.get_by_role("button", name="Give access").click()
    await expect(page.get_by_text("Has access")).to_be_visible()
    await submit(page, "New token", "Create token", name="Nightly", only="desk__write")
    await expect(page.get_by_text("The token is ready")).to_be_visible()
    await page.goto("/admin/system/clients")
    await submit(
        page, "Register a client", "Register", name="Copilot", redirect_uris="https://a.example/cb"
    )
    await expect(page.get_by_text("The client is registered")).to_be_visible()
    await page.goto("/admin/system/audit")
    await submit(page, "Add a stream", "Add", id="siem", url=desk.url, headers="X-Key: k")
    await expect(page.get_by_text("nothing accepted yet")).to_be_visible()
    await submit(page, "Change", "Save", url=desk.url + "/other")
    await expect(page.get_by_role("dialog")).to_have_count(0)
    for name, path in {
        "bot": "/admin/service-accounts/triage-bot",
        "clients": "/admin/system/clients",
        "audit": "/admin/system/audit",
        "identity": "/admin/system/identity",
        "person": f"/admin/people/{ana.id}/clients",
    }.items():
        await page.goto(path)
        await screenshot(page, f"machines-{name}")
        await assert_accessible(page)
