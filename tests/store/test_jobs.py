import asyncio
import threading

import pytest
from sqlalchemy import select

from trunkline.errors import Unavailable
from trunkline.store import jobs, new_id
from trunkline.store.jobs import AFTER_A_FAULT, Retry, Worker
from trunkline.store.tables import jobs as jobs_table


def worker_that_notes(db, ran, *, failure=None, **options):
    async def note(job):
        ran.append(job)
        if failure:
            raise failure

    worker = Worker(db)
    worker.handle("note", note, **options)
    return worker


async def test_each_job_runs_once_among_several_workers(db):
    ran = []
    await db.write(lambda tx: [jobs.enqueue(tx, "note", {"n": n}) for n in range(40)])
    await asyncio.gather(*(worker_that_notes(db, ran).drain() for _ in range(3)))
    assert sorted(job.payload["n"] for job in ran) == list(range(40))


async def test_a_key_keeps_a_job_from_being_queued_twice(db):
    assert [await db.write(jobs.enqueue, "note", key="k") for _ in range(2)] == [True, False]


async def test_a_secret_is_sealed_and_reaches_the_handler(db):
    ran = []
    await db.write(jobs.enqueue, "note", secret={"token": "hunter2"})
    assert "hunter2" not in repr(await db.read(lambda tx: tx.all(select(jobs_table))))
    await worker_that_notes(db, ran).drain()
    assert ran[0].secret == {"token": "hunter2"}


@pytest.mark.parametrize("failure", [Retry(), RuntimeError()])
async def test_a_failing_job_backs_off_and_is_given_up(db, clock, failure):
    ran = []
    worker = worker_that_notes(db, ran, failure=failure, attempts=3)
    await db.write(jobs.enqueue, "note")
    await worker.drain()
    assert len(ran) == 1
    for _ in range(4):
        clock.advance(3600)
        await worker.drain()
    assert [job.attempt for job in ran] == [1, 2, 3]


async def test_the_job_of_a_dead_node_comes_round_when_its_lease_ends(db, clock):
    await db.write(jobs.enqueue, "note")
    [abandoned] = await db.write(jobs.claim, "note", 1)
    assert await db.write(jobs.claim, "note", 1) == []
    clock.advance(jobs.LEASE_SECONDS + 1)
    [taken_over] = await db.write(jobs.claim, "note", 1)
    await db.write(jobs.finish, abandoned)
    assert await db.read(lambda tx: tx.scalars(select(jobs_table.c.id))) == [taken_over.id]


async def test_an_owner_gets_no_more_than_their_share_however_early_they_came(db, clock):
    for owner in "aaaaab":
        await db.write(jobs.enqueue, "note", owner=owner)
        clock.advance(1)
    running = await db.write(jobs.claim, "note", 4, 2)
    assert sorted(job.owner for job in running) == ["a", "a", "b"]
    assert await db.write(jobs.claim, "note", 1, 2, running) == []


async def test_an_endless_job_neither_backs_off_nor_is_given_up(db, clock):
    ran = []
    worker = worker_that_notes(db, ran, failure=RuntimeError(), attempts=None)
    await db.write(jobs.enqueue, "note")
    for _ in range(12):
        await worker.drain()
        clock.advance(AFTER_A_FAULT)
    assert len(ran) == 12


async def test_hastening_leaves_a_running_jobs_lease_alone(db, clock):
    await db.write(jobs.enqueue, "note", key="k", due_at=clock.now() + 3600)
    for claimed in (1, 0):
        await db.write(jobs.hasten, "k")
        assert len(await db.write(jobs.claim, "note", 1)) == claimed


async def test_a_job_that_a_stop_cuts_short_is_due_again_at_once(db):
    async def endless(_job):
        started.set()
        await asyncio.Event().wait()

    started, worker = asyncio.Event(), Worker(db)
    worker.handle("note", endless)
    await db.write(jobs.enqueue, "note")
    await worker.start()
    await started.wait()
    await worker.stop(grace=0)
    assert len(await db.write(jobs.claim, "note", 1)) == 1


async def test_a_job_that_is_being_claimed_at_a_stop_is_not_left_leased(db, monkeypatch):
    def slow_claim(*given):
        claiming.set()
        may_go_on.wait()
        return claim(*given)

    claiming, may_go_on, claim, ran = threading.Event(), threading.Event(), jobs.claim, []
    monkeypatch.setattr(jobs, "claim", slow_claim)
    worker = worker_that_notes(db, ran)
    await db.write(jobs.enqueue, "note")
    await worker.start()
    await asyncio.to_thread(claiming.wait)
    stopping = asyncio.create_task(worker.stop())
    await asyncio.sleep(0)
    may_go_on.set()
    await stopping
    assert len(ran) == 1


async def test_jobs_are_hastened_by_the_start_of_their_key(db, clock):
    ours, other = new_id(), new_id()
    for under in (ours, ours, other):
        key, later = f"note/{under}/{new_id()}", clock.now() + 3600
        await db.write(jobs.enqueue, "note", {"under": under}, key=key, due_at=later)
    await db.write(jobs.hasten_below, f"note/{ours}")
    assert [job.payload["under"] for job in await db.write(jobs.claim, "note", 3)] == [ours] * 2


class Endless:
    """A worker with one job that runs until it is told to end."""

    def __init__(self, db):
        self.started, self.may_end, self.stopped = (asyncio.Event() for _ in range(3))
        self.worker = Worker(db)
        self.worker.handle("note", self.run)

    async def run(self, _job):
        self.started.set()
        try:
            await self.may_end.wait()
        except asyncio.CancelledError:
            self.stopped.set()
            raise


@pytest.fixture
async def endless(db, monkeypatch, request):
    monkeypatch.setattr(jobs, "LEASE_SECONDS", request.param)
    await db.write(jobs.enqueue, "note", key="k")
    running = Endless(db)
    await running.worker._claim_due()
    await running.started.wait()
    yield running
    await running.worker.stop(grace=0)


@pytest.mark.parametrize("endless", [6], indirect=True)
async def test_a_handler_is_stopped_when_another_node_has_taken_its_job(db, clock, endless):
    clock.advance(jobs.LEASE_SECONDS + 1)
    [taken_over] = await db.write(jobs.claim, "note", 1)
    await asyncio.wait_for(endless.stopped.wait(), 4)  # before its own lease would run out
    await endless.worker.stop()
    assert await db.read(jobs.is_held, taken_over)


@pytest.mark.parametrize("endless", [1], indirect=True)
async def test_a_handler_is_stopped_when_its_lease_cannot_be_extended(db, endless, monkeypatch):
    async def away(*_):
        raise Unavailable("away")

    monkeypatch.setattr(db, "write", away)
    await asyncio.wait_for(endless.stopped.wait(), 10)


@pytest.mark.parametrize("endless", [3], indirect=True)
async def test_a_handler_outlasts_its_first_lease(db, endless):
    await asyncio.sleep(jobs.LEASE_SECONDS * 1.2)
    assert await db.write(jobs.claim, "note", 1) == []
    endless.may_end.set()
    await endless.worker.drain()
    assert not endless.stopped.is_set()
    assert await db.read(lambda tx: tx.all(select(jobs_table))) == []
