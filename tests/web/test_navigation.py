"""The sidebar, and the tabs of an entry that holds several pages."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import screenshot
from trunkline.web import templating


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
def entries():
    return templating.environment().get_template("ui/navigation.html").module.entries


def test_no_name_or_address_is_used_twice(entries):
    labels = [label for label, _, _ in entries]
    names, addresses = zip(*(page for _, _, pages in entries for page in pages), strict=True)
    for listed in (labels, names, addresses):
        assert len(set(listed)) == len(listed)


async def test_every_page_is_named_as_its_link_and_marks_its_entry(open_page, world, entries):
    page = await open_page(await world.person("ana", admin=True))
    sidebar = page.get_by_role("navigation", name="Main")
    for label, _, pages in entries[3:]:
        for name, address in pages:
            await page.goto(address)
            await expect(sidebar.locator("[aria-current]")).to_have_text(label)
            await expect(page.get_by_role("heading", level=1)).to_contain_text(
                name, ignore_case=True
            )
            if len(pages) > 1:
                await expect(page.locator(".tabs a")).to_have_text([name for name, _ in pages])
                await expect(page.locator(".tabs [aria-current]")).to_have_text(name)
    await page.goto("/admin/system/audit")
    await screenshot(page, "navigation", all_looks=True)


async def test_a_member_is_shown_no_admin_link(open_page, world):
    page = await open_page(await world.person("ben"), "/settings/notices")
    await expect(page.locator(".tabs [aria-current]")).to_have_text("Notices")
    await expect(page.locator("a[href^='/admin']")).to_have_count(0)
    await page.goto("/admin/model")
    await expect(page.locator("a[href^='/admin']")).to_have_count(0)
