"""Staying connected, at providers that behave as real ones have been seen to."""

import asyncio

import pytest

from tests.support.provider import Gate, answering
from trunkline.calls import Call
from trunkline.calls.call import Answer, Failed, NeedsConnection
from trunkline.connections import AccountState
from trunkline.server.node import open_node

BEN, HOUR = "ben@example.com", 3600


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
def clock(clock):
    """It stands still between advances, so that a slow machine cannot outlast a pause."""
    start = int(clock.now())
    clock.now = lambda: start + clock.offset
    return clock


async def test_a_fresh_token_costs_one_opening_and_no_query(connected, core, monkeypatch):
    connector, opened, real_open = await connected.connector(), [], core.vault.open
    monkeypatch.setattr(core.vault, "open", lambda *a: opened.append(a) or real_open(*a))
    monkeypatch.setattr(core.db, "_run", None)

    async def request(target):
        return target.headers["Authorization"]

    sent = await core.credentials.use(connector, connected.connection, connected.ben.id, request)
    monkeypatch.undo()
    assert sent.removeprefix("Bearer ") in connected.provider.grants[0].access
    assert len(opened) == 1


async def test_parallel_calls_on_an_expired_token_cause_one_refresh(connected, clock):
    clock.advance(HOUR)
    assert await asyncio.gather(*(connected.call() for _ in range(20))) == [BEN] * 20
    assert len(connected.provider.refreshes) == 1


async def test_parallel_calls_that_are_all_refused_cause_one_refresh(connected):
    connected.provider.expire_access_tokens()
    assert await asyncio.gather(*(connected.call() for _ in range(20))) == [BEN] * 20
    assert len(connected.provider.refreshes) == 1


async def test_a_dropped_connection_to_the_token_endpoint_costs_nothing(connected, clock):
    async def drop(request):
        del connected.provider.before[request.path]
        request.transport.close()
        raise asyncio.CancelledError

    connected.provider.before[connected.provider.token_path] = drop
    clock.advance(HOUR)
    assert isinstance(await connected.call(), Failed)
    assert await connected.call() == BEN


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (503, ""),
        (429, '{"error": "slow_down"}'),
        (500, '{"error": "invalid_grant"}'),
        (400, '{"error": "temporarily_unavailable"}'),
        (200, '{"ok": false, "error": "ratelimited"}'),
        *((status, "<h1>Maintenance</h1>") for status in (200, 400, 401, 403, 404)),
    ],
)
async def test_an_outage_never_costs_the_connection(connected, clock, status, body):
    provider = connected.provider
    provider.before[provider.token_path] = answering(status, body)
    clock.advance(HOUR)
    assert isinstance(await connected.call(), Failed)
    provider.before.clear()
    assert await connected.call() == BEN
    assert (await connected.connector()).attention is None


async def test_a_change_that_an_outage_stopped_is_known_not_to_have_run(connected, world, clock):
    await world.tool("desk", "archive", kind="changes")
    await world.trust(connected.ben, "desk", "archive")
    connected.provider.before[connected.provider.token_path] = answering(503)
    clock.advance(HOUR)
    outcome = await connected.call("archive")
    assert (type(outcome), outcome.reason) == (Failed, "sign_in_unavailable")


def refreshes_tried(provider):
    return sum(request.startswith(provider.token_path) for request in provider.heard) - 1


@pytest.mark.parametrize("seconds_left", [59, 5])
async def test_an_outage_shortly_before_expiry_stops_no_call(connected, clock, seconds_left):
    connected.provider.before[connected.provider.token_path] = answering(503)
    clock.advance(HOUR - seconds_left)
    assert [await connected.call() for _ in range(5)] == [BEN] * 5
    assert refreshes_tried(connected.provider) == 2


async def test_in_an_outage_the_pauses_grow_and_a_success_ends_them(connected, clock):
    provider = connected.provider
    for _ in range(2):
        provider.before[provider.token_path] = answering(503)
        clock.advance(HOUR)
        before, tried = refreshes_tried(provider), []
        for seconds in (0, 0, 0, 5, 5, 5, 20, 40, 30, 30):
            clock.advance(seconds)
            assert (await connected.call()).reason == "sign_in_unavailable"
            tried.append(refreshes_tried(provider) - before)
        assert tried == [1, 2, 2, 3, 3, 4, 5, 6, 6, 7]
        provider.before.clear()
        clock.advance(60)
        assert await connected.call() == BEN


async def test_every_node_waits_as_long_as_the_provider_asks(connected, world, environment, clock):
    provider = connected.provider
    provider.before[provider.token_path] = answering(429, headers={"Retry-After": "600"})
    clock.advance(HOUR)
    paused = await connected.call()
    assert paused.reason == "sign_in_unavailable" and "for 600 seconds" in paused.message
    provider.before.clear()
    clock.advance(500)
    async with open_node(environment, clock) as other:
        outcome = await other.core.pipeline.call(
            world.caller(connected.ben), Call("desk__whoami", {})
        )
    assert outcome.reason == "sign_in_unavailable"
    assert refreshes_tried(provider) == 1
    clock.advance(100)
    assert await connected.call() == BEN


async def test_a_token_endpoint_may_move_within_its_host(connected, clock):
    provider = connected.provider
    old, provider.token_path = provider.token_path, provider.token_path + "/"
    provider.before[old] = answering(307, headers={"Location": provider.token_path})
    clock.advance(HOUR)
    assert await connected.call() == BEN


async def test_a_method_that_an_admin_chooses_applies_to_existing_connections(scene, clock):
    await scene.add(*scene.entered, token_auth_method="client_secret_post")
    await scene.connect()
    scene.provider.accepted_methods = ["client_secret_basic"]
    clock.advance(HOUR)
    assert [type(await scene.call()) for _ in range(2)] == [Failed] * 2
    auth = {"kind": "oauth", **dict(scene.entered), "token_auth_method": "client_secret_basic"}
    await scene.world.edit("desk", auth=auth)
    assert await scene.call() == BEN


async def test_a_reply_without_a_refresh_token_keeps_the_old_one(connected, clock):
    connected.provider.rotates = False
    for _ in range(2):
        clock.advance(HOUR)
        assert await connected.call() == BEN
    assert len(connected.provider.refreshes) == 2


async def test_expiry_and_endpoint_survive_a_restart(connected, world, environment, clock):
    provider = connected.provider
    provider.metadata_path = provider.resource_metadata_path = None
    provider.bearers.clear()
    old = next(iter(provider.grants[0].access))
    clock.advance(HOUR)
    async with open_node(environment, clock) as restarted:
        call = Call("desk__whoami", {})
        assert isinstance(
            await restarted.core.pipeline.call(world.caller(connected.ben), call), Answer
        )
    assert f"Bearer {old}" not in provider.bearers


async def test_a_server_that_refuses_every_token_leads_to_reconnect_after_one_round(connected):
    connected.provider.refuses_every_token = True
    for _ in range(3):
        outcome = await connected.call()
        assert (type(outcome), outcome.reason) == (NeedsConnection, "needs_reconnecting")
    assert len(connected.provider.refreshes) == 1


async def test_a_refused_grant_needs_reconnecting_and_that_mends_it(connected):
    connected.provider.grants[0].end()
    assert (await connected.call()).reason == "needs_reconnecting"
    assert [c.state for c in await connected.connections()] == [AccountState.NEEDS_RECONNECTING]
    await connected.connect(connection_id=connected.connection.id)
    assert await connected.call() == BEN
    assert len(await connected.connections()) == 1


async def test_a_token_with_no_expiry_is_used_until_it_is_refused(stage, clock):
    scene = await stage(lifetime=None, issues_refresh_tokens=False)
    await scene.add()
    await scene.connect()
    clock.advance(1000 * 24 * HOUR)
    assert await scene.call() == BEN
    scene.provider.expire_access_tokens()
    assert (await scene.call()).reason == "needs_reconnecting"


@pytest.mark.parametrize("renewable", [True, False])
async def test_a_server_that_hides_expiry_in_a_result_never_gets_an_old_token(
    stage, clock, renewable
):
    scene = await stage(hides_expiry=True, issues_refresh_tokens=renewable)
    await scene.add()
    await scene.connect()
    scene.provider.expire_access_tokens()
    clock.advance(HOUR - 50 if renewable else HOUR)
    outcome = await scene.call()
    assert outcome == BEN if renewable else outcome.reason == "needs_reconnecting"


async def test_basic_authentication_is_sent_without_a_client_id_beside_it(stage, clock):
    basic = "client_secret_basic"
    scene = await stage(accepted_methods=[basic], registered_method=basic)
    await scene.add()
    await scene.connect()
    clock.advance(HOUR)
    assert await scene.call() == BEN
    assert ["client_id" in form for form in scene.provider.token_requests] == [False, False]


async def test_a_method_that_is_named_but_refused_is_given_up_for_good(stage, clock):
    scene = await stage(
        accepted_methods=["client_secret_post"], registered_method="client_secret_basic"
    )
    await scene.add()
    await scene.connect()
    scene.provider.token_requests.clear()
    clock.advance(HOUR)
    assert await scene.call() == BEN
    await scene.connect(await scene.world.person("cleo"))
    assert ["client_secret" in form for form in scene.provider.token_requests] == [True, True]


async def test_a_resource_refused_on_refresh_is_left_out_from_then_on(connected, clock):
    connected.provider.refuses_resource_on_refresh = True
    for _ in range(2):
        clock.advance(HOUR)
        assert await connected.call() == BEN
    assert ["resource" in form for form in connected.provider.refreshes] == [True, False, False]


async def test_a_refresh_follows_the_same_network_rule_as_a_call(connected, world, clock):
    clock.advance(HOUR)
    await world.settings(internal_hosts=[])
    assert "internal_hosts" in (await connected.call()).message
    assert connected.provider.refreshes == []
    await world.allow(connected.provider.url)
    assert await connected.call() == BEN


async def test_a_refresh_is_saved_though_its_caller_gives_up(connected, core, clock):
    connected.provider.after_issuing = gate = Gate()
    clock.advance(HOUR)
    connector, connection = await connected.connector(), connected.connection
    call = asyncio.create_task(core.credentials.use(connector, connection, connected.ben.id, None))
    await gate.wait()
    call.cancel()
    gate.opened.set()
    assert await connected.call() == BEN
    assert len(connected.provider.refreshes) == 1


async def test_a_wrong_client_secret_is_the_admins_to_mend_and_costs_no_connection(scene, clock):
    await scene.add(*scene.entered)
    await scene.connect()
    scene.provider.clients["entered-client"] = "the-new-secret"
    clock.advance(HOUR)
    for _ in range(3):  # enough to begin a pause, which the new secret ends
        failed = await scene.call()
        assert failed.reason == "sign_in" and "has been told" in failed.message
    assert "invalid_client" in (await scene.connector()).attention
    auth = {"kind": "oauth", "client_id": "entered-client", "client_secret": " the-new-secret\n"}
    await scene.world.edit("desk", auth=auth)
    assert await scene.call() == BEN
    assert (await scene.connector()).attention is None


async def test_a_service_account_signs_in_when_saved_and_again_when_its_token_ends(scene, clock):
    await scene.add(*scene.entered, grant="client_credentials", scopes=["reports"])
    assert await scene.call() == "service"
    clock.advance(HOUR)
    assert await scene.call() == "service"
    assert [form["scope"] for form in scene.provider.token_requests] == ["reports"] * 2
