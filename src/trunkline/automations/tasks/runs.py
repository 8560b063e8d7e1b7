"""A task's runs. At most one is under way and one waits, and only the first of those has a job."""

from enum import StrEnum, auto
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, select

from trunkline.automations.events import records
from trunkline.automations.events.records import Event
from trunkline.automations.events.tables import events
from trunkline.automations.tasks.tables import runs, task_events, tasks
from trunkline.automations.tasks.task import Task
from trunkline.errors import NotFound
from trunkline.store import Tx, as_struct, jobs

RUN = "task.run"
KEPT = 200
MOST_EVENTS = 20
PACE_SECONDS = 1.0  # or runs that fail at once would spin, using up events as fast as they come


class Trigger(StrEnum):
    SCHEDULE = auto()
    EVENT = auto()
    MANUAL = auto()


class State(StrEnum):
    QUEUED = auto()
    RUNNING = auto()
    DONE = auto()
    NEEDS_YOU = auto()
    FAILED = auto()
    STOPPED = auto()


OPEN = (State.QUEUED, State.RUNNING)


class Need(Struct, frozen=True):
    """Something that only the owner can settle, and where.

    `connector` and `tool` say what it is about, where it can be checked again without a run.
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
    state: State
    attempt: int
    due_at: float
    merged: int  # later due times that it stands for too
    started_at: float | None
    ended_at: float | None
    result: Result

    @property
    def is_open(self) -> bool:
        return self.state in OPEN


def where(
    tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None, offset: int | None = None
) -> list[Run]:
    """Newest first."""
    query = select(runs).where(*conditions).order_by(runs.c.number.desc())
    return [_run(tx, row) for row in tx.all(query.limit(limit).offset(offset))]


def recent(tx: Tx, task: Task, limit: int = 20, offset: int = 0) -> list[Run]:
    return where(tx, runs.c.task_id == task.id, limit=limit, offset=offset)


def get(tx: Tx, task: Task, number: int) -> Run:
    if 0 < number < 2**63:
        for run in where(tx, runs.c.task_id == task.id, runs.c.number == number):
            return run
    raise NotFound(f"There is no such run. A task keeps its last {KEPT}.")


def last_ended(tx: Tx, person_id: str) -> dict[str, Run]:
    """For each of the person's tasks that has run."""
    return {run.task_id: run for run in where(tx, _is_last_ended(person_id))}


def in_trouble(tx: Tx, person_id: str) -> list[Run]:
    """The last runs that failed or needed the person, of their tasks that are not paused."""
    going = runs.c.task_id.in_(select(tasks.c.id).filter_by(person_id=person_id, paused=False))
    troubled = runs.c.state.in_((State.NEEDS_YOU, State.FAILED))
    return where(tx, _is_last_ended(person_id), troubled, going)


def events_of(tx: Tx, run: Run) -> list[Event]:
    """Oldest first."""
    given = select(task_events.c.event_id).filter_by(task_id=run.task_id, run=run.number)
    return records.where(tx, events.c.id.in_(given))[::-1]


def request(tx: Tx, task: Task, cause: Trigger, due_at: float, missed: int = 0) -> int:
    """Queues a run, or joins the one that already waits. Hold the task's lock."""
    open_runs = _open(tx, task)
    if number := open_runs.get(State.QUEUED):
        if cause is Trigger.SCHEDULE:
            update(tx, number, merged=runs.c.merged + 1 + missed)
        return number
    values = {"task_id": task.id, "cause": cause, "due_at": due_at, "merged": missed}
    queued = runs.insert().values(**values, state=State.QUEUED, attempt=0)
    added: int = tx.scalar(queued.returning(runs.c.number))
    if not open_runs:
        _enqueue(tx, task, added, max(due_at, tx.now))
    return added


def busy(tx: Tx, task_ids: list[str]) -> set[str]:
    """Those of these tasks that have a run waiting or under way."""
    query = select(runs.c.task_id).where(runs.c.task_id.in_(task_ids), runs.c.state.in_(OPEN))
    return set(tx.scalars(query))


def take_events(tx: Tx, task: Task, run: Run, room: int) -> None:
    """Gives the run the oldest waiting events: at least one, and more while they fit in `room`."""
    waiting = select(events.c.id, events.c.size).join(task_events).where(_waiting(task))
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


def end(tx: Tx, task: Task, run: Run, state: State, result: Result) -> None:
    """Also starts the next run, if one is called for."""
    update(tx, run.number, state=state, ended_at=tx.now, result=result)
    if queued := _open(tx, task).get(State.QUEUED):
        _enqueue(tx, task, queued, tx.now)
    elif not task.paused and has_waiting_events(tx, task):
        request(tx, task, Trigger.EVENT, max((run.started_at or 0) + PACE_SECONDS, tx.now))
    numbers = select(runs.c.number).filter_by(task_id=task.id).order_by(runs.c.number.desc())
    tx.execute(runs.delete().where(runs.c.number.in_(numbers.offset(KEPT))))


def update(tx: Tx, number: int, /, **values: Any) -> None:
    if "result" in values:
        values["result"] = tx.vault.seal(runs.c.result, str(number), values["result"])
    tx.execute(runs.update().filter_by(number=number).values(values))


def _open(tx: Tx, task: Task) -> dict[str, int]:
    query = select(runs.c.state, runs.c.number).filter_by(task_id=task.id)
    return dict(tx.all(query.where(runs.c.state.in_(OPEN))))


def _is_last_ended(person_id: str) -> ColumnElement[bool]:
    """Looks at each task's newest runs alone, since every open page asks once a minute."""
    run, task = runs.alias(), tasks.alias()
    ended = select(run.c.number).where(run.c.task_id == task.c.id, run.c.state.not_in(OPEN))
    last = ended.order_by(run.c.number.desc()).limit(1).scalar_subquery()
    return runs.c.number.in_(select(last).where(task.c.person_id == person_id))


def _waiting(task: Task) -> ColumnElement[bool]:
    return (task_events.c.task_id == task.id) & task_events.c.run.is_(None)


def _enqueue(tx: Tx, task: Task, number: int, due_at: float) -> None:
    payload = {"task_id": task.id, "run": number}
    jobs.enqueue(tx, RUN, payload, due_at=due_at, key=f"{RUN}/{number}", owner=task.person_id)


def _run(tx: Tx, row: Any) -> Run:
    result = row.result and tx.vault.open(runs.c.result, str(row.number), row.result, Result)
    return as_struct(row, Run, result=result or Result())
