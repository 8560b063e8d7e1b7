"""Refreshing from several real processes, which may be killed at any step."""

import asyncio

import aiohttp
import pytest

from tests.support.provider import Gate
from trunkline.connections import connections

BEN = "ben@example.com"


async def call(http, served, token):
    params = {"name": "desk__whoami", "arguments": {}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    async with http.post(f"{served.url}/mcp", json=message, headers=headers) as response:
        return (await response.json())["result"]["content"][0]["text"]


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
async def connect_long_ago(scene, clock):
    """Gives the person's connection, whose access token has expired, and their agent token."""
    await scene.add()

    async def connect(name):
        person = await scene.world.person(name)
        clock.advance(-4000)
        connection = await scene.connect(person)
        clock.advance(4000)
        scene.provider.expire_access_tokens()
        return connection, await scene.world.token(person)

    return connect


async def test_fifty_calls_from_two_processes_cause_one_refresh(
    scene, connect_long_ago, processes, http
):
    bens, *others = [(await connect_long_ago(name))[1] for name in ("ben", "ana", "cleo")]
    nodes = await asyncio.gather(processes.serve(), processes.serve())
    slow = scene.provider.after_issuing = Gate()
    calls = asyncio.gather(*(call(http, nodes[n % 2], bens) for n in range(50)))
    await slow.wait()
    scene.provider.after_issuing = None
    # Once each process has refreshed for someone who came later, Ben's calls are waiting in both.
    for served, token in zip(nodes, others, strict=True):
        assert await call(http, served, token) in ("ana@example.com", "cleo@example.com")
    slow.opened.set()
    assert await calls == [BEN] * 50
    assert len(scene.provider.refreshes) == 1 + len(others)


@pytest.mark.parametrize("database_kind", ["sqlite"])
@pytest.mark.parametrize("step", ["asking", "issued", "saved"])
async def test_a_kill_revives_nothing_and_at_worst_asks_to_reconnect(
    scene, connect_long_ago, processes, http, world, clock, step, monkeypatch
):
    """Ben stays. Cleo's refresh is cut off at the same step, and she disconnects during it."""
    provider, cleo = scene.provider, await world.person("cleo")
    (_, hers), tokens = zip(
        await connect_long_ago("ben"), await connect_long_ago("cleo"), strict=True
    )
    both, killed = asyncio.Barrier(3), asyncio.Event()

    async def hang(_=None):
        await both.wait()
        await killed.wait()
        raise asyncio.CancelledError

    served = await processes.serve()
    if step == "issued":
        provider.after_issuing = hang
    else:
        provider.before[provider.token_path if step == "asking" else provider.mcp_path] = hang
    calls = asyncio.gather(*(call(http, served, t) for t in tokens), return_exceptions=True)
    await asyncio.wait_for(both.wait(), 60)
    provider.before, provider.after_issuing = {}, None
    await scene.db.write(connections.disconnect, cleo.id, hers.id)
    await served.kill()
    killed.set()
    await calls

    clock.advance(120)
    monkeypatch.setattr("trunkline.connections.refresh.TAKEOVER_SECONDS", 0.3)
    await world.core.worker.drain()
    assert (await scene.call(person=cleo)).reason == "not_connected"
    outcome = await scene.call()
    if step == "issued":  # the only copy of the new tokens went with the process
        assert outcome.reason == "needs_reconnecting"
    else:
        assert outcome == BEN
        assert not provider.live(cleo.email)
