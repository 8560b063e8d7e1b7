"""A member's tasks and their runs."""

from msgspec import Struct
from msgspec.structs import asdict

from trunkline.api.admission import AsPerson, Audience
from trunkline.api.paging import Page, Paging
from trunkline.api.routing import Router
from trunkline.api.shapes import Body, showing, shown
from trunkline.automations.tasks import managing, runs, task
from trunkline.automations.tasks.schedules import Schedule

route = Router("Tasks", {"/me/tasks": Audience.MEMBER})


class TaskDraft(Body, frozen=True):
    """`on_event` is a connector's id. An empty `webhook_url` keeps the saved one."""

    name: str
    prompt: str
    schedule: Schedule | None = None
    on_event: str | None = None
    to_chat: bool = False
    webhook_url: str | None = None


class Task(Struct):
    id: str
    name: str
    prompt: str
    schedule: Schedule | None
    on_event: str | None
    to_chat: bool
    paused: bool
    next_run_at: float | None


class SavedTask(Struct):
    """The secret of a new webhook is shown this once."""

    task: Task
    signing_secret: str | None


class Pause(Body, frozen=True):
    paused: bool


class TaskRun(Struct):
    number: int
    cause: runs.Cause
    state: runs.State
    due_at: float
    started_at: float | None
    ended_at: float | None
    result: runs.Result


@route("GET")
async def listed(by: AsPerson, paging: Paging) -> Page[Task]:
    """Your tasks."""
    return paging.of_all(await by.db.read(task.of_person, by.person.id), showing(Task))


@route("POST")
async def add(by: AsPerson, body: TaskDraft) -> SavedTask:
    """Add a task, which runs read-only on a schedule or on events."""
    saved = await by.db.write(managing.add, by.person, managing.Draft(**asdict(body)))
    return SavedTask(shown(Task, saved.task), saved.signing_secret)


@route("GET", "/{id}")
async def one(by: AsPerson, id: str) -> Task:
    """One task."""
    return shown(Task, await by.db.read(task.own, by.person.id, id))


@route("PUT", "/{id}")
async def edit(by: AsPerson, id: str, body: TaskDraft) -> SavedTask:
    """Replace a task's settings."""
    saved = await by.db.write(managing.edit, by.person, id, managing.Draft(**asdict(body)))
    return SavedTask(shown(Task, saved.task), saved.signing_secret)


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
    """Its runs with their results, newest first."""
    own = await by.db.read(task.own, by.person.id, id)
    rows = await by.db.read(runs.recent, own, paging.wanted, paging.offset)
    return paging.of_wanted(rows, showing(TaskRun))


@route("POST", "/{id}/runs")
async def run_now(by: AsPerson, id: str) -> TaskRun:
    """Queue a run now."""
    number = await by.db.write(managing.run_now, by.person, id)
    own = await by.db.read(task.own, by.person.id, id)
    return shown(TaskRun, await by.db.read(runs.get, own, number))
