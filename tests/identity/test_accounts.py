import asyncio

import pytest

from trunkline import apps
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity import PrincipalKind, Role, accounts, audit, sessions, teams, tokens


async def signs_in(core, token):
    return await core.pipeline.authenticate(token) is not None


async def test_addresses_and_team_names_ignore_case_and_spaces(db):
    ana = await db.write(accounts.add, " Ana@Example.COM ")
    assert (await db.read(accounts.by_email, "ANA@example.com")).id == ana.id
    team = await db.write(teams.ensure, "group", "Customer  Support")
    assert await db.write(teams.ensure, "group", " customer support") == team
    assert await db.write(teams.ensure, "workspace", "customer support") != team
    with pytest.raises(NotFound, match="Did you mean Customer Support"):
        await db.read(teams.id_of, "group", "Customer Suport")


@pytest.mark.parametrize("text", ["", "ana", "a b@example.com", "a@b@c", "ana\0@example.com"])
async def test_what_is_no_address_is_refused(db, text):
    with pytest.raises(Problem, check=lambda problem: problem.field == "email"):
        await db.write(accounts.add, text)


async def test_the_last_admin_stays_even_when_two_leave_at_once(world):
    admins = [await world.person(name, admin=True) for name in ("ana", "ada")]
    leaving = (world.db.write(accounts.update, admin.id, role=Role.MEMBER) for admin in admins)
    results = await asyncio.gather(*leaving, return_exceptions=True)
    assert sum(isinstance(result, Problem) for result in results) == 1
    [last] = [person for person in await world.db.read(accounts.where) if person.is_admin]
    with pytest.raises(Problem, match="last admin"):
        await world.db.write(accounts.delete, last.id)


async def test_deactivation_ends_tokens_at_once_and_for_good(core, world):
    ben = await world.person()
    token = await world.token(ben)
    assert await signs_in(core, token)
    for active in (False, True):
        await world.db.write(accounts.update, ben.id, active=active)
        assert not await signs_in(core, token)


async def test_a_token_ends_when_revoked_or_expired(core, world, clock):
    ben = await world.person()
    brief, lasting = await world.token(ben, lifetime=60), await world.token(ben)
    assert await signs_in(core, brief)
    clock.advance(61)
    assert not await signs_in(core, brief)
    client_id = (await core.pipeline.authenticate(lasting)).caller.client_id
    await world.db.write(tokens.revoke, ben.id, client_id)
    assert not await signs_in(core, lasting)


async def test_a_token_cannot_be_moved_to_another_person(core, world):
    ben, ana = await world.person(), await world.person("ana", admin=True)
    token = await world.token(ben)
    for forged in (token.replace(ben.id, ana.id), token[:-1], "", "tl_\0_x"):
        assert not await signs_in(core, forged)


async def test_a_token_fixed_to_a_workspace_ends_with_it(core, world):
    ben = await world.person()
    workspace = await world.db.write(teams.ensure, "workspace", "Launch")
    with pytest.raises(Problem, check=lambda problem: problem.field == "workspace"):
        await world.token(ben, workspace_id=workspace)
    await world.db.write(teams.join, workspace, ben.id)
    token = await world.token(ben, workspace_id=workspace)
    assert await signs_in(core, token)
    await world.db.write(teams.leave, workspace, ben.id)
    await world.db.write(teams.delete, workspace)
    assert not await signs_in(core, token)


async def test_a_deleted_persons_activity_goes_too(core, world, desk):
    ben, cleo = await world.person(), await world.person("cleo")
    for person in (ben, cleo):
        await world.call(person, "desk__whoami")
    await world.db.write(accounts.delete, ben.id)
    assert (await world.call(ben, "desk__whoami")).reason == "no_access"
    await core.worker.drain()
    assert [row.person_id for row in await world.activity()] == [cleo.id]
    assert [person.id for person in await world.db.read(accounts.where)] == [cleo.id]
    assert (await world.call(ben, "desk__whoami")).reason == "no_access"


async def test_an_admin_change_is_logged_under_its_actor(db):
    acting = audit.actor.set("ana@example.com")
    await db.write(accounts.add, "ben@example.com")
    audit.actor.reset(acting)
    [change] = await db.read(audit.recent)
    assert change[2:5] == ("ana@example.com", "added the member", "ben@example.com")


async def test_the_admin_log_tells_what_changed_and_skips_what_did_not(db):
    ben = await db.write(accounts.add, "ben@example.com")
    sales = await db.write(teams.ensure, "workspace", "Sales")
    for _ in range(2):
        await db.write(accounts.update, ben.id, name="Ben Okafor")
        await db.write(teams.rename, sales, "Sales")
    for viewer in (False, False, True, True):
        await db.write(teams.join, sales, ben.id, viewer=viewer)
    for _ in range(2):
        await db.write(teams.leave, sales, ben.id)
    await db.write(tokens.create_personal_key, ben.id, "Script")
    (key,) = await db.read(tokens.list_keys, person_id=ben.id)
    await db.write(tokens.revoke_key, key.id, person_id=ben.id)
    assert [(change.action, change.detail) for change in await db.read(audit.recent)][-3::-1] == [
        ("set the name of", "Ben Okafor"),
        ("added", "to the workspace Sales as an editor"),
        ("changed the role of", "to a viewer of the workspace Sales"),
        ("removed", "from the workspace Sales"),
        ("made an API key for", "Script"),
        ("revoked an API key of", "Script"),
    ]


async def test_only_the_companys_people_sign_in_answer_and_are_audited(db):
    app = await db.write(apps.add, "Notes")
    ours = await db.write(accounts.add, "ana@example.com")
    theirs = await db.write(accounts.add_to_app, app.id, "u1")
    assert (ours.kind, theirs.kind) == (PrincipalKind.COMPANY, PrincipalKind.APP)
    assert (ours.can_answer_in_client, theirs.can_answer_in_client) == (True, False)

    assert await db.write(sessions.start, ours.id)
    with pytest.raises(Forbidden):
        await db.write(sessions.start, theirs.id)

    logged = len(await db.read(audit.recent))
    for person in (ours, theirs):
        await db.write(accounts.update, person.id, name="Renamed")
    assert [change.subject for change in (await db.read(audit.recent))[:-logged]] == [ours.email]


async def test_a_batch_with_a_known_address_adds_nobody(db):
    await db.write(accounts.add, "ana@example.com")
    batch = [accounts.new_person("ben@example.com"), accounts.new_person(" Ana@Example.com")]
    with pytest.raises(Problem, check=lambda problem: problem.field == "email"):
        await db.write(accounts.add_all, batch)
    assert await db.read(accounts.find, "ben@example.com") is None
