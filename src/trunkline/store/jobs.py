"""The one queue for background work. A job is written in the transaction that calls for it."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, func, select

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


def enqueue(
    tx: Tx,
    kind: str,
    payload: dict[str, Any] | None = None,
    *,
    secret: object = None,
    due_at: float | None = None,
    key: str | None = None,
) -> bool:
    """Adds a job, unless one with this `key` is waiting or running. `secret` is kept sealed."""
    job_id = new_id()
    tx.queued_jobs = True
    return tx.insert_new(
        jobs,
        id=job_id,
        kind=kind,
        key=key,
        payload=payload or {},
        secret=None if secret is None else tx.vault.seal(jobs.c.secret, job_id, secret),
        due_at=tx.now if due_at is None else due_at,
        attempts=0,
    )


def enqueue_all(tx: Tx, kind: str, payloads: dict[str, dict[str, Any]]) -> None:
    """As `enqueue` for each key and its payload, in one statement."""
    tx.queued_jobs = True
    due = {"kind": kind, "due_at": tx.now, "attempts": 0}
    rows = [due | {"id": new_id(), "key": key, "payload": each} for key, each in payloads.items()]
    tx.insert_all_new(jobs, rows)


def cancel(tx: Tx, key: str) -> None:
    tx.execute(jobs.delete().where(jobs.c.key == key))


def due_kinds(tx: Tx, kinds: list[str]) -> list[str]:
    """One index probe per kind, however many jobs wait for a later time."""
    earliest = (select(func.min(jobs.c.due_at)).where(jobs.c.kind == kind) for kind in kinds)
    times = tx.first(select(*(query.scalar_subquery() for query in earliest)))
    return [kind for kind, at in zip(kinds, times, strict=True) if at is not None and at <= tx.now]


def claim(tx: Tx, kind: str, most: int) -> list[Job]:
    due = select(jobs.c.id).where(jobs.c.kind == kind, jobs.c.due_at <= tx.now)
    ids = tx.scalars(due.order_by(jobs.c.due_at).limit(most).with_for_update(skip_locked=True))
    leased = jobs.update().where(jobs.c.id.in_(ids))
    leased = leased.values(due_at=tx.now + LEASE_SECONDS, attempts=jobs.c.attempts + 1)
    return [
        Job(
            row.id,
            kind,
            row.payload,
            row.secret and tx.vault.open(jobs.c.secret, row.id, row.secret, object),
            row.attempts,
        )
        for row in tx.all(leased.returning(jobs))
    ]


def postpone(tx: Tx, job: Job, seconds: float) -> None:
    tx.execute(jobs.update().where(_still_held(job)).values(due_at=tx.now + seconds))


def finish(tx: Tx, job: Job) -> None:
    tx.execute(jobs.delete().where(_still_held(job)))


def _still_held(job: Job) -> ColumnElement[bool]:
    """A node that lost its lease must not touch the job that another node has since claimed."""
    return (jobs.c.id == job.id) & (jobs.c.attempts == job.attempt)
