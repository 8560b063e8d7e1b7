"""Manage outgoing webhooks: the admins' own, and the one that each task can have."""

import base64
import contextlib
import secrets
from collections.abc import Collection
from datetime import UTC, datetime
from ipaddress import ip_address
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, select
from standardwebhooks import Webhook as Signer

from trunkline import settings
from trunkline.automations.tables import webhook_rows
from trunkline.egress import Reach, clean_url, origin
from trunkline.egress.guard import Guard
from trunkline.egress.urls import parse_url
from trunkline.errors import NotFound, Problem, at_field
from trunkline.identity import Person, audit
from trunkline.identity.names import clean_name
from trunkline.store import Tx, as_struct, new_id

EVENT_RECEIVED = "event.received"
APPROVAL_WAITING = "approval.waiting"
NEEDS_RECONNECTING = "connection.needs_reconnecting"
TOPICS = (EVENT_RECEIVED, APPROVAL_WAITING, NEEDS_RECONNECTING)
TASK_FINISHED = "task.finished"
TEST = "webhook.test"


class Target(Struct, frozen=True):
    """A webhook's URL and signing secret. Both are sealed, since many URLs hold a secret too."""

    url: str
    secret: str
    reach: Reach


class Webhook(Struct, frozen=True, kw_only=True):
    id: str
    task_id: str | None
    person_id: str | None
    name: str
    topics: tuple[str, ...]
    enabled: bool
    target: Target
    created_at: float

    @property
    def origin(self) -> str:
        """The only part of the URL that is shown after it is saved."""
        return origin(self.target.url)


def where(tx: Tx, *conditions: ColumnElement[bool]) -> list[Webhook]:
    return [
        as_struct(
            row, Webhook, target=tx.vault.open(webhook_rows.c.target, row.id, row.target, Target)
        )
        for row in tx.all(
            select(webhook_rows).where(*conditions).order_by(webhook_rows.c.created_at)
        )
    ]


def listed(tx: Tx) -> list[Webhook]:
    """Return the admins' webhooks. A task's webhook is visible only to its owner."""
    return where(tx, webhook_rows.c.task_id.is_(None))


def get(tx: Tx, webhook_id: str) -> Webhook:
    for webhook in where(tx, webhook_rows.c.task_id.is_(None), webhook_rows.c.id == webhook_id):
        return webhook
    raise NotFound("There is no such webhook.")


def of_task(tx: Tx, task_id: str) -> Webhook | None:
    return next(iter(where(tx, webhook_rows.c.task_id == task_id)), None)


def lock(tx: Tx, webhook: Webhook) -> bool:
    """Lock a webhook before changing its queue. Return False if it has been deleted."""
    row = select(webhook_rows.c.id).filter_by(id=webhook.id)
    return tx.first(row.with_for_update(key_share=True)) is not None


def add(tx: Tx, url: str, topics: Collection[str], name: str = "") -> Webhook:
    """Add an admins' webhook. Show its `target.secret` now, and never again."""
    target = Target(checked_url(tx, url, Reach.LISTED, "url"), new_secret(), Reach.LISTED)
    name = clean_name(name, required=False) or parse_url(target.url).host or ""
    audit.record(tx, "added the webhook", name, origin(target.url))
    return _insert(tx, target, name=name, topics=_checked_topics(topics))


def update(
    tx: Tx,
    webhook_id: str,
    *,
    name: str | None = None,
    url: str | None = None,
    topics: Collection[str] | None = None,
    enabled: bool | None = None,
) -> Webhook:
    """Change the fields that are given. An empty `url` keeps the address."""
    webhook = get(tx, webhook_id)
    target = webhook.target
    if url:
        target = replace(target, url=checked_url(tx, url, Reach.LISTED, "url"))
    store(
        tx,
        webhook,
        target,
        name=webhook.name if name is None else clean_name(name),
        topics=webhook.topics if topics is None else _checked_topics(topics),
        enabled=webhook.enabled if enabled is None else enabled,
    )
    after = get(tx, webhook_id)
    compared = ("name", "topics", "enabled", "origin", "target")
    changed = [each for each in compared if getattr(webhook, each) != getattr(after, each)]
    audit.record_edit(tx, "webhook", after.name, webhook, after, changed, hidden=["target"])
    return after


def replace_secret(tx: Tx, webhook: Webhook) -> str:
    secret = new_secret()
    store(tx, webhook, replace(webhook.target, secret=secret))
    if webhook.task_id is None:
        audit.record(tx, "replaced the secret of the webhook", webhook.name)
    return secret


def delete(tx: Tx, webhook: Webhook) -> None:
    tx.execute(webhook_rows.delete().filter_by(id=webhook.id))
    if webhook.task_id is None:
        audit.record(tx, "deleted the webhook", webhook.name)


def set_for_task(tx: Tx, owner: Person, task_id: str, url: str) -> str | None:
    """Set a task's webhook, and return its secret if new. An empty `url` keeps the saved URL."""
    webhook, reach = of_task(tx, task_id), Reach.LISTED if owner.is_admin else Reach.PUBLIC
    if webhook and not url.strip():
        store(tx, webhook, webhook.target, enabled=True)
        return None
    url = checked_url(tx, url, reach, "webhook_url")
    if webhook:
        store(tx, webhook, Target(url, webhook.target.secret, reach), enabled=True)
        return None
    target = Target(url, new_secret(), reach)
    _insert(tx, target, name="", topics=[TASK_FINISHED], task_id=task_id, person_id=owner.id)
    return target.secret


def store(tx: Tx, webhook: Webhook, target: Target, **values: Any) -> None:
    sealed = tx.vault.seal(webhook_rows.c.target, webhook.id, target)
    tx.execute(webhook_rows.update().filter_by(id=webhook.id).values(target=sealed, **values))


def _insert(tx: Tx, target: Target, **values: Any) -> Webhook:
    row = {"id": new_id(), "enabled": True, "created_at": tx.now, **values}
    tx.insert(
        webhook_rows, [row | {"target": tx.vault.seal(webhook_rows.c.target, row["id"], target)}]
    )
    return where(tx, webhook_rows.c.id == row["id"])[0]


def new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def signed_headers(secret: str, message_id: str, body: bytes, now: float) -> dict[str, str]:
    """Return the headers of a JSON message that is signed as Standard Webhooks specifies."""
    sent_at = datetime.fromtimestamp(int(now), UTC)
    return {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now)),
        "webhook-signature": Signer(secret).sign(message_id, sent_at, body.decode()),
    }


def _checked_topics(topics: Collection[str]) -> list[str]:
    if not topics:
        raise Problem("Choose at least one topic to send.", field="topics")
    if not set(topics) <= set(TOPICS):
        raise Problem(f"Choose at least one of: {', '.join(TOPICS)}.", field="topics")
    return [topic for topic in TOPICS if topic in topics]


def checked_url(tx: Tx, text: str, reach: Reach, field: str) -> str:
    """Refuse a URL that the address guard is sure to refuse. Host names are checked on sending."""
    with at_field(field):
        url = parse_url(clean_url(text))
        guard = Guard(url, reach, settings.read(tx).network.listed())
        guard.check_scheme()
        with contextlib.suppress(ValueError):
            guard.check_address(str(ip_address(url.host or "")))
    return str(url)
