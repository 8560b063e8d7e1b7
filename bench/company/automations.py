"""Events, a webhook and the member's tasks, each with its past. Nothing is left due."""

from collections.abc import Sequence

from bench.company import texts
from bench.company.connectors import BIG, OWN_CONNECTION
from bench.company.staff import MEMBER
from trunkline.automations import deliveries, managing, runs, webhooks
from trunkline.automations import events as inboxes
from trunkline.automations import events as records
from trunkline.automations.events import Content, Event
from trunkline.automations.schedules import Schedule
from trunkline.automations.tables import delivery_rows as deliveries_table
from trunkline.automations.tables import run_rows as runs_table
from trunkline.automations.tables import task_events, task_rows
from trunkline.identity import accounts
from trunkline.store import Tx

PEOPLE_A_TASK, LARGE_EVENTS = 50, 20
RECEIVER = "https://receiver.invalid/"


def add(tx: Tx, size: int) -> dict[str, str]:
    member = accounts.get(tx, MEMBER)
    _events(tx, inboxes.of_connection(tx, member, OWN_CONNECTION), size // 10)
    events = _events(tx, inboxes.of_connector(tx, BIG), size)
    task_ids = _tasks(tx, size // PEOPLE_A_TASK)
    shown, last_run = task_ids[-1], _runs(tx, task_ids)
    given = {"task_id": shown, "run": last_run, "received_at": tx.now}
    tx.insert(task_events, [given | {"event_id": e.id} for e in events[-runs.MOST_EVENTS :]])
    webhooks.set_for_task(tx, member, shown, RECEIVER)
    _deliveries(tx, managing.own_webhook(tx, member, shown), events[-runs.KEPT :])
    webhook = webhooks.add(tx, RECEIVER, [webhooks.EVENT_RECEIVED])
    return {
        "task_id": shown,
        "number": str(last_run),
        "webhook_id": webhook.id,
        "delivery_id": _deliveries(tx, webhook, events),
    }


def _events(tx: Tx, source: inboxes.Source, count: int) -> list[Event]:
    """Newest first. The latest have 100 bytes for each that there is, and the others 1 KB."""
    inboxes.new_url(tx, source)
    large, usual = (Content("json", texts.json_text(length)) for length in (count * 100, 1000))
    events = [
        Event(
            id=f"{source.inbox_id}/{n}",
            inbox_id=source.inbox_id,
            connector_id=BIG,
            person_id=source.person_id,
            received_at=tx.now - 60 * n,
            size=len(content.text),
            content=content,
        )
        for n, content in enumerate([large] * LARGE_EVENTS + [usual] * (count - LARGE_EVENTS))
    ]
    records.add(tx, events)
    return events


def _tasks(tx: Tx, count: int) -> list[str]:
    """Every other one shows a schedule, but has no job that would run it."""
    usual = {"person_id": MEMBER, "to_chat": False, "paused": False, "connectors_used": [BIG]}
    triggers = [
        {
            "schedule": Schedule("0 9 * * 1-5", "UTC"),
            "on_event": None,
            "next_run_at": tx.now + 86_400,
        },
        {"schedule": None, "on_event": BIG, "next_run_at": None},
    ]
    rows = [
        {
            "id": f"task{n}",
            "name": f"Briefing {n}",
            "created_at": tx.now,
            **usual,
            **triggers[n % 2],
        }
        | {"prompt": tx.vault.seal(task_rows.c.prompt, f"task{n}", texts.answer(n))}
        for n in range(count)
    ]
    tx.insert(task_rows, rows)
    return [row["id"] for row in rows]


def _runs(tx: Tx, task_ids: list[str]) -> int:
    """As many as each task keeps. Gives the number of the last, which is the last task's."""
    step = runs.Step(BIG, "Service 0", "Tool 1", "answer")
    results = [runs.Result(text=texts.answer(n), steps=(step,) * 5) for n in range(3)]
    ended = {"cause": runs.Trigger.MANUAL, "state": runs.RunState.DONE, "attempt": 1, "merged": 0}
    times = dict.fromkeys(("due_at", "started_at", "ended_at"), tx.now)
    rows = [
        {"number": n, "task_id": task_id, **ended, **times}
        | {"result": tx.vault.seal(runs_table.c.result, str(n), results[n % len(results)])}
        for n, task_id in enumerate(task_ids * runs.KEPT, 1)
    ]
    tx.insert(runs_table, rows)
    return len(rows)


def _deliveries(tx: Tx, webhook: webhooks.Webhook, events: list[Event]) -> str:
    """One in sixteen has failed. Gives the id of the first event's."""

    def send(some: list[Event]) -> Sequence[str]:
        messages = {event.id: {"body": event.content.value} for event in some}
        return deliveries.add(tx, webhook, webhook.topics[0], messages)

    send(events[1:])
    [shown] = send(events[:1])
    own = deliveries_table.update().filter_by(webhook_id=webhook.id)
    tx.execute(own.values(state=deliveries.DeliveryState.DELIVERED, attempts=1, status=200))
    failed = {"state": deliveries.DeliveryState.FAILED, "status": 503, "error": "It answered 503."}
    tx.execute(own.where(deliveries_table.c.id.startswith("0")).values(failed))
    return shown
