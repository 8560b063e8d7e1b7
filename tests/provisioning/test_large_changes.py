"""Changes to more people or accounts than are written one by one."""

import json

import pytest
from sqlalchemy import event

from trunkline.calls import Answer, NeedsConnection, pending
from trunkline.connections import connections
from trunkline.errors import Problem
from trunkline.identity import accounts, audit, teams
from trunkline.provisioning import applying, documents, exporting
from trunkline.provisioning.roster import Roster


def people(count, **given):
    return [{"email": f"u{n}@example.com", "groups": [f"g{n}"], **given} for n in range(count)]


@pytest.fixture
def apply(core):
    return lambda **setup: applying.apply(
        core, documents.parse("setup", json.dumps(setup).encode()), {}
    )


async def test_there_are_far_fewer_statements_than_people(apply, core):
    statements = []
    event.listen(core.db.engine, "before_cursor_execute", lambda *sent: statements.append(sent[2]))
    await apply(people=people(330))
    await apply(people=people(330, name="N 330", groups=["all 330"], active=False))
    assert len(statements) < 100
    everyone = await core.db.read(accounts.with_email)
    group = await core.db.read(teams.id_of, "group", "all 330")
    assert {(p.name, p.active, p.groups) for p in everyone} == {
        ("N 330", False, frozenset([group]))
    }


async def test_deactivating_many_ends_what_each_of_them_had(apply, world, desk, core):
    await apply(people=people(120))
    leaver, ben = await world.person("u7"), await world.person("ben")
    tokens = [await world.token(person) for person in (leaver, ben)]
    asked = [await world.call(p, "desk__write", {"text": "x"}) for p in (leaver, ben)]
    assert all([await core.pipeline.authenticate(token) for token in tokens])
    await apply(people=people(120, active=False))
    logged = {c.subject: c.detail for c in await core.db.read(audit.recent, limit=120)}
    assert (logged[leaver.email], logged["u8@example.com"]) == ("revoked 1 client", "")
    await apply(people=people(120, active=True))
    assert [bool(await core.pipeline.authenticate(token)) for token in tokens] == [False, True]
    rows = [
        await core.db.read(pending.status, a.id, p.id)
        for a, p in zip(asked, (leaver, ben), strict=True)
    ]
    assert [row.state == "cancelled" for row in rows] == [True, False]


@pytest.mark.parametrize("interruptions", [1, applying.SNAPSHOTS])
async def test_a_plan_that_another_change_has_overtaken_is_made_again(
    apply, core, monkeypatch, interruptions
):
    plan, meanwhile = Roster.plan, [f"u{n}@example.com" for n in range(interruptions)]

    def overtaken(*arguments):
        plan(*arguments)
        if meanwhile:
            with core.db.transaction(write=True) as tx:
                accounts.add(tx, meanwhile.pop())

    monkeypatch.setattr(Roster, "plan", overtaken)
    changes = await apply(people=people(4))
    actions = [change.action for change in changes if change.kind == "person"]
    assert actions == ["change"] * interruptions + ["add"] * (4 - interruptions)
    assert [len(person.groups) for person in await core.db.read(accounts.with_email)] == [1] * 4


@pytest.fixture
async def many_accounts(world, core, keyed, monkeypatch):
    monkeypatch.setattr(connections, "ENDED_AT_ONCE", 1)
    await world.connector("desk", keyed.url, auth={"kind": "token"})
    holders = [await world.person(name) for name in ("ben", "cleo", "dan")]
    for person in holders:
        await core.linker.connect_token(person.id, "desk", "bens-token")
        assert isinstance(await world.call(person, "desk__whoami"), Answer)
    return holders


async def test_a_refused_file_ends_no_account(apply, many_accounts, world, core):
    before = await core.db.read(exporting.export)
    shared = {"id": "desk", "auth": {"kind": "shared", "bearer": "desk-key-0123"}}
    with pytest.raises(Problem):
        await apply(connectors=[shared | {"access": {"people": ["nobody@example.com"]}}])
    await core.worker.drain()
    assert await core.db.read(exporting.export) == before
    assert all([isinstance(await world.call(p, "desk__whoami"), Answer) for p in many_accounts])


async def test_a_new_sign_in_stops_the_accounts_at_once_and_a_job_ends_them(
    many_accounts, world, core
):
    ben, cleo, _ = many_accounts
    await world.edit("desk", auth={"kind": "shared", "bearer": "desk-key-0123"})
    assert (await world.call(ben, "desk__whoami")).result["content"][0]["text"] == "service"
    await world.edit("desk", auth={"kind": "token"})
    assert isinstance(await world.call(ben, "desk__whoami"), NeedsConnection)
    fresh = await core.linker.connect_token(cleo.id, "desk", "bens-token")
    await core.worker.drain()
    assert [each.id for each in await core.db.read(connections.where)] == [fresh.id]


async def test_accounts_that_await_the_job_never_reach_a_new_host(
    many_accounts, world, core, start_desk
):
    ben, other = many_accounts[0], await start_desk({"new-token": "ben"})
    await world.allow(other.url)
    await world.edit("desk", url=other.url)
    assert (await world.call(ben, "desk__whoami")).reason == "no_access"  # no tool is known yet
    assert other.calls == []
    await core.linker.connect_token(ben.id, "desk", "new-token")
    await core.worker.drain()
    assert isinstance(await world.call(ben, "desk__whoami"), Answer)
