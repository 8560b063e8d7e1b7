"""The log of deliveries, in which each waiting one has a job that sends it."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum, auto
from typing import Any

import msgspec
from sqlalchemy import select

from trunkline.automations.webhooks.endpoints import Webhook
from trunkline.automations.webhooks.tables import deliveries
from trunkline.errors import NotFound, Problem
from trunkline.store import Tx, as_struct, jobs, new_id

# Two kinds of job, so that a flood of events does not hold up people's results.
SEND = "webhook.send"
SEND_RESULT = "webhook.send_result"

Messages = Mapping[str, Mapping[str, Any]]  # the `data` of each, by its id


class State(StrEnum):
    WAITING = auto()
    DELIVERED = auto()
    FAILED = auto()


class Delivery(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    webhook_id: str
    message_id: str  # the `webhook-id` header, the same on every attempt
    topic: str
    state: State
    attempts: int
    status: int | None
    error: str | None
    created_at: float
    retry_at: float | None


_SUMMARY = select(*(deliveries.c[name] for name in Delivery.__struct_fields__))


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def add(tx: Tx, webhook: Webhook, topic: str, messages: Messages) -> Sequence[str]:
    """Logs messages without sending them. Returns a delivery for each that this webhook lacked."""
    shared = {"webhook_id": webhook.id, "topic": topic, "state": State.WAITING, "attempts": 0}
    rows, now = [], timestamp(tx.now)
    for message_id, data in messages.items():
        delivery_id = new_id()
        body = msgspec.json.encode({"type": topic, "timestamp": now, "data": data})
        sealed = tx.vault.seal(deliveries.c.payload, delivery_id, body.decode())
        own = {"id": delivery_id, "message_id": f"msg_{message_id}", "payload": sealed}
        rows.append({**shared, **own, "created_at": tx.now})
    return tx.insert_all_new(deliveries, rows)


def queue(tx: Tx, webhook: Webhook, topic: str, messages: Messages) -> None:
    _enqueue(tx, webhook, add(tx, webhook, topic, messages))


def replay(tx: Tx, webhook: Webhook, delivery_id: str) -> None:
    """Sends it again now, with a fresh round of retries."""
    delivery = get(tx, webhook, delivery_id)
    if not webhook.enabled:
        raise Problem("This webhook is off. Turn it on first.")
    waiting = {"state": State.WAITING, "retry_at": None}
    tx.execute(deliveries.update().filter_by(id=delivery.id).values(waiting))
    jobs.cancel(tx, f"{SEND}/{delivery.id}")
    _enqueue(tx, webhook, [delivery.id])


def get(tx: Tx, webhook: Webhook, delivery_id: str) -> Delivery:
    if row := tx.first(_SUMMARY.filter_by(id=delivery_id, webhook_id=webhook.id)):
        return as_struct(row, Delivery)
    raise NotFound("There is no such delivery.")


def recent(
    tx: Tx, webhook: Webhook, *, state: State | None = None, limit: int = 50, offset: int = 0
) -> list[Delivery]:
    query = _SUMMARY.filter_by(webhook_id=webhook.id, **({"state": state} if state else {}))
    query = query.order_by(deliveries.c.created_at.desc(), deliveries.c.id)
    return [as_struct(row, Delivery) for row in tx.all(query.limit(limit).offset(offset))]


def payload(tx: Tx, delivery: Delivery) -> str:
    sealed = tx.scalar(select(deliveries.c.payload).filter_by(id=delivery.id))
    return tx.vault.open(deliveries.c.payload, delivery.id, sealed, str)


def _enqueue(tx: Tx, webhook: Webhook, delivery_ids: Sequence[str]) -> None:
    by_key = {
        f"{SEND}/{delivery_id}": {"webhook_id": webhook.id, "delivery_id": delivery_id}
        for delivery_id in delivery_ids
    }
    jobs.enqueue_all(tx, SEND_RESULT if webhook.task_id else SEND, by_key)
