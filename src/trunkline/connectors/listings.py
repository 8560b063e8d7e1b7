"""Takes in the tools that an account has just listed, and marks what is New or Changed."""

import contextlib
import hashlib
from collections.abc import Collection, Iterable
from typing import Any

import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import Row, select

from trunkline.connectors import classes, holds, registry, restrictions, review, tables, tools
from trunkline.connectors.connector import Connector
from trunkline.connectors.naming import exposed_name
from trunkline.connectors.tables import definitions, listings, tool_presets
from trunkline.errors import Problem
from trunkline.policy import ToolClass, ToolRules
from trunkline.protocol import Json
from trunkline.store import Tx, as_struct


def record(tx: Tx, connector_id: str, listed: Iterable[Json], previous: str | None) -> str:
    """Takes `well_formed` tools. Returns a digest, for the account to keep for `previous`."""
    registry.lock(tx, connector_id)
    connector = registry.get(tx, connector_id)
    latest = {_hash(body): body for body in listed}
    before = tools.hashes_of(tx, connector_id, previous)
    added = _record_tools(tx, connector, latest.values(), before)
    accepted = _record_definitions(tx, connector, latest, before, added)
    # Until a changed definition is accepted, the account keeps the one that it was last shown.
    meanwhile = {accepted[earlier]: earlier for earlier in reversed(before) if earlier in accepted}
    hashes = []
    for latest_hash, body in latest.items():
        hashes.append(latest_hash)
        if latest_hash not in accepted and body["name"] in meanwhile:
            hashes.append(meanwhile[body["name"]])
    digest = _hash(hashes)
    if not tools.hashes_of(tx, connector_id, digest):
        tx.touch(tools.scope(connector_id))
    tx.upsert(listings, connector_id=connector_id, digest=digest, hashes=hashes, in_use=True)
    if connector.tools_read_at is None:
        registry.update(tx, connector_id, tools_read_at=tx.now)
    return digest


def keep_only(tx: Tx, connector_id: str, in_use: Collection[str]) -> None:
    """Retires other listings. They go a round later, since a call in flight may still name one."""
    unused = (listings.c.connector_id == connector_id) & listings.c.digest.not_in(in_use)
    tx.execute(listings.delete().where(unused, ~listings.c.in_use))
    if not tx.execute(listings.update().where(unused).values(in_use=False)).rowcount:
        return
    pending = select(definitions.c.hash).filter_by(connector_id=connector_id, accepted_at=None)
    if awaiting_review := set(tx.scalars(pending)):
        kept = tx.execute(select(listings.c.hashes).filter_by(connector_id=connector_id))
        for hashes in kept.scalars():
            awaiting_review.difference_update(hashes)
        for gone in awaiting_review:
            tx.execute(definitions.delete().filter_by(connector_id=connector_id, hash=gone))


def reset(tx: Tx, connector_id: str) -> None:
    """Forgets what is known of the server, so that a different one starts read-only."""
    restrictions.save(tx, connector_id)
    for table in (tables.tools, tool_presets, definitions, listings, tables.icons):
        tx.execute(table.delete().filter_by(connector_id=connector_id))
    registry.update(tx, connector_id, listing=None, tools_read_at=None)
    tx.touch(tools.scope(connector_id))


def _record_tools(
    tx: Tx, connector: Connector, bodies: Iterable[Json], before: list[str]
) -> set[str]:
    """Adds the tools not seen before and returns their names; tightens the others if need be."""
    rows = tx.all(select(tables.tools).filter_by(connector_id=connector.id))
    known, taken = {row.name: row for row in rows}, {row.exposed_name for row in rows}
    presets, held = review.presets(tx, connector.id), holds.held(tx, connector.id)
    later, entry, added = connector.tools_read_at is not None, connector.entry, []
    restricted = restrictions.waiting(tx, connector.id)
    places = {body_hash: place for place, body_hash in enumerate(before)}
    for body in bodies:
        name = body["name"]
        if name in known:
            _revise(tx, connector, known[name], body, places)
            continue
        restriction = restricted.get(name, restrictions.NONE)
        rules = restriction.applied_to(classes.starting_rules(body, entry))
        chosen = presets[name].enabled if name in presets else None
        if name in restricted:
            restrictions.drop(tx, connector.id, name)
        if later:
            rules = replace(rules, enabled=False)
        if name in presets:
            tx.execute(tool_presets.delete().filter_by(connector_id=connector.id, name=name))
            with contextlib.suppress(Problem):  # a preset that the tool's class forbids stays off
                rules = classes.changed(rules, presets[name], singly=True)
        if name in held:
            rules = replace(rules, enabled=False)
        taken.add(exposed := exposed_name(connector.id, name, taken))
        marks = {
            "label": classes.label_of(body, entry),
            "is_new": later and not chosen,
            "turned_off": restriction.off if chosen is None else not chosen,
        }
        added.append(
            {"connector_id": connector.id, "exposed_name": exposed, **marks, **asdict(rules)}
        )
    tx.insert(tables.tools, added)
    return {row["name"] for row in added}


def _revise(
    tx: Tx, connector: Connector, row: Row[Any], body: Json, places: dict[str, int]
) -> None:
    stored, label = ToolClass(row.label), classes.label_of(body, connector.entry)
    if not row.locked and classes.catalog_locks(row.name, connector.entry):  # since an upgrade
        rules = classes.starting_rules(body, connector.entry)
        if ToolClass(row.kind).stricter_than(rules.kind):
            rules = replace(rules, kind=ToolClass(row.kind))
    elif label is stored:
        return
    else:
        # Accounts may disagree for good. Only what is news may override an admin's correction.
        own = _label_last_listed(tx, connector, row.name, places)
        if label is own or (own is None and stored.stricter_than(label)):
            return
        rules = classes.relabelled(as_struct(row, ToolRules), stored, label)
    this_tool = tables.tools.update().filter_by(connector_id=connector.id, name=row.name)
    tx.execute(this_tool.values(label=label, **asdict(rules)))
    tx.touch(tools.scope(connector.id))


def _label_last_listed(
    tx: Tx, connector: Connector, name: str, places: dict[str, int]
) -> ToolClass | None:
    """`places` are those of the hashes in the account's last listing, where the latest is first."""
    query = select(*definitions.c["hash", "body"]).filter_by(connector_id=connector.id, name=name)
    listed = {places[row.hash]: row.body for row in tx.all(query) if row.hash in places}
    return classes.label_of(listed[min(listed)], connector.entry) if listed else None


def _record_definitions(
    tx: Tx, connector: Connector, latest: dict[str, Json], before: list[str], added: set[str]
) -> dict[str, str]:
    """Returns the tool's name for each accepted hash among those `before` and `latest`."""
    query = select(*definitions.c["hash", "name", "accepted_at"])
    query = query.filter_by(connector_id=connector.id).where(
        definitions.c.hash.in_({*latest, *before})
    )
    stored = {row.hash: row for row in tx.all(query)}
    accepted = {row.hash: row.name for row in stored.values() if row.accepted_at is not None}
    rows = []
    for body_hash in latest.keys() - accepted.keys():
        body = latest[body_hash]
        accept = connector.accept_changes or body["name"] in added
        if accept:
            accepted[body_hash] = body["name"]
        key = {"connector_id": connector.id, "hash": body_hash}
        if body_hash not in stored:
            accepted_at = tx.now if accept else None
            rows.append({**key, "name": body["name"], "body": body, "accepted_at": accepted_at})
        elif accept:
            tx.execute(definitions.update().filter_by(**key).values(accepted_at=tx.now))
            tx.touch(tools.scope(connector.id))
    tx.insert(definitions, rows)
    return accepted


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:40]
