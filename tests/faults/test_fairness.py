"""Every shared resource has a bound and a share per person, and a sick node says so."""

import asyncio
import gc
import logging
import os
import resource
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import httpx2
import pytest

from tests.support.desk import READS, tool
from tests.support.mcp_clients import sdk_client
from tests.support.mcp_servers import ScriptedServer, serve_http, until
from trunkline import fairness
from trunkline.assistant import conversations, events
from trunkline.assistant.events import Said, Step
from trunkline.calls import Answer, NeedsApproval, limits, pending, recording
from trunkline.calls.arguments import ArgumentCheck
from trunkline.calls.call import Cause
from trunkline.clock import HOUR
from trunkline.connectors import Auth, AuthKind, Connector, connectors
from trunkline.fairness import MEGABYTE, Busy, Memory, Pool, Usage, current_usage
from trunkline.gateway.cancellation import Running
from trunkline.operations import nodes
from trunkline.protocol import bodies
from trunkline.store import health, jobs, tables
from trunkline.store.jobs import Worker
from trunkline.vault import Vault

on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


@pytest.fixture
async def desk(world, start_desk):
    desk = await start_desk()
    await world.connector("desk", desk.url, on=["write"])
    return desk


async def test_what_is_given_back_goes_to_whoever_holds_least():
    pool = Pool(4)
    assert [pool.try_take(who) for who in ("ana", "ana", "ana", "ben", "cleo")].count(True) == 4
    ana, gone, dev = (asyncio.create_task(pool.take(who)) for who in ("ana", "eve", "dev"))
    await asyncio.sleep(0)
    gone.cancel()
    pool.give_back("ben")
    await dev
    assert not ana.done()
    for who in ("cleo", "dev"):
        pool.give_back(who)
    pool.give_back("ana")
    await ana
    assert (pool.held, pool.free, pool.waiting) == ({"ana": 2}, 2, {})


async def test_one_persons_slow_calls_leave_slots_for_another(world, desk, monkeypatch):
    monkeypatch.setattr(limits, "CALLS_PER_CONNECTOR", 4)
    ana, ben = await world.person("ana"), await world.person("ben")
    slow = asyncio.gather(*(world.call(ana, "desk__wait") for _ in range(8)))
    while len(desk.called("wait")) < 2:
        await asyncio.sleep(0.01)
    assert isinstance(await world.call(ben, "desk__echo", {"text": "hi"}), Answer)
    assert len(desk.called("wait")) == 2
    desk.release.set()
    assert all(isinstance(outcome, Answer) for outcome in await slow)


async def test_large_requests_past_a_share_are_refused_and_anothers_is_not(monkeypatch):
    monkeypatch.setattr(fairness, "REQUEST_WAIT_SECONDS", 0.01)
    memory = Memory()
    for person in ("ana", "ana", "ben"):
        await Usage(memory, person).admit_request(9 * MEGABYTE)
    with pytest.raises(Busy):
        await Usage(memory, "ana").admit_request(9 * MEGABYTE)
    with pytest.raises(Busy):
        Usage(memory, "ana").weigh_request(b"[]," * 30_000)


@on_sqlite
async def test_a_batch_of_answers_beyond_the_budget_arrives_whole(
    core, world, base_url, start_peer
):
    image = {"type": "image", "mimeType": "image/png", "data": "QUFB" * MEGABYTE}
    large = core.memory.large_answers = Pool(10 * MEGABYTE)
    least_free, charge = [], large.charge
    large.charge = lambda *what: (charge(*what), least_free.append(large.free))

    async def script(_request, message):
        return (
            {"tools": [tool("shot", READS)]}
            if "list" in message["method"]
            else {"content": [image]}
        )

    await world.connector("cam", await start_peer(serve_http(ScriptedServer(script))))
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "cam__shot"}}
    batch = [*(call | {"id": n} for n in range(5)), {"jsonrpc": "2.0", "id": 5, "method": "ping"}]
    headers = {"Authorization": f"Bearer {await world.token(await world.person())}"}
    async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
        replies = (await http.post(f"{base_url}/mcp", json=batch)).json()
    assert sorted(reply["id"] for reply in replies) == list(range(6))
    assert sum(image in reply["result"].get("content", ()) for reply in replies) == 5
    assert 5 * MEGABYTE < min(least_free) < large.size == large.free


async def test_a_client_that_stops_reading_is_given_up_on(monkeypatch):
    monkeypatch.setattr(bodies, "UNREAD_SECONDS", 0.01)
    sent = []

    async def stuck(message):
        sent.append(len(message["body"]))
        await asyncio.Event().wait()

    await bodies.paced(stuck)({"type": "http.response.body", "body": bytes(10 * MEGABYTE)})
    assert sent == [bodies.PIECE]


@on_sqlite
async def test_a_write_waits_for_only_one_of_another_persons(core):
    order, go = [], threading.Event()

    async def write(person):
        current_usage.set(Usage(core.memory, person))
        await core.db.write(lambda tx: go.wait(60) and order.append(person))

    writes = asyncio.gather(*map(write, ["ana"] * 5 + ["ben"]))
    await asyncio.sleep(0)
    go.set()
    await writes
    assert order.index("ben") == 1


@on_sqlite
async def test_a_locked_database_fails_the_health_check_and_calls(
    world, desk, base_url, tmp_path, monkeypatch
):
    ben = await world.person()
    async with httpx2.AsyncClient(timeout=60) as http:
        with (
            closing(sqlite3.connect(tmp_path / "trunkline.db")) as other,
            monkeypatch.context() as m,
        ):
            m.setattr(health, "PROBE_SECONDS", 0.1)
            other.execute("BEGIN IMMEDIATE")
            assert (await http.get(f"{base_url}/healthz")).status_code == 503
            call = asyncio.create_task(world.call(ben, "desk__echo", {"text": "hi"}))
            await asyncio.wait([call], timeout=30)
            assert call.result().reason == Cause.UNAVAILABLE
        assert desk.calls == []
        while (await http.get(f"{base_url}/healthz")).status_code != 200:
            await asyncio.sleep(0.05)
    assert isinstance(await world.call(ben, "desk__echo", {"text": "hi"}), Answer)


def test_a_clock_set_back_does_not_lengthen_the_rate_limit():
    limit, now = limits.RateLimit(), 1e9
    assert limit.wait("ana", 1, now) == 0
    assert 0 < limit.wait("ana", 1, now - 8 * HOUR) <= 60
    assert limit.wait("ana", 1, now - 8 * HOUR + 61) == 0


async def test_jobs_follow_a_clock_that_is_set_back_unless_due_by_the_calendar(core, clock):
    worker, ran = Worker(core.db), []

    async def note(job):
        ran.append(job.kind)

    for kind in ("soon", "at nine"):
        worker.handle(kind, note, by_calendar=kind == "at nine")
        await core.db.write(jobs.enqueue, kind)
    clock.advance(-8 * HOUR)
    await worker.drain()
    await asyncio.sleep(0.01)
    await worker.drain()
    assert ran == ["soon"]


async def test_a_job_that_cannot_be_decrypted_holds_up_no_other(core):
    for secret in ("damaged", "whole"):
        await core.db.write(jobs.enqueue, "send", secret=secret, key=secret)
    damage = tables.jobs.update().filter_by(key="damaged").values(secret=bytes(64))
    await core.db.write(lambda tx: tx.execute(damage))
    assert [job.secret for job in await core.db.write(jobs.claim, "send", 5)] == ["whole"]


async def test_calls_over_the_rate_limit_leave_a_bounded_number_of_rows(world, desk, monkeypatch):
    monkeypatch.setattr(recording, "MOST_RATE_LIMITED", 3)
    await world.settings(calls_per_minute=1)
    ben = await world.person()
    for _ in range(10):
        await world.call(ben, "desk__whoami")
    assert [row.reason for row in await world.activity()] == [None] + ["rate_limited"] * 3


async def test_waiting_calls_are_bounded_in_bytes_and_share_a_query(world, desk, monkeypatch):
    monkeypatch.setattr(pending, "MOST_STORED_BYTES", 25_000)
    ben = await world.person()
    *asked, last = [await world.call(ben, "desk__write", {"text": c * 10_000}) for c in "abcd"]
    assert [type(each) for each in asked] == [NeedsApproval] * 3
    assert last == pending.TOO_MANY
    polled, statuses = [], pending._statuses
    monkeypatch.setattr(
        pending, "_statuses", lambda tx, ids: polled.append(ids) or statuses(tx, ids)
    )
    watches = [pending.watch(world.db, a.id, ben.id, pending.is_decided, 60) for a in asked]
    watching = asyncio.gather(*watches)
    while {each.id for each in asked} not in polled:
        await asyncio.sleep(0.01)
    await world.db.write(pending.cancel_all, ben.id)
    assert {row.state for row in await watching} == {pending.State.CANCELLED}


def test_a_long_array_is_left_to_the_server_to_check_for_repeats():
    check = ArgumentCheck({"properties": {"ids": {"type": "array", "uniqueItems": True}}})
    assert check.problem({"ids": [1, 1]})
    assert check.problem({"ids": [*range(2**63, 2**63 + 5000), 2**63]}) is None


async def test_a_chat_decrypts_only_the_images_that_the_model_is_shown(world, monkeypatch):
    result = {"content": [{"type": "image", "mimeType": "image/png", "data": "QUFB"}]}
    steps = [Step(key=str(n), title="", outcome=Answer(result, "a", "A")) for n in range(20)]
    ben = await world.person()
    chat = await world.db.write(conversations.create, ben.id, "Look")
    await world.db.write(conversations.append, chat, [Said("a"), steps[0], Said("b"), *steps[1:]])
    opened, really_open = [], Vault.open

    def noting(*arguments):
        opened.append(value := really_open(*arguments))
        return value

    monkeypatch.setattr(Vault, "open", noting)
    row, shown = await world.db.read(conversations.since, chat, ben.id)
    assert len(shown) == 22
    assert [step for step in steps if step in opened] == []
    for_model = await world.db.read(conversations.log_for_model, row)
    assert [step for step in steps if step in opened] == steps[-events.MOST_IMAGES :]
    assert [step for step in steps if step in for_model] == steps[-events.MOST_IMAGES :]


def test_running_out_of_file_descriptors_is_logged_once(caplog):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, before[1]))
    try:
        nodes._check_open_files(nodes._check_open_files(True))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert [record.levelno for record in caplog.records] == [logging.ERROR]


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="only Linux has unnamed files")
def test_a_killed_backup_leaves_no_file(tmp_path):
    script = (
        "import os, pathlib, sys\nfrom trunkline.operations import backup\n"
        "with backup._whole_or_absent(pathlib.Path(sys.argv[1])) as file:\n"
        "    file.write(bytes(100_000)); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "backup"]).returncode == -9
    assert list(tmp_path.iterdir()) == []


async def test_a_members_edit_reloads_their_own_connectors_only(core, world, desk):
    ana, ben = await world.person("ana"), await world.person("ben")
    own = Connector(
        id="own", name="Own", url=desk.url, auth=Auth(kind=AuthKind.NONE), owner_id=ana.id
    )
    await core.db.write(connectors.insert, own)
    before = await core.pipeline.open(world.caller(ben))
    assert (await core.pipeline.open(world.caller(ana))).connector("own").enabled
    assert (await connectors.cached(core.cache))["own"].enabled
    await core.db.write(connectors.update, "own", enabled=False)
    assert not (await core.pipeline.open(world.caller(ana))).connector("own").enabled
    assert not (await connectors.cached(core.cache))["own"].enabled
    after = await core.pipeline.open(world.caller(ben))
    assert after.connector("desk") is before.connector("desk")
    assert after.connector("own") is None


@on_sqlite
async def test_a_slow_request_is_freed_without_the_garbage_collector(world, desk, base_url):
    def kept():
        return [each for each in gc.get_objects() if type(each) is Running]

    gc.collect()
    async with sdk_client(base_url + "/mcp", await world.token(await world.person())) as client:
        gc.disable()
        try:
            calling = asyncio.create_task(client.call_tool("desk__wait", {}))
            await until(lambda: desk.calls and any(each.watcher for each in kept()))
            desk.release.set()
            await calling
            await until(lambda: not kept())
        finally:
            gc.enable()
    assert desk.cancelled == 0


def test_full_collections_resume_when_the_last_bulk_work_ends():
    usual, first, second = gc.get_threshold(), fairness.bulk_work(), fairness.bulk_work()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert gc.get_threshold()[1] > 1_000_000
    assert gc.get_threshold() == usual


async def test_no_full_collection_goes_through_a_dense_answer():
    usual, usage = gc.get_threshold(), Usage(Memory(), "ana")
    await usage.admit_answer(10 * MEGABYTE, 10 * MEGABYTE)
    await usage.admit_dense_answer()
    during = gc.get_threshold()
    usage.release()
    assert (during[1] > 1_000_000, gc.get_threshold()) == (True, usual)
