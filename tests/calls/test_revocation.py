"""Access ends at once, also for a call that is approved or already queued."""

import asyncio

import httpx2
import pytest

from tests.support.mcp_servers import until
from trunkline import fairness
from trunkline.calls import Answer, Call, NeedsApproval, clients, inbox, limits, sending
from trunkline.identity import accounts, tokens
from trunkline.policy import Trust

NOTE = {"text": "hello"}
LARGE_NOTE = {"text": "x" * 2 * fairness.FREE_REQUEST}


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
async def context(world, ben):
    """Opens Ben's MCP client as `/mcp` does."""
    token = await world.token(ben)
    return lambda: world.core.pipeline.authenticate(token)


@pytest.fixture
def write(world, context):
    async def call():
        return await world.core.pipeline.run(await context(), Call("desk__write", NOTE))

    return call


@pytest.fixture
async def approved(world, desk, ben, write):
    asked = await write()
    await world.db.write(inbox.approve, asked.id, ben.id)
    return asked


@pytest.fixture
def one_slot(monkeypatch):
    monkeypatch.setattr(limits, "CALLS_PER_CONNECTOR", 1)


@pytest.fixture
async def queue(one_slot, world, desk, monkeypatch):
    """Starts a call, and returns once it waits for the slot that someone else holds."""
    holders = []

    async def start(call):
        holders.append(asyncio.create_task(world.call(await world.person("cleo"), "desk__wait")))
        await until(lambda: desk.called("wait"))
        arrived, take = [], limits.Slots.take
        monkeypatch.setattr(limits.Slots, "take", lambda *given: arrived.append(1) or take(*given))
        queued = asyncio.create_task(call())
        await until(lambda: arrived)
        return queued

    yield start
    desk.release.set()
    await asyncio.gather(*holders)


REVOCATIONS = {
    "person": lambda world, ben, _: world.db.write(accounts.update, ben.id, active=False),
    "connectors": lambda world, *_: world.settings(connectors_enabled=False),
    "grant": lambda world, *_: world.grant("desk"),
    "tool": lambda world, *_: world.tool("desk", "write", enabled=False),
    "client": lambda world, ben, client: world.db.write(clients.revoke, ben.id, client),
}


def state(world, ben, asked):
    return world.db.read(inbox.state, asked.id, ben.id)


@pytest.mark.parametrize("revoked", REVOCATIONS)
@pytest.mark.parametrize("trusted", [False, True])
async def test_a_queued_change_is_not_sent_after_its_revocation(
    queue, world, desk, ben, context, write, revoked, trusted
):
    if trusted:
        await world.trust(ben, "desk", "write")
    else:
        await world.db.write(inbox.approve, (asked := await write()).id, ben.id)
    queued = await queue(write)
    await REVOCATIONS[revoked](world, ben, (await context()).caller.client_id)
    desk.release.set()
    assert (await queued).reason in ("no_access", "connector_off", "tool_off")
    assert desk.called("write") == []
    assert trusted or await state(world, ben, asked) in ("cancelled", "refused")


async def test_an_approval_taken_back_while_queued_sends_nothing(
    queue, world, desk, ben, approved, write
):
    queued = await queue(write)
    await world.db.write(inbox.deny, approved.id, ben.id)
    desk.release.set()
    assert ((await queued).reason, desk.called("write")) == ("denied", [])


async def test_a_change_cancelled_while_queued_is_not_unknown(
    queue, world, desk, ben, approved, write
):
    queued = await queue(write)
    queued.cancel()
    await until(lambda: world.core.pipeline._in_flight == 1)
    desk.release.set()
    assert isinstance(await write(), Answer)
    rows = [(row.outcome, row.reason) for row in await world.activity() if row.tool == "write"]
    assert rows[1:] == [("failed", "cancelled"), ("answer", None)]


async def test_a_call_delayed_by_its_handshake_is_authorized_again(
    world, desk, ben, context, monkeypatch
):
    await world.trust(ben, "desk", "write")
    monkeypatch.setattr(sending, "AUTHORIZED_SECONDS", 0)
    opened = await context()
    await world.grant("desk")
    outcome = await world.core.pipeline.run(opened, Call("desk__write", NOTE))
    assert (outcome.reason, desk.calls) == ("no_access", [])
    assert [row.outcome for row in await world.activity()] == ["refused"]


@pytest.mark.parametrize("revoked", REVOCATIONS)
async def test_a_large_call_is_not_sent_after_a_revocation_while_it_was_examined(
    world, desk, ben, context, monkeypatch, revoked
):
    await world.trust(ben, "desk", "write")
    monkeypatch.setattr(sending, "AUTHORIZED_SECONDS", 0)
    opened, waits = await context(), []

    async def behind_other_work(work, *args):
        waits.append(work)
        if waits.count(work) == 2:  # the last authorization, just before the call is sent
            await REVOCATIONS[revoked](world, ben, opened.caller.client_id)
        return work(*args)

    monkeypatch.setattr("trunkline.calls.context.in_thread", behind_other_work)
    outcome = await world.core.pipeline.run(opened, Call("desk__write", LARGE_NOTE))
    assert desk.calls == []
    assert outcome.reason in ("no_access", "connector_off", "tool_off")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/v1/calls", {"name": "desk__write", "arguments": LARGE_NOTE}),
        ("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": LARGE_NOTE}),
    ],
    ids=["rest", "mcp"],
)
async def test_a_large_request_is_refused_after_a_revocation_while_it_waited_for_a_turn(
    world, desk, ben, base_url, path, body
):
    headers = {"Authorization": f"Bearer {await world.token(ben)}"}
    turns = fairness._processor_and_owner()[0].turns
    await turns.take("someone else")
    async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
        request = asyncio.create_task(http.post(base_url + path, json=body))
        await until(lambda: ben.id in turns.waiting)
        await world.db.write(accounts.revoke_credentials, ben.id)
        turns.give_back("someone else")
        assert (await request).status_code == 401


@pytest.mark.parametrize("how", ["changes", "grant"])
async def test_an_approval_ends_when_its_call_is_refused(world, desk, ben, approved, write, how):
    if how == "changes":
        await world.prefer(ben, "desk", changes=Trust.OFF)
    else:
        await world.grant("desk")
    assert (await write()).reason in ("read_only", "no_access")
    await world.prefer(ben, "desk", changes=Trust.ASK)
    await world.grant("desk", everyone=True)
    assert isinstance(await write(), NeedsApproval)
    assert (await state(world, ben, approved), desk.calls) == ("refused", [])


async def test_an_approval_ends_when_its_person_is_deactivated(world, desk, ben):
    asked = await world.call(ben, "desk__write", NOTE)
    await world.db.write(inbox.approve, asked.id, ben.id)
    for active in (False, True):
        await world.db.write(accounts.update, ben.id, active=active)
    assert isinstance(await world.call(ben, "desk__write", NOTE), NeedsApproval)
    assert (await state(world, ben, asked), desk.calls) == ("cancelled", [])


async def test_an_approval_ends_with_its_token(world, ben, approved, context):
    await world.db.write(tokens.revoke, ben.id, (await context()).caller.client_id)
    assert await state(world, ben, approved) == "cancelled"


async def test_an_approved_call_that_the_service_rejects_has_failed(world, desk, ben):
    asked = await world.call(ben, "desk__write", {"text": "reject"})
    await world.db.write(inbox.approve, asked.id, ben.id)
    assert (await world.call(ben, "desk__write", {"text": "reject"})).result["isError"]
    assert await state(world, ben, asked) == "failed"
