import msgspec
import pytest
from aiohttp import web

from tests.support.mcp_servers import ScriptedServer, serve_http
from tests.support.ports import free_port
from trunkline.calls import Answer
from trunkline.connections import connections, setup
from trunkline.connections.credentials import KEY_REFUSED
from trunkline.connectors import Auth, AuthKind, Connector, Draft, connectors, icons, review
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.policy import Trust

KEY = {"kind": "shared", "bearer": "key"}


async def test_a_bad_address_or_key_is_never_saved(world, start_desk):
    desk = await start_desk({"key": "company"})
    for url, auth, field in (
        (desk.url, {"kind": "shared", "bearer": "wrong"}, "auth"),
        (desk.url, {"kind": "none"}, "auth"),
        (desk.url + "/elsewhere", KEY, "url"),
        (f"http://127.0.0.1:{free_port()}/mcp", KEY, "url"),
    ):
        with pytest.raises(Problem) as raised:
            await world.connector("desk", url, auth=auth)
        assert raised.value.field == field
    assert await world.db.read(connectors.by_id) == {}


async def test_a_key_is_not_proven_by_a_list_that_anyone_gets(world, start_desk):
    guarded, open_to_all = await start_desk({"key": "company"}), await start_desk()
    assert (await world.connector("guarded", guarded.url, auth=KEY)).proven
    assert not (await world.connector("open", open_to_all.url, auth=KEY)).proven
    await world.call(await world.person(), "open__whoami")
    assert (await world.db.read(connectors.get, "open")).proven


@pytest.mark.parametrize(
    ("auth", "headers"),
    [
        ({"bearer": " Bearer abc\r\n"}, {"Authorization": "Bearer abc"}),
        ({"api_key": "abc", "header": "X-Key "}, {"X-Key": "abc"}),
        ({"username": "a", "password": "b"}, {"Authorization": "Basic YTpi"}),
    ],
)
def test_each_form_of_shared_auth(auth, headers):
    auth = Auth(kind=AuthKind.SHARED, **auth)
    auth.check()
    assert Connector(id="c", name="C", url="", auth=auth.blanked()).key_headers(auth) == headers


@pytest.mark.parametrize(
    "auth",
    [
        {"kind": "shared"},
        {"kind": "shared", "api_key": "abc"},
        {"kind": "shared", "bearer": "a", "password": "b"},
        {"kind": "shared", "headers": {"Host": "elsewhere"}},
        {"kind": "token", "header": "X-Key\r\nX-Other"},
        {"kind": "none", "bearer": "abc"},
    ],
)
def test_auth_that_makes_no_sense_is_refused(auth):
    with pytest.raises(Problem):
        msgspec.convert(auth, Auth).check()


async def test_a_key_never_follows_an_edit_to_another_host(world, start_desk):
    first, second = await start_desk({"key": "company"}), await start_desk({"key": "company"})
    await world.connector("desk", first.url, auth=KEY, on=["write"])
    await world.allow(second.url)
    for kept in ({}, {"auth": {"kind": "shared", "bearer": ""}}):
        with pytest.raises(Problem, match="never follows"):
            await world.edit("desk", url=second.url, **kept)
    await world.edit("desk", url=second.url, auth=KEY)
    outcome = await world.call(await world.person(), "desk__write", {"text": ""})
    assert outcome.reason == "tool_off"  # another server starts read-only


async def test_off_keeps_connections_and_a_new_host_or_deletion_drops_them(world, start_desk):
    first, second, ben = await start_desk(), await start_desk(), await world.person()
    await world.connector("desk", first.url, auth={"kind": "token"})
    await world.core.linker.connect_token(ben.id, "desk", "b")
    await world.edit("desk", enabled=False)
    assert (await world.call(ben, "desk__whoami")).reason == "connector_off"
    await world.edit("desk", enabled=True)
    assert isinstance(await world.call(ben, "desk__whoami"), Answer)
    await world.allow(second.url)
    await world.edit("desk", url=second.url)
    assert (await world.call(ben, "desk__whoami")).reason == "not_connected"
    await world.core.linker.connect_token(ben.id, "desk", "b")
    await world.db.write(setup.delete, "desk")
    assert await world.db.read(connections.where) == []


async def test_who_may_add_a_custom_connector(world, start_desk):
    desk, ben = await start_desk(), await world.person()
    await world.allow(desk.url)
    with pytest.raises(Forbidden, match="Only admins"):
        await world.core.setup.add(Draft(url=desk.url), ben)
    await world.settings(custom_connectors="everyone")
    with pytest.raises(Problem) as raised:  # internal_hosts are not for what a member enters
        await world.core.setup.add(Draft(url=desk.url), ben)
    assert raised.value.field == "url"
    await world.settings(custom_connectors="off")
    with pytest.raises(Forbidden, match="catalog"):
        await world.core.setup.add(Draft(url=desk.url))


async def test_a_member_cannot_edit_or_delete_a_shared_connector(world, desk):
    ben = await world.person()
    with pytest.raises(NotFound):
        await world.core.setup.edit("desk", Draft(name="Mine"), ben)
    with pytest.raises(NotFound):
        await world.db.write(setup.delete, "desk", ben)


async def test_a_public_server_is_open_web_for_as_long_as_it_takes_no_key(world):
    async def untried(before, **fields):  # nothing is dialled
        draft = msgspec.convert({"id": "far", **fields}, Draft)
        return (await world.core.setup.check(draft, before, unchecked=True)).after

    anonymous = await untried(None, url="https://mcp.example.com/mcp")
    assert anonymous.open_web
    assert (await untried(anonymous, auth=KEY)).returns_private_content
    assert (await untried(anonymous, auth=KEY, open_web=True)).open_web
    cleared = await untried(anonymous, open_web=False)
    assert not (await untried(cleared, name="Far")).open_web
    assert (await untried(cleared, url="https://other.example.com/mcp")).open_web


async def test_choices_waiting_for_one_servers_tools_do_not_pass_to_another(world, start_desk):
    first, second = await start_desk({"b": "ben"}), await start_desk({"b": "ben"})
    await world.connector("desk", first.url, auth={"kind": "token"}, on=["write"])
    await world.allow(second.url)
    await world.edit("desk", url=second.url)
    assert await world.db.read(review.presets, "desk") == {}


async def test_a_connector_has_its_servers_icon_before_anyone_connects(world, start_peer):
    async def with_icon(request):
        if request.path == "/favicon.ico":
            return web.Response(body=b"picture", content_type="image/png")
        return await without(request)

    async def without(_request):
        return web.Response(status=401)

    first, second = [await start_peer(serve_http(each)) for each in (with_icon, without)]
    await world.connector("desk", first, auth={"kind": "token"})
    await world.core.worker.drain()
    assert await world.db.read(icons.read, "desk") == ("image/png", b"picture")
    await world.allow(second)
    await world.edit("desk", url=second)
    await world.core.worker.drain()
    assert await world.db.read(icons.read, "desk") is None


async def test_an_icon_that_was_missing_is_fetched_when_the_tools_are_read_again(world, start_peer):
    async def no_tools(request, message):
        return {"tools": []}

    async def site(request):
        return favicons.pop(0) if request.path == "/favicon.ico" else await server(request)

    server = ScriptedServer(no_tools)
    favicons = [web.Response(status=503), web.Response(body=b"picture", content_type="image/png")]
    await world.connector("desk", await start_peer(serve_http(site)))
    await world.core.worker.drain()
    assert await world.db.read(icons.read, "desk") is None
    await world.core.linker.read_tools("desk", None)
    await world.core.worker.drain()
    assert await world.db.read(icons.read, "desk") == ("image/png", b"picture")


async def test_a_catalog_entry_on_another_host_accepts_no_changes_by_itself(world, start_desk):
    desk = await start_desk()
    moved = await world.connector("desk", desk.url, catalog="notion", auth={"kind": "none"})
    assert not moved.accept_changes
    await world.edit("desk", accept_changes=True)
    assert (await world.edit("desk", name="Desk")).accept_changes


async def test_trust_does_not_follow_a_connector_to_another_host(world, desk, start_desk):
    ben, cy, elsewhere = await world.person(), await world.person("cy"), await start_desk()
    await world.prefer(ben, "desk", changes=Trust.TRUSTED, tools={"echo": False})
    await world.prefer(cy, "desk", changes=Trust.OFF)
    di = await world.person("di")  # trusts it too, but holds no content from the first server
    await world.prefer(di, "desk", changes=Trust.TRUSTED)
    await world.edit("desk", url=desk.url + "?same=host")
    await world.tool("desk", "write", enabled=True, ask_first=False)
    assert isinstance(await world.call(ben, "desk__write", {"text": ""}), Answer)
    await world.allow(elsewhere.url)
    await world.edit("desk", url=elsewhere.url)
    await world.tool("desk", "write", enabled=True, ask_first=False)
    assert (await world.call(di, "desk__write", {"text": ""})).reason == "preference"
    assert (await world.call(ben, "desk__write", {"text": ""})).reason == "private_content"
    assert (await world.call(ben, "desk__echo", {"text": ""})).reason == "switched_off"
    assert (await world.call(cy, "desk__write", {"text": ""})).reason == "read_only"


@pytest.mark.parametrize("name", ["User-Agent", "proxy-authorization", "Last-Event-ID", "Host"])
async def test_a_header_that_would_never_be_sent_is_refused(world, desk, name):
    with pytest.raises(Problem, match=f"{name} header"):
        await world.edit("desk", auth={"kind": "shared", "headers": {name: "value"}})


async def test_while_all_are_stopped_no_tools_are_read_but_a_connector_can_be_saved(
    world, start_desk
):
    desk, ben = await start_desk({"b": "ben", "key": "company"}), await world.person()
    await world.connector("desk", desk.url, auth={"kind": "token"})
    connection = await world.core.linker.connect_token(ben.id, "desk", "b")
    await world.settings(connectors_enabled=False)
    with pytest.raises(Problem, match="All connectors are stopped"):
        await world.core.linker.read_tools("desk", connection.id)
    with pytest.raises(Problem, match="All connectors are stopped"):
        await world.core.linker.read_again("desk", "someone else")
    assert (await world.connector("shared", desk.url, auth=KEY)).listing


async def test_only_a_call_shows_that_a_refused_key_works_again(world, start_desk):
    desk, ben = await start_desk({"key": "company"}), await world.person()
    await world.connector("desk", desk.url, auth=KEY)
    holder = desk.tokens.pop("key")
    await world.call(ben, "desk__whoami")
    desk.tokens["key"] = holder
    await world.core.linker.read_again("desk", ben.id)
    assert (await world.db.read(connectors.get, "desk")).attention == KEY_REFUSED
    await world.call(ben, "desk__whoami")
    assert (await world.db.read(connectors.get, "desk")).attention is None
