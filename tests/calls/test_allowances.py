"""The decisions beside a plain Approve: allow, deny with a reason, edit, and approve together."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.mcp_servers import until
from trunkline.calls import Answer, NeedsApproval, allowances, clients, inbox
from trunkline.client import AsyncAppClient
from trunkline.errors import Problem
from trunkline.identity import accounts, teams
from trunkline.policy import Trust

on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
def write(world, desk, ben):
    return lambda text, who=ben, **more: world.call(who, "desk__write", {"text": text, **more})


@pytest.fixture
def decide(world, ben):
    return lambda how, asked, *given, **options: world.db.write(
        how, asked.id, ben.id, *given, **options
    )


@pytest.fixture
async def allowed(write, decide):
    await decide(inbox.approve, await write("first"), allow=True)
    assert isinstance(await write("first"), Answer)
    assert isinstance(await write("second"), Answer)


async def test_an_allowance_is_for_one_client_and_an_hour(world, ben, write, allowed, clock):
    assert isinstance(await write("a", world.caller(ben, client_id="other")), NeedsApproval)
    assert isinstance(await write("a", await world.person("cleo")), NeedsApproval)
    clock.advance(3590)
    assert isinstance(await write("a"), Answer)
    clock.advance(11)
    assert isinstance(await write("a"), NeedsApproval)


async def test_it_covers_only_the_outside_addresses_on_its_card(world, ben, write, decide):
    await world.call(ben, "desk__whoami")
    await decide(inbox.approve, await write("to x@elsewhere.example"), allow=True)
    assert isinstance(await write("again to x@elsewhere.example"), Answer)
    assert (await write("to y@elsewhere.example")).reason == "private_content"


async def test_it_does_not_cover_a_further_private_source(world, ben, write, allowed, start_desk):
    await world.connector("files", (await start_desk()).url)
    await world.call(ben, "files__whoami")
    assert (await write("third")).reason == "private_content"


@pytest.mark.parametrize("why", ["locked", "every time", "rule"])
async def test_some_calls_can_never_be_allowed(world, desk, ben, decide, why):
    name = "wipe" if why == "locked" else "write"
    await world.tool("desk", name, kind="changes", enabled=True, ask_every_time=why == "every time")
    if why == "rule":
        await world.rules("desk", {"name": "Look", "tools": ["write"], "then": "ask"})
    asked = await world.call(ben, f"desk__{name}", {"text": "a"})
    with pytest.raises(Problem):
        await decide(inbox.approve, asked, allow=True)
    assert await world.db.read(inbox.state, asked.id, ben.id) == "pending"


def off_and_on(world, ben):
    def changes(value):
        return lambda: world.prefer(ben, "desk", changes=value)

    return {
        "tool": [lambda on=on: world.tool("desk", "write", enabled=on) for on in (False, True)],
        "grant": [lambda on=on: world.grant("desk", everyone=on) for on in (False, True)],
        "stop": [lambda on=on: world.settings(connectors_enabled=on) for on in (False, True)],
        "person": [
            lambda on=on: world.db.write(accounts.update, ben.id, active=on) for on in (False, True)
        ],
        "preference": [changes(Trust.OFF), changes(Trust.ASK)],
        "client": [lambda: world.db.write(clients.revoke, ben.id, "client")],
    }


@pytest.mark.parametrize("what", ["tool", "grant", "stop", "person", "preference", "client"])
async def test_it_ends_with_a_change_even_one_that_is_undone(world, ben, write, allowed, what):
    for step in off_and_on(world, ben)[what]:
        await step()
    assert await world.db.read(allowances.of_person, ben.id) == []
    assert isinstance(await write("third"), NeedsApproval)


async def test_it_ends_with_the_group_that_gave_access(world, ben, write, decide):
    group = await world.db.write(teams.ensure, "group", "Support")
    await world.db.write(teams.join, group, ben.id)
    await world.grant("desk", teams=[group])
    await decide(inbox.approve, await write("first"), allow=True)
    await world.db.write(teams.leave, group, ben.id)
    assert await world.db.read(allowances.of_person, ben.id) == []


async def test_it_ends_with_the_definition_and_outlasts_other_changes(world, desk, write, allowed):
    await world.edit("desk", accept_changes=True, name="Help desk")
    await world.core.linker.read_tools("desk", None)
    await world.tool("desk", "wait", enabled=False)
    assert isinstance(await write("third"), Answer)
    desk.tools[3]["description"] = "Writes a note, and mails it"
    await world.core.linker.read_tools("desk", None)
    assert isinstance(await write("fourth"), NeedsApproval)


@pytest.mark.parametrize("resumed", [False, True])
async def test_the_assistant_is_told_the_reason_for_a_denial(world, ben, write, decide, resumed):
    await decide(inbox.deny, asked := await write("a"), " Use the other queue. ")
    told = await (
        world.core.pipeline.resume(world.caller(ben), asked.id) if resumed else write("a")
    )
    assert (told.reason, told.message.endswith(": Use the other queue.")) == ("denied", True)
    assert (await write("a")).id != asked.id


@pytest.mark.parametrize("resumed", [False, True])
async def test_an_edit_is_sent_and_the_assistant_is_told(world, desk, ben, write, decide, resumed):
    await decide(inbox.approve, asked := await write("teh"), edited={"text": "the"})
    pipeline = world.core.pipeline
    answer = await (pipeline.resume(world.caller(ben), asked.id) if resumed else write("teh"))
    assert desk.called("write") == [{"text": "the"}]
    assert answer.result["content"][-1]["text"].endswith('{"text":"the"}')


async def test_an_edit_is_checked_and_decided_afresh(world, desk, write, decide):
    def never(text):
        when = [{"arguments": ["text"], "one_of": [text]}]
        return world.rules("desk", {"name": "No", "tools": ["*"], "when": when, "then": "refuse"})

    await never("secret")
    asked = await write("a")
    for edited in ({"text": 5}, {"text": "secret"}, {"text": "b", "trunkline_account": "Home"}):
        with pytest.raises(Problem):
            await decide(inbox.approve, asked, edited=edited)
    await decide(inbox.approve, asked, edited={"text": "b"})
    await never("b")
    assert ((await write("a")).reason, desk.calls) == ("rule", [])
    await world.rules("desk")
    assert isinstance(await write("a"), NeedsApproval)


async def test_approving_together_is_all_or_nothing(world, ben, write, decide):
    ids = [(await write(text)).id for text in "abc"]
    await world.db.write(inbox.deny, ids[2], ben.id)
    with pytest.raises(Problem):
        await world.db.write(inbox.approve_all, ids, ben.id)
    assert len(await world.db.read(inbox.waiting, ben.id)) == 2


@on_sqlite
async def test_an_app_reports_each_decision_through_the_sdk(world, desk, base_url, app_key):
    async with AsyncAppClient(base_url, await app_key("Notes", "desk")) as app:
        await app.put_person("ana")
        await app.set_access("desk", everyone=True)
        ana = await app.client_for("ana", "first")
        ids = [(await ana.call("desk__write", {"text": text})).id for text in "abcde"]
        await app.deny("ana", ids[0], "Not now")
        await app.approve("ana", ids[1], arguments={"text": "B"})
        await app.approve_all("ana", ids[2:4])
        assert (await app.card("ana", ids[4])).may_allow == "chat"
        await app.approve("ana", ids[4], allow=True)
        outcomes = [await ana.resume(each) for each in ids]
        await ana.call("desk__write", {"text": "f"})
        assert "Not now" in outcomes[0].text
        assert [call["text"] for call in desk.called("write")] == list("Bcdef")
        [allowance] = await app.allowances("ana")
        await app.end_allowance("ana", allowance.id)
        assert (await ana.call("desk__write", {"text": "g"})).reason == "ask_first"


@on_sqlite
async def test_each_decision_works_on_the_page(world, desk, ben, write, open_page):
    mail = {"to": ["cleo@example.com"], "subject": "Invoice 12"}
    asked = [await write(f"Hi,\r\n\r\nnote {n}", **mail | {"ticket_id": n}) for n in range(4)]
    page = await open_page(ben, "/approvals")
    assert len(set(await page.locator("#inbox .leading").all_inner_texts())) == 4

    async def on_card(request, state, *steps):
        await page.goto(f"{page.url.partition('/approvals')[0]}/approvals/{request.id}")
        for step in steps:
            await step()
        await expect(page.locator(".approval")).to_have_attribute("data-state", state)

    def click(name):
        return page.get_by_text(name, exact=True).click

    reason = page.get_by_label("Reason")
    await on_card(
        asked[0],
        "denied",
        click("Say why not"),
        lambda: reason.fill("Later"),
        lambda: reason.press("Enter"),
    )
    await on_card(
        asked[1],
        "approved",
        lambda: screenshot(page, "approval-together", all_looks=True),
        click("Edit the arguments"),
        lambda: page.get_by_label("subject").fill("Invoice 13"),
        lambda: assert_accessible(page),
        lambda: screenshot(page, "approval-edit"),
        click("Send with my edits"),
    )
    await on_card(asked[2], "approved", click("Yes to all 2"))
    await on_card(await write("more"), "approved", click("Allow for an hour"))
    await page.get_by_role("link", name="Approvals").first.click()
    await expect(page.get_by_text("Approved, not yet sent")).to_have_count(4)
    await screenshot(page, "approvals-allowed", all_looks=True)
    outcomes = [await world.core.pipeline.resume(world.caller(ben), each.id) for each in asked]
    assert outcomes[0].message.endswith("Later")
    await until(lambda: len(desk.calls) == 3)
    edited = mail | {"subject": "Invoice 13", "text": "Hi,\r\n\r\nnote 1", "ticket_id": 1}
    assert desk.called("write")[0] == edited
    await page.get_by_role("button", name="End").click()
    await expect(page.get_by_text("Allowed for now")).to_have_count(0)
    assert isinstance(await write("yet more"), NeedsApproval)
