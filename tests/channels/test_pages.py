"""Setting up and linking in a browser."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from trunkline.identity import chat_links


@pytest.fixture
def database_kind():
    return "sqlite"


async def look(page, name):
    await assert_accessible(page)
    await screenshot(page, f"channels-{name}", all_looks=True)


async def test_an_admin_sets_up_both_apps_and_links_an_account(core, world, fakes, open_page):
    telegram, whatsapp = fakes["telegram"], fakes["whatsapp"]
    ana = await world.person("ana", admin=True)
    page = await open_page(ana, "/settings/channels")
    await page.get_by_role("link", name="Set up a channel").click()
    await page.get_by_role("link", name="Telegram").click()
    await page.get_by_label("Bot token").fill(telegram.token)
    await expect(page.get_by_label("Polling")).to_be_checked()
    await page.get_by_role("button", name="Check and save").click()
    await page.get_by_role("button", name="Test").click()
    await expect(page.get_by_text("Telegram accepts the token of @acme_bot.")).to_be_visible()
    assert telegram.token not in await page.content()
    await look(page, "telegram")

    await page.locator(".back").click()
    await look(page, "list")
    await page.get_by_role("link", name="WhatsApp", exact=True).click()
    await page.get_by_label("Phone number ID").fill(whatsapp.number)
    await page.get_by_label("Access token").fill(whatsapp.token)
    await page.get_by_label("App secret").fill(whatsapp.secret)
    await page.get_by_role("button", name="Check and save").click()
    await expect(page.get_by_text("Saved. Trunkline answers as +1 555-010-0000.")).to_be_visible()
    content = await page.content()
    assert (whatsapp.token in content, whatsapp.secret in content) == (False, False)
    await look(page, "whatsapp")

    await page.get_by_role("navigation").get_by_role("link", name="Chat apps").click()
    await page.get_by_role("button", name="Link WhatsApp").click()
    message = await page.locator(".copy pre").inner_text()
    await look(page, "code")
    await whatsapp.says("15550100007", message)
    await page.get_by_role("button", name="Unlink").wait_for()
    await look(page, "own")
    await page.get_by_role("button", name="Unlink").click()
    await page.get_by_role("dialog").get_by_role("button", name="Unlink").click()
    await expect(page.get_by_text("WhatsApp is unlinked.")).to_be_visible()
    assert await core.db.read(chat_links.of_person, ana.id) == {}


async def test_members_cannot_manage_channels_or_link_to_one_that_is_not_set_up(world, http_as):
    client = await http_as(await world.person())
    for path in ("telegram", "telegram/test", "telegram/remove"):
        assert (await client.post(f"/admin/channels/{path}")).status_code == 403
    for name in ("telegram", "fax"):
        assert (await client.post(f"/settings/channels/{name}/link")).status_code == 404


@pytest.mark.parametrize("surface", ["telegram"])
async def test_the_code_page_offers_a_new_code_once_its_own_expires(
    app, world, clock, base_url, open_page
):
    await world.settings(public_url=base_url)
    page = await open_page(await world.person(), "/settings/channels")
    await page.get_by_role("button", name="Link Telegram").click()
    await expect(page.locator("[data-waiting]")).to_be_visible()
    clock.advance(601)
    await expect(page.locator("[data-waiting]")).to_have_count(0)
    await screenshot(page, "channels-code-expired")
    await page.get_by_role("button", name="Get a new code").click()
    await app.says(app.ben, await page.locator(".copy pre").inner_text())
    await expect(page.get_by_role("button", name="Unlink")).to_be_visible()
