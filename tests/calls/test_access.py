import pytest

from trunkline.calls import Answer, visible_tools
from trunkline.connectors import connectors
from trunkline.identity import teams
from trunkline.policy import Surface

NOTE = {"text": "hello"}


@pytest.fixture
async def ben(world):
    return await world.person()


async def reason(world, who, name="desk__echo"):
    outcome = await world.call(who, name, NOTE)
    return None if isinstance(outcome, Answer) else outcome.reason


async def team_with(world, kind, name, person, viewer=False):
    team = await world.db.write(teams.ensure, kind, name)
    await world.db.write(teams.join, team, person.id, viewer=viewer)
    return team


async def test_with_no_grants_only_admins_can_and_refusal_reveals_nothing(world, desk, ben):
    await world.grant("desk")
    assert await reason(world, await world.person("ana", admin=True)) is None
    names = ("desk__echo", "desk__nothing", "nothing__echo", "nothing")
    assert len({await world.call(ben, name, NOTE) for name in names}) == 1
    assert await reason(world, ben) == "no_access"
    listed = await visible_tools.tool_list(await world.core.pipeline.open(world.caller(ben)))
    assert not any(listed)


async def test_a_grant_to_a_person_or_a_group(world, desk, ben):
    await world.grant("desk", ben)
    assert await reason(world, ben) is None
    support = await team_with(world, "group", "Support", ben)
    await world.grant("desk", teams=[support])
    assert await reason(world, ben) is None
    await world.db.write(teams.leave, support, ben.id)
    assert await reason(world, ben) == "no_access"


async def test_other_workspaces_grants_do_not_count_and_viewers_only_read(world, desk, ben):
    edits = await team_with(world, "workspace", "Edits", ben)
    views = await team_with(world, "workspace", "Views", ben, viewer=True)
    other = await team_with(world, "workspace", "Other", ben)
    await world.grant("desk", teams=[edits, views])
    for workspace, read, write in (
        (None, None, "ask_first"),
        (edits, None, "ask_first"),
        (views, None, "read_only"),
        (other, "no_access", "no_access"),
    ):
        caller = world.caller(ben, workspace_id=workspace)
        assert await reason(world, caller) == read
        assert await reason(world, caller, "desk__write") == write


async def test_a_personal_connector_is_its_owners_alone(world, desk, ben):
    await world.db.write(connectors.update, "desk", owner_id=ben.id)
    for person in (await world.person("ana", admin=True), await world.person("cleo")):
        assert await reason(world, person) == "no_access"
    assert await reason(world, ben) != "no_access"


@pytest.mark.parametrize(
    ("surface", "read", "write"),
    [
        (Surface.CHAT, None, "ask_first"),
        (Surface.AGENT, None, "ask_first"),
        (Surface.NOTEBOOK, None, "read_only"),
        (Surface.TASK, None, "read_only"),
        (Surface.TELEGRAM, "wrong_surface", "wrong_surface"),
        (Surface.WHATSAPP, "wrong_surface", "wrong_surface"),
    ],
)
async def test_each_surface_by_default(world, desk, ben, surface, read, write):
    caller = world.caller(ben, surface)
    assert await reason(world, caller) == read
    assert await reason(world, caller, "desk__write") == write


async def test_the_switches(world, desk, ben):
    await world.settings(connectors_enabled=False)
    assert await reason(world, ben) == "connector_off"
    assert "All connectors are stopped" in (await world.call(ben, "desk__whoami")).message
    await world.settings(connectors_enabled=True)
    await world.prefer(ben, "desk", tools={"echo": False})
    assert await reason(world, ben) == "switched_off"
    assert await reason(world, ben, "desk__whoami") is None
    await world.prefer(ben, "desk", enabled=False)
    assert await reason(world, ben, "desk__whoami") == "switched_off"
    assert await reason(world, await world.person("cleo")) is None


async def test_the_rate_limit_is_per_person_over_a_sliding_minute(world, desk, ben, clock):
    await world.settings(calls_per_minute=2)
    assert [await reason(world, ben) for _ in range(3)] == [None, None, "rate_limited"]
    assert await reason(world, world.caller(ben, client_id="another")) == "rate_limited"
    assert await reason(world, await world.person("cleo")) is None
    clock.advance(60)
    assert await reason(world, ben) is None
    assert len(desk.calls) == 4


async def test_a_token_ends_with_its_workspace_though_its_person_had_left(world, core, ben):
    team = await world.db.write(teams.ensure, "workspace", "Sales")
    await world.db.write(teams.join, team, ben.id)
    token = await world.token(ben, workspace_id=team)
    await world.db.write(teams.leave, team, ben.id)
    assert await core.pipeline.authenticate(token)
    await world.db.write(teams.delete, team)
    assert await core.pipeline.authenticate(token) is None
