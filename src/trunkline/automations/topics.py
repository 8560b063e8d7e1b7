"""Queue the admins' webhooks for events, waiting approvals and broken connections.

A payload never holds an argument's value, or an event from one person's own connection.
"""

from collections.abc import Sequence
from typing import Any

from trunkline import settings
from trunkline.automations import deliveries, webhooks
from trunkline.automations.events import Event
from trunkline.automations.webhooks import Webhook
from trunkline.calls import pending
from trunkline.clock import iso
from trunkline.connections import AccountState, connections
from trunkline.connections.connections import connect_path
from trunkline.connectors import connectors
from trunkline.identity import Person, accounts
from trunkline.store import Tx
from trunkline.store.jobs import Job


def events_received(tx: Tx, events: Sequence[Event]) -> None:
    shared = [event for event in events if event.person_id is None]
    for webhook in _subscribed(tx, webhooks.EVENT_RECEIVED) if shared else ():
        messages = {event.id: _described(event) for event in shared}
        deliveries.queue(tx, webhook, webhooks.EVENT_RECEIVED, messages)


def approval_waiting(tx: Tx, job: Job) -> None:
    listeners = _subscribed(tx, webhooks.APPROVAL_WAITING)
    about = job.payload
    row = pending.find(tx, about["approval_id"], about["person_id"]) if listeners else None
    if row is None or row.state is not pending.State.PENDING:
        return
    person = accounts.get(tx, row.person_id)
    is_personal = connectors.get(tx, row.connector_id).owner_id is not None
    data = {
        "id": row.id,
        "kind": row.kind,
        "person": _named(person),
        "connector": row.connector_id,
        "tool": None if is_personal else row.tool,
        "client": row.client_name,
        "expires_at": iso(row.expires_at),
        "url": _link(tx, person, f"/approvals/{row.id}"),
    }
    for webhook in listeners:
        deliveries.queue(tx, webhook, webhooks.APPROVAL_WAITING, {job.id: data})


def needs_reconnecting(tx: Tx, job: Job) -> None:
    connection_id = job.payload["connection_id"]
    for connection in connections.where(
        tx, id=connection_id, state=AccountState.NEEDS_RECONNECTING
    ):
        person = accounts.get(tx, connection.person_id) if connection.person_id else None
        path = connect_path(connection.connector_id, connection.person_id, connection.id)
        data = {
            "id": connection.id,
            "person": _named(person) if person else None,
            "connector": connection.connector_id,
            "account": connection.label,
            "url": _link(tx, person, path),
        }
        for webhook in _subscribed(tx, webhooks.NEEDS_RECONNECTING):
            deliveries.queue(tx, webhook, webhooks.NEEDS_RECONNECTING, {job.id: data})


def _subscribed(tx: Tx, topic: str) -> list[Webhook]:
    return [each for each in webhooks.listed(tx) if each.enabled and topic in each.topics]


def _described(event: Event) -> dict[str, Any]:
    return {
        "id": event.id,
        "connector": event.connector_id,
        "kind": event.content.kind,
        "format": event.content.format,
        "body": event.content.value,
    }


def _named(person: Person) -> dict[str, Any]:
    fields = ("id", "email", "name", "app_id", "external_id")
    return {field: getattr(person, field) for field in fields}


def _link(tx: Tx, person: Person | None, path: str) -> str | None:
    return None if person and person.app_id else settings.read(tx).public_url + path
