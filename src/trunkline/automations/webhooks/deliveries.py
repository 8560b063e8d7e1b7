"""The log of deliveries, in which each waiting one has a job that sends it."""

from collections.abc import Mapping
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


def add(
    tx: Tx, webhook: Webhook, topic: str, message_id: str, data: Mapping[str, Any]
) -> str | None:
    """Logs a message without sending it. None if this webhook already has it."""
    delivery_id = new_id()
    body = msgspec.json.encode({"type": topic, "timestamp": timestamp(tx.now), "data": data})
    added = tx.insert_new(
        deliveries,
        id=delivery_id,
        webhook_id=webhook.id,
        message_id=f"msg_{message_id}",
        topic=topic,
        payload=tx.vault.seal(deliveries.c.payload, delivery_id, body.decode()),
        state=State.WAITING,
        attempts=0,
        created_at=tx.now,
    )
    return delivery_id if added else None


def queue(tx: Tx, webhook: Webhook, topic: str, message_id: str, data: Mapping[str, Any]) -> None:
    if delivery_id := add(tx, webhook, topic, message_id, data):
        _enqueue(tx, webhook, delivery_id)


def replay(tx: Tx, webhook: Webhook, delivery_id: str) -> None:
    """Sends it again now, with a fresh round of retries."""
    delivery = get(tx, webhook, delivery_id)
    if not webhook.enabled:
        raise Problem("This webhook is off. Turn it on first.")
    waiting = {"state": State.WAITING, "retry_at": None}
    tx.execute(deliveries.update().filter_by(id=delivery.id).values(waiting))
    jobs.cancel(tx, f"{SEND}/{delivery.id}")
    _enqueue(tx, webhook, delivery.id)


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


def _enqueue(tx: Tx, webhook: Webhook, delivery_id: str) -> None:
    about = {"webhook_id": webhook.id, "delivery_id": delivery_id}
    jobs.enqueue(tx, SEND_RESULT if webhook.task_id else SEND, about, key=f"{SEND}/{delivery_id}")
