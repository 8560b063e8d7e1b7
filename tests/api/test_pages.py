"""The pages for apps, keys, connect links and the reference, in Chromium."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.rest import ok, refused


@pytest.fixture
def database_kind():
    return "sqlite"


async def key_on(page):
    found = page.get_by_text("tla_").or_(page.get_by_text("tlk_"))
    return (await found.first.inner_text()).strip()


async def test_an_admin_adds_an_app_whose_person_connects(
    open_page, world, api, start_desk, base_url
):
    server = await start_desk({"hers": "ana"})
    await world.connector("desk", server.url, name="Desk", auth={"kind": "token"})
    page = await open_page(await world.person("ana", admin=True), "/admin/apps")
    await page.get_by_role("button", name="New app").click()
    await page.get_by_label("Name").fill("Notes")
    await page.get_by_role("button", name="Create").click()
    host = api(await key_on(page))
    await page.get_by_role("link", name="Continue").click()
    back = base_url + "/healthz"
    await page.get_by_label("Return addresses").fill(f" {back} \n\n")
    await page.get_by_label("Desk").check()
    await page.get_by_role("button", name="Save").click()
    await expect(page.get_by_text("Saved.")).to_be_visible()
    await assert_accessible(page)
    await screenshot(page, "app")

    await ok(host.put("/app/people/u1", json={"name": "Ana"}))
    await ok(host.put("/app/connectors/desk/access", json={"everyone": True}))
    wanted = {"connector": "desk", "return_url": back}
    link = await ok(host.post("/app/people/u1/connect-links", json=wanted))
    hers = await open_page(None, link["url"].removeprefix(base_url))
    await screenshot(hers, "app-connect")
    await hers.get_by_label("Your Desk token").fill("hers")
    await hers.get_by_role("button", name="Connect").click()
    await hers.wait_for_url(back + "?code=*")
    await ok(
        host.post("/app/connections", json={"code": hers.url.partition("=")[2], "person": "u1"})
    )

    await page.get_by_role("button", name="Revoke").click()
    await page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    await expect(page.get_by_text("The key is revoked.")).to_be_visible()
    await refused(401, host.get("/app"))


async def test_a_member_makes_a_key_that_is_shown_once(open_page, world, api):
    page = await open_page(await world.person(), "/settings/api-keys")
    await page.get_by_role("button", name="New key").click()
    await page.get_by_label("Name").fill("Backup script")
    await page.get_by_role("button", name="Create").click()
    key = await key_on(page)
    assert (await ok(api(key).get("/me")))["email"] == "ben@example.com"
    await page.get_by_role("link", name="Done").click()
    await expect(page.get_by_role("button", name="Revoke")).to_be_visible()
    assert key not in await page.content()
    await screenshot(page, "api-keys")


async def test_the_reference_needs_no_sign_in_and_no_other_site(open_page, base_url):
    page = await open_page(None, "/api/docs")
    loaded = await page.evaluate("performance.getEntriesByType('resource').map(r => r.name)")
    assert loaded and all(url.startswith(base_url) for url in loaded)
    await page.get_by_label("Search routes").fill("approv")
    await page.get_by_text("/api/v1/approvals/{id}/approve").click()
    await expect(page.locator("details[open]")).to_contain_text("It takes an app's key.")
    await screenshot(page, "api-docs")
