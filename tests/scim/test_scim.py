"""SCIM as providers use it, and as `scim2-tester` checks it."""

import asyncio

import httpx2
import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.scim.requests import ENTERPRISE, entra_user, new_group, okta_user, patch
from tests.support.company_provider import CompanyProvider
from trunkline.identity import accounts, audit, recovery, scim_records, scim_token, teams


@pytest.fixture
async def scim(core, base_url):
    with audit.acting_as("ana@example.com"):
        token = await core.db.write(scim_token.create)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/scim+json"}
    options = {"base_url": f"{base_url}/scim/v2", "trust_env": False, "timeout": 120}
    async with httpx2.AsyncClient(headers=headers, **options) as client:
        yield client


async def add(scim, kind, body):
    response = await scim.post(f"/{kind}", json=body)
    assert response.status_code == 201, response.text
    return response.json()["id"]


async def change(scim, path, *operations, status=204):
    response = await scim.patch(path, json=patch(*operations))
    assert response.status_code == status, response.text


async def found(scim, kind, expression, **query):
    answer = (await scim.get(f"/{kind}", params={"filter": expression, **query})).json()
    return [resource["id"] for resource in answer.get("Resources", [])]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_it_passes_scim2_tester(scim):
    # Imported here, as they take three seconds that every worker would spend while collecting.
    from scim2_client.engines.httpx2 import SyncSCIMClient
    from scim2_tester import check_server

    def check():
        options = {"base_url": scim.base_url, "headers": scim.headers, "timeout": 120}
        with httpx2.Client(trust_env=False, **options) as http:
            return check_server(SyncSCIMClient(http), seed=1)

    results = await asyncio.to_thread(check)
    assert [(r.title, r.reason) for r in results if r.status.name in ("ERROR", "CRITICAL")] == []
    assert sum(result.status.name == "SUCCESS" for result in results) > 200


async def test_only_the_latest_token_is_accepted(scim, trunkline, api, personal_key, world):
    admins_key = await personal_key(await world.person("ana", admin=True))
    printed = (await trunkline("scim", "token")).out.strip()

    async def status(secret):
        return (await scim.get("/Users", headers={"Authorization": f"Bearer {secret}"})).status_code

    refusal = await scim.post("/Users", json=okta_user("eve"))
    assert (refusal.status_code, refusal.json()["status"]) == (401, "401")
    assert (await status(printed), await status(admins_key)) == (200, 401)
    made = (await api(admins_key).post("/admin/scim/token")).json()["token"]
    assert (await status(printed), await status(made)) == (401, 200)
    await trunkline("scim", "off")
    assert await status(made) == 401


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "Replace", "path": "active", "value": "False"},
        {"op": "replace", "value": {"active": False}},
        {"op": "replace", "value": {"active": False, "emails": [{"value": "ana@example.com"}]}},
    ],
    ids=["Entra", "Okta", "with a clashing address"],
)
async def test_deactivation_ends_everything_at_once(scim, core, world, operation):
    await world.person("ana")
    ben = await world.person("ben")
    token = await world.token(ben)
    assert await core.pipeline.authenticate(token)
    assert await add(scim, "Users", entra_user("ben")) == ben.id
    await change(scim, f"/Users/{ben.id}", operation)
    assert await core.pipeline.authenticate(token) is None
    assert (await scim.get(f"/Users/{ben.id}")).json()["active"] is False
    await change(
        scim,
        f"/Users/{ben.id}",
        {"op": "Replace", "path": "active", "value": "True"},
        {"op": "remove", "path": "emails"},
    )
    assert (await core.db.read(accounts.get, ben.id)).active


async def test_entras_lookups_and_updates(scim, core):
    ben = await add(scim, "Users", entra_user("ben"))
    for expression in (
        'userName eq "BEN@tenant.example"',
        'externalId eq "object-ben"',
        'emails[type eq "work"].value eq "ben@example.com"',
    ):
        assert await found(scim, "Users", expression) == [ben]
    assert await found(scim, "Users", 'userName eq "6f1c0b52"') == []
    await change(
        scim,
        f"/Users/{ben}",
        {"op": "Replace", "path": 'emails[type eq "work"].value', "value": "b.park@example.com"},
        {"op": "Add", "path": 'phoneNumbers[type eq "mobile"].value', "value": "555"},
        {"op": "Add", "path": f"{ENTERPRISE}:manager", "value": "someone"},
        {"op": "replace", "value": {"name.familyName": "Lee", f"{ENTERPRISE}:department": "Ops"}},
    )
    person = await core.db.read(accounts.get, ben)
    assert (person.email, person.name) == ("b.park@example.com", "Ben Lee")


async def test_okta_finds_someone_who_is_here_and_stores_no_password(scim, core, world):
    ben = await world.person("ben")
    assert await found(scim, "Users", 'userName eq "ben@example.com"', startIndex=1) == [ben.id]
    put = await scim.put(f"/Users/{ben.id}", json=okta_user("ben") | {"id": ben.id})
    assert (put.status_code, put.json()["externalId"]) == (200, "00uben")
    assert "1mz050nq" not in str(await core.db.read(scim_records.get, "User", ben.id))
    others = [await add(scim, "Users", okta_user(name)) for name in ("cleo", "dan")]
    page = (await scim.get("/Users?startIndex=2&count=1")).json()
    assert (page["totalResults"], [user["id"] for user in page["Resources"]]) == (3, others[:1])


async def test_bad_and_repeated_requests_change_nothing(scim, core):
    ben, cleo = [await add(scim, "Users", okta_user(name)) for name in ("ben", "cleo")]
    await add(scim, "Groups", new_group("Sales", ben))
    before = await core.db.read(audit.recent)
    bens_address = {"op": "replace", "path": "emails", "value": [{"value": "ben@example.com"}]}
    for method, path, body, status in [
        ("POST", "/Users", okta_user("ben"), 409),
        ("POST", "/Users", okta_user("dan") | {"userName": "BEN@example.com"}, 409),
        ("POST", "/Users", {"schemas": okta_user("dan")["schemas"]}, 400),
        ("POST", "/Users", okta_user("dan") | {"userName": "a\0b"}, 400),
        ("POST", "/Users", [], 400),
        ("POST", "/Users", okta_user("dan") | {"title": "x" * 5_000_000}, 413),
        ("POST", "/Groups", new_group("sales"), 409),
        ("POST", "/Groups", new_group(" "), 400),
        ("PATCH", f"/Users/{cleo}", patch(bens_address), 409),
        ("PATCH", f"/Users/{cleo}", patch({"op": "move"}), 400),
        ("GET", "/Users?filter=userName eq", None, 400),
        ("DELETE", "/Users/nobody", None, 404),
    ]:
        answer = await scim.request(method, path, json=body)
        assert (answer.status_code, answer.json()["status"]) == (status, str(status)), answer.text
    assert await core.db.read(audit.recent) == before


async def test_the_last_admin_stays(scim, core, world):
    ana = await world.person("ana", admin=True)
    await change(
        scim, f"/Users/{ana.id}", {"op": "replace", "value": {"active": False}}, status=400
    )
    assert (await scim.delete(f"/Users/{ana.id}")).status_code == 400
    assert await core.db.read(accounts.get, ana.id) == ana


async def test_a_sync_does_not_undo_an_admins_deactivation(scim, core):
    ben = await add(scim, "Users", okta_user("ben"))
    await core.db.write(accounts.update, ben, active=False)
    assert (await scim.put(f"/Users/{ben}", json=okta_user("ben"))).json()["active"] is False


async def test_a_deleted_users_address_opens_nothing_of_theirs(scim):
    ben = await add(scim, "Users", okta_user("ben"))
    assert (await scim.delete(f"/Users/{ben}")).status_code == 204
    assert (await scim.get(f"/Users/{ben}")).status_code == 404
    assert await add(scim, "Users", okta_user("ben")) != ben


async def test_an_address_set_over_scim_opens_nobodys_connections(scim, core, world):
    async with CompanyProvider(core.db).serving() as company:
        ben = await company.sign_in("ben")
        token = await world.token(ben)
        await scim.put(f"/Users/{ben.id}", json=okta_user("eve"))
        assert (await company.sign_in("eve")).id == ben.id
    assert await core.pipeline.authenticate(token) is None
    assert "ana@example.com" in (await core.db.read(recovery.recent, ben.id))[0].how


async def test_a_group_joins_one_that_is_here_and_survives_renaming(scim, core, world):
    team = await core.db.write(teams.ensure, "group", "Support")
    by_hand = (await world.person("ana")).id
    await core.db.write(teams.join, team, by_hand)
    ben, cleo, dan = [await add(scim, "Users", entra_user(n)) for n in ("ben", "cleo", "dan")]
    assert await add(scim, "Groups", new_group("support", ben)) == team
    await core.db.write(teams.rename, team, "Helpdesk")

    async def after(operation):
        await change(scim, f"/Groups/{team}", operation)
        return set(await core.db.read(teams.members, team)) - {by_hand}

    both = [{"$ref": None, "value": cleo}, {"value": dan, "display": "Dan"}, {"value": "nested"}]
    for _ in range(2):
        assert await after({"op": "Add", "path": "members", "value": both}) == {ben, cleo, dan}
    assert await found(scim, "Groups", f'id eq "{team}" and members[value eq "{dan}"]') == [team]
    assert await after({"op": "Remove", "path": "members", "value": both[:1]}) == {ben, dan}
    assert await after({"op": "remove", "path": f'members[value eq "{dan}"]'}) == {ben}
    assert await after({"op": "replace", "path": "members", "value": both[:1]}) == {cleo}
    assert await after({"op": "replace", "value": {"id": team, "displayName": "Care"}}) == {cleo}
    assert await found(scim, "Groups", 'displayName eq "Care"', excludedAttributes="members") == [
        team
    ]
    assert (await core.db.read(teams.get, team)).name == "Helpdesk"
    assert (await scim.delete(f"/Groups/{team}")).status_code == 204
    assert list(await core.db.read(teams.members, team)) == [by_hand]


async def test_the_claim_knows_scims_groups_and_leaves_their_members(scim, core):
    ben = await add(scim, "Users", entra_user("ben"))
    sales = await add(scim, "Groups", new_group("Sales", ben))
    ops = await add(scim, "Groups", new_group("Ops"))
    await change(scim, f"/Groups/{ops}", {"op": "Replace", "path": "displayName", "value": "IT"})
    async with CompanyProvider(core.db).serving() as company:
        assert (await company.sign_in("ben", groups=["object-Ops"])).groups == {sales, ops}
    assert [team.name for team in await core.db.read(teams.listed, "group")] == ["IT", "Sales"]


async def test_an_admin_makes_the_token_on_a_page(open_page, world, scim):
    ben = await add(scim, "Users", okta_user("ben"))
    team = await add(scim, "Groups", new_group("Sales", ben))
    page = await open_page(await world.person("ana", admin=True), f"/admin/people/groups/{team}")
    await expect(page.get_by_text("From the provider")).to_have_count(2)
    await screenshot(page, "provider-group")
    await page.goto("/admin/system/signin")
    await page.get_by_role("button", name="Replace token").click()
    await page.get_by_role("button", name="Replace", exact=True).click()
    await expect(page.get_by_role("button", name="Copy Bearer token")).to_be_visible()
    assert (await scim.get("/Users")).status_code == 401
    await assert_accessible(page)
    await screenshot(page, "scim-token")
