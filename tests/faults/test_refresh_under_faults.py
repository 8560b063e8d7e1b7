"""A slow or absent database, or another node's refresh, must not cost anyone their sign-in."""

import asyncio

import pytest

from tests.support import sign_in
from tests.support.provider import Gate, Provider
from trunkline.backends import Unauthorized
from trunkline.calls import Call
from trunkline.calls.call import Answer
from trunkline.connections import AccountState, connections, refresh
from trunkline.connectors import connectors
from trunkline.errors import Unavailable
from trunkline.server.node import open_node


@pytest.fixture
async def ben(world):
    return await world.person()


@pytest.fixture
async def provider(node, world, ben):
    started = await Provider().start()
    await world.settings(public_url="https://trunkline.example.com")
    await world.connector("desk", started.url, auth={"kind": "oauth"})
    await sign_in.connect(node, ben, "desk", started)
    yield started
    await started.stop()


def before_each_save(monkeypatch, db, hook):
    async def hooked(change, *given, **named):
        if change is refresh._keep:
            await hook()
        return await write(change, *given, **named)

    write = db.write
    monkeypatch.setattr(db, "write", hooked)


async def use(core, ben, request):
    [connection] = await core.db.read(connections.where)
    connector = await core.db.read(connectors.get, "desk")
    return await core.credentials.use(connector, connection, ben.id, request)


async def is_still_connected(world, ben):
    [connection] = await world.db.read(connections.where)
    outcome = await world.call(ben, "desk__whoami")
    return connection.state is AccountState.WORKING and isinstance(outcome, Answer)


async def test_new_tokens_are_kept_through_a_long_outage_of_the_database(
    provider, world, ben, clock, monkeypatch
):
    async def away():
        if next(failures, None):
            raise Unavailable("away")

    failures = iter(range(1, 100))
    monkeypatch.setattr(refresh, "SAVE_RETRY_SECONDS", 0, raising=False)
    before_each_save(monkeypatch, world.db, away)
    clock.advance(provider.lifetime)
    assert await is_still_connected(world, ben)
    assert len(provider.refreshes) == 1


async def test_a_node_whose_lease_ran_out_gets_time_to_save_before_another_refreshes(
    provider, world, ben, clock, environment, monkeypatch
):
    def look(*given):
        looks.append(1)
        return real_look(*given)

    before_each_save(monkeypatch, world.db, saving := Gate())
    clock.advance(provider.lifetime)
    first = asyncio.create_task(world.call(ben, "desk__whoami"))
    await saving.wait()
    clock.advance(refresh.LEASE_SECONDS + 1)
    looks, real_look = [], refresh._look
    monkeypatch.setattr(refresh, "_look", look)
    async with open_node(environment, clock) as other:
        call = Call("desk__whoami", {})
        second = asyncio.create_task(other.core.pipeline.call(world.caller(ben), call))
        while len(looks) < 3 and not second.done():
            await asyncio.sleep(0.01)
        saving.opened.set()
        assert [type(await outcome) for outcome in (first, second)] == [Answer, Answer]
    assert len(provider.refreshes) == 1


async def test_a_new_token_that_expires_before_it_is_used_does_not_end_the_connection(
    provider, world, ben, clock, monkeypatch
):
    async def slow():
        monkeypatch.undo()
        provider.expire_access_tokens()
        clock.advance(provider.lifetime)

    provider.expire_access_tokens()
    before_each_save(monkeypatch, world.db, slow)
    await world.call(ben, "desk__whoami")
    assert await is_still_connected(world, ben)


async def test_a_token_that_is_refused_during_its_refresh_does_not_end_the_connection(
    provider, core, world, ben
):
    """Some providers end an access token the moment that they issue the next."""
    gate, others = Gate(), []

    async def refused(_target):
        if provider.refreshes:  # this is the second try, with a new token
            provider.after_issuing = gate
            provider.expire_access_tokens()
            others.append(asyncio.create_task(world.call(ben, "desk__whoami")))
            await gate.wait()
        raise Unauthorized

    try:
        with pytest.raises(Unauthorized):
            await use(core, ben, refused)
    finally:
        gate.opened.set()
        await asyncio.gather(*others)
    assert await is_still_connected(world, ben)
