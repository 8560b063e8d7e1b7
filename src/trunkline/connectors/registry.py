"""Reading and writing connectors. To add or edit one, use `connections.Setup`, which checks it."""

from collections import defaultdict
from collections.abc import Awaitable
from typing import Any

from sqlalchemy import select

from trunkline.connectors import tools
from trunkline.connectors.connector import Connector
from trunkline.connectors.tables import connectors, grants, icons
from trunkline.errors import NotFound, Problem, suggestion
from trunkline.identity import Person, audit
from trunkline.store import Cache, Tx, as_struct

SCOPE = "connectors"


def cached(cache: Cache) -> Awaitable[dict[str, Connector]]:
    return cache.get(SCOPE, by_id)


async def managed(cache: Cache, person: Person, connector_id: str) -> Connector:
    """Someone else's connector looks the same as one that does not exist."""
    connector = (await cached(cache)).get(connector_id)
    if connector and connector.managed_by(person):
        return connector
    raise NotFound("There is no such connector, or it is not yours to manage.")


def by_id(tx: Tx, only: str | None = None) -> dict[str, Connector]:
    has_icon = connectors.c.id.in_(select(icons.c.connector_id)).label("has_icon")
    rows = select(connectors, has_icon).order_by(connectors.c.id)
    granted = select(grants.c.connector_id, grants.c.subject)
    if only is not None:
        rows = rows.where(connectors.c.id == only)
        granted = granted.where(grants.c.connector_id == only)
    subjects = defaultdict(list)
    for connector_id, subject in tx.all(granted):
        subjects[connector_id].append(subject)
    return {
        row.id: as_struct(
            row,
            Connector,
            subjects=subjects[row.id],
            url=tx.vault.open(connectors.c.url, row.id, row.url, str),
        )
        for row in tx.all(rows)
    }


def find(tx: Tx, connector_id: str) -> Connector | None:
    return by_id(tx, connector_id).get(connector_id)


def get(tx: Tx, connector_id: str) -> Connector:
    if connector := find(tx, connector_id):
        return connector
    raise NotFound(f"There is no connector called {connector_id[:64]}.")


def named(tx: Tx, text: str) -> Connector:
    """For an admin who typed the id: forgives its case, and suggests a near one."""
    if connector := find(tx, text.strip().lower()):
        return connector
    hint = suggestion(text.lower(), tx.scalars(select(connectors.c.id)))
    raise NotFound(f"There is no connector called {text[:64]}. {hint}".strip())


def lock(tx: Tx, connector_id: str) -> None:
    """Whoever changes a connector, its tools or its set of connections takes this first."""
    tx.lock("connector:" + connector_id)


def insert(tx: Tx, connector: Connector) -> None:
    values = {name: getattr(connector, name) for name in connectors.c.keys()}  # noqa: SIM118
    if not tx.insert_new(connectors, **_stored(tx, connector.id, values) | {"created_at": tx.now}):
        raise Problem(
            f"There is already a connector with the id {connector.id}. Give this one another id.",
            field="id",
        )
    tx.touch(SCOPE)


def update(tx: Tx, /, connector_id: str, **values: Any) -> None:
    tx.execute(
        connectors.update()
        .where(connectors.c.id == connector_id)
        .values(_stored(tx, connector_id, values))
    )
    tx.touch(SCOPE)


def flag(tx: Tx, connector_id: str, attention: str | None) -> None:
    """Tells admins that the connector needs them, or with None that it no longer does."""
    connector = find(tx, connector_id)
    if connector and connector.attention != attention:
        update(tx, connector_id, attention=attention)


def delete(tx: Tx, connector: Connector) -> None:
    tx.execute(connectors.delete().where(connectors.c.id == connector.id))
    tx.touch(SCOPE, tools.scope(connector.id))
    audit.record(tx, "deleted the connector", connector.id)


def _stored(tx: Tx, connector_id: str, values: dict[str, Any]) -> dict[str, Any]:
    if "url" in values:
        values["url"] = tx.vault.seal(connectors.c.url, connector_id, values["url"])
    return values
