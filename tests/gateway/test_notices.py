import asyncio
import sqlite3
from contextlib import AsyncExitStack, closing

import pytest

from tests.support.mcp_clients import EVERY_MODE
from tests.support.mcp_servers import until
from trunkline.calls import inbox
from trunkline.gateway import notifications
from trunkline.identity import tokens

LEGACY = "2025-11-25"
TOOLS = {"toolsListChanged": True}
CHANGED = "notifications/tools/list_changed"


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(notifications, "TICK_SECONDS", 0.01)


async def session(plain, **options):
    client = plain(revision=LEGACY, **options)
    await client.initialize()
    return client


@pytest.mark.parametrize("database_kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("mode", ["auto"])
async def test_a_modern_client_hears_of_each_change(sdk, desk, world, ben, node):
    async with sdk() as client, client.listen(tools_list_changed=True) as events:
        await world.tool("desk", "echo", enabled=False)
        await anext(events)
        await world.prefer(ben, "desk", enabled=False)
        await anext(events)
        assert (await client.list_tools()).tools == []
        node.core.stopping.set()
        assert [event async for event in events] == []


@pytest.mark.parametrize("mode", ["legacy"])
async def test_a_legacy_client_hears_on_its_stream(sdk, desk, world):
    heard = []

    async def on_message(message):
        heard.append(message.method)

    async with sdk(message_handler=on_message) as client:
        assert client.server_capabilities.tools.list_changed
        enabled = False
        while not heard:  # the SDK opens its stream in the background
            await world.tool("desk", "echo", enabled=(enabled := not enabled))
            await asyncio.sleep(0.05)
    assert heard[0] == CHANGED


async def test_only_those_whose_list_changed_are_told(plain, desk, world, ben, node):
    cleo = await world.person("cleo")
    bens, cleos = await session(plain), await session(plain, token=await world.token(cleo))
    deaf = plain().stream("subscriptions/listen", notifications={"promptsListChanged": True})
    async with bens.stream() as to_ben, cleos.stream() as to_cleo, deaf as to_deaf:
        await world.settings(approval_minutes=6)
        await world.grant("desk", cleo)
        assert (await anext(to_ben))["method"] == CHANGED
        node.core.stopping.set()
        assert [message async for message in to_cleo] == []
        acknowledged, ended = [message async for message in to_deaf]
        assert acknowledged["params"]["notifications"] == {}
        assert ended["result"]["_meta"]["io.modelcontextprotocol/subscriptionId"] == 1


async def test_a_sessions_new_stream_replaces_its_old_one(plain, desk, world):
    client = await session(plain)
    async with client.stream() as old, client.stream() as new:
        await world.tool("desk", "echo", enabled=False)
        assert (await anext(new))["method"] == CHANGED
        assert await anext(old, None) is None


async def test_a_client_hears_of_a_change_that_a_restore_undid(plain, desk, world, tmp_path):
    live = sqlite3.connect(tmp_path / "trunkline.db")
    with closing(live), closing(sqlite3.connect(":memory:")) as copy:
        async with (await session(plain)).stream() as messages:
            live.backup(copy)
            await world.tool("desk", "echo", enabled=False)
            assert (await anext(messages))["method"] == CHANGED
            copy.backup(live)
            assert (await asyncio.wait_for(anext(messages), 10))["method"] == CHANGED


async def test_a_stream_ends_with_its_token(plain, world, ben, clock):
    revoked, brief = await session(plain), await world.token(ben, lifetime=60)
    async with revoked.stream() as first, (await session(plain, token=brief)).stream() as second:
        oldest = (await world.db.read(tokens.personal, ben.id))[0]
        await world.db.write(tokens.revoke, ben.id, oldest.caller.client_id)
        assert [message async for message in first] == []
        clock.advance(61)
        assert [message async for message in second] == []


async def test_an_idle_stream_is_kept_alive(plain, clock):
    client = await session(plain)
    async with client.http.stream("GET", client.url, headers=client.headers) as response:
        lines = (line async for line in response.aiter_lines() if line)
        assert await anext(lines) == ": keep-alive"
        clock.advance(notifications.KEEP_ALIVE_SECONDS)
        assert await anext(lines) == ": keep-alive"


async def test_a_person_has_a_limited_number_of_streams(plain, world, node, monkeypatch):
    monkeypatch.setattr(notifications, "MOST_PER_PERSON", 2)
    bens, cleos = plain(), plain(token=await world.token(await world.person("cleo")))
    async with AsyncExitStack() as streams:
        for client in (bens, bens, cleos):
            await streams.enter_async_context(
                client.stream("subscriptions/listen", notifications=TOOLS)
            )
        assert (await bens.send("subscriptions/listen", notifications=TOOLS)).status_code == 429
    await until(lambda: not node.endpoints["mcp"]._notifier._streams)


async def test_deleting_a_session_ends_it_and_no_other(plain, world):
    client, other = await session(plain), await session(plain)
    cleos = plain(revision=LEGACY, token=await world.token(await world.person("cleo")))
    cleos.headers["Mcp-Session-Id"] = other.headers["Mcp-Session-Id"]
    async with client.stream() as messages:
        for who in (client, cleos):
            assert (await who.http.delete(who.url, headers=who.headers)).status_code == 200
        assert [message async for message in messages] == []
    assert (await client.send("ping")).status_code == 404
    assert (await other.send("ping")).status_code == 200
    await client.initialize()
    assert (await client.send("ping")).status_code == 200


async def test_a_legacy_client_is_told_when_the_person_is_done(plain, world, ben, start_desk):
    desk = await start_desk({"b": "ben"})
    await world.connector("desk", desk.url, auth={"kind": "token"}, on=["write"])
    client = await session(plain, capabilities=EVERY_MODE)
    async with client.stream() as messages:
        done = (m["params"]["elicitationId"] async for m in messages if m["method"] != CHANGED)
        [page] = (await client.call("desk__write", {"text": "hi"}))["data"]["elicitations"]
        await world.core.linker.connect_token(ben.id, "desk", "b")
        assert await anext(done) == page["elicitationId"]
        [page] = (await client.call("desk__write", {"text": "hi"}))["data"]["elicitations"]
        await world.db.write(inbox.approve, page["elicitationId"], ben.id)
        assert await anext(done) == page["elicitationId"]
