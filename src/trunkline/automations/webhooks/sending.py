"""A webhook's job: sends a batch of what is due, and then makes way for other webhooks."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from http import HTTPStatus
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import ColumnElement, func, select

from trunkline.automations.webhooks import deliveries, endpoints
from trunkline.automations.webhooks.deliveries import Delivery, State
from trunkline.automations.webhooks.endpoints import Webhook
from trunkline.automations.webhooks.posting import Reply, post
from trunkline.automations.webhooks.tables import deliveries as rows
from trunkline.automations.webhooks.tables import webhooks
from trunkline.clock import HOUR
from trunkline.core import Core
from trunkline.egress import Reach
from trunkline.identity import accounts
from trunkline.store import Tx, jobs, new_id
from trunkline.store.jobs import Job

RETRY_AFTER = (5, 60, 5 * 60, 30 * 60, *(hours * HOUR for hours in (2, 5, 10, 14, 20, 24)))
BATCH_MESSAGES, BATCH_BYTES, BATCH_SECONDS = 200, 2**20, 1.0
AT_ONCE = 16
_OFF = Reply(None, "The webhook was off.")


class _Message(NamedTuple):
    delivery_id: str
    message_id: str
    attempts: int
    body: bytes


async def send(core: Core, job: Job) -> None:
    webhook = await core.db.read(_as_it_stands, job.payload["webhook_id"])
    if webhook is None:
        return
    due = await core.db.read(_batch, webhook, rows.c.due_at <= core.clock.now())
    replies = await _post_all(core, webhook, due) if webhook.enabled else dict.fromkeys(due, _OFF)
    await core.db.write(_end, job, webhook, replies)


async def test(core: Core, webhook: Webhook) -> Delivery:
    """Sends a test message now, once, even if the webhook is off."""
    db = core.db
    (delivery_id,) = await db.write(deliveries.add, webhook, endpoints.TEST, {new_id(): {}})
    if current := await db.read(_as_it_stands, webhook.id):
        batch = await db.read(_batch, current, rows.c.id == delivery_id)
        await db.write(_record, current, await _post_all(core, current, batch), retrying=False)
    return await db.read(deliveries.get, webhook, delivery_id)


def _as_it_stands(tx: Tx, webhook_id: str) -> Webhook | None:
    """A task's webhook has no more right than its owner has now."""
    webhook = next(iter(endpoints.where(tx, webhooks.c.id == webhook_id)), None)
    if webhook is None or webhook.person_id is None:
        return webhook
    owner = accounts.get(tx, webhook.person_id)
    target = webhook.target if owner.is_admin else replace(webhook.target, reach=Reach.PUBLIC)
    return replace(webhook, target=target, enabled=webhook.enabled and owner.active)


def _batch(tx: Tx, webhook: Webhook, which: ColumnElement[bool]) -> list[_Message]:
    sizes = select(rows.c.id, func.length(rows.c.payload).label("size"))
    sizes = sizes.filter_by(webhook_id=webhook.id).where(which).order_by(rows.c.due_at)
    found = tx.all(sizes.limit(BATCH_MESSAGES))
    before = accumulate((row.size for row in found), initial=0)
    ids = [row.id for row, taken in zip(found, before, strict=False) if taken < BATCH_BYTES]
    whole = select(rows.c.id, rows.c.message_id, rows.c.attempts, rows.c.payload)
    return [
        _Message(id_, message_id, attempts, tx.vault.open(rows.c.payload, id_, body, str).encode())
        for id_, message_id, attempts, body in tx.all(
            whole.where(rows.c.id.in_(ids)).order_by(rows.c.due_at)
        )
    ]


async def _post_all(core: Core, webhook: Webhook, batch: list[_Message]) -> dict[_Message, Reply]:
    """Those that a slow receiver leaves no time for stay due."""
    await core.settings()  # gives `egress` the proxy and the internal hosts as they are now
    waiting, replies = iter(batch), {}
    until = core.clock.now() + BATCH_SECONDS

    async def take_turns() -> None:
        for message in waiting:
            reply = await post(core, webhook.target, message.message_id, message.body)
            replies[message] = reply
            if reply.status == HTTPStatus.GONE or core.clock.now() > until:
                return

    await asyncio.gather(*(take_turns() for _ in batch[:AT_ONCE]))
    return replies


def _end(tx: Tx, job: Job, webhook: Webhook, replies: Mapping[_Message, Reply]) -> None:
    _record(tx, webhook, replies, retrying=webhook.enabled)
    jobs.finish(tx, job)
    deliveries.plan_next(tx, webhook)


def _record(tx: Tx, webhook: Webhook, replies: Mapping[_Message, Reply], *, retrying: bool) -> None:
    endpoints.lock(tx, webhook)
    alike: dict[tuple[Reply, int | None], list[str]] = defaultdict(list)
    for message, reply in replies.items():
        alike[reply, _wait(message, reply) if retrying else None].append(message.delivery_id)
    for (reply, wait), ids in alike.items():
        outcome = {
            "state": State.WAITING if wait else State.FAILED if reply.error else State.DELIVERED,
            "attempts": rows.c.attempts + 1,
            "status": reply.status,
            "error": reply.error,
            "due_at": wait and tx.now + wait,
        }
        tx.execute(rows.update().where(rows.c.id.in_(ids)).values(outcome))
        if reply.status == HTTPStatus.GONE:
            tx.execute(webhooks.update().filter_by(id=webhook.id).values(enabled=False))


def _wait(message: _Message, reply: Reply) -> int | None:
    """Seconds until the next try, if there is one. A replay after the last starts a new round."""
    retries = message.attempts % (len(RETRY_AFTER) + 1)
    if reply.error is None or reply.status == HTTPStatus.GONE or retries == len(RETRY_AFTER):
        return None
    return max(RETRY_AFTER[retries], reply.wait)
