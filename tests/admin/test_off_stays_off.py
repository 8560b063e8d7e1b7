"""No edit, import or review turns on a tool that an admin turned off, or widens access unseen."""

import json
import re

import pytest

from tests.fixtures.web import text_of
from tests.support.desk import READS, tool
from trunkline import apps
from trunkline.calls import Answer
from trunkline.connectors import grants, review
from trunkline.connectors.tool_rules import ALL_TOOLS, ToolNames
from trunkline.identity import teams
from trunkline.policy import ToolClass
from trunkline.provisioning import access_review, exporting

DESK = "/admin/connectors/desk"


async def rules(world):
    return {each.rules.name: each.rules for each in await world.db.read(review.listed, "desk")}


async def on(world):
    return {name for name, each in (await rules(world)).items() if each.enabled}


@pytest.fixture
async def other(start_desk, world):
    started = await start_desk()
    await world.allow(started.url)
    return started


@pytest.fixture
def apply(trunkline, tmp_path):
    async def run(**entry):
        (file := tmp_path / "setup.json").write_text(json.dumps({"connectors": [entry]}))
        await trunkline("apply", file)

    return run


@pytest.fixture
async def rest(api, personal_key, ana):
    return api(await personal_key(ana))


@pytest.fixture
async def in_review(world, ana, ben, desk):
    """Ben had only echo, so the other tools are held."""
    await world.grant("desk", ben)
    had = {ben.id: ToolNames(frozenset({"echo"})), "admins": ALL_TOOLS}
    await world.db.write(access_review.begin, "desk", had, had[ben.id])


async def access_form(admin, **fields):
    page = (await admin.get(f"{DESK}/access")).text
    return dict(re.findall(r'name="(gains_seen)" value="(\w+)"', page)) | fields


@pytest.mark.parametrize("interface", ["page", "rest", "file"])
async def test_a_tool_that_is_off_stays_off_at_a_new_host(
    world, admin, rest, apply, ben, desk, other, interface
):
    await world.tool("desk", "whoami", enabled=False)
    if interface == "page":
        await admin.post(f"{DESK}/server", data={"url": other.url, "kind": "none"})
    elif interface == "rest":
        await rest.patch(DESK, json={"url": other.url})
    else:
        await apply(id="desk", url=other.url)
    assert await on(world) == {"echo", "wait"}
    assert (await world.call(ben, "desk__whoami")).reason == "tool_off"
    await world.tool("desk", "whoami", enabled=True)
    assert isinstance(await world.call(ben, "desk__whoami"), Answer)
    assert other.called("whoami") == [{}]
    await world.edit("desk", url=desk.url)
    assert await on(world) == {"echo", "wait", "whoami"}


async def test_a_move_keeps_what_is_stricter_and_nothing_looser(world, desk, other):
    for server in (desk, other):
        server.tools.append(tool("later", READS))
    await world.core.linker.read_again("desk", "")
    await world.tool("desk", "echo", ask_first=True)
    await world.tool("desk", "whoami", kind=ToolClass.DESTRUCTIVE)
    await world.tool("desk", "wait", kind=ToolClass.CHANGES)
    await world.tool("desk", "write", kind=ToolClass.READS)
    other.tools[2] = tool("wait", {"destructiveHint": True})
    await world.edit("desk", url=other.url)
    now = await rules(world)
    assert await on(world) == {"echo"}
    assert now["echo"].ask_first
    kinds = [now[name].kind for name in ("whoami", "wait", "write")]
    assert kinds == ["destructive", "destructive", "changes"]


async def test_off_outlasts_a_server_that_lacks_the_tool(world, apply, desk, other):
    await world.tool("desk", "whoami", enabled=False)
    del other.tools[1]
    await world.edit("desk", url=other.url)
    await apply(**(await world.db.read(exporting.export)).setup["connectors"][0])
    await world.edit("desk", url=desk.url)
    assert await on(world) == {"echo", "wait"}


async def test_off_outlasts_a_move_before_anyone_has_connected(world, ben, start_desk, other):
    await world.connector("desk", (await start_desk()).url, auth={"kind": "token"})
    await world.tool("desk", "whoami", enabled=False)
    await world.tool("desk", "write", enabled=True)
    await world.edit("desk", url=other.url)
    [exported] = (await world.db.read(exporting.export)).setup["connectors"]
    assert exported["tools"] == {"whoami": {"enabled": False}}
    await world.core.linker.connect_token(ben.id, "desk", "any")
    assert await on(world) == {"echo", "wait"}


@pytest.mark.parametrize("interface", ["page", "bulk", "rest", "cli", "file"])
async def test_a_held_tool_that_is_turned_off_stays_off_after_the_review(
    world, admin, rest, trunkline, apply, in_review, interface
):
    if interface == "page":
        await admin.post(f"{DESK}/tools/one", data={"name": "whoami", "change": "off"})
    elif interface == "bulk":
        await admin.post(f"{DESK}/tools/many", data={"names": "whoami", "change": "off"})
    elif interface == "rest":
        await rest.patch(f"{DESK}/tools/whoami", json={"enabled": False})
    elif interface == "cli":
        await trunkline("tools", "disable", "desk", "whoami")
    else:
        await apply(id="desk", tools={"whoami": False})
    await trunkline("connectors", "review", "desk", "--confirm")
    assert await on(world) == {"echo", "wait"}


async def test_a_review_leaves_off_what_was_left_off_or_moved(world, admin, desk, other, in_review):
    for server in (desk, other):
        server.tools.append(tool("later", READS))
    await world.core.linker.read_again("desk", "")
    await admin.post(f"{DESK}/tools/one", data={"name": "later", "change": "seen"})
    await world.tool("desk", "whoami", enabled=False)
    await world.edit("desk", url=other.url)
    assert await on(world) == {"echo"}
    await world.db.write(access_review.confirm, "desk")
    assert await on(world) == {"echo", "wait"}


async def test_a_choice_of_off_that_waits_for_its_tool_outlasts_the_review(world, ana, ben, other):
    await world.connector("desk", other.url, auth={"kind": "token"})
    await world.db.write(access_review.begin, "desk", {})
    await world.tool("desk", "whoami", enabled=False)
    await world.core.linker.connect_token(ben.id, "desk", "any")
    await world.db.write(access_review.confirm, "desk")
    assert await on(world) == {"echo", "wait"}


@pytest.mark.parametrize(
    "wider", [{"who": "everyone"}, {"who": "chosen", "people": "cy@example.com"}]
)
async def test_a_save_that_widens_access_shows_the_gains_first(world, admin, in_review, wider):
    cy = await world.person("cy")
    await admin.post(f"{DESK}/access", data=await access_form(admin, **wider))
    assert (await world.call(cy, "desk__whoami")).reason == "tool_off"
    page = text_of(await admin.get(f"{DESK}/access"))
    assert "cy@example.com echo, wait, whoami, write" in page
    await admin.post(f"{DESK}/access", data=await access_form(admin, **wider))
    assert isinstance(await world.call(cy, "desk__whoami"), Answer)


async def test_the_gains_include_an_apps_people(world, in_review):
    app = await world.db.write(apps.add, "Notes", ["https://notes.example.com/back"], ["desk"])
    [_] = await world.db.read(access_review.gains, "desk")
    await world.db.write(grants.replace, "desk", grants.Grants(everyone=True), app.id)
    [_, theirs] = await world.db.read(access_review.gains, "desk")
    assert theirs.tools == ["echo", "wait", "whoami", "write"]


async def test_a_page_left_open_does_not_agree_to_later_gains(world, admin, ben, in_review):
    group = await world.db.write(teams.ensure, "group", "Support")
    await world.grant("desk", ben, teams=[group])
    stale = await access_form(admin, who="chosen", teams=group)
    await world.db.write(teams.join, group, (await world.person("cy")).id)
    await admin.post(f"{DESK}/access", data=stale)
    assert await world.db.read(access_review.pending) == {"desk"}


@pytest.mark.parametrize("hidden_by", ["page", "file"])
async def test_a_grant_that_the_form_does_not_show_is_not_kept(world, admin, ben, desk, hidden_by):
    cy = await world.person("cy")
    await world.grant("desk", cy, everyone=hidden_by == "file")
    await admin.post(f"{DESK}/access", data={"who": "everyone"})
    await admin.post(f"{DESK}/access", data={"who": "chosen", "people": ben.email})
    assert await world.db.read(grants.read, "desk") == grants.Grants(people=frozenset({ben.id}))
    assert (await world.call(cy, "desk__whoami")).reason == "no_access"


async def test_the_access_tab_says_when_an_app_can_grant_it_too(admin, app_key, desk):
    assert "may also grant" not in text_of(await admin.get(f"{DESK}/access"))
    await app_key("Notes", "desk")
    assert "may also grant" in text_of(await admin.get(f"{DESK}/access"))
