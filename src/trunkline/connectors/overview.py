"""Counts and searches over tools, for lists that must not load every definition."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select

from trunkline.connectors import tables
from trunkline.connectors.tables import definitions, listings
from trunkline.policy import ToolClass
from trunkline.store import Tx, has_words

VIEWS: dict[str, ColumnElement[bool]] = {
    "on": tables.tools.c.enabled,
    "off": ~tables.tools.c.enabled,
    "new": tables.tools.c.is_new,
    "locked": tables.tools.c.locked,
    **{kind.value: tables.tools.c.kind == kind for kind in ToolClass},
}


class ToolCounts(NamedTuple):
    total: int = 0
    on: int = 0
    new: int = 0
    changed: int = 0


def tool_counts(tx: Tx, only: str | None = None) -> defaultdict[str, ToolCounts]:
    """By connector id."""
    marked = (func.count().filter(mark) for mark in (tables.tools.c.enabled, tables.tools.c.is_new))
    query = select(tables.tools.c.connector_id, func.count(), *marked).group_by(
        tables.tools.c.connector_id
    )
    changed = _changed(tx, only)
    rows = tx.all(query.filter_by(connector_id=only) if only else query)
    counts = {id_: ToolCounts(total, on, new, len(changed[id_])) for id_, total, on, new in rows}
    return defaultdict(ToolCounts, counts)


def tool_names(tx: Tx, connector_id: str, text: str = "", view: str = "") -> list[str]:
    """Those with every word in their name, title or description. `view` may also be "changed"."""
    query = (
        select(tables.tools.c.name)
        .filter_by(connector_id=connector_id)
        .order_by(tables.tools.c.name)
    )
    if view in VIEWS:
        query = query.where(VIEWS[view])
    names = list(tx.scalars(query))
    if text.strip():
        texts = (definitions.c.body[key].as_string() for key in ("title", "description"))
        query = select(definitions.c.name).filter_by(connector_id=connector_id)
        found = set(tx.scalars(query.where(has_words(text, definitions.c.name, *texts))))
        names = [name for name in names if name in found]
    if view == "changed":
        return sorted(_changed(tx, connector_id)[connector_id].intersection(names))
    return names


def _changed(tx: Tx, only: str | None) -> defaultdict[str, set[str]]:
    """The tools with a definition that some account lists now, and nobody has accepted."""
    query = select(*definitions.c["connector_id", "hash", "name"]).filter_by(accepted_at=None)
    pending = tx.all(query.filter_by(connector_id=only) if only else query)
    theirs = listings.c.connector_id.in_({row.connector_id for row in pending})
    current = {
        (listing.connector_id, body_hash)
        for listing in tx.all(select(listings).where(theirs, listings.c.in_use))
        for body_hash in listing.hashes
    }
    names = defaultdict(set)
    for row in pending:
        if (row.connector_id, row.hash) in current:
            names[row.connector_id].add(row.name)
    return names
