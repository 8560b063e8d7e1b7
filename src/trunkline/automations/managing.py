"""Create, edit, pause, run, stop and delete a person's own tasks, for both pages and REST."""

from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import func, select

from trunkline.assistant import mentions
from trunkline.assistant.events import checked_message
from trunkline.automations import events, runs, schedules, tasks, webhooks
from trunkline.automations.events import Event
from trunkline.automations.runs import Run, RunState, Trigger
from trunkline.automations.schedules import Schedule
from trunkline.automations.tables import event_rows, run_rows, task_rows
from trunkline.automations.tasks import Task
from trunkline.connections import connections
from trunkline.connectors import Connector, connectors
from trunkline.errors import NotFound, Problem
from trunkline.identity import Person
from trunkline.identity.names import clean_name
from trunkline.policy import Surface
from trunkline.store import Tx, new_id

MOST_TASKS = 200


class Draft(msgspec.Struct, frozen=True, kw_only=True):
    """A task as its owner entered it. It has either a `schedule` or `on_event`, a connector id."""

    name: str
    prompt: str
    schedule: Schedule | None = None
    on_event: str | None = None
    to_chat: bool = False
    webhook_url: str | None = None  # None for no webhook; empty keeps the saved address


class Saved(NamedTuple):
    task: Task
    signing_secret: str | None  # set only for a new webhook, and shown only once


def event_sources(tx: Tx, person: Person) -> list[Connector]:
    """Return the connectors whose events this person's tasks may trigger on."""
    return [connector for connector in _granted(tx, person) if Surface.TASK in connector.surfaces]


def events_shown(tx: Tx, person: Person, run: Run) -> list[Event]:
    """Return the events of a run, except those of a connector that the person has since lost."""
    granted = {connector.id for connector in _granted(tx, person)}
    return [event for event in runs.events_of(tx, run) if event.connector_id in granted]


def own_webhook(tx: Tx, person: Person, task_id: str) -> webhooks.Webhook:
    if webhook := webhooks.of_task(tx, tasks.own(tx, person.id, task_id).id):
        return webhook
    raise NotFound("This task has no webhook.")


def add(tx: Tx, person: Person, draft: Draft) -> Saved:
    tx.lock(f"tasks:{person.id}")
    if tx.scalar(select(func.count()).where(task_rows.c.person_id == person.id)) >= MOST_TASKS:
        raise Problem(f"One person can have {MOST_TASKS} tasks. Delete one first.")
    task_id = new_id()
    new = {"id": task_id, "person_id": person.id, "paused": False, "created_at": tx.now}
    tx.insert(
        task_rows, [new | {"connectors_used": []} | _checked(tx, person, task_id, draft, None)]
    )
    task = tasks.own(tx, person.id, task_id)
    _record_dependencies(tx, person, task)
    runs.schedule_next(tx, task, tx.now)
    return _with_webhook(tx, person, task_id, draft)


def edit(tx: Tx, person: Person, task_id: str, draft: Draft) -> Saved:
    before = _lock_own(tx, person, task_id)
    tasks.update(tx, before, **_checked(tx, person, task_id, draft, before))
    task = tasks.own(tx, person.id, task_id)
    if task.prompt != before.prompt:
        task = replace(task, connectors_used=(), tools_used=())
    _record_dependencies(tx, person, task)
    if task.schedule != before.schedule:
        runs.schedule_next(tx, task, tx.now)
    if task.on_event != before.on_event:
        runs.drop_waiting_events(tx, task)
    return _with_webhook(tx, person, task_id, draft)


def set_paused(tx: Tx, person: Person, task_id: str, paused: bool) -> None:
    """Pause or resume a task.

    A run that is under way or that the owner started still finishes, and waiting events are kept.
    Events that arrive during the pause are not queued for it.
    """
    task = _lock_own(tx, person, task_id)
    if task.paused == paused:
        return
    tasks.update(tx, task, paused=paused)
    runs.schedule_next(tx, replace(task, paused=paused), tx.now)
    if paused:
        queued = run_rows.delete().filter_by(task_id=task.id, state=RunState.QUEUED)
        tx.execute(queued.where(run_rows.c.cause != Trigger.MANUAL))
    elif runs.has_waiting_events(tx, task):
        runs.request(tx, task, Trigger.EVENT, tx.now)


def run_now(tx: Tx, person: Person, task_id: str, *, again: int | None = None) -> int:
    """Queue a run with the events of run `again`, or else the latest event. Return its number."""
    task = _lock_own(tx, person, task_id)
    repeated = tuple(event.id for event in _events_to_repeat(tx, person, task, again))
    run = runs.get(tx, task, runs.request(tx, task, Trigger.MANUAL, tx.now))
    if run.repeated_events not in ((), repeated):
        raise Problem("A run that you started on other events is waiting. Let it run, or stop it.")
    runs.update(tx, run.number, repeated_events=repeated)
    return run.number


def stop_run(tx: Tx, person: Person, task_id: str, number: int) -> None:
    """Stop a run that waits or is under way. One that has ended is left as it is."""
    task = _lock_own(tx, person, task_id)
    if (run := runs.get(tx, task, number)).is_open:
        runs.stop(tx, task, run)


def delete(tx: Tx, person: Person, task_id: str) -> None:
    task = _lock_own(tx, person, task_id)
    runs.unschedule(tx, task)
    tx.execute(task_rows.delete().filter_by(id=task.id))


def _events_to_repeat(tx: Tx, person: Person, task: Task, again: int | None) -> list[Event]:
    """Return the past events for a manual run. Raise if the run needs events and none exist."""
    if again is not None:
        run = runs.get(tx, task, again)
        given = runs.events_of(tx, run)
        if not given and (task.on_event or run.cause is Trigger.EVENT or run.repeated_events):
            raise Problem("No event of this run is kept, so it cannot be run again.")
    elif task.on_event and not runs.has_waiting_events(tx, task):
        visible = event_rows.c.person_id.is_(None) | (event_rows.c.person_id == person.id)
        given = events.where(tx, event_rows.c.connector_id == task.on_event, visible, limit=1)
    else:
        return []
    sources = {event.connector_id for event in given} or {task.on_event} - {None}
    if not sources <= {connector.id for connector in event_sources(tx, person)}:
        raise Problem("You no longer have the events' connector, or it does not run in tasks.")
    if task.on_event and not given:
        raise Problem("There is no event to run it on yet. Have the service send one first.")
    return given


def _granted(tx: Tx, person: Person) -> list[Connector]:
    return [c for c in connectors.by_id(tx).values() if c.granted_to(person)]


def _record_dependencies(tx: Tx, person: Person, task: Task) -> None:
    """Store the connectors and tools that the task depends on, which each run then checks.

    Saving drops any connector that the owner no longer has, and any tool that the last run could
    not use. That is how the owner tells a task to go on without them.
    """
    granted, connected = _granted(tx, person), connections.of_person(tx, person.id)
    wanted = {*task.connectors_used, *mentions.mentioned(granted, task.prompt)}
    wanted.update(mentions.in_words([c for c in granted if c.id in connected], task.prompt))
    kept = sorted(c.id for c in granted if c.id in wanted)
    ended = (run_rows.c.task_id == task.id) & run_rows.c.state.not_in(runs.OPEN)
    missed = {(n.connector, n.tool) for r in runs.where(tx, ended, limit=1) for n in r.result.needs}
    tools = [
        use
        for use in task.tools_used
        if use.connector in kept and not missed & {(use.connector, use.tool), (use.connector, None)}
    ]
    tasks.update(tx, task, connectors_used=kept, tools_used=tools)


def _lock_own(tx: Tx, person: Person, task_id: str) -> Task:
    tasks.locked(tx, task_rows.c.id == task_id, task_rows.c.person_id == person.id)
    return tasks.own(tx, person.id, task_id)


def _checked(
    tx: Tx, person: Person, task_id: str, draft: Draft, before: Task | None
) -> dict[str, Any]:
    """Validate a draft, and return the column values to store."""
    name, on_event = clean_name(draft.name), (draft.on_event or "").strip().lower() or None
    try:
        prompt = checked_message(draft.prompt)
    except Problem as problem:
        message = problem.message if draft.prompt.strip() else "Say what the task should do."
        raise Problem(message, field="prompt") from None
    if (draft.schedule is None) == (on_event is None):
        raise Problem("Choose either a schedule or a connector's events.", field="on_event")
    listens_to = before.on_event if before else None
    zone = before.schedule.time_zone if before and before.schedule else person.zone.key
    is_new_source = on_event not in (None, listens_to)
    if is_new_source and on_event not in {each.id for each in event_sources(tx, person)}:
        raise Problem("You have no such connector, or it does not run in tasks.", field="on_event")
    return {
        "name": name,
        "prompt": tx.vault.seal(task_rows.c.prompt, task_id, prompt),
        "schedule": draft.schedule and schedules.checked(draft.schedule, tx.now, zone),
        "on_event": on_event,
        "to_chat": draft.to_chat,
    }


def _with_webhook(tx: Tx, person: Person, task_id: str, draft: Draft) -> Saved:
    secret = None
    if draft.webhook_url is not None:
        secret = webhooks.set_for_task(tx, person, task_id, draft.webhook_url)
    elif webhook := webhooks.of_task(tx, task_id):
        webhooks.delete(tx, webhook)
    return Saved(tasks.own(tx, person.id, task_id), secret)
