"""What starts a run: a due time, or an event.

A schedule is one job, due at its next time, so any number of them cost nothing until then.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice, takewhile

from trunkline.automations.events.records import Event
from trunkline.automations.tasks import runs
from trunkline.automations.tasks import task as stored
from trunkline.automations.tasks.runs import Trigger
from trunkline.automations.tasks.tables import task_events, tasks
from trunkline.automations.tasks.task import Task
from trunkline.connectors import registry as connectors
from trunkline.identity import accounts
from trunkline.identity.tables import people
from trunkline.store import Tx, jobs
from trunkline.store.jobs import Job

DUE = "task.due"
MOST_COUNTED = 1000


def plan(tx: Tx, task: Task, after: float) -> None:
    """Replaces the task's next due time, with none if it is paused or has no schedule."""
    unplan(tx, task)
    due = next(task.schedule.after(after), None) if task.schedule and not task.paused else None
    stored.update(tx, task, next_run_at=due)
    if due:
        jobs.enqueue(tx, DUE, {"task_id": task.id, "at": due}, due_at=due, key=_key(task, due))


def unplan(tx: Tx, task: Task) -> None:
    if task.next_run_at:
        jobs.cancel(tx, _key(task, task.next_run_at))


def fall_due(tx: Tx, job: Job) -> None:
    """The run and the next due time are written together, so no time starts two runs or none."""
    task, due = stored.lock(tx, job.payload["task_id"]), job.payload["at"]
    if task is None or task.schedule is None or task.next_run_at != due:
        return
    if accounts.get(tx, task.person_id).active:
        missed = takewhile(lambda later: later <= tx.now, task.schedule.after(due))
        runs.request(tx, task, Trigger.SCHEDULE, due, len(list(islice(missed, MOST_COUNTED))))
    plan(tx, task, max(due, tx.now))


def fire(tx: Tx, events: Sequence[Event]) -> None:
    """Hands new events to the tasks of the people who may see them now."""
    by_source: dict[tuple[str, str | None], list[Event]] = defaultdict(list)
    for event in events:
        by_source[event.connector_id, event.person_id].append(event)
    listening = [tasks.c.on_event.in_({connector for connector, _ in by_source}), ~tasks.c.paused]
    if None not in (addressees := {person_id for _, person_id in by_source}):
        listening.append(tasks.c.person_id.in_(addressees))
    listeners = stored.locked(tx, *listening)
    if not listeners:
        return
    owner_ids = people.c.id.in_({task.person_id for task in listeners})
    owners = {person.id: person for person in accounts.where(tx, owner_ids)}
    sources = {id_: connectors.get(tx, id_) for id_ in {id_ for id_, _ in by_source}}
    given: list[tuple[Task, Event]] = []
    busy = runs.busy(tx, [task.id for task in listeners])  # those look for events as a run ends
    for task in listeners:
        connector = sources[task.on_event or ""]
        theirs = by_source[connector.id, None] + by_source[connector.id, task.person_id]
        if theirs and connector.granted_to(owners[task.person_id]):
            given += [(task, event) for event in theirs]
            if task.id not in busy:
                runs.request(tx, task, Trigger.EVENT, tx.now)
    hand_over(tx, given)


def hand_over(tx: Tx, given: Sequence[tuple[Task, Event]]) -> None:
    rows = [{"task_id": t.id, "event_id": e.id, "received_at": e.received_at} for t, e in given]
    tx.insert(task_events, rows)


def _key(task: Task, due: float) -> str:
    return f"{DUE}/{task.id}/{due:.0f}"
