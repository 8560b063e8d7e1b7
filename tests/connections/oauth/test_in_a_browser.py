"""Connecting in Chromium: by link, in a popup, and where popups are blocked."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from trunkline.calls.call import Answer


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def ben(world, mail_service):
    await world.connector("mail", mail_service.url, name="Mail", auth={"kind": "oauth"})
    return await world.person("ben")


async def test_a_link_from_the_assistant_connects_in_one_click(world, ben, open_page):
    card = await world.call(ben, "mail__search_mail")
    page = await open_page(ben, card.url)
    await expect(page.get_by_text("to the AI model")).to_be_visible()
    await assert_accessible(page)
    await screenshot(page, "connect")
    await page.get_by_role("button", name="Connect").click()
    await page.get_by_role("button", name="ben@example.com").click()
    await expect(page.get_by_text("back to your assistant")).to_be_visible()
    await screenshot(page, "connected")
    assert isinstance(await world.call(ben, "mail__search_mail", {"query": ""}), Answer)
    await page.reload()
    await expect(page.get_by_text("Mail is already connected")).to_be_visible()


async def marked_form(open_page, ben):
    page = await open_page(ben, "/connect/mail?next=/settings/account")
    await page.evaluate("document.querySelector('form').dataset.connect = ''")
    return page


async def test_a_popup_closes_and_the_page_that_opened_it_goes_on(ben, open_page, base_url):
    page = await marked_form(open_page, ben)
    async with page.context.expect_page() as opened:
        await page.get_by_role("button", name="Connect").click()
    popup = await opened.value
    await popup.get_by_role("button", name="Cancel").click()
    await expect(popup.get_by_role("alert")).to_contain_text("cancelled")
    await screenshot(popup, "connect-failed")
    await popup.get_by_role("button", name="Try again").click()
    choice = popup.get_by_role("button", name="ben@example.com")
    await expect(choice).to_be_visible()
    assert await popup.evaluate("opener") is None
    async with popup.expect_event("close"):
        await choice.click(no_wait_after=True)
    await expect(page).to_have_url(f"{base_url}/settings/account")


async def test_where_popups_are_blocked_the_page_itself_goes_and_returns(ben, open_page, base_url):
    page = await marked_form(open_page, ben)
    await page.evaluate("window.open = () => null")
    await page.get_by_role("button", name="Connect").click()
    await page.get_by_role("button", name="ben@example.com").click()
    await expect(page).to_have_url(f"{base_url}/settings/account")
    await expect(page.get_by_role("status")).to_contain_text("Mail is connected")
