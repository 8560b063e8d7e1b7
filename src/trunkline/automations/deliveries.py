"""Queue, send, retry and log webhook deliveries.

Each webhook with waiting deliveries has one job, which is due when its earliest delivery is.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import StrEnum, auto
from http import HTTPStatus
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import ColumnElement, func, select

from trunkline.automations import webhooks
from trunkline.automations.tables import delivery_rows, webhook_rows
from trunkline.automations.webhooks import Target, Webhook
from trunkline.clock import HOUR, iso
from trunkline.core import Core
from trunkline.egress import EgressError, Reach, retry_after
from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts
from trunkline.store import Tx, as_struct, jobs, new_id
from trunkline.store.jobs import Job

SEND = "webhook.send"

Messages = Mapping[str, Mapping[str, Any]]  # each message's `data`, by message id


TIMEOUT_SECONDS = 15
BATCH_MESSAGES, BATCH_BYTES, BATCH_SECONDS = 200, 2**20, 1.0
AT_ONCE = 16
RETRY_AFTER = (5, 60, 5 * 60, 30 * 60, *(hours * HOUR for hours in (2, 5, 10, 14, 20, 24)))


class DeliveryState(StrEnum):
    WAITING = auto()
    DELIVERED = auto()
    FAILED = auto()


class Delivery(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    webhook_id: str
    message_id: str  # the `webhook-id` header, the same on every attempt
    topic: str
    state: DeliveryState
    attempts: int
    status: int | None
    error: str | None
    created_at: float
    due_at: float | None  # of its next try


_SUMMARY = select(*(delivery_rows.c[name] for name in Delivery.__struct_fields__))


def add(
    tx: Tx, webhook: Webhook, topic: str, messages: Messages, due_at: float | None = None
) -> Sequence[str]:
    """Store a delivery of each message that this webhook has not had, and return their ids."""
    shared = {
        "webhook_id": webhook.id,
        "topic": topic,
        "state": DeliveryState.WAITING,
        "attempts": 0,
    }
    rows, now = [], iso(tx.now)
    for message_id, data in messages.items():
        delivery_id = new_id()
        body = msgspec.json.encode({"type": topic, "timestamp": now, "data": data})
        sealed = tx.vault.seal(delivery_rows.c.payload, delivery_id, body.decode())
        own = {"id": delivery_id, "message_id": f"msg_{message_id}", "payload": sealed}
        rows.append({**shared, **own, "created_at": tx.now, "due_at": due_at})
    return tx.insert_all_new(delivery_rows, rows)


def queue(tx: Tx, webhook: Webhook, topic: str, messages: Messages) -> None:
    if webhooks.lock(tx, webhook) and add(tx, webhook, topic, messages, tx.now):
        _wake(tx, webhook)


def replay(tx: Tx, webhook: Webhook, delivery_id: str) -> None:
    """Send a delivery again now. If that fails, it is retried like any other."""
    webhooks.lock(tx, webhook)
    delivery = get(tx, webhook, delivery_id)
    if not webhook.enabled:
        raise Problem("This webhook is off. Turn it on first.")
    waiting = {"state": DeliveryState.WAITING, "due_at": tx.now, "status": None, "error": None}
    tx.execute(delivery_rows.update().filter_by(id=delivery.id).values(waiting))
    _wake(tx, webhook)


def plan_next(tx: Tx, webhook: Webhook) -> None:
    """Queue the job for the next due delivery.

    The caller must hold the webhook's lock, or a delivery that is added meanwhile could be missed.
    """
    if first := tx.scalar(
        select(func.min(delivery_rows.c.due_at)).filter_by(webhook_id=webhook.id)
    ):
        _enqueue(tx, webhook, max(first, tx.now))


def get(tx: Tx, webhook: Webhook, delivery_id: str) -> Delivery:
    if row := tx.first(_SUMMARY.filter_by(id=delivery_id, webhook_id=webhook.id)):
        return as_struct(row, Delivery)
    raise NotFound("There is no such delivery.")


def recent(
    tx: Tx,
    webhook: Webhook,
    *,
    failed: bool = False,
    limit: int = 50,
    offset: int = 0,
) -> list[Delivery]:
    """List deliveries, newest first. `failed` keeps those whose last try failed, final or not."""
    query = _SUMMARY.filter_by(webhook_id=webhook.id)
    if failed:
        state, error = delivery_rows.c["state", "error"]
        is_retrying = (state == DeliveryState.WAITING) & error.is_not(None)
        query = query.where((state == DeliveryState.FAILED) | is_retrying)
    query = query.order_by(delivery_rows.c.created_at.desc(), delivery_rows.c.id)
    return [as_struct(row, Delivery) for row in tx.all(query.limit(limit).offset(offset))]


def payload(tx: Tx, delivery: Delivery) -> str:
    sealed = tx.scalar(select(delivery_rows.c.payload).filter_by(id=delivery.id))
    return tx.vault.open(delivery_rows.c.payload, delivery.id, sealed, str)


def _wake(tx: Tx, webhook: Webhook) -> None:
    if not _enqueue(tx, webhook, tx.now):
        jobs.hasten(tx, _key(webhook))


def _enqueue(tx: Tx, webhook: Webhook, due_at: float) -> bool:
    about, owner = {"webhook_id": webhook.id}, webhook.person_id or webhook.id
    return jobs.enqueue(tx, SEND, about, due_at=due_at, key=_key(webhook), owner=owner)


def _key(webhook: Webhook) -> str:
    return f"{SEND}/{webhook.id}"


class Reply(NamedTuple):
    status: int | None
    error: str | None
    wait: int = 0  # seconds, from Retry-After


_OFF = Reply(None, "The webhook was off.")


class _Message(NamedTuple):
    delivery_id: str
    message_id: str
    attempts: int
    body: bytes


async def send(core: Core, job: Job) -> None:
    """Send one batch of a webhook's due deliveries, then make way for other webhooks."""
    webhook = await core.db.read(_effective_webhook, job.payload["webhook_id"])
    if webhook is None:
        return
    due = await core.db.read(_batch, webhook, delivery_rows.c.due_at <= core.clock.now())
    replies = await _post_all(core, webhook, due) if webhook.enabled else dict.fromkeys(due, _OFF)
    await core.db.write(_end, job, webhook, replies)


async def send_test(core: Core, webhook: Webhook) -> Delivery:
    """Send a test message now, once, even if the webhook is off."""
    db = core.db
    (delivery_id,) = await db.write(add, webhook, webhooks.TEST, {new_id(): {}})
    if current := await db.read(_effective_webhook, webhook.id):
        batch = await db.read(_batch, current, delivery_rows.c.id == delivery_id)
        await db.write(_record, current, await _post_all(core, current, batch), retrying=False)
    return await db.read(get, webhook, delivery_id)


def _effective_webhook(tx: Tx, webhook_id: str) -> Webhook | None:
    """Load a webhook. A task's webhook is limited by its owner's current role and access."""
    webhook = next(iter(webhooks.where(tx, webhook_rows.c.id == webhook_id)), None)
    if webhook is None or webhook.person_id is None:
        return webhook
    owner = accounts.get(tx, webhook.person_id)
    target = webhook.target if owner.is_admin else replace(webhook.target, reach=Reach.PUBLIC)
    return replace(webhook, target=target, enabled=webhook.enabled and owner.has_access)


def _batch(tx: Tx, webhook: Webhook, which: ColumnElement[bool]) -> list[_Message]:
    sizes = select(delivery_rows.c.id, func.length(delivery_rows.c.payload).label("size"))
    sizes = sizes.filter_by(webhook_id=webhook.id).where(which).order_by(delivery_rows.c.due_at)
    found = tx.all(sizes.limit(BATCH_MESSAGES))
    before = accumulate((row.size for row in found), initial=0)
    ids = [row.id for row, taken in zip(found, before, strict=False) if taken < BATCH_BYTES]
    whole = select(
        delivery_rows.c.id,
        delivery_rows.c.message_id,
        delivery_rows.c.attempts,
        delivery_rows.c.payload,
    )
    return [
        _Message(
            id_,
            message_id,
            attempts,
            tx.vault.open(delivery_rows.c.payload, id_, body, str).encode(),
        )
        for id_, message_id, attempts, body in tx.all(
            whole.where(delivery_rows.c.id.in_(ids)).order_by(delivery_rows.c.due_at)
        )
    ]


async def _post_all(core: Core, webhook: Webhook, batch: list[_Message]) -> dict[_Message, Reply]:
    """Post a batch concurrently. Those not started within `BATCH_SECONDS` stay due."""
    await core.settings()  # applies the current proxy and internal hosts to `egress`
    waiting, replies = iter(batch), {}
    until = core.clock.now() + BATCH_SECONDS

    async def worker() -> None:
        for message in waiting:
            reply = await post(core, webhook.target, message.message_id, message.body)
            replies[message] = reply
            if reply.status == HTTPStatus.GONE or core.clock.now() > until:
                return

    await asyncio.gather(*(worker() for _ in batch[:AT_ONCE]))
    return replies


def _end(tx: Tx, job: Job, webhook: Webhook, replies: Mapping[_Message, Reply]) -> None:
    _record(tx, webhook, replies, retrying=webhook.enabled)
    jobs.finish(tx, job)
    plan_next(tx, webhook)


def _record(tx: Tx, webhook: Webhook, replies: Mapping[_Message, Reply], *, retrying: bool) -> None:
    webhooks.lock(tx, webhook)
    alike: dict[tuple[Reply, int | None], list[str]] = defaultdict(list)
    for message, reply in replies.items():
        alike[reply, _wait(message, reply) if retrying else None].append(message.delivery_id)
    for (reply, wait), ids in alike.items():
        outcome = {
            "state": DeliveryState.WAITING
            if wait
            else DeliveryState.FAILED
            if reply.error
            else DeliveryState.DELIVERED,
            "attempts": delivery_rows.c.attempts + 1,
            "status": reply.status,
            "error": reply.error,
            "due_at": wait and tx.now + wait,
        }
        tx.execute(delivery_rows.update().where(delivery_rows.c.id.in_(ids)).values(outcome))
        if reply.status == HTTPStatus.GONE:
            tx.execute(webhook_rows.update().filter_by(id=webhook.id).values(enabled=False))


def _wait(message: _Message, reply: Reply) -> int | None:
    """Return the seconds until the next try, or None if there is to be no retry.

    Replaying a delivery that has used up its retries restarts the schedule.
    """
    retries = message.attempts % (len(RETRY_AFTER) + 1)
    if reply.error is None or reply.status == HTTPStatus.GONE or retries == len(RETRY_AFTER):
        return None
    return max(RETRY_AFTER[retries], reply.wait)


async def post(core: Core, target: Target, message_id: str, body: bytes) -> Reply:
    """Post one message, signed as Standard Webhooks specifies, through the address guard."""
    headers = webhooks.signed_headers(target.secret, message_id, body, core.clock.now())
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            response = await core.egress.send("POST", target.url, target.reach, headers, body)
    except TimeoutError:
        return Reply(None, f"There was no answer within {TIMEOUT_SECONDS} seconds.")
    except EgressError as error:
        return Reply(None, error.message)
    response.close()  # discard the body, so that the delivery log cannot leak an internal page
    if 200 <= response.status < 300:
        return Reply(response.status, None)
    return Reply(response.status, _explained(response.status), retry_after(response.headers) or 0)


def _explained(status: int) -> str:
    if status == HTTPStatus.GONE:
        return "The receiver answered 410 Gone, so the webhook was turned off."
    if 300 <= status < 400:
        return f"The receiver answered {status}, a redirect. Enter the address that it leads to."
    return f"The receiver answered {status}."
