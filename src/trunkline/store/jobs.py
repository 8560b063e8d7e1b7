"""The one queue for background work. A job is written in the transaction that calls for it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, Executable, func, select

from trunkline.store.schema import new_id
from trunkline.store.tables import jobs
from trunkline.store.transaction import Tx

LEASE_SECONDS = 60.0


@dataclass(frozen=True)
class Job:
    id: str
    kind: str
    payload: dict[str, Any]
    secret: Any
    attempt: int  # counted from 1
    owner: str | None
    lease: str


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
    """Adds a job, unless one with this `key` is waiting or running. `secret` is kept sealed."""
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


def hasten(tx: Tx, key: str) -> None:
    """Makes the job due now, if it waits for a later time and has never been claimed."""
    _hasten(tx, jobs.c.key == key)


def hasten_below(tx: Tx, stem: str) -> None:
    """The same for each job whose key is `stem`, a slash and an id."""
    _hasten(tx, jobs.c.key.between(f"{stem}/0", f"{stem}/z"))  # LIKE would use no index


def cancel(tx: Tx, key: str) -> None:
    tx.execute(jobs.delete().where(jobs.c.key == key))


def due_kinds(tx: Tx, kinds: list[str]) -> list[str]:
    """One index probe per kind, however many jobs wait for a later time."""
    times = tx.first(_earliest(tuple(kinds)))
    return [kind for kind, at in zip(kinds, times, strict=True) if at is not None and at <= tx.now]


def claim(
    tx: Tx, kind: str, most: int, share: int | None = None, running: Iterable[Job] = ()
) -> list[Job]:
    """Oldest first, but no owner gets more than `share`, counting those already `running`."""
    held = Counter(job.owner for job in running)
    leased = jobs.update().where(jobs.c.id.in_(_choose(tx, kind, most, share, held)))
    leased = leased.values(
        due_at=tx.now + LEASE_SECONDS, attempts=jobs.c.attempts + 1, lease=new_id()
    )
    return [
        Job(
            row.id,
            kind,
            row.payload,
            row.secret and tx.vault.open(jobs.c.secret, row.id, row.secret, object),
            row.attempts,
            row.owner,
            row.lease,
        )
        for row in tx.all(leased.returning(jobs))
    ]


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


def _hasten(tx: Tx, which: ColumnElement[bool]) -> None:
    waiting = jobs.update().where(which, jobs.c.attempts == 0, jobs.c.due_at > tx.now)
    tx.queued_jobs |= bool(tx.execute(waiting.values(due_at=tx.now)).rowcount)


@lru_cache(maxsize=16)  # building it costs ten times as much as running it
def _earliest(kinds: tuple[str, ...]) -> Executable:
    earliest = (select(func.min(jobs.c.due_at)).where(jobs.c.kind == kind) for kind in kinds)
    return select(*(query.scalar_subquery() for query in earliest))


def _choose(tx: Tx, kind: str, most: int, share: int | None, held: Counter[Any]) -> list[str]:
    due = select(jobs.c.id, jobs.c.owner).where(jobs.c.kind == kind, jobs.c.due_at <= tx.now)
    due = due.order_by(jobs.c.due_at).with_for_update(skip_locked=True)
    if share is None:
        return list(tx.scalars(due.limit(most)))
    chosen: list[str] = []
    while len(chosen) < most:
        full = [owner for owner, count in held.items() if owner and count >= share]
        row = tx.first(due.where(jobs.c.id.not_in(chosen), jobs.c.owner.not_in(full)).limit(1))
        if row is None:
            break
        chosen.append(row.id)
        held[row.owner] += 1
    return chosen


def _still_held(job: Job) -> ColumnElement[bool]:
    """A node that lost its lease must not touch the job that another node has since claimed."""
    return (jobs.c.id == job.id) & (jobs.c.lease == job.lease)
