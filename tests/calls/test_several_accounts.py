"""The default account, and waiting calls whose account is renamed or disconnected."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support.rest import ok
from tests.support.scripted_model import call
from trunkline.calls import NeedsApproval, inbox
from trunkline.connections import connections
from trunkline.errors import NotFound

on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])
AT_WORK = {"text": "hello", "trunkline_account": "Work"}


@pytest.fixture
async def desk(start_desk, world):
    started = await start_desk({"w": "at work", "h": "at home"})
    await world.connector("desk", started.url, name="Desk", auth={"kind": "token"})
    return started


@pytest.fixture
async def ben(world):
    return await world.person()


@pytest.fixture
async def work(core, world, desk, ben):
    connection = await core.linker.connect_token(ben.id, "desk", "w", "Work")
    await world.tool("desk", "write", enabled=True)
    return connection


@pytest.fixture
async def home(core, ben, work):
    return await core.linker.connect_token(ben.id, "desk", "h", "Home")


@pytest.fixture
def whoami(world, ben):
    async def ask(**arguments):
        return (await world.call(ben, "desk__whoami", arguments)).result["content"][0]["text"]

    return ask


async def test_the_first_account_is_the_default_until_another_is_chosen(core, ben, home, whoami):
    assert await whoami() == "at work"
    await core.db.write(connections.choose_default, ben.id, home.id)
    assert (await whoami(), await whoami(trunkline_account="work")) == ("at home", "at work")
    await core.linker.connect_token(ben.id, "desk", "h", "Home")
    assert await whoami() == "at home"


@on_sqlite
async def test_only_the_default_keeps_the_label_default(core, world, desk, ben):
    first = await core.linker.connect_token(ben.id, "desk", "w")
    second = await core.linker.connect_token(ben.id, "desk", "h", "Home")
    with pytest.raises(NotFound):
        await core.db.write(connections.choose_default, (await world.person("cleo")).id, second.id)
    await core.db.write(connections.choose_default, ben.id, second.id)
    assert (await core.db.read(connections.get, first.id)).label == "First"


@on_sqlite
async def test_without_a_default_a_call_must_name_its_account(core, world, desk, ben, work, home):
    await core.linker.connect_token(ben.id, "desk", "h", "Spare")
    await core.db.write(connections.disconnect, ben.id, work.id)
    assert (await world.call(ben, "desk__whoami")).reason == "invalid_arguments"
    assert "disconnected" in (await world.call(ben, "desk__write", AT_WORK)).message
    assert desk.called("whoami") == desk.called("write") == []


@pytest.mark.parametrize("comes_back", ["repeated", "with its id", "resumed"])
async def test_renaming_keeps_a_waiting_call(core, world, desk, ben, work, home, comes_back):
    asked = await world.call(ben, "desk__write", AT_WORK)
    await core.db.write(connections.rename, ben.id, work.id, "Office")
    await core.db.write(connections.rename, ben.id, home.id, "Work")
    await core.db.write(inbox.approve, asked.id, ben.id)
    if comes_back == "resumed":
        await core.pipeline.resume(world.caller(ben), asked.id)
    else:
        resumes = asked.id if comes_back == "with its id" else None
        await world.call(ben, "desk__write", AT_WORK, resumes=resumes)
    assert desk.called("write") == [{"text": "hello"}]
    assert await core.db.read(inbox.state, asked.id, ben.id) == "done"


@on_sqlite
async def test_an_approval_stays_with_its_account(core, world, desk, ben, home):
    asked = await world.call(ben, "desk__write", {"text": "hello"})
    await core.db.write(inbox.approve, asked.id, ben.id)
    at_home = AT_WORK | {"trunkline_account": "Home"}
    assert isinstance(await world.call(ben, "desk__write", at_home), NeedsApproval)
    refused = await world.call(ben, "desk__write", at_home, resumes=asked.id)
    assert (refused.reason, desk.called("write")) == ("no_such_approval", [])
    await core.db.write(connections.choose_default, ben.id, home.id)
    await world.call(ben, "desk__write", {"text": "hello"})
    assert await core.db.read(inbox.state, asked.id, ben.id) == "done"


@pytest.mark.parametrize("arguments", [AT_WORK, {"text": "hello"}])
async def test_disconnecting_says_so(core, world, desk, ben, work, home, http_as, arguments):
    asked = await world.call(ben, "desk__write", arguments)
    await core.db.write(inbox.approve, asked.id, ben.id)
    await core.db.write(connections.disconnect, ben.id, work.id)
    repeated = await world.call(ben, "desk__write", arguments)
    resumed = await core.pipeline.resume(world.caller(ben), asked.id)
    assert (repeated.reason, resumed.reason) == ("account_disconnected", "account_disconnected")
    assert "Home" not in repeated.message
    assert (desk.called("write"), await core.db.read(inbox.waiting, ben.id)) == ([], [])
    assert "disconnected" in text_of(await (await http_as(ben)).get(f"/approvals/{asked.id}"))


@on_sqlite
@pytest.mark.parametrize("gone", [False, True])
async def test_the_chat_follows_its_account(core, desk, ben, work, home, model, open_page, gone):
    model.will(call("desk__write", **AT_WORK), "That is all.")
    await core.worker.start()
    page = await open_page(ben, "/chat")
    await page.get_by_role("textbox").fill("Write it")
    await page.keyboard.press("Enter")
    approve = page.get_by_role("button", name="Approve", exact=True)
    await approve.wait_for()
    if gone:
        await core.db.write(connections.disconnect, ben.id, work.id)
    else:
        await core.db.write(connections.rename, ben.id, work.id, "Office")
        await approve.click()
    await expect(page.get_by_text("That is all.").first).to_be_visible()
    assert len(desk.called("write")) == (not gone)
    assert ("disconnected" in model.requests[-1].texts("result")[-1]) == gone


@on_sqlite
async def test_rest_and_activity_name_the_account(ben, home, whoami, api, personal_key, http_as):
    client, browser = api(await personal_key(ben)), await http_as(ben)
    await whoami()
    await client.put(f"/me/connections/{home.id}/default")
    listed = (await ok(client.get("/me/connections")))["items"]
    assert [each["label"] for each in listed if each["is_default"]] == ["Home"]
    await whoami()
    calls = (await ok(client.get("/me/activity")))["items"]
    assert [each["account"] for each in calls] == ["Home", "Work"]
    assert "Desk · Home" in text_of(await browser.get("/settings/activity"))
    assert ",Home" in (await browser.get("/settings/activity/export")).text


@on_sqlite
async def test_rows_show_who_is_signed_in_and_the_default(core, ben, work, home, open_page, whoami):
    for connection, name in ((work, "ben@example.com"), (home, "Ben@Example.com")):
        await core.db.write(connections.update, connection, account=name)
    page = await open_page(ben, "/settings/connections/desk")
    await expect(page.get_by_text("Signed in as ben@example.com")).to_have_count(2)
    await expect(page.get_by_text("Same account as Work")).to_be_visible()
    await assert_accessible(page)
    await screenshot(page, "several-accounts", all_looks=True)
    await page.get_by_role("button", name="Make default").click()
    await expect(page.get_by_text("Home is now the default.")).to_be_visible()
    assert await whoami() == "at home"
