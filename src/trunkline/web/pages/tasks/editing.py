"""The form that makes or changes a task, and its preview of the next runs."""

from starlette.responses import Response

from trunkline.automations.tasks import managing, schedules
from trunkline.automations.tasks import task as stored
from trunkline.automations.tasks.managing import Draft, Saved
from trunkline.automations.tasks.schedules import Preset, Schedule
from trunkline.automations.tasks.task import Task
from trunkline.automations.webhooks import endpoints
from trunkline.identity import time_zones
from trunkline.web import Page, member_router
from trunkline.web.forms import Form

router = member_router("/tasks")


@router.get("/new")
async def new(page: Page, on_event: str = "") -> Response:
    return await _form(page, None, on_event)


@router.post("/new")
async def add(page: Page) -> Response:
    return _saved(page, await page.db.write(managing.add, page.person, _draft(page.form)))


@router.get("/{task_id}/edit")
async def change(page: Page, task_id: str) -> Response:
    task = await page.db.read(stored.own, page.person.id, task_id)
    return await _form(page, task, task.on_event or "")


@router.post("/{task_id}/edit")
async def edit(page: Page, task_id: str) -> Response:
    draft = _draft(page.form)
    return _saved(page, await page.db.write(managing.edit, page.person, task_id, draft))


@router.post("/next-runs")
async def next_runs(page: Page) -> Response:
    now = page.core.clock.now()
    schedule = schedules.checked(_schedule(page.form), now, page.person.zone.key)
    return page.render("tasks/next_runs.html", schedule=schedule, now=now)


async def _form(page: Page, task: Task | None, on_event: str) -> Response:
    schedule = task.schedule if task else None
    granted = await page.db.read(managing.event_sources, page.person)
    sources = {connector.id: connector.name for connector in granted}
    if task and task.on_event:
        sources.setdefault(task.on_event, task.on_event)
    return page.render(
        "tasks/form.html",
        task=task,
        schedule=schedule,
        preset=Preset.of(schedule.cron) if schedule else Preset(),
        on_event=on_event,
        sources=list(sources.items()),
        chats=await page.db.read(page.features.linked_chats, page.person.id),
        webhook=await page.db.read(endpoints.of_task, task.id) if task else None,
        zones=time_zones.names().values(),
        weekdays=list(enumerate(schedules.WEEKDAYS)),
        month_days=schedules.MONTH_DAYS,
    )


def _draft(form: Form) -> Draft:
    on_event = form.text("trigger") == "event"
    return Draft(
        name=form.text("name"),
        prompt=form.text("prompt"),
        schedule=None if on_event else _schedule(form),
        on_event=form.text("on_event") if on_event else None,
        to_chat=form.flag("to_chat"),
        webhook_url=form.text("webhook_url") if form.flag("to_webhook") else None,
    )


def _schedule(form: Form) -> Schedule:
    repeat, cron = form.text("repeat"), form.text("cron")
    if repeat != "cron":
        weekday = form.integer("weekday") if repeat == "weekly" else 0
        cron = Preset(repeat, form.text("time"), weekday, form.text("day")).cron()
    return Schedule(cron, form.text("time_zone"))


def _saved(page: Page, saved: Saved) -> Response:
    there = f"/tasks/{saved.task.id}"
    if saved.signing_secret:
        return page.render("webhooks/secret.html", secret=saved.signing_secret, done=there)
    return page.redirect(there, "Saved.")
