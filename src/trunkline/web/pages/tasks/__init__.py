"""A person's tasks: the list, the form that adds or edits one, and each task's runs."""

from collections.abc import Iterable
from typing import Any

from markupsafe import Markup
from starlette.responses import JSONResponse, Response

from trunkline.assistant import markdown
from trunkline.automations import (
    deliveries,
    events,
    managing,
    needs,
    runs,
    schedules,
    tasks,
    webhooks,
)
from trunkline.automations.managing import Draft, Saved
from trunkline.automations.runs import Need, Run, RunState
from trunkline.automations.schedules import Preset, Schedule
from trunkline.automations.tasks import Task
from trunkline.automations.webhooks import Webhook
from trunkline.fairness import in_thread
from trunkline.identity import accounts
from trunkline.web import Page, member_router
from trunkline.web.forms import Form

router = member_router("/tasks")


@router.get("")
async def task_list(page: Page) -> Response:
    own = await page.db.read(tasks.of_person, page.person.id)
    latest = await page.db.read(runs.last_ended, page.person.id)
    blockers = await _blockers(page, own, latest.values())
    return page.render("tasks/list.html", tasks=own, latest=latest, **blockers)


@router.get("/count")
async def count(page: Page) -> Response:
    """Count the tasks that need attention, for the sidebar.

    These have failed, still need something from their owner, or have no linked chat app to send
    their results to.
    """
    troubled = await page.db.read(runs.in_trouble, page.person.id)
    own = await page.db.read(tasks.of_person, page.person.id) if troubled else []
    unsettled = await _unsettled(page, own, troubled)
    left = [run for run in troubled if run.state is RunState.FAILED or unsettled.get(run.task_id)]
    return JSONResponse({"count": len({run.task_id for run in left} | await _without_chat(page))})


@router.get("/{task_id}")
async def show(page: Page, task_id: str) -> Response:
    task, paging = await _own(page, task_id), page.paging(20)
    webhook = await page.db.read(webhooks.of_task, task.id)
    recent = await page.db.read(runs.recent, task, paging.size + 1, paging.offset)
    last_ended = [run for run in recent if not run.is_open][:1] if paging.number == 1 else []
    return page.render(
        "tasks/task.html",
        task=task,
        runs=recent,
        paging=paging,
        webhook=webhook,
        log=await page.db.read(deliveries.recent, webhook, limit=5) if webhook else [],
        chats=await page.db.read(page.features.linked_chats, page.person.id),
        now=page.core.clock.now(),
        to_html=markdown.to_html,
        **await _blockers(page, [task], last_ended),
    )


@router.get("/{task_id}/runs/{number}")
async def show_run(page: Page, task_id: str, number: int) -> Response:
    task = await _own(page, task_id)
    run = await page.db.read(runs.get, task, number)
    return page.render(
        "tasks/run.html",
        task=task,
        run=run,
        answer=Markup(await in_thread(markdown.to_html, run.result.text)),
        events=await page.db.read(managing.events_shown, page.person, run),
    )


@router.get("/{task_id}/runs/{number}/state")
async def run_state(page: Page, task_id: str, number: int) -> Response:
    run = await page.db.read(runs.get, await _own(page, task_id), number)
    return JSONResponse({"state": run.phase})


@router.post("/{task_id}/runs/{number}/stop")
async def stop_run(page: Page, task_id: str, number: int) -> Response:
    await page.db.write(managing.stop_run, page.person, task_id, number)
    return page.redirect(f"/tasks/{task_id}/runs/{number}")


@router.post("/{task_id}/run")
async def run_now(page: Page, task_id: str) -> Response:
    again = page.form.integer("again") if "again" in page.form else None
    number = await page.db.write(managing.run_now, page.person, task_id, again=again)
    return page.redirect(f"/tasks/{task_id}/runs/{number}")


@router.post("/{task_id}/paused")
async def set_paused(page: Page, task_id: str) -> Response:
    paused = page.form.flag("paused")
    await page.db.write(managing.set_paused, page.person, task_id, paused)
    return page.back("Paused." if paused else "Resumed.")


@router.post("/{task_id}/delete")
async def delete(page: Page, task_id: str) -> Response:
    await page.db.write(managing.delete, page.person, task_id)
    return page.redirect("/tasks", "The task was deleted.")


@router.post("/{task_id}/webhook/secret")
async def replace_secret(page: Page, task_id: str) -> Response:
    secret = await page.db.write(webhooks.replace_secret, await _webhook(page, task_id))
    return page.render("webhooks/secret.html", secret=secret, done=f"/tasks/{task_id}")


@router.post("/{task_id}/deliveries/{delivery_id}/replay")
async def replay(page: Page, task_id: str, delivery_id: str) -> Response:
    await page.db.write(deliveries.replay, await _webhook(page, task_id), delivery_id)
    return page.back("It is being sent again.")


@router.get("/new")
async def new(page: Page, on_event: str = "") -> Response:
    return await _render_form(page, None, on_event)


@router.post("/new")
async def add(page: Page) -> Response:
    return _saved(page, await page.db.write(managing.add, page.person, _draft(page.form)))


@router.get("/{task_id}/edit")
async def change(page: Page, task_id: str) -> Response:
    task = await page.db.read(tasks.own, page.person.id, task_id)
    return await _render_form(page, task, task.on_event or "")


@router.post("/{task_id}/edit")
async def edit(page: Page, task_id: str) -> Response:
    draft = _draft(page.form)
    return _saved(page, await page.db.write(managing.edit, page.person, task_id, draft))


@router.post("/next-runs")
async def next_runs(page: Page) -> Response:
    """Preview the next runs of the schedule in the form."""
    now = page.core.clock.now()
    schedule = schedules.checked(_schedule(page.form), now, page.person.zone.key)
    return page.render("tasks/next_runs.html", schedule=schedule, now=now)


async def _own(page: Page, task_id: str) -> Task:
    return await page.db.read(tasks.own, page.person.id, task_id)


async def _webhook(page: Page, task_id: str) -> Webhook:
    return await page.db.read(managing.own_webhook, page.person, task_id)


async def _unsettled(page: Page, own: list[Task], last: Iterable[Run]) -> dict[str, list[Need]]:
    """Return, by task id, what each task's last run needed from its owner and still needs."""
    needy = {run.task_id: run for run in last if run.result.needs}
    return {
        task.id: await needs.unsettled(await page.core.pipeline.open(task.caller), task, run)
        for task in own
        if (run := needy.get(task.id))
    }


async def _without_chat(page: Page) -> set[str]:
    """Return the ids of tasks that send results to a chat app, if the person has none linked."""
    sending = await page.db.read(tasks.sending_to_chat, page.person.id)
    if not sending:
        return sending
    linked = await page.db.read(page.features.linked_chats, page.person.id)
    return set() if linked else sending


async def _blockers(page: Page, own: list[Task], last: Iterable[Run]) -> dict[str, Any]:
    """Return template values that say what would stop these tasks from running."""
    values: dict[str, Any] = {
        "has_model": await page.features.assistant.model.choice() is not None,
        "names": {},
        "blocked": {},
        "without_chat": await _without_chat(page),
        "unsettled": await _unsettled(page, own, last),
    }
    if listening := [task for task in own if task.on_event]:
        context = await page.core.pipeline.open(listening[0].caller)
        heard = await page.db.read(events.connectors_with_url, page.person.id)
        values["names"] = {connector.id: connector.name for connector in context.granted()}
        values["blocked"] = {
            task.id: needs.before_events(context, task.on_event or "", heard) for task in listening
        }
    return values


async def _render_form(page: Page, task: Task | None, on_event: str) -> Response:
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
        webhook=await page.db.read(webhooks.of_task, task.id) if task else None,
        zones=accounts.time_zone_names().values(),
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
