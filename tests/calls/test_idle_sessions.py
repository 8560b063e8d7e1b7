"""A session that a server keeps between calls ends with its person's access, on every node."""

import asyncio
import json
from contextlib import suppress

import pytest
from aiohttp import web

from tests.support.desk import READS, tool
from tests.support.mcp_servers import reply, serve_http, until
from tests.support.world import World
from trunkline.backends import mcp
from trunkline.calls import Answer
from trunkline.connections import connections
from trunkline.connectors import connectors
from trunkline.identity import accounts
from trunkline.server.node import open_node

PING = {"jsonrpc": "2.0", "id": "ping", "method": "ping"}
RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {}},
    "tools/list": {"tools": [tool("read", READS)]},
    "tools/call": {"content": []},
}


class PingingServer:
    """Speaks either legacy transport. `ping` goes to the stream of the latest tool call."""

    def __init__(self, is_http_sse):
        self.is_http_sse, self.streams, self.session = is_http_sse, {}, None
        self.handshakes, self.pongs = 0, []

    async def __call__(self, request):
        session = request.query.get("session") or request.headers.get("Mcp-Session-Id")
        if request.method == "GET":
            return await self._stream(request, session or f"stream-{id(request)}")
        message = json.loads(await request.read() or "{}")
        method = message.get("method")
        if not session and (self.is_http_sse or method != "initialize"):
            return web.Response(status=405)
        if message.get("id") == "ping":
            self.pongs.append(request.headers["Authorization"])
        if method == "tools/call":
            self.session = session
        if method not in RESULTS:
            return web.Response(status=202)
        answer = reply(message, RESULTS[method])
        if self.is_http_sse:
            await self._send(session, answer)
            return web.Response(status=202)
        self.handshakes += method == "initialize"
        return web.json_response(answer, headers={"Mcp-Session-Id": f"s{self.handshakes}"})

    async def _stream(self, request, session):
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.streams[session] = stream
        try:
            await stream.prepare(request)
            if self.is_http_sse:
                await stream.write(f"event: endpoint\ndata: /?session={session}\n\n".encode())
            await asyncio.Future()
        finally:
            del self.streams[session]

    async def _send(self, session, message):
        await self.streams[session].write(f"data: {json.dumps(message)}\n\n".encode())

    async def ping(self):
        with suppress(KeyError, ConnectionError):  # the stream has just been closed
            await self._send(self.session, PING)

    @property
    def is_open(self):
        return self.session in self.streams


@pytest.fixture
async def other_node(environment, clock, monkeypatch):
    monkeypatch.setattr(mcp, "_IDLE_STREAM_SECONDS", 0.1)
    async with open_node(environment, clock) as opened:
        yield World(opened.core)


@pytest.fixture
def called(world, other_node, start_peer):
    """Ben makes a call on the other node, which keeps the session and answers its pings."""

    async def call(auth, is_http_sse=False):
        server, ben = PingingServer(is_http_sse), await world.person()
        await world.connector("pinger", await start_peer(serve_http(server)), auth=auth)
        if auth["kind"] == "token":
            await world.core.linker.connect_token(ben.id, "pinger", "key")
        assert isinstance(await other_node.call(ben, "pinger__read"), Answer)
        await asyncio.sleep(0.3)  # for a few sweeps
        await server.ping()
        await until(lambda: server.pongs == ["Bearer key"])
        return server, ben

    return call


async def assert_ends_in_silence(server):
    async with asyncio.timeout(30):
        while server.is_open:
            await server.ping()
            await asyncio.sleep(0.005)
    assert server.pongs == ["Bearer key"]


@pytest.mark.parametrize("is_http_sse", [False, True])
async def test_disconnecting_on_one_node_ends_the_session_on_another(world, called, is_http_sse):
    server, ben = await called({"kind": "token"}, is_http_sse)
    [connection] = (await world.db.read(connections.of_person, ben.id))["pinger"]
    await world.db.write(connections.disconnect, ben.id, connection.id)
    await assert_ends_in_silence(server)


CHANGES = {
    "new key": lambda world, _: world.edit("pinger", auth={"kind": "shared", "bearer": "new"}),
    "no grant": lambda world, _: world.grant("pinger"),
    "connector off": lambda world, _: world.db.write(connectors.update, "pinger", enabled=False),
    "all off": lambda world, _: world.settings(connectors_enabled=False),
    "switched off": lambda world, ben: world.prefer(ben, "pinger", enabled=False),
    "deactivated": lambda world, ben: world.db.write(accounts.update, ben.id, active=False),
}


@pytest.mark.parametrize("database_kind", ["sqlite"])
@pytest.mark.parametrize("change", CHANGES)
async def test_so_does_any_other_loss_of_access(world, called, change):
    server, ben = await called({"kind": "shared", "bearer": "key"})
    await CHANGES[change](world, ben)
    await assert_ends_in_silence(server)
