"""Admin › People, System and the admin log, and Settings › Account, in Chromium."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.accessibility import PHONE
from trunkline.identity import accounts, teams
from trunkline.operations import nodes


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def ana(world):
    return await world.person("ana", admin=True)


async def inspect(page, name):
    await assert_accessible(page)
    await screenshot(page, name, all_looks=True)


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).last.click()


async def test_an_admin_invites_a_pasted_list_and_an_invitee_joins(open_page, ana, world):
    page = await open_page(ana, "/admin/people")
    await press(page, "Invite people")
    pasted = "Ben Okafor <Ben@Example.com>; ana@example.com\ncleo.example.com"
    await page.get_by_label("Email addresses").fill(pasted)
    await page.get_by_role("radio", name="Admin").check()
    await press(page, "Continue")

    await expect(page.get_by_role("alert")).to_contain_text("Line 2: 'cleo.example.com' has no @")
    await expect(page.get_by_label("Email addresses")).to_have_value(pasted)
    await expect(page.get_by_label("Email addresses")).to_be_focused()
    await expect(page.get_by_role("radio", name="Admin")).to_be_checked()
    await expect(page).to_have_url("/admin/people")
    await inspect(page, "people-invite")

    await page.get_by_label("Email addresses").fill(pasted.replace("cleo.", "cleo@"))
    await page.get_by_role("radio", name="Member").check()
    await press(page, "Continue")
    await expect(page.get_by_role("row").nth(1)).to_contain_text("Ben Okafor ben@example.com")
    await expect(page.get_by_role("row").nth(2)).to_contain_text("Already here")
    assert await world.db.read(accounts.find, "ben@example.com") is None
    await inspect(page, "people-review")
    await press(page, "Change the list")
    await page.get_by_label("Email addresses").fill(pasted)
    await press(page, "Continue")
    await expect(page.get_by_role("alert")).to_contain_text("Line 2")
    await page.get_by_label("Email addresses").fill(pasted.replace("cleo.", "cleo@"))
    await press(page, "Continue")
    await press(page, "Invite")
    await expect(page.get_by_role("heading", level=1)).to_have_text("2 invitations")
    await inspect(page, "people-invited")

    ben = await open_page(None, await page.locator(".card .copy pre").first.text_content())
    await expect(ben.get_by_label("Your name")).to_have_value("Ben Okafor")
    await inspect(ben, "invitation")
    await ben.get_by_label("Password").fill("four unrelated words")
    await press(ben, "Create account")
    await expect(ben).to_have_url("/settings/connections")
    await ben.goto("/settings/account")
    await expect(ben.get_by_role("main")).to_contain_text("ben@example.com")
    await expect(ben.get_by_role("link", name="System")).to_have_count(0)
    await inspect(ben, "account")

    await page.get_by_role("link", name="Done").click()
    await inspect(page, "people")
    await page.get_by_label("Show", exact=True).select_option("invited")
    await expect(page.locator(".row-title")).to_have_text(["cleo@example.com"])


async def test_an_admin_makes_a_workspace_and_sets_a_viewer(open_page, ana, world):
    ben = await world.person()
    page = await open_page(ana, "/admin/people/workspaces")
    await inspect(page, "workspaces-empty")
    await press(page, "New workspace")
    await page.get_by_label("Name").fill("<b>Sales</b>")
    await press(page, "Create")
    await press(page, "Add people")
    await page.get_by_label("Email addresses").fill("BEN@example.com, ana@example.com")
    await press(page, "Add")
    await expect(page.get_by_role("heading", level=1)).to_have_text("<b>Sales</b>")

    row = page.locator(".row", has_text="ben@example.com")
    async with page.expect_navigation():
        await row.get_by_label("Viewer").click()
    await expect(row.get_by_label("Viewer")).to_be_focused()
    assert len((await world.db.read(accounts.get, ben.id)).viewer_of) == 1
    await inspect(page, "workspace")

    await page.get_by_role("link", name="Ben", exact=True).click()
    await inspect(page, "person")
    await press(page, "Remove ben@example.com from <b>Sales</b>")
    await expect(page.get_by_role("main")).to_contain_text("Not in any workspace")


async def test_the_search_box_filters_as_one_types(open_page, ana, world):
    for name in ("Support", "Sales Europe", "Sales America"):
        await world.db.write(teams.ensure, "group", name)
    page = await open_page(ana, "/admin/people/groups")
    await page.get_by_label("Search groups").fill("euro SALES")
    await expect(page.locator(".row-title:visible")).to_have_text(["Sales Europe"])
    await page.get_by_label("Search groups").fill("nothing")
    await expect(page.get_by_text("No group matches")).to_be_visible()


async def test_deactivating_asks_first_and_signs_the_person_out(open_page, ana, world):
    ben = await world.person()
    bens = await open_page(ben, "/settings/account")
    page = await open_page(ana, f"/admin/people/{ben.id}")
    await press(page, "Deactivate")
    await expect(page.get_by_role("dialog")).to_contain_text("keys are deleted")
    await screenshot(page, "confirm")
    await press(page, "Deactivate")
    await expect(page.get_by_role("status")).to_contain_text("is deactivated")
    await bens.reload()
    await expect(bens.get_by_role("heading", level=1)).to_have_text("Sign in")

    await page.goto(f"/admin/people/{ana.id}")
    await press(page, "Delete")
    await press(page, "Delete")
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("last admin")

    await page.goto("/admin/changes")
    await expect(page.locator("tbody tr").first).to_contain_text("Deactivated ben@example.com")
    await inspect(page, "changes")


async def test_a_bad_setting_keeps_what_was_typed_and_saves_nothing(open_page, ana, core):
    page = await open_page(ana, "/admin/system")
    await inspect(page, "system")
    await page.get_by_label("Connectors are on").uncheck()
    await page.get_by_label("Minutes to approve").fill("soon")
    await press(page, "Save settings")
    await expect(page.get_by_label("Minutes to approve")).to_have_attribute("aria-invalid", "true")
    await expect(page.get_by_label("Connectors are on")).not_to_be_checked()
    assert (await core.settings()).connectors_enabled

    await page.get_by_label("Minutes to approve").fill("15")
    await press(page, "Save settings")
    await expect(page.get_by_role("status")).to_contain_text("Settings saved")
    saved = await core.settings()
    assert (saved.connectors_enabled, saved.approval_minutes) == (False, 15)

    await page.get_by_role("link", name="Network").click()
    await inspect(page, "system-network")


async def test_on_a_phone_the_menu_opens_by_keyboard(open_page, ana):
    page = await open_page(ana, "/no-such-page", viewport=PHONE)
    await expect(page.get_by_role("heading", level=1)).to_have_text("Not found")
    await expect(page.get_by_role("link", name="Account")).to_be_hidden()
    await page.get_by_role("button", name="Menu").press("Enter")
    await screenshot(page, "menu")
    await page.get_by_role("link", name="Account").press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Account")


async def test_nodes_at_different_addresses_ask_for_a_public_one(
    open_page, ana, core, world, base_url
):
    async with nodes.announced(core, base_url), nodes.announced(core, base_url):
        page = await open_page(ana, "/admin/system")
        warning = page.get_by_text("Several nodes need")
        await expect(warning).to_have_count(0)
        async with nodes.announced(core, "http://127.0.0.1:1"):
            await page.reload()
            await expect(warning).to_be_visible()
            await world.settings(public_url=base_url)
            await page.reload()
            await expect(warning).to_have_count(0)
