"""Passes on how a run ended: to the task's webhook, and to its owner's linked chat."""

from collections.abc import Callable, Sequence

from trunkline import settings
from trunkline.automations.tasks import runs
from trunkline.automations.tasks import task as stored
from trunkline.automations.tasks.runs import Result, Run, State
from trunkline.automations.tasks.tables import runs as run_rows
from trunkline.automations.tasks.task import Task
from trunkline.automations.webhooks import deliveries, endpoints
from trunkline.clock import HOUR
from trunkline.identity import Person
from trunkline.store import Tx, jobs

# A job, whose secret is a text for a person's linked chats. Its payload has person_id, the
# connectors whose content may be in the text, and a url where it can be read instead.
MESSAGE = "person.message"
QUIET_SECONDS = HOUR

# Names a person's linked chats, which `channels` keeps, a row above.
LinkedChats = Callable[[Tx, str], Sequence[str]]


def send(
    tx: Tx,
    chats: LinkedChats,
    owner: Person,
    task: Task,
    run: Run,
    state: State,
    result: Result,
    for_chat: str,
) -> None:
    """`for_chat` is the result's text without its Markdown."""
    page = f"{settings.read(tx).public_url}/tasks/{task.id}/runs/{run.number}"
    link = None if owner.app_id else page
    if webhook := endpoints.of_task(tx, task.id):
        data = {
            "task": {"id": task.id, "name": task.name},
            "run": run.number,
            "cause": run.cause,
            "state": state,
            "text": result.text,
            "error": result.error,
            "needs": [{"message": need.message, "url": need.url} for need in result.needs],
            "url": link,
        }
        deliveries.queue(tx, webhook, endpoints.TASK_FINISHED, {f"{task.id}{run.number}": data})
    parts = [for_chat] if task.to_chat and for_chat else []
    if state is State.DONE:
        stored.update(tx, task, warned_at=None)
    elif _is_news(tx, task, run, result):
        # Trouble is told whether or not results go to the chat, though the same only hourly.
        stored.update(tx, task, warned_at=tx.now)
        parts += [f"It failed. {result.error}"] if result.error else []
        parts += [f"{need.message} {need.url or ''}".strip() for need in result.needs]
        parts += [link] if link else []
    if parts and chats(tx, owner.id):
        text = "\n\n".join([f"Task: {task.name}", *parts])
        sources = result.sources if task.to_chat and for_chat else ()
        about = {"person_id": owner.id, "connectors": sources, "url": link}
        jobs.enqueue(tx, MESSAGE, about, secret=text)


def _is_news(tx: Tx, task: Task, run: Run, result: Result) -> bool:
    if task.warned_at is None or task.warned_at <= tx.now - QUIET_SECONDS:
        return True
    earlier = (run_rows.c.task_id == task.id) & (run_rows.c.number < run.number)
    told = [(last.result.error, last.result.needs) for last in runs.where(tx, earlier, limit=1)]
    return (result.error, result.needs) not in told
