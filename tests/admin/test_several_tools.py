"""Relabelling or turning on several locked tools, after one warning that names them."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.desk import READS, tool
from trunkline.connectors import review

TOOLS = "/admin/connectors/desk/tools"


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture(autouse=True)
async def rules(world, start_desk):
    desk = await start_desk()
    wipes = [tool(f"wipe_{letter}", {"destructiveHint": True}) for letter in "abc"]
    desk.tools = [tool("look", READS), *wipes]
    await world.connector("desk", desk.url)

    async def read():
        found = (each.rules for each in await world.db.read(review.listed, "desk"))
        return {r.name: (r.kind, r.locked, r.enabled) for r in found if r.name != "look"}

    return read


async def test_one_warning_names_them_and_they_become_locked_changes(open_page, ana, rules):
    page = await open_page(ana, TOOLS)
    for change, verb, enabled in (("changes", "Relabel", False), ("on", "Turn on", True)):
        before = await rules()
        for name in ("wipe_a", "wipe_b"):
            await page.locator(f"[name=names][value={name}]").check()
        await page.locator("#many select").select_option(change)
        await page.get_by_role("button", name="Apply").click()
        await expect(page.locator(".card li .mono")).to_have_text(["wipe_a", "wipe_b"])
        assert await rules() == before
        await assert_accessible(page)
        await screenshot(page, "tools-warning")
        await page.get_by_role("button", name=f"{verb} 2 tools").click()
        await page.wait_for_url(f"**{TOOLS}")
        assert await rules() == {
            "wipe_a": ("changes", True, enabled),
            "wipe_b": ("changes", True, enabled),
            "wipe_c": ("destructive", True, False),
        }


async def test_only_the_tools_that_were_confirmed_are_loosened(api, personal_key, ana, rules):
    body = {"names": ["wipe_a", "wipe_b"], "change": {"class": "changes"}, "confirmed": ["wipe_a"]}
    answer = await api(await personal_key(ana)).patch(TOOLS, json=body)
    assert len(answer.json()["objections"]) == 1
    assert [kind for kind, *_ in (await rules()).values()] == ["changes", *["destructive"] * 2]


async def test_the_command_names_them_in_one_question(trunkline, rules):
    asked = await trunkline("tools", "class", "desk", "wipe_a", "wipe_c", "changes", code=1)
    assert "wipe_a, wipe_c are locked" in asked.err
    await trunkline("tools", "class", "desk", "wipe_a", "wipe_c", "changes", "--yes")
    assert [kind for kind, *_ in (await rules()).values()] == ["changes", "destructive", "changes"]
