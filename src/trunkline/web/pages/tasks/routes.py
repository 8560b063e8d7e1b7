"""The list of tasks, one task, and its runs."""

import asyncio
from collections.abc import Iterable
from typing import Any

from markupsafe import Markup
from starlette.responses import JSONResponse, Response

from trunkline.assistant import markdown
from trunkline.automations.events import inboxes
from trunkline.automations.tasks import managing, needs, runs
from trunkline.automations.tasks import task as stored
from trunkline.automations.tasks.runs import Need, Run, State
from trunkline.automations.tasks.task import Task
from trunkline.automations.webhooks import deliveries, endpoints
from trunkline.automations.webhooks.endpoints import Webhook
from trunkline.web import Page, member_router

router = member_router("/tasks")


@router.get("")
async def tasks(page: Page) -> Response:
    own = await page.db.read(stored.of_person, page.person.id)
    latest = await page.db.read(runs.last_ended, page.person.id)
    standing = await _standing(page, own, latest.values())
    return page.render("tasks/list.html", tasks=own, latest=latest, **standing)


@router.get("/count")
async def count(page: Page) -> Response:
    troubled = await page.db.read(runs.in_trouble, page.person.id)
    own = await page.db.read(stored.of_person, page.person.id) if troubled else []
    unsettled = await _unsettled(page, own, troubled)
    left = [run for run in troubled if run.state is State.FAILED or unsettled.get(run.task_id)]
    return JSONResponse({"count": len(left)})


@router.get("/{task_id}")
async def show(page: Page, task_id: str) -> Response:
    task, paging = await _own(page, task_id), page.paging(20)
    webhook = await page.db.read(endpoints.of_task, task.id)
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
        **await _standing(page, [task], last_ended),
    )


@router.get("/{task_id}/runs/{number}")
async def show_run(page: Page, task_id: str, number: int) -> Response:
    task = await _own(page, task_id)
    run = await page.db.read(runs.get, task, number)
    return page.render(
        "tasks/run.html",
        task=task,
        run=run,
        answer=Markup(await asyncio.to_thread(markdown.to_html, run.result.text)),
        events=await page.db.read(managing.events_shown, page.person, run),
    )


@router.get("/{task_id}/runs/{number}/state")
async def run_state(page: Page, task_id: str, number: int) -> Response:
    run = await page.db.read(runs.get, await _own(page, task_id), number)
    return JSONResponse({"state": run.state})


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
    secret = await page.db.write(endpoints.replace_secret, await _webhook(page, task_id))
    return page.render("webhooks/secret.html", secret=secret, done=f"/tasks/{task_id}")


@router.post("/{task_id}/deliveries/{delivery_id}/replay")
async def replay(page: Page, task_id: str, delivery_id: str) -> Response:
    await page.db.write(deliveries.replay, await _webhook(page, task_id), delivery_id)
    return page.back("It is being sent again.")


async def _own(page: Page, task_id: str) -> Task:
    return await page.db.read(stored.own, page.person.id, task_id)


async def _webhook(page: Page, task_id: str) -> Webhook:
    return await page.db.read(managing.own_webhook, page.person, task_id)


async def _unsettled(page: Page, own: list[Task], last: Iterable[Run]) -> dict[str, list[Need]]:
    """By task: what its last run needed, and still does."""
    needy = {run.task_id: run for run in last if run.result.needs}
    return {
        task.id: await needs.unsettled(await page.core.pipeline.open(task.caller), task, run)
        for task in own
        if (run := needy.get(task.id))
    }


async def _standing(page: Page, own: list[Task], last: Iterable[Run]) -> dict[str, Any]:
    """What would keep these tasks from running, known before they try."""
    values: dict[str, Any] = {
        "has_model": await page.features.assistant.model.choice() is not None,
        "names": {},
        "barred": {},
        "unsettled": await _unsettled(page, own, last),
    }
    if listening := [task for task in own if task.on_event]:
        context = await page.core.pipeline.open(listening[0].caller)
        heard = await page.db.read(inboxes.reaching, page.person.id)
        values["names"] = {connector.id: connector.name for connector in context.granted()}
        values["barred"] = {
            task.id: needs.before_events(context, task.on_event or "", heard) for task in listening
        }
    return values
