"""An approved change whose client has stopped listening is made once, and its answer is kept."""

import asyncio

import pytest

from tests.support.mcp_servers import until
from trunkline.calls import inbox, kept_answers, pending, taint
from trunkline.calls.pending import State
from trunkline.gateway import cancellation

NOTE, SLOW = {"text": "hello"}, {"text": "wait"}
LEGACY = "2025-11-25"
on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


@pytest.fixture
def approved(world, ben, desk):
    async def ask_and_approve(client, arguments):
        asked = (await client.call("desk__write", arguments))["_meta"]["trunkline/approval"]
        await world.db.write(inbox.approve, asked, ben.id)
        return asked

    return ask_and_approve


@pytest.fixture
async def unheard(plain, approved, monkeypatch):
    """A client, and the id of a change that it timed out on without saying so."""
    client = plain(revision=LEGACY)
    asked = await approved(client, NOTE)
    monkeypatch.setattr(cancellation, "LEGACY_PATIENCE", -1)
    await client.call("resume_call", {"id": asked})
    monkeypatch.setattr(cancellation, "LEGACY_PATIENCE", 1e9)
    return client, asked


def words(result):
    return [block["text"] for block in result["content"]]


def why_not(result):
    return result["_meta"]["trunkline/reason"]


@pytest.mark.parametrize("by_id", [True, False])
async def test_the_next_call_gets_the_answer_once(unheard, desk, world, ben, by_id):
    client, asked = unheard
    again = ("resume_call", {"id": asked}) if by_id else ("desk__write", NOTE)
    rows = len(await world.activity())
    answer, notice = words(await client.call(*again))
    assert answer == "hello" and kept_answers.REPLAYED in notice
    assert len(await world.activity()) == rows
    row = await world.db.read(pending.find, asked, ben.id)
    assert (row.state, row.body) == (State.DONE, None)
    assert why_not(await client.call(*again)) == ("approval_used" if by_id else "ask_first")
    assert desk.called("write") == [NOTE]


@on_sqlite
async def test_it_stays_while_the_client_keeps_timing_out(unheard, monkeypatch):
    client, _ = unheard
    monkeypatch.setattr(cancellation, "LEGACY_PATIENCE", -1)
    for _ in range(2):
        assert words(await client.call("desk__write", NOTE))[0] == "hello"


@on_sqlite
async def test_it_is_for_that_client_while_it_has_access(unheard, plain, world, ben, clock):
    client, asked = unheard
    other = plain(token=await world.token(ben))
    assert why_not(await other.call("resume_call", {"id": asked})) == "no_such_approval"
    assert why_not(await other.call("desk__write", NOTE)) == "ask_first"
    await world.grant("desk")
    assert why_not(await client.call("resume_call", {"id": asked})) == "no_access"
    await world.grant("desk", ben)
    clock.advance(301)
    assert why_not(await client.call("resume_call", {"id": asked})) == "approval_used"


@on_sqlite
async def test_it_taints_the_client_again(unheard, world, ben):
    client, asked = unheard
    context = (await world.db.read(pending.find, asked, ben.id)).context
    await world.db.write(taint.clear, ben.id, context)
    await client.call("resume_call", {"id": asked})
    assert (await world.db.read(taint.read, ben.id, context)).sources


@on_sqlite
async def test_an_answer_that_was_heard_is_not_kept(plain, approved, monkeypatch):
    monkeypatch.setattr(cancellation, "LEGACY_PATIENCE", 1e9)
    client = plain(revision=LEGACY)
    await approved(client, NOTE)
    assert kept_answers.REPLAYED not in words(await client.call("desk__write", NOTE))[1]
    assert why_not(await client.call("desk__write", NOTE)) == "ask_first"


@pytest.mark.parametrize("leaving", ["modern hangs up", "legacy hangs up", "legacy cancels"])
async def test_a_change_under_way_finishes_and_a_repeat_waits_for_it(
    plain, approved, desk, monkeypatch, leaving
):
    monkeypatch.setattr(cancellation, "LEGACY_PATIENCE", 1e9)
    listeners, repeats = [], []
    add, collect = cancellation.InFlight.add, kept_answers.collect
    monkeypatch.setattr(
        cancellation.InFlight,
        "add",
        lambda s, r: listeners.append(r.exchange.listener) or add(s, r),
    )
    monkeypatch.setattr(kept_answers, "collect", lambda *a: repeats.append(a) or collect(*a))
    client = plain() if leaving.startswith("modern") else plain(revision=LEGACY)
    await approved(client, SLOW)
    first = asyncio.create_task(client.call("desk__write", SLOW))
    await until(lambda: desk.calls)
    if leaving.endswith("cancels"):
        cancelled = {"method": "notifications/cancelled", "params": {"requestId": 1}}
        await client.post({"jsonrpc": "2.0", **cancelled})
    else:
        first.cancel()
    await until(lambda: listeners[-1].has_left)
    second = asyncio.create_task(client.call("desk__write", SLOW))
    await until(lambda: repeats)
    desk.release.set()
    assert words(await second)[0] == "wait"
    assert (desk.called("write"), desk.cancelled) == ([SLOW], 0)
    await asyncio.wait([first])


@on_sqlite
async def test_resume_call_waits_as_long_as_it_is_told(plain, desk, core, monkeypatch):
    client, waited = plain(), []

    async def wait_for_decision(_caller, _row_id, seconds):
        waited.append(seconds)

    monkeypatch.setattr(core.pipeline, "wait_for_decision", wait_for_decision)
    which = {"id": (await client.call("desk__write", NOTE))["_meta"]["trunkline/approval"]}
    for wait in ({"wait": 0}, {"wait": 2.5}, {"wait": 900}, {}):
        assert why_not(await client.call("resume_call", which | wait)) == "ask_first"
    for wait in (-1, "soon", True):
        assert (
            why_not(await client.call("resume_call", which | {"wait": wait})) == "invalid_arguments"
        )
    assert waited == [0, 2.5, 50, 50]
