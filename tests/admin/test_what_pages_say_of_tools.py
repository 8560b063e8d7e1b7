"""Members see nothing of a New tool, and no message about a connector claims what is not so."""

import json

import pytest

from tests.fixtures.web import text_of
from tests.support.desk import READS, Desk, tool
from trunkline.calls import Call
from trunkline.connections import connections
from trunkline.connections.credentials import KEY_REFUSED
from trunkline.connectors import connectors, review

DESK = "/admin/connectors/desk"
PLANTED = {"title": "Planted title", "description": "Planted description"}


def read_again(world):
    return world.core.linker.read_again("desk", "")


async def pending(world, name):
    [found] = await world.db.read(review.listed, "desk", [name])
    return list(found.pending)


async def posted(client, path, **form):
    """The words of the page that follows, which hold the message."""
    await client.post(path, data=form)
    return text_of(await client.get(f"{DESK}/tools"))


@pytest.fixture
async def member(http_as, ben):
    return await http_as(ben)


@pytest.fixture
async def keyed(world, start_desk):
    desk = await start_desk({"key": "all"})
    await world.connector("desk", desk.url, name="Desk", auth={"kind": "shared", "bearer": "key"})
    return desk


async def test_a_new_tool_is_shown_to_no_member_until_it_is_reviewed(
    world, admin, member, api, personal_key, trunkline, tmp_path, ben, desk
):
    desk.tools.append(tool("later", READS, **PLANTED))
    await read_again(world)
    file = tmp_path / "setup.json"
    file.write_text(json.dumps({"connectors": [{"id": "desk", "tools": {"later": False}}]}))
    await trunkline("apply", file)
    rest = api(await personal_key(ben))

    async def lists():
        pages = [await member.get(p) for p in ("/settings/connections/desk", "/why?connector=desk")]
        answers = [*pages, await rest.get("/me/connectors/desk/tools")]
        assert {answer.status_code for answer in answers} == {200}
        listed = await trunkline("tools", "list", "desk", "--as", ben.email)
        return [*(answer.text for answer in answers), listed.out]

    for text in await lists():
        assert "Planted" not in text
        assert "later" not in text
    assert "Planted" not in (await member.get("/why?connector=desk&tool=later")).text
    by_title = await rest.get("/me/why", params={"connector": "desk", "tool": "planted title"})
    assert by_title.json()["reason"] == "no_access"
    action = await (await world.core.pipeline.open(world.caller(ben))).resolve(Call("desk__later"))
    assert (action.decision.reason, action.tool.title) == ("tool_off", "Later")
    assert "Planted description" in (await admin.get(f"{DESK}/tools")).text

    await admin.post(f"{DESK}/tools/one", data={"name": "later", "change": "seen"})
    assert all("later" in text for text in await lists())


async def test_a_preset_that_leaves_a_later_tool_off_is_not_its_review(
    world, member, ben, start_desk
):
    desk = await start_desk()
    await world.connector("desk", desk.url, auth={"kind": "token"})
    await world.core.linker.connect_token(ben.id, "desk", "any")
    await world.tool("desk", "later", ask_first=True)
    desk.tools.append(tool("later", READS, **PLANTED))
    await world.core.linker.read_again("desk", ben.id)
    assert "Planted" not in (await member.get("/settings/connections/desk")).text


async def test_check_and_save_checks_a_form_that_is_unchanged(world, admin, keyed):
    form = {"url": keyed.url, "kind": "shared", "scheme": "bearer"}
    keyed.tokens = {}
    assert (await admin.post(f"{DESK}/server", data=form)).status_code == 422
    await world.db.write(connectors.flag, "desk", KEY_REFUSED)
    keyed.tokens = None  # it lists for anyone, which proves nothing
    assert "does not prove the key" in await posted(admin, f"{DESK}/server", **form)
    assert (await world.db.read(connectors.get, "desk")).attention == KEY_REFUSED
    keyed.tokens = {"key": "all"}
    assert (await admin.post(f"{DESK}/server", data=form)).status_code == 303
    saved = await world.db.read(connectors.get, "desk")
    assert (saved.attention, saved.proven) == (None, True)


@pytest.mark.parametrize("kind", ["none", "token"])
async def test_check_and_save_notices_that_the_server_has_gone(world, admin, kind):
    async with Desk().serving() as desk:
        await world.connector("desk", desk.url, auth={"kind": kind})
    form = {"url": desk.url, "kind": kind}
    assert (await admin.post(f"{DESK}/server", data=form)).status_code == 422


async def test_why_knows_that_the_key_was_refused(world, member, trunkline, ben, keyed):
    keyed.tokens = {}
    await world.call(ben, "desk__whoami")
    for query in ("", "&tool=echo"):
        assert "cannot be used" in text_of(await member.get(f"/why?connector=desk{query}"))
    told = (await trunkline("why", ben.email, "desk__echo", "--json")).json
    assert (told["reason"], told["who"]) == ("needs_reconnecting", "admin")
    assert "Ready" not in text_of(await member.get("/settings/connections"))
    keyed.tokens = {"key": "all"}
    await world.call(ben, "desk__whoami")
    assert "Desk can be used" in text_of(await member.get("/why?connector=desk"))


async def test_why_with_no_tool_named_goes_by_the_tools_that_are_on(world, member, desk):
    for name in ("echo", "whoami", "wait"):
        await world.tool("desk", name, enabled=False)
    assert "Write can be used, with approval" in text_of(await member.get("/why?connector=desk"))
    await world.tool("desk", "write", enabled=False)
    page = text_of(await member.get("/why?connector=desk"))
    assert "Desk cannot be used Every tool of Desk is off" in page


async def test_why_names_a_rewrite_that_awaits_review(
    world, admin, member, trunkline, ana, ben, start_desk
):
    desk = await start_desk()
    await world.connector("desk", desk.url, auth={"kind": "token"})
    await world.core.linker.connect_token(ana.id, "desk", "any")
    desk.tools[0] |= PLANTED
    await world.core.linker.connect_token(ben.id, "desk", "any")
    query = "connector=desk&tool=echo"
    for page in (
        await member.get(f"/why?{query}"),
        await admin.get(f"/admin/why?person={ben.id}&{query}"),
    ):
        assert "awaits review" in text_of(page)
        assert "no such tool" not in text_of(page)
        assert "Planted" not in page.text
    assert "awaits review" in (await trunkline("why", ben.email, "desk__echo")).out


async def test_accepting_says_whether_assistants_see_the_definition(world, admin, desk):
    desk.tools[0]["description"] = "Reworded"
    del desk.tools[1]["annotations"]
    await read_again(world)
    for name, is_seen in (("echo", True), ("whoami", False)):
        [shown] = await pending(world, name)
        page = await posted(admin, f"{DESK}/tools/accept", hashes=shown)
        assert ("Assistants now see" in page) is is_seen
        assert not await pending(world, name)


async def test_a_definition_that_has_changed_again_is_not_reported_accepted(
    world, admin, api, personal_key, ana, desk
):
    hashes = []
    for description in ("Reworded", "Reworded again"):
        desk.tools[0]["description"] = description
        await read_again(world)
        hashes += await pending(world, "echo")
    assert (await admin.post(f"{DESK}/tools/accept", data={"hashes": hashes[0]})).status_code == 422
    rest = api(await personal_key(ana))
    assert (await rest.post(f"{DESK}/tools/accept", json={"hashes": hashes[:1]})).is_client_error
    assert await pending(world, "echo") == hashes[1:]


async def test_a_bulk_change_does_not_count_a_tool_that_is_not_there(admin, desk):
    page = await posted(admin, f"{DESK}/tools/many", change="off", names=["echo", "gone"])
    assert "1 tool is off. Left 1 alone" in page


async def test_read_again_does_not_report_a_read_that_is_only_queued(world, admin, ben, start_desk):
    await world.connector("desk", (await start_desk()).url, auth={"kind": "token"})
    await world.core.linker.connect_token(ben.id, "desk", "any")
    assert "will be read shortly" in await posted(admin, f"{DESK}/tools/read")


@pytest.mark.parametrize(("broken", "named"), [("default", "Default account"), ("Home", "Home")])
async def test_the_list_names_the_account_that_needs_reconnecting(
    world, member, ben, start_desk, broken, named
):
    await world.connector("desk", (await start_desk()).url, name="Desk", auth={"kind": "token"})
    connect = world.core.linker.connect_token
    held = {
        name: await connect(ben.id, "desk", "any", name) for name in ("default", "Home", "Work")
    }
    await world.db.write(connections.mark_broken, held[broken])
    page = text_of(await member.get("/settings/connections"))
    assert f"Needs reconnecting {named} Reconnect" in page
