"""Sends a delivery, signed as Standard Webhooks says, through the address guard."""

import asyncio
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from standardwebhooks import Webhook as Signer

from trunkline.automations.webhooks import deliveries, endpoints
from trunkline.automations.webhooks.deliveries import Delivery, State
from trunkline.automations.webhooks.endpoints import Webhook
from trunkline.automations.webhooks.tables import deliveries as delivery_rows
from trunkline.automations.webhooks.tables import webhooks
from trunkline.core import Core
from trunkline.egress import EgressError, Reach
from trunkline.errors import NotFound
from trunkline.people import accounts
from trunkline.store import Tx, new_id
from trunkline.store.jobs import Job
from trunkline.store.worker import Retry

TIMEOUT_SECONDS = 15
MINUTE, HOUR = 60, 3600
RETRY_AFTER = (5, MINUTE, 5 * MINUTE, 30 * MINUTE, 2 * HOUR, 5 * HOUR, 10 * HOUR, 24 * HOUR)


class _Message(NamedTuple):
    webhook: Webhook
    delivery: Delivery
    body: bytes
    reach: Reach
    stopped: bool


class _Reply(NamedTuple):
    status: int | None
    error: str | None
    wait: int = 0  # what the receiver asked for


async def send(core: Core, job: Job) -> None:
    try:
        message = await core.db.read(_load, job.payload["webhook_id"], job.payload["delivery_id"])
    except NotFound:
        return
    if message.delivery.state is not State.WAITING:
        return
    if message.stopped:
        await core.db.write(_record, message, _Reply(None, "The webhook was off."), None)
        return
    reply, wait = await _post(core, message), None
    if reply.error and reply.status != HTTPStatus.GONE and job.attempt <= len(RETRY_AFTER):
        wait = max(RETRY_AFTER[job.attempt - 1], min(reply.wait, RETRY_AFTER[-1]))
    await core.db.write(_record, message, reply, wait)
    if wait:
        raise Retry(wait)


async def test(core: Core, webhook: Webhook) -> Delivery:
    """Sends a test message now, once, even if the webhook is off."""
    (delivery_id,) = await core.db.write(deliveries.add, webhook, endpoints.TEST, {new_id(): {}})
    message = await core.db.read(_load, webhook.id, delivery_id)
    await core.db.write(_record, message, await _post(core, message), None)
    return await core.db.read(deliveries.get, webhook, message.delivery.id)


def _load(tx: Tx, webhook_id: str, delivery_id: str) -> _Message:
    for webhook in endpoints.where(tx, webhooks.c.id == webhook_id):
        delivery = deliveries.get(tx, webhook, delivery_id)
        owner = accounts.get(tx, webhook.person_id) if webhook.person_id else None
        return _Message(
            webhook,
            delivery,
            deliveries.payload(tx, delivery).encode(),
            reach=Reach.PUBLIC if owner and not owner.is_admin else webhook.target.reach,
            stopped=not webhook.enabled or (owner is not None and not owner.active),
        )
    raise NotFound("There is no such webhook.")


async def _post(core: Core, message: _Message) -> _Reply:
    await core.settings()
    target, message_id = message.webhook.target, message.delivery.message_id
    now = int(core.clock.now())
    signature = Signer(target.secret).sign(
        message_id, datetime.fromtimestamp(now, UTC), message.body
    )
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(now),
        "webhook-signature": signature,
    }
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            response = await core.egress.send(
                "POST", target.url, message.reach, headers, message.body
            )
    except TimeoutError:
        return _Reply(None, f"There was no answer within {TIMEOUT_SECONDS} seconds.")
    except EgressError as error:
        return _Reply(None, error.message)
    response.close()  # unread, so the log cannot become a way to read an internal server
    if 200 <= response.status < 300:
        return _Reply(response.status, None)
    asked = response.headers.get("Retry-After", "")[:9]
    return _Reply(response.status, _explained(response.status), int(asked.isdecimal() and asked))


def _explained(status: int) -> str:
    if status == HTTPStatus.GONE:
        return "The receiver answered 410 Gone, so the webhook was turned off."
    if 300 <= status < 400:
        return f"The receiver answered {status}, a redirect. Enter the address that it leads to."
    return f"The receiver answered {status}."


def _record(tx: Tx, message: _Message, reply: _Reply, wait: float | None) -> None:
    tx.execute(
        delivery_rows.update()
        .filter_by(id=message.delivery.id)
        .values(
            state=State.WAITING if wait else State.FAILED if reply.error else State.DELIVERED,
            attempts=delivery_rows.c.attempts + 1,
            status=reply.status,
            error=reply.error,
            retry_at=wait and tx.now + wait,
        )
    )
    if reply.status == HTTPStatus.GONE:
        tx.execute(webhooks.update().filter_by(id=message.webhook.id).values(enabled=False))
