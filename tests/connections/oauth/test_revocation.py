"""However a connection ends, it is forgotten at once and the provider is told."""

import asyncio

import pytest

from tests.support.provider import Gate, answering
from tests.support.sign_in import BROWSER, begin
from trunkline.calls.call import NeedsConnection
from trunkline.connections import connections, setup
from trunkline.connections.sign_in import NotWaiting
from trunkline.identity import accounts

BEN = "ben@example.com"
ENDINGS = {
    "disconnect": lambda tx, c: connections.disconnect(tx, c.person_id, c.id),
    "revoke": lambda tx, c: connections.revoke(tx, c.connector_id, c.id),
    "delete the connector": lambda tx, c: setup.delete(tx, c.connector_id),
    "delete the person": lambda tx, c: accounts.delete(tx, c.person_id),
}


@pytest.mark.parametrize("ending", ENDINGS)
async def test_the_provider_is_told_once_it_is_back(connected, core, clock, ending):
    provider = connected.provider
    provider.before[provider.revoke_path] = answering(503)
    await core.db.write(ENDINGS[ending], connected.connection)
    await core.worker.drain()
    assert await connected.connections() == []
    assert provider.live(BEN)
    provider.before.clear()
    clock.advance(60)
    await core.worker.drain()
    assert not provider.live(BEN)


async def test_the_old_bearer_never_reappears(connected):
    assert await connected.call() == BEN
    [old] = connected.provider.grants[0].access
    await connected.disconnect(connected.connection)
    assert (await connected.call()).reason == "not_connected"
    connected.provider.resource_metadata["scopes_supported"] = ["other"]
    connected.provider.bearers.clear()
    await connected.connect()
    assert await connected.call() == BEN
    assert f"Bearer {old}" not in connected.provider.bearers
    assert connected.provider.asked[-1]["scope"] == "other"


async def test_tokens_that_a_reconnection_replaced_end_with_the_new_ones(connected, core):
    connection = await connected.connect()
    await core.worker.drain()
    assert len(connected.provider.live(BEN)) == 2
    await connected.disconnect(connection)
    assert not connected.provider.live(BEN)


async def test_a_late_revocation_does_not_end_a_newer_sign_in(connected, core, clock):
    provider = connected.provider
    provider.revokes_per_user = True
    provider.before[provider.revoke_path] = answering(503)
    await connected.disconnect(connected.connection)
    provider.before.clear()
    await connected.connect()
    clock.advance(60)
    await core.worker.drain()
    assert await connected.call() == BEN


async def test_one_of_several_accounts_ends_alone(connected):
    work = await connected.connect(account="work@example.com", label="Work")
    assert await connected.call(trunkline_account="work") == "work@example.com"
    assert await connected.call(trunkline_account="default") == BEN
    await connected.disconnect(work)
    assert not connected.provider.live("work@example.com")
    assert await connected.call() == BEN


@pytest.mark.parametrize("issued", [False, True])
async def test_a_disconnect_in_the_middle_of_a_refresh_holds(connected, core, clock, issued):
    provider, gate = connected.provider, Gate()
    if issued:
        provider.after_issuing = gate
    else:
        provider.before[provider.token_path] = gate
    provider.expire_access_tokens()
    clock.advance(3600)
    call = asyncio.create_task(connected.call())
    await gate.wait()
    await connected.disconnect(connected.connection)
    gate.opened.set()
    assert isinstance(await call, NeedsConnection)
    await core.worker.drain()
    assert await connected.connections() == []
    assert not provider.live(BEN)


async def test_a_grant_that_nobody_confirms_is_never_usable_and_is_revoked(scene, node, clock):
    await scene.add()
    sign_in = node.features.sign_in
    callback = await scene.provider.sign_in(await begin(node, scene.ben, "desk"), BEN)
    pending = await sign_in.finish(callback, BROWSER, None)
    assert (await scene.call()).reason == "not_connected"
    with pytest.raises(NotWaiting):
        await sign_in.activate(pending.code, (await scene.world.person("cleo")).id)
    clock.advance(1200)
    await node.core.worker.drain()
    with pytest.raises(NotWaiting):
        await sign_in.activate(pending.code, scene.ben.id)
    assert not scene.provider.live(BEN)


async def test_a_confirmed_grant_is_not_revoked_later(connected, core, clock):
    clock.advance(1300)
    await core.worker.drain()
    assert await connected.call() == BEN
    assert not [heard for heard in connected.provider.heard if heard.startswith("/oauth/revoke")]


async def test_entered_internal_endpoints_are_used_to_revoke(scene):
    provider = scene.provider
    provider.metadata["revocation_endpoint"] = None
    await scene.add(*scene.entered, revocation_endpoint=provider.origin + provider.revoke_path)
    await scene.disconnect(await scene.connect())
    assert not provider.live(BEN)


@pytest.mark.parametrize(("asked", "too_soon"), [("600", 590), ("1", 1)])
async def test_a_provider_that_is_away_is_given_the_time_it_asks_for(
    connected, core, clock, asked, too_soon
):
    """A short time must not use up the attempts in a few seconds."""
    provider = connected.provider
    provider.before[provider.revoke_path] = answering(503, headers={"Retry-After": asked})
    await connected.disconnect(connected.connection)
    provider.before.clear()
    clock.advance(too_soon)
    await core.worker.drain()
    assert provider.live(BEN)
    clock.advance(10)
    await core.worker.drain()
    assert not provider.live(BEN)


@pytest.mark.parametrize("disconnects_first", [False, True])
async def test_accounts_that_are_left_to_a_job_are_revoked_too(
    connected, core, world, monkeypatch, disconnects_first
):
    monkeypatch.setattr(connections, "ENDED_AT_ONCE", 1)
    await connected.connect(label="Second")
    await world.edit(connected.connection.connector_id, auth={"kind": "token"})
    assert len(await connected.connections()) == len(connected.provider.live(BEN)) == 2
    if disconnects_first:
        await core.db.write(ENDINGS["disconnect"], connected.connection)
    await core.worker.drain()
    assert await connected.connections() == []
    assert not connected.provider.live(BEN)
