"""The queue for background jobs, and the worker that runs them.

A job is enqueued in the transaction that needs it. It runs at least once, on one node at a time,
under a lease. Its handler is cancelled if the lease is lost or cannot be extended.
"""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from time import monotonic
from typing import Any

from sqlalchemy import ColumnElement, Executable, func, select

from trunkline.clock import HOUR
from trunkline.errors import Problem, Unavailable
from trunkline.store.database import Database, Tx
from trunkline.store.schema import new_id
from trunkline.store.tables import jobs

LEASE_SECONDS = 60.0


log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
LONGEST_BACKOFF = 6 * HOUR
AFTER_A_FAULT = 10.0
CLOCK_STEP = 5.0  # the clock has been set back if it falls this far behind a monotonic one


@dataclass(frozen=True)
class Job:
    id: str
    kind: str
    payload: dict[str, Any]
    secret: Any
    attempt: int  # counted from 1
    owner: str | None
    lease: str


class Retry(Exception):
    """Raised by a handler for an expected failure, to run again after `seconds` or a back-off."""

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = seconds


def enqueue(
    tx: Tx,
    kind: str,
    payload: dict[str, Any] | None = None,
    *,
    secret: object = None,
    due_at: float | None = None,
    key: str | None = None,
    owner: str | None = None,
) -> bool:
    """Add a job, unless one with this `key` is waiting or running. `secret` is stored sealed."""
    job_id = new_id()
    tx.queued_jobs = True
    return tx.insert_new(
        jobs,
        id=job_id,
        kind=kind,
        key=key,
        owner=owner,
        payload=payload or {},
        secret=None if secret is None else tx.vault.seal(jobs.c.secret, job_id, secret),
        due_at=tx.now if due_at is None else due_at,
        attempts=0,
    )


def enqueue_all(tx: Tx, kind: str, added: Sequence[Mapping[str, Any]]) -> None:
    """Add many jobs in one statement. Each gives a `payload`, and may give a `key` and `owner`."""
    usual = {"kind": kind, "key": None, "owner": None, "due_at": tx.now, "attempts": 0}
    tx.queued_jobs |= bool(tx.insert_all_new(jobs, [{"id": new_id(), **usual, **j} for j in added]))


def hasten(tx: Tx, key: str) -> None:
    """Make a job due now, if it is scheduled for later and has never been claimed."""
    _hasten(tx, jobs.c.key == key)


def hasten_below(tx: Tx, stem: str) -> None:
    """Apply `hasten` to every job whose key has the form `<stem>/<id>`."""
    _hasten(tx, jobs.c.key.between(f"{stem}/0", f"{stem}/z"))  # LIKE would use no index


def cancel(tx: Tx, key: str) -> None:
    tx.execute(jobs.delete().where(jobs.c.key == key))


def due_kinds(tx: Tx, kinds: list[str]) -> list[str]:
    """Return the kinds that have a due job, at the cost of one index probe for each kind."""
    times = tx.first(_earliest(tuple(kinds)))
    return [kind for kind, at in zip(kinds, times, strict=True) if at is not None and at <= tx.now]


def claim(
    tx: Tx, kind: str, most: int, share: int | None = None, running: Iterable[Job] = ()
) -> list[Job]:
    """Lease due jobs, oldest first. No owner gets more than `share`, counting those `running`."""
    return _lease(tx, kind, _choose(tx, kind, most, share, running))


def _lease(tx: Tx, kind: str, ids: list[str]) -> list[Job]:
    """Lease those of these jobs that are still due. Postpone any that cannot be decrypted."""
    leased = jobs.update().where(jobs.c.id.in_(ids), jobs.c.due_at <= tx.now)
    leased = leased.values(
        due_at=tx.now + LEASE_SECONDS, attempts=jobs.c.attempts + 1, lease=new_id()
    )
    claimed = []
    for row in tx.all(leased.returning(jobs)):
        job = Job(row.id, kind, row.payload, None, row.attempts, row.owner, row.lease)
        try:
            secret = row.secret and tx.vault.open(jobs.c.secret, row.id, row.secret, object)
        except Problem:  # keep the job: the right secret key may be supplied later
            log.error("Job %s (%s) cannot be decrypted, and is put off", kind, row.id)
            postpone(tx, job, backoff(job.attempt))
        else:
            claimed.append(replace(job, secret=secret))
    return claimed


def _follow_clock(tx: Tx, kinds: list[str], step: float) -> None:
    """Bring jobs forward after the clock was set back, so that each waits as long as was meant."""
    later = jobs.update().where(jobs.c.due_at > tx.now)
    waiting = later.where(jobs.c.kind.in_(kinds), jobs.c.lease.is_(None))
    tx.execute(waiting.values(due_at=jobs.c.due_at - step))
    lease_ends = tx.now + LEASE_SECONDS
    leased = later.where(jobs.c.lease.is_not(None), jobs.c.due_at > lease_ends)
    tx.execute(leased.values(due_at=lease_ends))


def _schedule(tx: Tx, kind: str, period: float) -> None:
    """Queue a periodic job. If a wrong clock scheduled it too far ahead, make it due now."""
    enqueue(tx, kind, key=kind)
    too_late = jobs.c.due_at > tx.now + max(period, LEASE_SECONDS) + CLOCK_STEP
    tx.execute(jobs.update().where(jobs.c.key == kind, too_late).values(due_at=tx.now))


def is_held(tx: Tx, job: Job) -> bool:
    return tx.first(select(jobs.c.id).where(_still_held(job))) is not None


def extend_lease(tx: Tx, job: Job) -> bool:
    """Extend the lease on a running job. Return False if it is cancelled or claimed elsewhere."""
    held = jobs.update().where(_still_held(job))
    return bool(tx.execute(held.values(due_at=tx.now + LEASE_SECONDS)).rowcount)


def postpone(tx: Tx, job: Job, seconds: float) -> None:
    """Give up the lease, and let the job fall due again after `seconds`."""
    tx.execute(jobs.update().where(_still_held(job)).values(due_at=tx.now + seconds, lease=None))


def finish(tx: Tx, job: Job) -> None:
    tx.execute(jobs.delete().where(_still_held(job)))


def backoff(attempt: int) -> float:
    return min(5.0 * 3.0 ** min(attempt - 1, 10), LONGEST_BACKOFF)


@dataclass
class _Kind:
    handler: Callable[[Job], Awaitable[object]]
    attempts: int | None
    concurrency: int
    share: int | None = None
    period: float | None = None
    by_calendar: bool = False
    running: dict[asyncio.Task[None], Job] = field(default_factory=dict)


class Worker:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._kinds: dict[str, _Kind] = {}
        self._polling: asyncio.Task[None] | None = None
        self._clock_lead = db.clock.now() - monotonic()

    def handle(
        self,
        kind: str,
        handler: Callable[[Job], Awaitable[object]],
        *,
        attempts: int | None = 10,
        concurrency: int = 8,
        share: int | None = None,
        by_calendar: bool = False,
    ) -> None:
        """Register the handler for a kind of job.

        With `attempts=None` a job is retried for ever, without backoff. `concurrency` is per kind,
        so that slow jobs of one kind do not delay other kinds. One owner's jobs take at most
        `share` of those slots. Jobs `by_calendar` are due at a time of day, so they are not
        rescheduled when the clock is set back.
        """
        self._kinds[kind] = _Kind(handler, attempts, concurrency, share, by_calendar=by_calendar)

    def every(self, seconds: float, kind: str, run: Callable[[], Awaitable[object]]) -> None:
        """Register a periodic job, which runs on one of the nodes with `seconds` between runs."""
        self._kinds[kind] = _Kind(lambda _job: run(), None, 1, period=seconds)

    async def start(self) -> None:
        for name, kind in self._kinds.items():
            if kind.period:
                await self._db.write(_schedule, name, kind.period)
        self._polling = asyncio.create_task(self._poll())

    async def drain(self) -> None:
        """Run jobs until none is due or running."""
        # A job that ends during the claim may have queued another, so check for running jobs both
        # before and after the claim.
        while any([self._running(), await self._claim_due(), self._running()]):
            if running := self._running():
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)

    async def stop(self, grace: float = 5.0) -> None:
        if polling := self._polling:
            # Wait for the polling task instead of cancelling it: a claim in progress would still
            # commit, and lease jobs that nobody runs.
            self._polling = None
            self._db.jobs_queued.set()
            await asyncio.wait([polling])
        if running := self._running():
            await asyncio.wait(running, timeout=grace)
            cut_short = [job for kind in self._kinds.values() for job in kind.running.values()]
            for task in running:
                task.cancel()
            await asyncio.wait(running)
            with contextlib.suppress(Unavailable):
                for job in cut_short:  # so that the next node need not wait out the lease
                    await self._db.write(postpone, job, 0)

    def _running(self) -> list[asyncio.Task[None]]:
        return [task for kind in self._kinds.values() for task in kind.running if not task.done()]

    async def _poll(self) -> None:
        while self._polling:
            self._db.jobs_queued.clear()
            try:
                await self._claim_due()
            except Unavailable:
                pass
            except Exception:
                log.exception("Jobs could not be claimed")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._db.jobs_queued.wait()

    async def _notice_clock_step(self) -> None:
        lead = self._db.clock.now() - monotonic()
        if (step := self._clock_lead - lead) > CLOCK_STEP:
            kinds = [name for name, kind in self._kinds.items() if not kind.by_calendar]
            await self._db.write(_follow_clock, kinds, step)
            log.warning("The clock was set back by %d seconds", step)
        self._clock_lead = lead

    async def _claim(self, name: str, kind: _Kind) -> list[Job]:
        room = max(kind.concurrency - len(kind.running), 0)
        if kind.share is None:
            return await self._db.write(claim, name, room)
        # Looking past one owner's backlog can take a while, so it is done without the write lock.
        ids = await self._db.read(_choose, name, room, kind.share, list(kind.running.values()))
        claimed = await self._db.write(_lease, name, ids) if ids else []
        if len(claimed) < len(ids):  # another node was quicker, and there may be more
            self._db.jobs_queued.set()
        return claimed

    async def _claim_due(self) -> int:
        await self._notice_clock_step()
        free = [name for name, kind in self._kinds.items() if len(kind.running) < kind.concurrency]
        claimed = 0
        for name in await self._db.read(due_kinds, free) if free else ():
            kind = self._kinds[name]
            leased_until = asyncio.get_running_loop().time() + LEASE_SECONDS
            for job in await self._claim(name, kind):
                task = asyncio.create_task(self._run(kind, job, leased_until))
                kind.running[task] = job
                task.add_done_callback(kind.running.pop)
                task.add_done_callback(lambda _: self._db.jobs_queued.set())
                claimed += 1
        return claimed

    async def _run(self, kind: _Kind, job: Job, leased_until: float) -> None:
        try:
            async with asyncio.timeout_at(leased_until) as lease:
                keeping = asyncio.create_task(self._keep_lease(job, lease))
                try:
                    again_in = await self._attempt(kind, job)
                finally:
                    keeping.cancel()
        except TimeoutError:
            log.warning("Job %s was stopped, because this node no longer holds its lease", job.kind)
            return
        # If the database is down, the lease expires and the job runs again.
        with contextlib.suppress(Unavailable):
            if again_in is None:
                await self._db.write(finish, job)
            else:
                await self._db.write(postpone, job, again_in)

    async def _attempt(self, kind: _Kind, job: Job) -> float | None:
        """Run the handler. Return the seconds until the job's next run, or None if it is done."""
        wait = None
        try:
            await kind.handler(job)
            return kind.period
        except Retry as retry:
            wait = retry.seconds
        except Exception:
            log.exception("Job %s failed on attempt %d", job.kind, job.attempt)
        if kind.period:
            return kind.period
        if kind.attempts is None:
            return AFTER_A_FAULT if wait is None else wait
        if job.attempt >= kind.attempts:
            log.error("Job %s was given up after %d attempts", job.kind, job.attempt)
            return None
        return backoff(job.attempt) if wait is None else wait

    async def _keep_lease(self, job: Job, lease: asyncio.Timeout) -> None:
        """Keep extending the job's lease in the database, and move the `lease` timeout to match."""
        while not lease.expired():
            await asyncio.sleep(LEASE_SECONDS / 6)
            asked_at = asyncio.get_running_loop().time()
            with contextlib.suppress(Unavailable):
                is_held = await self._db.write(extend_lease, job)
                if not lease.expired():
                    lease.reschedule(asked_at + LEASE_SECONDS if is_held else asked_at)


def _hasten(tx: Tx, which: ColumnElement[bool]) -> None:
    waiting = jobs.update().where(which, jobs.c.attempts == 0, jobs.c.due_at > tx.now)
    tx.queued_jobs |= bool(tx.execute(waiting.values(due_at=tx.now)).rowcount)


@lru_cache(maxsize=16)  # building it costs ten times as much as running it
def _earliest(kinds: tuple[str, ...]) -> Executable:
    earliest = (select(func.min(jobs.c.due_at)).where(jobs.c.kind == kind) for kind in kinds)
    return select(*(query.scalar_subquery() for query in earliest))


def _choose(tx: Tx, kind: str, most: int, share: int | None, running: Iterable[Job]) -> list[str]:
    held = Counter(job.owner for job in running)
    due = select(jobs.c.id, jobs.c.owner).where(jobs.c.kind == kind, jobs.c.due_at <= tx.now)
    due = due.order_by(jobs.c.due_at).with_for_update(skip_locked=True)
    if share is None:
        return list(tx.scalars(due.limit(most)))
    chosen: list[str] = []
    while len(chosen) < most:
        full = [owner for owner, count in held.items() if owner and count >= share]
        has_room = jobs.c.owner.is_(None) | jobs.c.owner.not_in(full)
        row = tx.first(due.where(jobs.c.id.not_in(chosen), has_room).limit(1))
        if row is None:
            break
        chosen.append(row.id)
        held[row.owner] += 1
    return chosen


def _still_held(job: Job) -> ColumnElement[bool]:
    """Match the job only under this lease, since another node may have claimed it since."""
    return (jobs.c.id == job.id) & (jobs.c.lease == job.lease)
