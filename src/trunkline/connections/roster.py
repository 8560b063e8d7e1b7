"""List who has and has not connected to a connector, for admins. No credential is read."""

import json
from collections import defaultdict
from collections.abc import Iterable, Set
from typing import Any, NamedTuple

from sqlalchemy import Select, Subquery, Text, cast, exists, func, select

from trunkline.connections.connections import AccountState
from trunkline.connections.tables import connections
from trunkline.connectors import Connector, grants
from trunkline.identity import accounts
from trunkline.store import Tx, has_words

_PEOPLE = accounts.summaries()
_WHO = _PEOPLE.c.display_name
_WITH_HOLDERS = connections.outerjoin(_PEOPLE, _PEOPLE.c.id == connections.c.person_id)


class ConnectionCounts(NamedTuple):
    connections: int = 0
    broken: int = 0


class Holder(NamedTuple):
    id: str
    person_id: str | None  # None for a sign-in that everyone shares
    person: str | None
    label: str
    account: str | None
    state: str
    last_used_at: float | None


def connection_counts(tx: Tx, only: str | None = None) -> defaultdict[str, ConnectionCounts]:
    """Count all connections and the broken ones, by connector id."""
    broken = func.count().filter(connections.c.state == AccountState.NEEDS_RECONNECTING)
    query = select(connections.c.connector_id, func.count(), broken).group_by("connector_id")
    rows = tx.all(query.filter_by(connector_id=only) if only else query)
    return defaultdict(ConnectionCounts, {id_: ConnectionCounts(*counts) for id_, *counts in rows})


def connected(
    tx: Tx, connector_id: str, text: str, limit: int, offset: int, *, only_broken: bool = False
) -> tuple[list[Holder], int]:
    """Return one page of a connector's connections, and how many match in all."""
    held = connections.c
    query = select(
        held.id, held.person_id, _WHO, *held["label", "account", "state", "last_used_at"]
    )
    query = query.select_from(_WITH_HOLDERS).where(held.connector_id == connector_id)
    if only_broken:
        query = query.where(held.state == AccountState.NEEDS_RECONNECTING)
    query = query.where(has_words(text, _WHO, _PEOPLE.c.name, held.account))
    rows, total = _page(tx, query.order_by(_WHO, held.label), limit, offset)
    return [Holder(*row) for row in rows], total


def lacking(tx: Tx, connector_id: str, scopes: Set[str], limit: int) -> tuple[list[str], int]:
    """Return the first people whose connections did not request all of `scopes`, and the total."""
    asked, theirs = cast(connections.c.scopes, Text), connections.c.connector_id == connector_id
    variants = tx.scalars(select(asked).where(theirs).distinct())
    too_few = [text for text in variants if not scopes <= set(json.loads(text))]
    query = select(_WHO).select_from(_WITH_HOLDERS).where(theirs, asked.in_(too_few))
    rows, total = _page(tx, query.distinct().order_by(_WHO), limit, 0)
    return [who for (who,) in rows], total


def not_connected(
    tx: Tx, connector_id: str, text: str, limit: int, offset: int
) -> tuple[list[tuple[str, str]], int]:
    """Return one page of the people with access but no connection, and how many there are."""
    holders = select(connections.c.person_id).filter_by(connector_id=connector_id)
    missing = select(grants.select_grantees(connector_id)).except_(holders)
    query = select(_PEOPLE.c.id, _WHO).where(_PEOPLE.c.active, _PEOPLE.c.id.in_(missing))
    query = query.where(has_words(text, _WHO, _PEOPLE.c.name))
    return _page(tx, query.order_by(_WHO, _PEOPLE.c.id), limit, offset)


def uptake(tx: Tx, among: Iterable[Connector]) -> dict[str, tuple[int, int]]:
    """Return (connected, with access) counts of active people, by connector id.

    Many connectors have the same grants, so each set of grants is resolved to people only once.
    """
    alike = defaultdict(list)
    for connector in among:
        alike[connector.subjects].append(connector.id)
    counts: dict[str, tuple[int, int]] = {}
    for ids in alike.values():
        has_access = _PEOPLE.c.id.in_(select(grants.select_grantees(ids[0])))
        holders = (select(connections.c.person_id).filter_by(connector_id=id_) for id_ in ids)
        query = select(func.count(), *(func.count().filter(_PEOPLE.c.id.in_(h)) for h in holders))
        [(granted, *connected)] = tx.all(query.where(_PEOPLE.c.active, has_access))
        counts |= {id_: (count, granted) for id_, count in zip(ids, connected, strict=True)}
    return counts


def count_holders(tx: Tx, people: Subquery) -> int:
    """Count the people in a subquery, by its `id` column, who have any connection."""
    has_one = exists().where(connections.c.person_id == people.c.id)
    return int(tx.scalar(select(func.count()).select_from(people).where(has_one)))


def _page(tx: Tx, query: Select[Any], limit: int, offset: int) -> tuple[list[Any], int]:
    total = tx.scalar(select(func.count()).select_from(query.order_by(None).subquery()))
    return list(tx.all(query.limit(limit).offset(offset))), total
