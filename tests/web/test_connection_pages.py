import re

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support.desk import READS, tool
from trunkline.calls import Answer, NeedsApproval
from trunkline.connections import connections
from trunkline.connectors import connectors, preferences
from trunkline.policy import ToolClass

HERE = "/settings/connections"
NOTE = {"text": "hello"}
on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
async def bens_account(world, start_desk, ben):
    desk = await start_desk({"bens-token": "ben", "other-token": "other"})
    await world.connector("notes", desk.url, name="Notes", auth={"kind": "token"})
    return await world.core.linker.connect_token(ben.id, "notes", "bens-token")


async def sign_in_by(button, account):
    async with button.page.expect_popup() as opened:
        await button.click()
    await (await opened.value).get_by_role("button", name=account).click()


@on_sqlite
async def test_a_member_connects_adds_reconnects_and_disconnects(
    world, desk, mail_service, ben, open_page
):
    about = {"name": "Mail", "description": "Search, read and draft your email."}
    await world.connector("mail", mail_service.url, auth={"kind": "oauth"}, **about)
    page = await open_page(ben, HERE)
    await expect(page.get_by_text("goes to its AI model")).to_be_visible()
    await assert_accessible(page)
    await screenshot(page, "connections", all_looks=True)
    await sign_in_by(page.get_by_role("button", name="Connect Mail"), "ben@example.com")
    await expect(page.get_by_text("Connected", exact=True)).to_be_visible()
    assert isinstance(await world.call(ben, "mail__search_mail"), Answer)

    await world.tool("mail", "create_draft", enabled=True)
    await page.get_by_role("link", name="Mail").click()
    await page.get_by_role("button", name="Add another").click()
    await page.get_by_label("Label", exact=True).fill("Shared inbox")
    await sign_in_by(page.get_by_role("button", name="Connect", exact=True), "ana@example.com")
    shared = page.get_by_role("listitem").filter(has_text="Shared inbox")
    await expect(shared).to_be_visible()

    await mail_service.revoke("ana@example.com")
    await world.call(ben, "mail__search_mail", account="Shared inbox")
    await page.reload()
    await expect(shared).to_contain_text("Needs reconnecting")
    await assert_accessible(page)
    await screenshot(page, "connection", all_looks=True)
    await sign_in_by(shared.get_by_role("button", name="Reconnect"), "ana@example.com")
    await expect(shared).not_to_contain_text("Needs reconnecting")

    await shared.get_by_role("button", name="Disconnect").click()
    await expect(page.get_by_role("dialog")).to_contain_text("Nothing in Mail is deleted")
    await page.get_by_role("dialog").get_by_role("button", name="Disconnect").click()
    await expect(shared).to_have_count(0)
    assert len((await world.db.read(connections.of_person, ben.id))["mail"]) == 1


@on_sqlite
async def test_each_choice_saves_itself_and_holds_for_the_next_call(world, desk, ben, open_page):
    page = await open_page(ben, HERE + "/desk")

    async def choose(control):
        async with page.expect_navigation():
            await control.click()

    await choose(page.get_by_role("group", name="Reads").get_by_label("Ask"))
    assert isinstance(await world.call(ben, "desk__echo", NOTE), NeedsApproval)
    await choose(page.get_by_role("group", name="Changes").get_by_label("Off"))
    assert (await world.call(ben, "desk__write", NOTE)).reason == "read_only"
    await choose(page.get_by_role("switch", name="Echo"))
    assert (await world.call(ben, "desk__echo", NOTE)).reason == "switched_off"
    assert (await world.call(ben, "desk__whoami")).reason == "preference"
    await choose(page.get_by_role("switch", name="Let my assistants use Desk"))
    assert (await world.call(ben, "desk__whoami")).reason == "switched_off"
    await expect(page.get_by_text("Off for you", exact=True)).to_be_visible()


@on_sqlite
async def test_beside_trusted_stand_the_tools_that_still_ask(world, desk, ben, http_as):
    client = await http_as(ben)
    await world.tool("desk", "wipe", kind=ToolClass.CHANGES)
    await world.tool("desk", "wipe", enabled=True)
    shown = text_of(await client.get(HERE + "/desk"))
    assert re.search(r"Write : [^.]*Ask first[^.]*admin", shown)
    assert "Wipe : locked" in shown
    await world.tool("desk", "write", ask_first=False)
    assert "set to Ask first" not in text_of(await client.get(HERE + "/desk"))


@on_sqlite
async def test_thousands_of_tools_are_searched_paged_and_switched_together(
    world, start_desk, ben, http_as
):
    desk, client = await start_desk(), await http_as(ben)
    kinds = ("invoice", "<script>order")
    desk.tools = [tool(f"get_{n}", READS, description=kinds[n % 2]) for n in range(2000)]
    await world.connector("big", desk.url)
    found = await client.get(HERE + "/big", params={"q": " ORDER ", "page": 2})
    assert "26–50 of 1,000" in text_of(found)
    assert found.text.count("&lt;script&gt;order") == 25
    await client.post(HERE + "/big/tools", data={"q": "order"})
    await client.post(HERE + "/big/tools", data={"tool": "get_1", "on": "on"})
    assert (await client.post(HERE + "/big/tools", data={"tool": "none"})).status_code == 404
    switched_off = (await world.db.read(preferences.of_person, ben.id))["big"].tools_off
    assert switched_off == {f"get_{n}" for n in range(3, 2000, 2)}


async def test_a_new_label_is_what_calls_use_and_is_unique(world, ben, bens_account, http_as):
    await world.core.linker.connect_token(ben.id, "notes", "other-token", "Team")
    client, form = await http_as(ben), {"connection": bens_account.id}
    taken = await client.post(HERE + "/rename", data=form | {"label": " team "})
    assert taken.status_code == 422 and "Another of your" in text_of(taken)
    await client.post(HERE + "/rename", data=form | {"label": "Mine"})
    answer = await world.call(ben, "notes__whoami", account="Mine")
    assert answer.result["content"][0]["text"] == "ben"


async def test_nobody_else_sees_or_touches_an_account(world, ben, bens_account, http_as):
    ana, cleo = await world.person("ana", admin=True), await world.person("cleo")
    await world.grant("notes", ben)
    for other in (await http_as(ana), await http_as(cleo)):
        form = {"connection": bens_account.id, "label": "Taken"}
        for path in ("/disconnect", "/rename"):
            assert (await other.post(HERE + path, data=form)).status_code == 404
        assert bens_account.id not in (await other.get(HERE + "/notes")).text
    assert "Notes" not in text_of(await other.get(HERE))
    assert text_of(await other.get(HERE + "/notes")) == text_of(await other.get(HERE + "/none"))
    for path in ("switch", "trust", "tools"):
        assert (await other.post(f"{HERE}/notes/{path}")).status_code == 404
    assert (await world.db.read(connections.get, bens_account.id)).label == "default"


@on_sqlite
async def test_an_account_can_be_given_up_after_its_grant_is_gone(
    world, ben, bens_account, http_as
):
    await world.grant("notes")
    client = await http_as(ben)
    assert "No longer available to you" in text_of(await client.get(HERE))
    await client.post(HERE + "/disconnect", data={"connection": bens_account.id})
    assert await world.db.read(connections.of_person, ben.id) == {}


@on_sqlite
async def test_personal_connectors_are_offered_where_allowed_and_listed_to_their_owner(
    world, desk, ben, http_as
):
    client, admin = await http_as(ben), await http_as(await world.person("ana", admin=True))
    assert "Add your own" not in text_of(await client.get(HERE))
    await world.settings(custom_connectors="everyone")
    await world.db.write(connectors.update, "desk", owner_id=ben.id)
    shown = text_of(await client.get(HERE))
    assert "Add your own" in shown
    assert "Desk Ready Personal" in shown
    assert 'href="/settings/connectors/desk"' in (await client.get(HERE + "/desk")).text
    assert (await admin.get(HERE + "/desk")).status_code == 404
