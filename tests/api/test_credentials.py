"""Which credential reaches which route: the whole table, with every kind."""

import re

import pytest

from tests.support.rest import app_token, ok, refused
from trunkline.api import routes
from trunkline.identity import Role, accounts, tokens
from trunkline.policy import Surface

FOR_ASSISTANTS = {
    "POST /tools",
    "POST /tools/search",
    "POST /calls",
    "POST /calls/{id}/resume",
    "POST /prompts",
    "GET /write-check",
}


def name_of(route):
    return f"{route.method} {route.path.removeprefix('/api/v1')}"


def below(*areas):
    return {
        name for name in map(name_of, routes.all_routes()) if re.split("[ /]+", name)[1] in areas
    }


async def reached_by(client):
    """The bodies and queries are all wrong, so that a route which admits does little else."""
    reached = set()
    for route in routes.all_routes():
        path = re.sub(r"{\w+}", "u1", route.path.removeprefix("/api/v1"))
        response = await client.request(route.method, path, params={"unknown": 1})
        assert response.status_code in (401, 403, 422), (name_of(route), response.text)
        if response.status_code == 422:
            reached.add(name_of(route))
    return reached


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_each_credential_reaches_its_own_routes_and_no_others(
    api, world, core, app_key, personal_key, http_as
):
    ana, ben = await world.person("ana", admin=True), await world.person()
    host = api(await app_key("Notes"))
    await ok(host.put("/app/people/u1"))
    for_mcp = await core.db.write(tokens.mint, world.caller(ana, client_id="oauth:a"), None)
    browser = api()
    browser.cookies = (await http_as(ana)).cookies
    assert browser.cookies

    for client in (api(), api("tlk_wrong"), api(for_mcp), browser):
        assert await reached_by(client) == set()
    for token in (
        await world.token(ana),
        await world.token(ana, surface=Surface.NOTEBOOK),
        await app_token(host, "u1"),
    ):
        assert await reached_by(api(token)) == FOR_ASSISTANTS
    assert await reached_by(api(await personal_key(ben))) == below("me")
    assert await reached_by(api(await personal_key(ana))) == below("me", "admin")
    assert await reached_by(host) == below("app", "approvals")
    assert not [name for name in below("me", "admin") if name.endswith(("approve", "answer"))]


async def test_an_admins_key_follows_their_role_and_dies_with_them(api, world, core, personal_key):
    await world.person("other", admin=True)
    ana = await world.person("ana", admin=True)
    client = api(await personal_key(ana))
    await ok(client.get("/admin/settings"))
    await core.db.write(accounts.update, ana.id, role=Role.MEMBER)
    await refused(403, client.get("/admin/settings"))
    await ok(client.get("/me"))
    for active in (False, True):
        await core.db.write(accounts.update, ana.id, active=active)
        await refused(401, client.get("/me"))


async def test_keys_expire_and_are_revoked_one_at_a_time(api, world, core, clock, personal_key):
    ben = await world.person()
    brief = api(await personal_key(ben, lifetime=60))
    clock.advance(61)
    lasting = api(await personal_key(ben))
    await refused(401, brief.get("/me"))
    _, key = await core.db.read(tokens.list_keys, person_id=ben.id)
    await refused(
        404, api(await personal_key(await world.person("cy"))).delete(f"/me/keys/{key.id}")
    )
    await ok(lasting.delete(f"/me/keys/{key.id}"))
    await refused(401, lasting.get("/me"))


async def test_a_key_calls_no_tool_on_mcp_either(api, base_url, world, app_key, personal_key):
    for key in (await app_key("Notes"), await personal_key(await world.person())):
        ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        assert (await api(key).post(base_url + "/mcp", json=ping)).status_code == 401
