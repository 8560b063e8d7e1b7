"""A script whose client cancels it, or sends it again, makes each change once."""

import asyncio

import httpx2
import pytest
from sqlalchemy import select

from tests.support.mcp_clients import MODERN, PlainClient
from tests.support.mcp_servers import until
from trunkline.calls import Call, NeedsApproval, inbox, kept_answers
from trunkline.calls.call import Listener
from trunkline.client import AsyncPersonClient
from trunkline.core import open_core
from trunkline.gateway import cancellation
from trunkline.scripts import Scripts, limits
from trunkline.scripts.tables import scripts
from trunkline.store import Tx

on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])
SLOW, LAST = {"text": "wait"}, {"text": "last"}
CHANGES = f'await call("desk__write", {SLOW})\nawait call("desk__write", {LAST})\n"both"'
READS_FIRST = f'await call("desk__wait")\nawait call("desk__write", {LAST})\n"made"'


@pytest.fixture
async def ben(world, desk):
    await world.settings(scripts=True)
    return await world.person("ben")


@pytest.fixture
def start(world, ben):
    def run(code, core=world.core):
        call = Call("run_script", {"code": code})
        return asyncio.create_task(core.pipeline.call(world.caller(ben), call))

    return run


@pytest.fixture
def waiting(monkeypatch):
    """The scripts for which a second request has waited."""
    seen, stops_running = [], Scripts._stops_running
    monkeypatch.setattr(
        Scripts, "_stops_running", lambda s, which: seen.append(which) or stops_running(s, which)
    )
    return seen


def text(answer):
    return answer.result["content"][0]["text"]


@on_sqlite
@pytest.mark.parametrize("revision", [MODERN, "2025-11-25"])
@pytest.mark.parametrize("at_once", [1, 2])
async def test_approved_changes_under_way_finish_and_the_script_then_stops(
    world, desk, ben, base_url, monkeypatch, waiting, revision, at_once
):
    cancelled, cancel = [], cancellation.Running.cancel
    monkeypatch.setattr(cancellation.Running, "cancel", lambda r: cancelled.append(r) or cancel(r))
    code = (
        f'calls = [call("desk__write", text="wait", n=n) for n in range({at_once})]\n'
        'await asyncio.gather(*calls)\nawait call("desk__whoami")'
    )
    async with httpx2.AsyncClient(timeout=60) as http:
        client = PlainClient(http, base_url + "/mcp", await world.token(ben), revision)
        await client.call("run_script", {"code": code})
        ids = [card.id for card in await world.db.read(inbox.waiting, ben.id)]
        await world.db.write(inbox.approve_all, ids, ben.id)
        first = asyncio.create_task(client.send("tools/call", **resuming(ids[0])))
        await until(lambda: len(desk.calls) == at_once)
        if revision == MODERN:
            first.cancel()
        else:
            notice = {"method": "notifications/cancelled", "params": {"requestId": 1}}
            await client.post({"jsonrpc": "2.0", **notice})
        await until(lambda: cancelled)
        second = asyncio.create_task(client.call(**resuming(ids[0])))
        await until(lambda: waiting)
        desk.release.set()
        told = (await second)["content"][0]["text"]
        await asyncio.wait([first])
    made = [f'- desk__write {{"text":"wait","n":{n}}}' for n in range(at_once)]
    assert told.splitlines()[1:] == made
    assert (len(desk.calls), desk.cancelled) == (at_once, 0)
    assert [await world.db.read(inbox.state, each, ben.id) for each in ids] == ["done"] * at_once


def resuming(approval_id):
    return {"name": "resume_call", "arguments": {"id": approval_id}}


@on_sqlite
@pytest.mark.parametrize("why", ["nobody approved it", "the node stops"])
async def test_any_other_change_is_interrupted_as_a_direct_one_is(world, desk, ben, start, why):
    if why == "the node stops":
        await world.db.write(inbox.approve, (await start(CHANGES)).id, ben.id)
    else:
        await world.trust(ben, "desk", "write")
    context = await world.core.pipeline.open(world.caller(ben))
    context.listener = Listener(patient_until=1e18, has_left=why != "the node stops")
    call = Call("run_script", {"code": CHANGES})
    running = asyncio.create_task(world.core.pipeline.run(context, call))
    await until(lambda: desk.calls)
    running.cancel()
    await asyncio.wait([running])
    assert text(await start(CHANGES)).endswith("(it is unknown whether this was made)")


@pytest.mark.parametrize("name", ['"desk__write"', '"desk_" + "_write"'], ids=["plain", "built"])
async def test_a_repeat_on_another_node_gets_the_first_runs_answer(
    world, desk, ben, start, waiting, environment, clock, name
):
    await world.trust(ben, "desk", "write")
    first = start(code := CHANGES.replace('"desk__write"', name))
    await until(lambda: desk.calls)
    async with open_core(environment, clock) as other:
        second = start(code, other)
        await until(lambda: waiting)
        desk.release.set()
        answers = [(text(each), each.replayed) for each in await asyncio.gather(first, second)]
    assert (answers, desk.called("write")) == ([("both", False), ("both", True)], [SLOW, LAST])
    assert not (await start(code)).replayed


@on_sqlite
async def test_an_sdk_client_that_runs_out_of_patience_gets_the_answer_later(
    world, desk, ben, base_url, monkeypatch
):
    monkeypatch.setattr(kept_answers, "WAIT_SECONDS", 0)
    await world.trust(ben, "desk", "write")
    async with AsyncPersonClient(base_url, await world.token(ben)) as client:
        first = asyncio.ensure_future(client.call("run_script", {"code": CHANGES}))
        await until(lambda: desk.calls)
        assert (await client.call("run_script", {"code": CHANGES})).reason == "unknown_outcome"
        desk.release.set()
        assert kept_answers.REPLAYED not in (await first).text
        later = (await client.call("run_script", {"code": CHANGES})).text
    assert "both" in later and kept_answers.REPLAYED in later
    assert desk.called("write") == [SLOW, LAST]


@pytest.mark.parametrize("asks", [False, True])
async def test_a_repeat_takes_over_from_a_run_that_has_only_read(world, desk, ben, start, asks):
    if not asks:
        await world.trust(ben, "desk", "write")
    first = start(READS_FIRST)
    await until(lambda: desk.calls)
    second = start(READS_FIRST)
    await until(lambda: len(desk.calls) == 2)
    desk.release.set()
    replaced, outcome = await asyncio.gather(first, second)
    if asks:
        await world.db.write(inbox.approve, outcome.id, ben.id)
        outcome = await start(READS_FIRST)
    assert (replaced.result["isError"], text(outcome)) == (True, "made")
    assert desk.called("write") == [LAST]


@on_sqlite
async def test_scripts_that_only_read_run_side_by_side_and_are_not_stored(world, desk, start):
    both = [start('await call("desk__wait")') for _ in range(2)]
    await until(lambda: len(desk.calls) == 2)
    assert await world.db.read(Tx.all, select(scripts)) == []
    desk.release.set()
    assert list(map(text, await asyncio.gather(*both))) == ["done", "done"]


@on_sqlite
async def test_only_paused_scripts_count_toward_their_limit(world, desk, ben, start):
    context = await world.core.pipeline.open(world.caller(ben))
    context.listener = Listener(patient_until=0)  # so every outcome is kept
    for n in range(limits.MOST_PAUSED):
        code = f'await call("desk__write", text="kept {n}")'
        await world.db.write(inbox.approve, (await start(code)).id, ben.id)
        await world.core.pipeline.run(context, Call("run_script", {"code": code}))
    for n in range(limits.MOST_PAUSED):
        assert isinstance(await start(f'await call("desk__write", text="{n}")'), NeedsApproval)
    assert (await start(CHANGES)).result["isError"]
    assert len(await world.db.read(inbox.waiting, ben.id)) == limits.MOST_PAUSED
