"""Queue and store a task's runs, and trigger them from due times and events.

A task has at most one running and one queued run, and only the earlier of the two has a job. A
schedule is a single job that is due at its next time, so idle schedules cost nothing.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum, auto
from itertools import islice, takewhile
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, select

from trunkline import settings
from trunkline.automations import events, tasks
from trunkline.automations.events import Event
from trunkline.automations.tables import event_rows, run_rows, task_events, task_rows
from trunkline.automations.tasks import Task
from trunkline.connectors import connectors
from trunkline.errors import NotFound
from trunkline.identity import accounts
from trunkline.store import Tx, as_struct, jobs
from trunkline.store.jobs import Job

RUN = "task.run"
KEPT = 200
MOST_EVENTS = 20
PACE_SECONDS = 1.0  # between event runs, so that quick failures do not burn through events


DUE = "task.due"
MOST_COUNTED = 1000


class Trigger(StrEnum):
    SCHEDULE = auto()
    EVENT = auto()
    MANUAL = auto()


class RunState(StrEnum):
    QUEUED = auto()
    RUNNING = auto()
    DONE = auto()
    NEEDS_YOU = auto()
    FAILED = auto()
    STOPPED = auto()


OPEN = (RunState.QUEUED, RunState.RUNNING)


class Need(Struct, frozen=True):
    """Something that a person must fix before the task can work, with a link to where.

    `connector` and `tool` are set if the need can be checked again without a run.
    """

    message: str
    url: str | None
    action: str
    connector: str | None = None
    tool: str | None = None


class Step(Struct, frozen=True):
    connector: str
    connector_name: str
    title: str
    outcome: str


class Result(Struct, frozen=True, kw_only=True):
    text: str = ""  # Markdown, from the model
    error: str | None = None
    needs: tuple[Need, ...] = ()
    steps: tuple[Step, ...] = ()
    sources: tuple[str, ...] = ()  # the connectors whose content may be in the text


class Run(Struct, frozen=True, kw_only=True):
    number: int
    task_id: str
    cause: Trigger
    state: RunState
    attempt: int
    due_at: float
    merged: int  # how many later scheduled times were merged into this run
    repeated_events: tuple[str, ...]  # the ids of past events that a manual run repeats
    started_at: float | None
    ended_at: float | None
    result: Result

    @property
    def is_open(self) -> bool:
        return self.state in OPEN

    @property
    def phase(self) -> str:
        """Its state, or "retrying" between an attempt that failed and the next."""
        return "retrying" if self.is_open and self.result.error else self.state


def where(
    tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None, offset: int | None = None
) -> list[Run]:
    """Return the matching runs, newest first."""
    query = select(run_rows).where(*conditions).order_by(run_rows.c.number.desc())
    return [_run(tx, row) for row in tx.all(query.limit(limit).offset(offset))]


def recent(tx: Tx, task: Task, limit: int = 20, offset: int = 0) -> list[Run]:
    return where(tx, run_rows.c.task_id == task.id, limit=limit, offset=offset)


def get(tx: Tx, task: Task, number: int) -> Run:
    if 0 < number < 2**63:
        for run in where(tx, run_rows.c.task_id == task.id, run_rows.c.number == number):
            return run
    raise NotFound(f"There is no such run. A task keeps its last {KEPT}.")


def last_ended(tx: Tx, person_id: str) -> dict[str, Run]:
    """Return the latest finished run of each of the person's tasks, by task id."""
    return {run.task_id: run for run in where(tx, _is_last_ended(person_id))}


def in_trouble(tx: Tx, person_id: str) -> list[Run]:
    """Return the latest runs that failed or need the person, of tasks that are not paused."""
    going = run_rows.c.task_id.in_(
        select(task_rows.c.id).filter_by(person_id=person_id, paused=False)
    )
    troubled = run_rows.c.state.in_((RunState.NEEDS_YOU, RunState.FAILED))
    return where(tx, _is_last_ended(person_id), troubled, going)


def events_of(tx: Tx, run: Run) -> list[Event]:
    """Return the events that a run was given, oldest first."""
    given = select(task_events.c.event_id).filter_by(task_id=run.task_id, run=run.number)
    return events.where(tx, event_rows.c.id.in_(run.repeated_events or given))[::-1]


def request(tx: Tx, task: Task, cause: Trigger, due_at: float, missed: int = 0) -> int:
    """Queue a run, or reuse the queued run, and return its number.

    The caller must hold the task's lock. `missed` counts further scheduled times that have passed.
    """
    open_runs = _open(tx, task)
    if number := open_runs.get(RunState.QUEUED):
        if cause is Trigger.SCHEDULE:
            update(tx, number, merged=run_rows.c.merged + 1 + missed)
        elif cause is Trigger.MANUAL:
            update(tx, number, cause=cause)  # pausing the task keeps manual runs queued
        return number
    values = {"task_id": task.id, "cause": cause, "due_at": due_at, "merged": missed}
    queued = run_rows.insert().values(**values, state=RunState.QUEUED, attempt=0)
    added: int = tx.scalar(queued.returning(run_rows.c.number))
    if not open_runs:
        _enqueue(tx, task, added, max(due_at, tx.now))
    return added


def busy_tasks(tx: Tx, task_ids: list[str]) -> set[str]:
    """Return those of these tasks that have a run waiting or under way."""
    query = select(run_rows.c.task_id).where(
        run_rows.c.task_id.in_(task_ids), run_rows.c.state.in_(OPEN)
    )
    return set(tx.scalars(query))


def take_events(tx: Tx, task: Task, run: Run, room: int) -> None:
    """Give the run the oldest waiting events: at least one, and more while they fit in `room`."""
    if run.repeated_events:
        return
    waiting = select(event_rows.c.id, event_rows.c.size).join(task_events).where(_waiting(task))
    taken: list[str] = []
    for event_id, size in tx.all(waiting.order_by(task_events.c.received_at).limit(MOST_EVENTS)):
        if (room := room - size) < 0 and taken:
            break
        taken.append(event_id)
    given = task_events.update().filter_by(task_id=task.id)
    tx.execute(given.where(task_events.c.event_id.in_(taken)).values(run=run.number))


def has_waiting_events(tx: Tx, task: Task) -> bool:
    return tx.first(select(task_events.c.event_id).where(_waiting(task)).limit(1)) is not None


def drop_waiting_events(tx: Tx, task: Task) -> None:
    tx.execute(task_events.delete().where(_waiting(task)))


def end(tx: Tx, task: Task, run: Run, state: RunState, result: Result) -> None:
    """Store how a run ended, queue the next run if work is waiting, and prune old runs."""
    update(tx, run.number, state=state, ended_at=tx.now, result=result)
    if queued := _open(tx, task).get(RunState.QUEUED):
        _enqueue(tx, task, queued, tx.now)
    elif not task.paused and has_waiting_events(tx, task):
        request(tx, task, Trigger.EVENT, max((run.started_at or 0) + PACE_SECONDS, tx.now))
    numbers = (
        select(run_rows.c.number).filter_by(task_id=task.id).order_by(run_rows.c.number.desc())
    )
    tx.execute(run_rows.delete().where(run_rows.c.number.in_(numbers.offset(KEPT))))


def stop(tx: Tx, task: Task, run: Run) -> None:
    """End an open run now. The node that is working on it, if any, notices within a second."""
    # Consume the waiting events, or they would start another run at once.
    if run.state is RunState.QUEUED:
        take_events(tx, task, run, settings.read(tx).longest_answer)
    jobs.cancel(tx, _run_key(run.number))
    end(tx, task, run, RunState.STOPPED, Result())


def update(tx: Tx, number: int, /, **values: Any) -> None:
    if "result" in values:
        values["result"] = tx.vault.seal(run_rows.c.result, str(number), values["result"])
    tx.execute(run_rows.update().filter_by(number=number).values(values))


def schedule_next(tx: Tx, task: Task, after: float) -> None:
    """Replace the task's next due time, with none if it is paused or has no schedule."""
    unschedule(tx, task)
    due = next(task.schedule.after(after), None) if task.schedule and not task.paused else None
    tasks.update(tx, task, next_run_at=due)
    if due:
        jobs.enqueue(tx, DUE, {"task_id": task.id, "at": due}, due_at=due, key=_due_key(task, due))


def unschedule(tx: Tx, task: Task) -> None:
    if task.next_run_at:
        jobs.cancel(tx, _due_key(task, task.next_run_at))


def fall_due(tx: Tx, job: Job) -> None:
    """Queue a scheduled run and the next due time in one transaction, so each time runs once."""
    task, due = tasks.lock(tx, job.payload["task_id"]), job.payload["at"]
    if task is None or task.schedule is None or task.next_run_at != due:
        return
    if accounts.get(tx, task.person_id).has_access:
        missed = takewhile(lambda later: later <= tx.now, task.schedule.after(due))
        request(tx, task, Trigger.SCHEDULE, due, len(list(islice(missed, MOST_COUNTED))))
    schedule_next(tx, task, max(due, tx.now))


def trigger_on_events(tx: Tx, received: Sequence[Event]) -> None:
    """Give new events to the listening tasks whose owners may see them, and queue runs."""
    by_source: dict[tuple[str, str | None], list[Event]] = defaultdict(list)
    for event in received:
        by_source[event.connector_id, event.person_id].append(event)
    listening = [
        task_rows.c.on_event.in_({connector for connector, _ in by_source}),
        ~task_rows.c.paused,
    ]
    if None not in (addressees := {person_id for _, person_id in by_source}):
        listening.append(task_rows.c.person_id.in_(addressees))
    listeners = tasks.locked(tx, *listening)
    if not listeners:
        return
    owners = accounts.by_ids(tx, {task.person_id for task in listeners})
    sources = {id_: connectors.get(tx, id_) for id_ in {id_ for id_, _ in by_source}}
    given: list[tuple[Task, Event]] = []
    # A busy task picks up new events when its run ends.
    busy = busy_tasks(tx, [task.id for task in listeners])
    for task in listeners:
        connector = sources[task.on_event or ""]
        theirs = by_source[connector.id, None] + by_source[connector.id, task.person_id]
        if theirs and connector.granted_to(owners[task.person_id]):
            given += [(task, event) for event in theirs]
            if task.id not in busy:
                request(tx, task, Trigger.EVENT, tx.now)
    assign_events(tx, given)


def assign_events(tx: Tx, given: Sequence[tuple[Task, Event]]) -> None:
    rows = [{"task_id": t.id, "event_id": e.id, "received_at": e.received_at} for t, e in given]
    tx.insert(task_events, rows)


def _run_key(number: int) -> str:
    return f"{RUN}/{number}"


def _due_key(task: Task, due: float) -> str:
    return f"{DUE}/{task.id}/{due:.0f}"


def _open(tx: Tx, task: Task) -> dict[str, int]:
    query = select(run_rows.c.state, run_rows.c.number).filter_by(task_id=task.id)
    return dict(tx.all(query.where(run_rows.c.state.in_(OPEN))))


def _is_last_ended(person_id: str) -> ColumnElement[bool]:
    """Match each task's latest finished run, without a scan: open pages poll this every minute."""
    run, task = run_rows.alias(), task_rows.alias()
    ended = select(run.c.number).where(run.c.task_id == task.c.id, run.c.state.not_in(OPEN))
    last = ended.order_by(run.c.number.desc()).limit(1).scalar_subquery()
    return run_rows.c.number.in_(select(last).where(task.c.person_id == person_id))


def _waiting(task: Task) -> ColumnElement[bool]:
    return (task_events.c.task_id == task.id) & task_events.c.run.is_(None)


def _enqueue(tx: Tx, task: Task, number: int, due_at: float) -> None:
    payload = {"task_id": task.id, "run": number}
    jobs.enqueue(tx, RUN, payload, due_at=due_at, key=_run_key(number), owner=task.person_id)


def _run(tx: Tx, row: Any) -> Run:
    result = row.result and tx.vault.open(run_rows.c.result, str(row.number), row.result, Result)
    return as_struct(row, Run, result=result or Result())
