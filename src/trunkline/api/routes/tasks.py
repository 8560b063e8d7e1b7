"""Routes for a member's tasks and their runs."""

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routes.webhooks import ReceivedEvent
from trunkline.api.routing import Router
from trunkline.api.schemas import Body, Page, Paging, showing, shown
from trunkline.automations import managing, runs, schedules, tasks, webhooks
from trunkline.automations.schedules import Schedule
from trunkline.store import Tx

route = Router("Tasks", {"/me/tasks": Audience.MEMBER})
previews = Router("Tasks", {"/me/schedule-preview": Audience.MEMBER})


class TaskDraft(Body, frozen=True):
    """`on_event` is a connector's id. Left out, `webhook_url` is kept, and null removes it.

    A schedule with no `time_zone` keeps the task's, or takes its owner's.
    """

    name: str
    prompt: str
    schedule: Schedule | None = None
    on_event: str | None = None
    to_chat: bool = False
    webhook_url: str | UnsetType | None = UNSET


class Task(Struct):
    id: str
    name: str
    prompt: str
    schedule: Schedule | None
    on_event: str | None
    to_chat: bool
    paused: bool
    next_run_at: float | None
    webhook_origin: str | None


class SavedTask(Struct):
    """The secret of a new webhook is shown this once."""

    task: Task
    signing_secret: str | None


class Pause(Body, frozen=True):
    paused: bool


class RunRequest(Body, frozen=True):
    """`again` is the number of an earlier run, whose events the new run is given."""

    again: Annotated[int, Meta(ge=1, lt=10**9)] | None = None


class TaskRun(Struct):
    number: int
    cause: runs.Trigger
    state: runs.RunState
    due_at: float
    started_at: float | None
    ended_at: float | None
    result: runs.Result


class Preview(Struct):
    """`schedule` is as it would be saved."""

    schedule: Schedule
    words: str
    next_runs: list[float]


@previews("POST")
async def preview(by: AsPerson, body: Schedule) -> Preview:
    """A schedule in words, and when it would next fall due. Nothing is saved."""
    now = by.core.clock.now()
    schedule = schedules.checked(body, now, by.person.zone.key)
    return Preview(schedule, schedule.words, [due.timestamp() for due in schedule.upcoming(now)])


@route("GET")
async def listed(by: AsPerson, paging: Paging) -> Page[Task]:
    """Your tasks."""
    return await by.db.read(
        lambda tx: paging.of_all(tasks.of_person(tx, by.person.id), lambda own: _shown(tx, own))
    )


@route("POST")
async def add(by: AsPerson, body: TaskDraft) -> SavedTask:
    """Add a task, which runs read-only on a schedule or on events."""
    draft = _draft(body, has_webhook=False)
    return await by.db.write(lambda tx: _saved(tx, managing.add(tx, by.person, draft)))


@route("GET", "/{id}")
async def one(by: AsPerson, id: str) -> Task:
    """One task."""
    return await by.db.read(lambda tx: _shown(tx, tasks.own(tx, by.person.id, id)))


@route("PUT", "/{id}")
async def edit(by: AsPerson, id: str, body: TaskDraft) -> SavedTask:
    """Replace a task's settings."""

    def save(tx: Tx) -> SavedTask:
        draft = _draft(body, has_webhook=webhooks.of_task(tx, id) is not None)
        return _saved(tx, managing.edit(tx, by.person, id, draft))

    return await by.db.write(save)


@route("PATCH", "/{id}")
async def pause(by: AsPerson, id: str, body: Pause) -> Task:
    """Pause a task, or let it go on."""
    await by.db.write(managing.set_paused, by.person, id, body.paused)
    return await one(by, id)


@route("DELETE", "/{id}")
async def delete(by: AsPerson, id: str) -> None:
    """Delete a task and its results."""
    await by.db.write(managing.delete, by.person, id)


@route("GET", "/{id}/runs")
async def recent(by: AsPerson, id: str, paging: Paging) -> Page[TaskRun]:
    """A task's runs with their results, newest first."""
    own = await by.db.read(tasks.own, by.person.id, id)
    rows = await by.db.read(runs.recent, own, paging.wanted, paging.offset)
    return paging.of_wanted(rows, showing(TaskRun))


@route("POST", "/{id}/runs")
async def run_now(by: AsPerson, id: str, body: RunRequest) -> TaskRun:
    """Queue a run now."""
    number = await by.db.write(managing.run_now, by.person, id, again=body.again)
    return await run(by, id, number)


@route("GET", "/{id}/runs/{number}")
async def run(by: AsPerson, id: str, number: int) -> TaskRun:
    """One run, with its result."""
    own = await by.db.read(tasks.own, by.person.id, id)
    return shown(TaskRun, await by.db.read(runs.get, own, number))


@route("POST", "/{id}/runs/{number}/stop")
async def stop_run(by: AsPerson, id: str, number: int) -> TaskRun:
    """Stop a run that waits or is under way."""
    await by.db.write(managing.stop_run, by.person, id, number)
    return await run(by, id, number)


@route("GET", "/{id}/runs/{number}/events")
async def run_events(by: AsPerson, id: str, number: int, paging: Paging) -> Page[ReceivedEvent]:
    """The events that a run was given, oldest first. Their content is external data."""
    own = await by.db.read(tasks.own, by.person.id, id)
    run = await by.db.read(runs.get, own, number)
    visible = await by.db.read(managing.events_shown, by.person, run)
    return paging.of_all(visible, showing(ReceivedEvent))


def _draft(body: TaskDraft, *, has_webhook: bool) -> managing.Draft:
    kept = "" if has_webhook else None
    url = kept if body.webhook_url is UNSET else body.webhook_url
    return shown(managing.Draft, body, webhook_url=url)


def _saved(tx: Tx, saved: managing.Saved) -> SavedTask:
    return SavedTask(_shown(tx, saved.task), saved.signing_secret)


def _shown(tx: Tx, own: tasks.Task) -> Task:
    webhook = webhooks.of_task(tx, own.id)
    return shown(Task, own, webhook_origin=webhook and webhook.origin)
