"""Claims due jobs and runs their handlers. A job runs at least once, on one node at a time.

A handler is cancelled when its lease is lost, or runs out because it could not be extended.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from trunkline.clock import HOUR
from trunkline.errors import Unavailable
from trunkline.store import jobs
from trunkline.store.database import Database
from trunkline.store.jobs import Job

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
LONGEST_BACKOFF = 6 * HOUR
AFTER_A_FAULT = 10.0


class Retry(Exception):
    """Raised by a handler for an expected failure, to run again after `seconds` or a back-off."""

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = seconds


def backoff(attempt: int) -> float:
    return min(5.0 * 3.0 ** min(attempt - 1, 10), LONGEST_BACKOFF)


@dataclass
class _Kind:
    handler: Callable[[Job], Awaitable[object]]
    attempts: int | None
    concurrency: int
    share: int | None = None
    period: float | None = None
    running: dict[asyncio.Task[None], Job] = field(default_factory=dict)


class Worker:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._kinds: dict[str, _Kind] = {}
        self._polling: asyncio.Task[None] | None = None

    def handle(
        self,
        kind: str,
        handler: Callable[[Job], Awaitable[object]],
        *,
        attempts: int | None = 10,
        concurrency: int = 8,
        share: int | None = None,
    ) -> None:
        """With `attempts=None` a job is never given up, and does not back off.

        `concurrency` is per kind, so that slow jobs of one kind hold up no other. One owner's jobs
        take at most `share` of it.
        """
        self._kinds[kind] = _Kind(handler, attempts, concurrency, share)

    def every(self, seconds: float, kind: str, chore: Callable[[], Awaitable[object]]) -> None:
        """Runs `chore` on one of the nodes, with `seconds` between runs."""
        self._kinds[kind] = _Kind(lambda _job: chore(), None, 1, period=seconds)

    async def start(self) -> None:
        for name, kind in self._kinds.items():
            if kind.period:
                await self._db.write(jobs.enqueue, name, key=name)
        self._polling = asyncio.create_task(self._poll())

    async def drain(self) -> None:
        """Runs jobs until none is due or running."""
        # A job that ends during the claim may have queued another, so look before it too.
        while any([self._running(), await self._claim_due(), self._running()]):
            if running := self._running():
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)

    async def stop(self, grace: float = 5.0) -> None:
        if polling := self._polling:
            # Not cancelled: a claim under way would still commit, and lease jobs that nobody runs.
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
                    await self._db.write(jobs.postpone, job, 0)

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

    async def _claim_due(self) -> int:
        free = [name for name, kind in self._kinds.items() if len(kind.running) < kind.concurrency]
        claimed = 0
        for name in await self._db.read(jobs.due_kinds, free) if free else ():
            kind = self._kinds[name]
            room = max(kind.concurrency - len(kind.running), 0)
            running = list(kind.running.values())
            leased_until = asyncio.get_running_loop().time() + jobs.LEASE_SECONDS
            for job in await self._db.write(jobs.claim, name, room, kind.share, running):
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
        # Without the database the lease runs out, and the job comes round again.
        with contextlib.suppress(Unavailable):
            if again_in is None:
                await self._db.write(jobs.finish, job)
            else:
                await self._db.write(jobs.postpone, job, again_in)

    async def _attempt(self, kind: _Kind, job: Job) -> float | None:
        """Returns the seconds until the job should run again, if it should."""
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
        """Keep extending the lease in the database, and make `lease` expire when that one ends."""
        while not lease.expired():
            await asyncio.sleep(jobs.LEASE_SECONDS / 6)
            asked_at = asyncio.get_running_loop().time()
            with contextlib.suppress(Unavailable):
                is_held = await self._db.write(jobs.extend_lease, job)
                if not lease.expired():
                    lease.reschedule(asked_at + jobs.LEASE_SECONDS if is_held else asked_at)
