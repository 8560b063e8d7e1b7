"""Service accounts and limited tokens, and the nightly bot that uses both."""

import asyncio
from pathlib import Path

import pytest
import yaml

from examples.nightly_bot import bot as nightly
from tests.fixtures.web import text_of
from tests.support.calls import call_tool
from trunkline.calls import Answer, NeedsApproval, NeedsConnection, inbox
from trunkline.client import AsyncPersonClient, PersonClient
from trunkline.connections import Start
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity import (
    Role,
    accounts,
    confirmations,
    service_accounts,
    sessions,
    teams,
    tokens,
)


@pytest.fixture
async def ana(world):
    return await world.person("ana", admin=True)


@pytest.fixture
async def bot(world, ana):
    return await world.db.write(service_accounts.add, " Triage-Bot ", ana.email)


async def test_the_nightly_bot(
    world, ana, node, base_url, ticket_service, trunkline, http_as, clock, monkeypatch
):
    await world.allow(ticket_service.url)
    monkeypatch.setenv("TICKETS_URL", ticket_service.url)
    await trunkline("apply", Path(nightly.__file__).with_name("setup.yaml"))
    sign_in = node.features.sign_in
    address = await sign_in.begin(Start(connector_id="tickets", person_id=ana.id), "browser")
    granted = await sign_in.finish(await ticket_service.sign_in(address), "browser", ana.id)
    await sign_in.activate(granted.code, ana.id)
    token = (await trunkline("token", "create", "triage-bot", "--only", "tickets")).out.strip()
    tickets = ticket_service.tickets[ana.email]
    before = len(tickets)

    def night():
        with PersonClient(base_url, token) as client:
            return nightly.run(client)

    assert await asyncio.to_thread(night)
    still_open = [ticket for ticket in tickets.values() if ticket.status == "open"]
    assert still_open and all(nightly.REMINDER in ticket.comments for ticket in still_open)
    assert len(tickets) == before
    clock.advance(8 * 3600)
    [waiting], browser = await world.db.read(inbox.waiting, ana.id), await http_as(ana)
    assert "triage-bot" in text_of(await browser.get(f"/approvals/{waiting.id}"))
    await browser.post(f"/approvals/{waiting.id}/approve")
    clock.advance(16 * 3600)
    assert await asyncio.to_thread(night)
    assert len(tickets) == before + 1
    await call_tool(base_url, token, "tickets__add_comment", id=still_open[0].id, text="Other")
    assert "Other" not in still_open[0].comments
    exported = yaml.safe_load((await trunkline("export")).out)
    assert exported["service_accounts"] == [{"id": "triage-bot", "owner": ana.email}]
    assert exported["connectors"][0]["access"] == {"service_accounts": ["triage-bot"]}
    assert exported["connectors"][0]["rules"][0]["for"] == {"service_accounts": ["triage-bot"]}


async def test_it_has_only_the_grants_that_name_it_or_its_groups(world, desk, bot):
    assert (await world.call(bot, "desk__whoami")).reason == "no_access"
    team = await world.db.write(teams.ensure, "group", "Support")
    await world.grant("desk", teams=[team])
    await world.db.write(service_accounts.change, "triage-bot", group_ids=[team])
    assert isinstance(await world.call(bot, "desk__whoami"), Answer)


async def test_it_never_uses_its_owners_connections(world, start_desk, ana, bot, core, trunkline):
    desk = await start_desk({"hers": "ana", "its": "bot"})
    await world.connector("desk", desk.url, auth={"kind": "token"})
    await world.grant("desk", bot)
    await core.linker.connect_token(ana.id, "desk", "hers")
    assert isinstance(await world.call(bot, "desk__whoami"), NeedsConnection)
    await trunkline("connect", "triage-bot", "desk", stdin="its")
    assert (await world.call(bot, "desk__whoami")).result["content"][0]["text"] == "bot"


async def test_without_a_rule_each_change_waits_for_its_owner_alone(world, desk, ana, bot):
    await world.grant("desk", bot)
    await world.trust(bot, "desk", "write")
    asked, ben = await world.call(bot, "desk__write", {"text": "a"}), await world.person()
    assert isinstance(asked, NeedsApproval) and desk.calls == []
    with pytest.raises(NotFound):
        await world.db.write(inbox.approve, asked.id, ben.id)
    with pytest.raises(Problem):
        await world.db.write(inbox.approve, asked.id, ana.id, allow=True)
    await world.db.write(service_accounts.change, "triage-bot", owner=ben.email)
    assert await world.db.read(inbox.waiting, ana.id) == []
    await world.db.write(inbox.approve, asked.id, ben.id)
    assert isinstance(await world.call(bot, "desk__write", {"text": "a"}), Answer)
    assert isinstance(await world.call(bot, "desk__write", {"text": "a"}), NeedsApproval)


async def test_it_cannot_sign_in_be_an_admin_or_hold_a_key(world, bot):
    with pytest.raises(Forbidden):
        await world.db.write(sessions.start, bot.id)
    with pytest.raises(Problem):
        await world.db.write(accounts.update, bot.id, role=Role.ADMIN)
    with pytest.raises(Problem):
        await world.db.write(tokens.create_personal_key, bot.id, "Key")


async def test_a_leaver_keeps_no_token_of_their_bot(world, core):
    ben = await world.person()
    bot = await world.db.write(service_accounts.add, "bot", ben.email)
    token = await world.token(bot)
    await world.db.write(accounts.update, ben.id, active=False)
    assert await core.pipeline.authenticate(token) is None
    with pytest.raises(Problem):
        await world.token(bot)
    await world.db.write(accounts.delete, ben.id)
    assert await world.db.read(service_accounts.listed) == []
    await core.worker.drain()


async def test_its_tokens_stop_while_its_owner_is_paused(world, core, ana, bot):
    token = await world.token(bot)
    assert await core.pipeline.authenticate(token)
    await world.db.write(confirmations.pause, ana.id, "The provider no longer knows them.")
    assert await core.pipeline.authenticate(token) is None
    await world.db.write(confirmations.confirm, ana.id)
    assert await core.pipeline.authenticate(token)


async def test_rest_and_pages_manage_it(world, desk, ana, api, personal_key, http_as, core):
    admin, browser, here = (
        api(await personal_key(ana)),
        await http_as(ana),
        "/admin/service-accounts",
    )
    wanted = {"id": "bot", "owner": ana.email}
    assert (await admin.post(here, json=wanted)).json()["owner_id"] == ana.id
    assert (await admin.post(here, json=wanted)).json()["error"]["field"] == "id"
    await browser.post(f"{here}/bot/access", data={"connector": "desk", "granted": 1})
    made = await admin.post(f"{here}/bot/tokens", json={"name": "Nightly", "only": ["desk__echo"]})
    assert "only desk__echo" in text_of(await browser.get(f"{here}/bot"))
    for who in ("chosen", "everyone"):
        await browser.post("/admin/connectors/desk/access", data={"who": who})
        assert "Has access" in text_of(await browser.get(f"{here}/bot"))
    assert await core.pipeline.authenticate(token := made.json()["token"])
    await admin.delete(f"{here}/bot")
    assert await core.pipeline.authenticate(token) is None


async def test_a_limited_token_sees_and_calls_only_what_it_names(world, desk, base_url, trunkline):
    await world.connector("other", desk.url)
    ben = await world.person()
    for mistake in ("nothing", "desk__ecco", " "):
        await trunkline("token", "create", ben.email, "--only", mistake, code=1)
    token = (await trunkline("token", "create", ben.email, "--only", "Desk__e*")).out.strip()
    async with AsyncPersonClient(base_url, token) as limited:
        assert [tool["name"] for tool in await limited.tools()] == ["desk__echo"]
        for name in ("desk__whoami", "other__echo", "desk__echo"):
            await limited.call(name, {"text": "a"})
    assert [row.reason for row in await world.activity()] == ["no_access", "no_access", None]


async def test_commands_manage_it(world, core, trunkline):
    ana = await world.person("ana", admin=True)
    await core.db.write(teams.ensure, "group", "Support")
    adding = ("service-accounts", "add", "Digest", "--owner", ana.email, "--group", "support")
    await trunkline(*adding)
    await trunkline(*adding, code=1)
    listed = (await trunkline("service-accounts", "list", "--json")).json
    assert listed == [{"id": "digest", "owner": ana.email, "groups": "Support"}]
    token = (await trunkline("token", "create", "digest")).out.strip()
    assert await core.pipeline.authenticate(token)
    await trunkline("service-accounts", "delete", "digest", "--yes")
    assert await core.pipeline.authenticate(token) is None
