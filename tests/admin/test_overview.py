"""Admin › Overview, and its checklist for a new installation."""

import re

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support.sign_in import connect
from trunkline import activity, mail
from trunkline.automations import webhooks
from trunkline.calls import inbox
from trunkline.clock import DAY, HOUR
from trunkline.connectors import connectors, review
from trunkline.identity import accounts

HERE = "/admin/overview"
on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


async def ticked(admin):
    return re.findall(r'data-step="(\w+)" data-done', (await admin.get(HERE)).text)


async def part(admin, name):
    """The words of one section."""
    html = re.search(rf'<section[^>]* id="{name}".*?</section>', (await admin.get(HERE)).text, re.S)
    return " ".join(re.sub(r"<[^>]*>", " ", html[0]).split())


async def unused(world):
    _, since = await world.db.read(activity.usage_period, (await world.person()).zone)
    return (await world.db.read(activity.unused_tools, since)).get("desk", [])


@pytest.fixture
async def sum_up(world, clock):
    """Moves the calls so far into the hourly summary."""

    async def run():
        clock.advance(1)
        await activity.roll_up(world.db)

    return run


async def test_each_step_is_ticked_by_what_is_there(world, admin, ana, start_desk, sum_up):
    assert await ticked(admin) == []
    await world.settings(company_domains=["example.com"])
    await world.connector("desk", (await start_desk()).url)
    await world.call(ana, "desk__wipe")  # refused, as it is off
    assert await ticked(admin) == ["domains", "connector"]

    await world.token(ana)
    assert "<details" not in (await admin.get(HERE)).text
    await world.call(ana, "desk__whoami")
    assert await ticked(admin) == ["domains", "connector", "assistant", "call"]
    assert "<details" in (await admin.get(HERE)).text
    await sum_up()
    await world.person("ben")
    assert await ticked(admin) == ["domains", "connector", "people", "assistant", "call"]

    await world.settings(public_url="http://localhost:8400")
    assert "data-step" not in (await admin.get(HERE)).text


@on_sqlite
async def test_a_model_does_in_place_of_a_client(admin, model):
    assert await ticked(admin) == ["assistant"]


async def test_a_tool_is_unused_until_it_is_called_and_again_a_month_later(
    world, ben, desk, clock, sum_up
):
    before = await unused(world)
    assert before == ["echo", "wait", "whoami", "write"]  # `wipe` is off
    await world.call(ben, "desk__whoami")
    await world.prefer(ben, "desk", tools={"echo": False})
    await world.call(ben, "desk__echo", {"text": "refused"})
    after = [name for name in before if name != "whoami"]
    assert await unused(world) == after
    await sum_up()
    assert await unused(world) == after
    clock.advance(31 * DAY)
    assert await unused(world) == before


@on_sqlite
async def test_turning_off_all_unused_tools_leaves_the_used_ones_on(world, admin, ben, desk):
    await world.call(ben, "desk__whoami")
    form = {"change": "off", "all_matching": "1", "show": "unused"}
    await admin.post("/admin/connectors/desk/tools/many", data=form)
    assert await world.db.read(review.tool_names, "desk", "", "on") == ["whoami"]


async def test_a_namesakes_calls_are_not_use(world, ben, desk, clock, sum_up):
    await world.connector("other", desk.url)
    await world.call(ben, "other__echo", {"text": "hello"})
    await world.call(ben, "desk__whoami")
    await sum_up()
    assert "echo" in await unused(world)
    clock.advance(2 * HOUR)
    await world.db.write(lambda tx: connectors.delete(tx, connectors.get(tx, "desk")))
    await world.connector("desk", desk.url)
    assert "whoami" in await unused(world)


@on_sqlite
async def test_only_granted_tools_are_listed_and_the_tools_tab_has_them(world, admin, ben, desk):
    await world.call(ben, "desk__whoami")
    assert "echo" in await part(admin, "unused")
    tab = text_of(await admin.get("/admin/connectors/desk/tools?show=unused"))
    assert ("Echo" in tab, "Whoami" in tab) == (True, False)
    await world.grant("desk")
    assert "echo" not in await part(admin, "unused")


async def test_calls_approvals_and_people_are_counted(
    node, world, admin, ben, desk, mail_service, sum_up
):
    await world.connector("mail", mail_service.url, name="Mail", auth={"kind": "oauth"})
    cleo, dan = await world.person("cleo"), await world.person("dan")
    for person in (ben, dan):
        await connect(node, person, "mail", mail_service, "ben@example.com")
    await world.call(dan, "desk__whoami")
    await world.db.write(accounts.update, dan.id, active=False)
    asked = [await world.call(ben, "desk__write", {"text": text}) for text in "abc"]
    await world.db.write(inbox.approve, asked[0].id, ben.id)
    await sum_up()
    await world.call(cleo, "desk__whoami")
    await world.call(ben, "desk__whoami")

    assert "6 calls 0 errors" in await part(admin, "calls")
    assert "3 requests 1 approved 0 denied" in await part(admin, "approvals")
    people = await part(admin, "connected")
    assert "3 people 1 with an account 2 made a call Mail 1 of 3 people" in people
    await world.connector("notes", desk.url, name="Notes", auth={"kind": "token"})
    assert "Mail 1 of 3 people Notes 0 of 3 people" in await part(admin, "connected")
    await world.grant("mail", cleo)
    assert "Mail 0 of 2 people Notes 0 of 3 people" in await part(admin, "connected")


@on_sqlite
async def test_what_fails_needs_attention(world, admin, ben, start_desk):
    desk = await start_desk()
    await world.connector("desk", desk.url, name="Desk")
    assert "failing" not in await part(admin, "attention")
    await world.settings(internal_hosts=[])
    for _ in range(3):
        await world.call(ben, "desk__whoami")
    assert "100% of calls failing" in await part(admin, "attention")
    await world.allow(desk.url)
    await world.edit("desk", enabled=False)
    assert "Desk" not in await part(admin, "attention")
    await world.settings(connectors_enabled=False)
    assert "All connectors are stopped" in await part(admin, "attention")


@on_sqlite
async def test_the_checklist_leads_to_a_first_call(
    node, world, open_page, ana, start_desk, mail_service, clock
):
    page = await open_page(ana, "/")
    await expect(page.get_by_text("0 of 6 done")).to_be_visible()
    await assert_accessible(page)
    await screenshot(page, "overview-new", all_looks=True)

    await world.connector("mail", mail_service.url, name="Mail", auth={"kind": "oauth"})
    await page.reload()
    await expect(page.get_by_role("link", name="Connect Mail")).to_be_visible()
    await connect(node, ana, "mail", mail_service)
    await page.reload()
    await page.get_by_role("link", name="Try a tool").click()
    await expect(page).to_have_url("/admin/connectors/mail/tools")

    await world.connector("desk", (await start_desk()).url, name="Desk", on=["write"])
    await world.token(ana)
    for days_ago in (9, 6, 5, 0):
        clock.advance(-days_ago * DAY)
        for name in ("whoami", "whoami", "wipe", "whoami")[: days_ago % 4 + 2]:
            await world.call(ana, f"desk__{name}")
        await world.call(ana, "desk__write", {"text": str(days_ago)})
        clock.advance(days_ago * DAY)
    await page.get_by_role("link", name="Overview").click()
    await expect(page.locator("summary")).to_contain_text("3 of 6 done")
    await assert_accessible(page)
    await screenshot(page, "overview", all_looks=True)


@on_sqlite
async def test_a_failing_webhook_needs_attention_until_it_is_removed(
    world, admin, ben, desk, receiver
):
    webhook = await world.db.write(webhooks.add, receiver.url, webhooks.TOPICS, "Pager")
    assert "Pager" not in await part(admin, "attention")
    receiver.statuses = [500] * 5
    await world.call(ben, "desk__write", {"text": "waits for approval"})
    await world.core.worker.drain()
    assert "Webhook Pager Failing" in await part(admin, "attention")
    await admin.post(f"/admin/webhooks/{webhook.id}/delete")
    assert "Pager" not in await part(admin, "attention")


@on_sqlite
async def test_mail_needs_attention_until_one_is_delivered(world, admin, desk):
    await world.db.write(mail.note_trouble, "The server was away.")
    assert "The server was away." in await part(admin, "attention")
    await world.db.write(mail.note_trouble, None)
    assert "Mail" not in await part(admin, "attention")
