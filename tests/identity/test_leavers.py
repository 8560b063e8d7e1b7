"""Someone who leaves the provider loses access, and an outage there locks nobody out."""

import pytest

from tests.support.company_provider import CompanyProvider
from trunkline import mail
from trunkline.clock import DAY, HOUR
from trunkline.errors import Forbidden
from trunkline.identity import (
    Role,
    accounts,
    confirmations,
    leavers,
    oidc,
    passwords,
    sessions,
    teams,
)

PASSWORD = "four unrelated words"


@pytest.fixture
async def company(core):
    async with CompanyProvider(core.db).serving() as company:
        yield company


@pytest.fixture
def later(core, clock):
    async def advance(seconds):
        clock.advance(seconds)
        await leavers.check(core.db, core.egress)

    return advance


@pytest.fixture
def works(core):
    async def authenticates(token):
        return await core.pipeline.authenticate(token) is not None

    return authenticates


@pytest.fixture
def mails(monkeypatch):
    sent = []
    monkeypatch.setattr(mail, "queue", lambda _tx, to, subject, _text: sent.append((to, subject)))
    return sent


async def with_password(core, world, name, **options):
    person = await world.person(name, **options)
    await core.db.write(passwords.replace, person.id, await passwords.hash_new(PASSWORD))
    return person


def sign_in(core, person):
    return passwords.sign_in(core.db, person.email, PASSWORD, "127.0.0.1")


async def test_the_worker_pauses_a_leaver_within_a_day_and_a_sign_in_resumes(
    company, core, world, clock, works, api, personal_key
):
    cleo, ben = await company.sign_in("cleo"), await company.sign_in("ben")
    token, cleos, key = await world.token(ben), await world.token(cleo), await personal_key(ben)
    company.remove("ben")
    clock.advance(DAY - HOUR)
    await core.worker.start()
    await core.worker.drain()
    await core.worker.stop(grace=60)
    assert (await works(token), await works(cleos)) == (False, True)
    assert (await api(key).get("/me")).status_code == 401
    assert await core.db.read(sessions.owner, company.session) is None
    await company.sign_in("ben")
    assert await works(token)
    assert (await api(key).get("/me")).status_code == 200


async def test_someone_who_stays_is_confirmed_once_a_day_and_never_paused(company, core, later):
    ben = await company.sign_in("ben")
    for _ in range(20):
        await later(DAY)
        await later(HOUR)
    ben = await core.db.read(accounts.get, ben.id)
    assert (company.refreshes, ben.paused, ben.pauses_at) == (20, False, None)


@pytest.mark.parametrize("lack", ["none given", "expired", "rejected"])
async def test_without_a_usable_refresh_token_a_warning_comes_and_then_the_pause(
    company, world, later, works, http_as, mails, lack
):
    company.gives_refresh_tokens = lack != "none given"
    company.extra = {"refresh_expires_in": 1800} if lack == "expired" else {}
    ben = await company.sign_in("ben")
    company.failure = (400, {"error": "invalid_request"})
    token = await world.token(ben)
    await later(10 * DAY)
    assert mails == []
    await later(1.5 * DAY)
    await later(2 * DAY)
    assert ([to for to, _ in mails], await works(token)) == ([ben.email], True)
    assert "will pause" in (await (await http_as(ben)).get("/settings/account")).text
    await later(DAY)
    assert (len(mails), await works(token)) == (2, False)


@pytest.mark.parametrize("failure", [(503, {}), (429, {}), (401, {"error": "invalid_client"})])
async def test_a_failing_token_endpoint_pauses_nobody(company, world, later, works, failure):
    token = await world.token(await company.sign_in("ben"))
    company.failure = failure
    await later(30 * DAY)
    assert await works(token)
    company.failure = None
    company.remove("ben")
    await later(HOUR)
    assert not await works(token)


async def test_nobody_is_paused_while_the_provider_is_away(core, world, later, works):
    async with CompanyProvider(core.db).serving() as company:
        company.gives_refresh_tokens = False
        token = await world.token(await company.sign_in("ben"))
    await later(30 * DAY)
    assert await works(token)


async def test_a_paused_persons_tasks_wait_for_their_return(
    company, core, later, model, add_task, runs_of, clock
):
    task = await add_task(await company.sign_in("ben"))
    company.remove("ben")
    await later(DAY)
    await core.worker.drain()
    assert await runs_of(task) == []
    await company.sign_in("ben")
    model.will("Done.")
    clock.advance(HOUR)
    await core.worker.drain()
    assert [run.state for run in await runs_of(task)] == ["done"]


async def test_the_provider_ends_a_members_password_but_not_an_admins(company, core, world):
    ana = await with_password(core, world, "ana", admin=True)
    ben = await with_password(core, world, "ben")
    for person in (ana, ben):
        await company.sign_in(person.email.partition("@")[0], await sign_in(core, person))
    assert await sign_in(core, ana)
    with pytest.raises(passwords.ProviderRequired):
        await sign_in(core, ben)
    await core.db.write(oidc.remove_provider)
    assert await sign_in(core, ben)


async def test_a_paused_admins_password_opens_the_pages_but_not_their_tokens(
    company, core, world, later, works
):
    ana = await with_password(core, world, "ana", admin=True)
    await company.sign_in("ana", await sign_in(core, ana))
    token = await world.token(ana)
    company.remove("ana")
    await later(DAY)
    assert await core.db.read(sessions.owner, await sign_in(core, ana)) == ana.id
    assert not await works(token)


@pytest.mark.parametrize("interface", ["rest", "page", "command"])
async def test_an_admin_can_release_someone_from_the_provider(
    company, core, world, later, works, api, personal_key, http_as, trunkline, interface
):
    ana = await world.person("ana", admin=True)
    admin = api(await personal_key(ana))
    ben = await with_password(core, world, "ben")
    await company.sign_in("ben", await sign_in(core, ben))
    token = await world.token(ben)
    company.remove("ben")
    await later(DAY)
    state = (await admin.get(f"/admin/people/{ben.id}/sign-in")).json()
    assert (state["paused"], state["must_use_provider"]) == (True, True)
    match interface:
        case "rest":
            await admin.post(f"/admin/people/{ben.id}/allow-password")
        case "page":
            await (await http_as(ana)).post(f"/admin/people/{ben.id}/allow-password")
        case "command":
            await trunkline("unlock", ben.email, "--without-provider")
    await later(30 * DAY)
    assert await works(token)
    assert await sign_in(core, ben)
    assert not await core.db.read(
        confirmations.is_required, await core.db.read(accounts.get, ben.id)
    )


async def groups_of(core, person):
    person = await core.db.read(accounts.get, person.id)
    return sorted(team.name for team in await core.db.read(teams.of_person, person, "group"))


async def test_a_renamed_group_is_still_filled_and_a_hand_made_membership_holds(
    company, core, world
):
    ben = await world.person("ben")
    await core.db.write(teams.join, await core.db.write(teams.ensure, "group", "Pilot"), ben.id)
    await company.sign_in("cleo", groups=["Pilot"])
    await company.sign_in("ben", groups=["grp-0042"])
    team_id = await core.db.read(teams.id_of, "group", "grp-0042")
    await core.db.write(teams.rename, team_id, "Support")
    await company.sign_in("ben", groups=["GRP-0042"])
    assert await groups_of(core, ben) == ["Pilot", "Support"]
    assert (await core.db.read(teams.get, team_id)).from_provider
    await company.sign_in("ben", groups=["Support"])  # another group, with none of its grants
    assert await groups_of(core, ben) == ["Pilot", "Support (2)"]


async def test_the_daily_check_follows_the_claim(company, core, later):
    ben = await company.sign_in("ben", groups=["Finance"])
    company.claims["ben"]["groups"] = ["Sales"]
    await later(DAY)
    assert await groups_of(core, ben) == ["Sales"]


async def test_a_setup_file_neither_exports_nor_removes_the_providers_memberships(
    company, core, trunkline, tmp_path
):
    ben = await company.sign_in("ben", groups=["Finance"])
    file = tmp_path / "setup.yaml"
    file.write_text(
        "passwords: {require_second_factor: true}\nsign_in: {trust_email: true}\n"
        "people: [{email: ben@example.com, groups: [Pilot]}]"
    )
    await trunkline("apply", file)
    assert await groups_of(core, ben) == ["Finance", "Pilot"]
    assert "ben@" not in (await trunkline("apply", file)).out
    exported = (await trunkline("export")).out
    for line in ("groups: [Pilot]", "trust_email: true", "require_second_factor: true"):
        assert line in exported


@pytest.mark.parametrize(
    "claims",
    [
        {"email_verified": False},
        {"email_verified": None},
        {"email": None, "email_verified": None, "preferred_username": "Ben@example.com"},
    ],
    ids=["Authentik", "LemonLDAP::NG", "Entra without a mailbox"],
)
async def test_an_admin_can_trust_the_providers_addresses_at_the_allowed_domains(company, claims):
    with pytest.raises(Forbidden):
        await company.sign_in("ben", **claims)
    await company.save(trust_email=True)
    ben = await company.sign_in("ben", **claims)
    assert (ben.email, ben.role) == ("ben@example.com", Role.MEMBER)
    with pytest.raises(Forbidden, match="allowed domain"):
        await company.sign_in("eve", email="eve@example.net", email_verified=False)
    with pytest.raises(Forbidden, match="another account"):
        await company.sign_in("eve", email="ben@example.com", email_verified=False)
