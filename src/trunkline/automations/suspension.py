"""Suspend everything that reaches a person's accounts, or works unattended in their name.

This is the part of account recovery (`identity.recovery`) that needs packages which `identity` may
not import. It removes credentials, and keeps what the person wrote.
"""

import re
from urllib.parse import urlsplit

from trunkline.automations import events, managing, runs, tasks, webhooks
from trunkline.connections import connections, sign_in
from trunkline.connectors import Connector, connectors
from trunkline.egress.urls import keys_in
from trunkline.identity import Person
from trunkline.store import Tx

KEY_REMOVED = "Its key was removed when its owner's account was recovered. Enter it again."


def suspend(tx: Tx, person: Person) -> None:
    for connector in connectors.by_id(tx).values():
        if connector.owner_id == person.id:
            _remove_key(tx, connector)
    sign_in.cancel_all(tx, person.id)
    for connection in connections.where(tx, person_id=person.id, locked=True):
        connections.mark_broken(tx, connection)
        # Remove its event URL, or the account's content would keep arriving.
        source = events.Source(connectors.get(tx, connection.connector_id), connection)
        events.remove_url(tx, source)
    # Pause their tasks, since an intruder's task would leak what it reads after a reconnect.
    for task in tasks.of_person(tx, person.id):
        managing.set_paused(tx, person, task.id, True)
        for run in runs.recent(tx, task, runs.KEPT):
            if run.is_open:
                managing.stop_run(tx, person, task.id, run.number)
        if webhook := webhooks.of_task(tx, task.id):
            webhooks.delete(tx, webhook)


def _remove_key(tx: Tx, connector: Connector) -> None:
    """Remove the key that a personal connector holds in a header or its URL, and turn it off."""
    url = _without_keys(connector.url)
    if connector.secret or url != connector.url:
        connectors.lock(tx, connector.id)
        off = {"enabled": False, "checked": False, "attention": KEY_REMOVED}
        connectors.update(tx, connector.id, url=url, secret=None, **off)


def _without_keys(url: str) -> str:
    parts, keys = urlsplit(url), keys_in(url)
    path, query = parts.path, parts.query
    for key in map(re.escape, keys):
        path = re.sub(rf"(?<=/){key}(?=/|$)", "KEY", path)
        query = re.sub(rf"(?<![^&=]){key}(?=[&=]|$)", "KEY", query)
    return parts._replace(path=path, query=query).geturl() if keys else url
