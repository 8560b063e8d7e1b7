"""Fixed headers, such as a tenant, beside every kind of sign-in."""

import pytest
from aiohttp import web

from tests.support.mcp_servers import ScriptedServer, serve_http
from trunkline.connectors import connectors
from trunkline.errors import Problem
from trunkline.provisioning import exporting

TENANT = {"X-Tenant": "north-7c1f"}
TOOL = {"name": "look", "inputSchema": {}, "annotations": {"readOnlyHint": True}}


@pytest.fixture
def recording(start_peer):
    async def start():
        heard = []

        async def script(request, message):
            heard.append(request.headers)
            return {"tools": [TOOL], "content": []}

        return heard, await start_peer(serve_http(ScriptedServer(script))) + "/mcp"

    return start


async def test_they_go_with_oauth_to_the_server_and_not_to_its_provider(scene, start_provider):
    async def needs_tenant(request):
        return None if request.headers.get("X-Tenant") else web.Response(status=400)

    server, issuer = scene.provider, await start_provider()
    server.resource_metadata["authorization_servers"] = [issuer.issuer]
    server.grants = issuer.grants
    server.before = dict.fromkeys((server.mcp_path, server.resource_metadata_path), needs_tenant)
    await scene.world.allow(issuer.url)
    await scene.add(headers=TENANT)
    await scene.connect()
    assert await scene.call() == "ben@example.com"
    assert issuer.token_requests
    assert "north" not in str(issuer.heard)
    stored = await scene.connector()
    assert "north" not in f"{stored} {stored.auth} {await scene.db.read(exporting.export)}"


@pytest.mark.parametrize(
    ("auth", "sent"),
    [
        ({"kind": "none"}, None),
        ({"kind": "shared"}, None),
        ({"kind": "shared", "bearer": "key"}, "Bearer key"),
        ({"kind": "token"}, "Bearer own"),
    ],
)
async def test_they_go_with_every_other_kind(world, recording, auth, sent):
    (heard, url), ben = await recording(), await world.person()
    await world.connector("desk", url, auth=auth | {"headers": TENANT})
    if auth["kind"] == "token":
        await world.core.linker.connect_token(ben.id, "desk", "own")
    await world.call(ben, "desk__look")
    assert heard[-1]["Mcp-Method"] == "tools/call"
    assert (heard[-1]["X-Tenant"], heard[-1].get("Authorization")) == ("north-7c1f", sent)


async def test_a_blank_keeps_each_secret_but_never_across_hosts(world, recording):
    (heard, url), (elsewhere, other), ben = (
        await recording(),
        await recording(),
        await world.person(),
    )
    await world.connector("desk", url, auth={"kind": "shared", "bearer": "key", "headers": TENANT})
    blank = {"kind": "shared", "bearer": "", "headers": {"X-Tenant": "", "X-Project": "p"}}
    await world.edit("desk", auth=blank)
    await world.call(ben, "desk__look")
    names = ("Authorization", "X-Tenant", "X-Project")
    assert [heard[-1][name] for name in names] == ["Bearer key", "north-7c1f", "p"]
    await world.allow(other)
    with pytest.raises(Problem) as raised:
        await world.edit("desk", url=other, auth=blank | {"bearer": "new"})
    assert (raised.value.field, elsewhere) == ("headers", [])
    await world.edit("desk", auth={"kind": "none"})
    assert (await world.db.read(connectors.get, "desk")).secret is None


async def test_another_tenant_gets_another_session(connected):
    assert await connected.call("note", text="first") == "first"
    await connected.world.edit("desk", auth={"kind": "oauth", "headers": TENANT})
    assert await connected.call("note", text="second") == "second"


@pytest.mark.parametrize(
    "auth",
    [
        {"kind": "oauth", "headers": {"authorization": "x"}},
        {"kind": "token", "header": "X-Key", "headers": {"x-key": "x"}},
        {"kind": "none", "headers": {"X-A": "1", "x-a": "2"}},
        {"kind": "none", "headers": {"Host": "x"}},
        {"kind": "none", "headers": {"X-A": "one\ntwo"}},
    ],
)
async def test_one_that_cannot_be_sent_is_refused(world, recording, auth):
    _, url = await recording()
    with pytest.raises(Problem) as raised:
        await world.connector("desk", url, auth=auth)
    assert raised.value.field == "headers"


async def test_the_form_adds_keeps_and_removes_them(world, recording, http_as):
    _, url = await recording()
    await world.connector("desk", url)
    ana = await http_as(await world.person("ana", admin=True))
    for fields, saved in (
        ({"fixed_headers": "X-Tenant: north-7c1f\r\n"}, TENANT),
        ({}, TENANT),
        ({"drop_headers": "on"}, {}),
    ):
        await ana.post(
            "/admin/connectors/desk/server", data={"url": url, "kind": "token", **fields}
        )
        assert (await world.db.read(connectors.get, "desk")).fixed_headers == saved
        assert "north-7c1f" not in (await ana.get("/admin/connectors/desk/settings")).text
