"""List, count and search a connector's tools for an admin, and apply the admin's changes."""

import difflib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Row, Subquery, Text, cast, func, select

from trunkline.connectors import connectors, notes, tables, tool_rules, tools
from trunkline.connectors.connectors import Connector
from trunkline.connectors.naming import readable_title
from trunkline.connectors.tables import definitions, listings, tool_presets
from trunkline.connectors.tool_rules import ToolChange, ToolNames
from trunkline.errors import NotFound, Problem, suggestion
from trunkline.identity import audit
from trunkline.policy import ToolClass, ToolRules
from trunkline.protocol import Json
from trunkline.store import Cache, Database, Tx, as_struct, has_words, in_chunks, matching

CHANGED_AT_ONCE = 500
DIFFS_SHOWN = 3  # for each tool, on a page

VIEWS: dict[str, ColumnElement[bool]] = {
    "on": tables.tools.c.enabled,
    "off": ~tables.tools.c.enabled,
    "new": tables.tools.c.is_new,
    "locked": tables.tools.c.locked,
    **{kind.value: tables.tools.c.kind == kind for kind in ToolClass},
}


class ToolReview(NamedTuple):
    rules: ToolRules
    exposed_name: str
    label: ToolClass
    is_new: bool
    turned_off: bool  # by an admin, so it stays off when the import hold is lifted
    listed: bool  # false once no account returns it
    accepted: Json
    pending: list[str]  # Changed: the hashes of the definitions that await acceptance
    pending_json: dict[str, str]  # the JSON of the pending definitions that were loaded, by hash

    @property
    def title(self) -> str:
        return readable_title(self.accepted)

    def diff(self, pending_hash: str) -> list[str]:
        """Return a unified diff. Non-ASCII text is escaped, so that nothing is invisible."""
        before, after = (
            json.dumps(body, indent=2, sort_keys=True).splitlines()
            for body in (self.accepted, msgspec.json.decode(self.pending_json[pending_hash]))
        )
        return list(difflib.unified_diff(before, after, "accepted", "new", lineterm=""))


class ToolCounts(NamedTuple):
    total: int = 0
    on: int = 0
    new: int = 0
    changed: int = 0
    instructions_changed: bool = False
    names_on: frozenset[str] = frozenset()  # of those counted in `on`


def listed(
    tx: Tx,
    connector_id: str,
    names: Collection[str] | None = None,
    most_diffs: int | None = DIFFS_SHOWN,
) -> list[ToolReview]:
    """Return a connector's tools, each with the text of its first few changed definitions.

    Every account may word a tool differently, so there can be thousands. `most_diffs=None` loads
    them all.
    """
    current = _current_hashes(tx, connector_id)
    theirs = definitions.c.connector_id == connector_id
    versions = select(*definitions.c["name", "hash", "accepted_at"]).where(theirs)
    rows = select(tables.tools).filter_by(connector_id=connector_id).order_by("name")
    if names is not None:
        versions = versions.where(definitions.c.name.in_(names))
        rows = rows.where(tables.tools.c.name.in_(names))
    tool_rows, accepted, pending = tx.all(rows), defaultdict(list), defaultdict(list)
    for name, body_hash, accepted_at in tx.all(versions):
        if accepted_at is not None:
            accepted[name].append((body_hash in current, accepted_at, body_hash))
        elif body_hash in current:
            pending[name].append(body_hash)
    in_force = {name: max(each, key=itemgetter(0, 1)) for name, each in accepted.items()}
    wanted = [body_hash for *_, body_hash in in_force.values()]
    wanted += [body_hash for hashes in pending.values() for body_hash in hashes[:most_diffs]]
    as_text = select(definitions.c.hash, cast(definitions.c.body, Text)).where(theirs)
    texts = dict(tx.all(as_text.where(tx.among(definitions.c.hash, wanted))))
    reviews = []
    for row in tool_rows:
        is_current, _, body_hash = in_force.get(row.name, (False, 0, ""))
        if body_hash not in texts:  # on PostgreSQL, it can be deleted between these queries
            continue
        changed = pending[row.name]
        flags = (ToolClass(row.label), row.is_new, row.turned_off, is_current or bool(changed))
        loaded = {each: texts[each] for each in changed[:most_diffs] if each in texts}
        rules, body = as_struct(row, ToolRules), msgspec.json.decode(texts[body_hash])
        reviews.append(ToolReview(rules, row.exposed_name, *flags, body, changed, loaded))
    return reviews


def tool_counts(tx: Tx, only: str | None = None) -> defaultdict[str, ToolCounts]:
    """Count the tools that servers still offer, by connector id, without loading definitions."""
    query = select(*tables.tools.c["connector_id", "name", "enabled", "is_new"])
    offered, changed = _offered_tools(tx, only), _changed_tools(tx, only)
    flags = defaultdict(list)
    for id_, name, *flag in tx.all(query.filter_by(connector_id=only) if only else query):
        if id_ not in offered or name in offered[id_]:
            flags[id_].append((name, *flag))
    counts = defaultdict[str, ToolCounts](ToolCounts)
    for id_, rows in flags.items():
        on = frozenset(name for name, is_on, _ in rows if is_on)
        new = sum(is_new for *_, is_new in rows)
        instructions = notes.INSTRUCTIONS in changed[id_]
        to_review = len(changed[id_]) - instructions
        counts[id_] = ToolCounts(len(rows), len(on), new, to_review, instructions, on)
    return counts


def select_on(only: str | None = None) -> Subquery:
    """Return a subquery of the tools that are on, with when their connector was added."""
    tool = tables.tools.c
    query = select(tool.connector_id, tool.name, tables.connectors.c.created_at)
    query = query.join_from(tables.tools, tables.connectors).where(tool.enabled)
    return (query.where(tool.connector_id == only) if only else query).subquery()


async def cached_counts(cache: Cache, connector_ids: Iterable[str]) -> dict[str, ToolCounts]:
    """Return `tool_counts` for these connectors, counting only those whose tools have changed."""
    await cache.refresh()
    return {
        id_: (await cache.get(tools.scope(id_), tool_counts, id_)).get(id_, ToolCounts())
        for id_ in connector_ids
    }


def allows_changes(tx: Tx, connector: Connector) -> bool:
    """Tell whether an assistant could change things with an account at this connector."""
    on = select(tables.tools.c.name).filter_by(
        connector_id=connector.id, enabled=True, kind=ToolClass.CHANGES
    )
    # The class of a tool that no account has listed yet is not known, unless its preset gives it.
    awaited = presets(tx, connector.id).values()
    return (
        connector.allow_changes
        or tx.first(on.limit(1)) is not None
        or any(preset.enabled and preset.kind is not ToolClass.READS for preset in awaited)
    )


def current_notes(tx: Tx, connector_id: str) -> notes.Notes:
    """Return the server's instructions, and the tools that were left out of its lists."""
    return notes.among(tx, connector_id, _current_hashes(tx, connector_id))


def tool_names(tx: Tx, connector_id: str, text: str = "", view: str = "") -> list[str]:
    """Search tools by name, title and description. `view` is a key of `VIEWS`, or "changed"."""
    query = (
        select(tables.tools.c.name)
        .filter_by(connector_id=connector_id)
        .order_by(tables.tools.c.name)
    )
    if view in VIEWS:
        query = query.where(VIEWS[view])
    names = list(tx.scalars(query))
    if view in ("on", "new") and connector_id in (offered := _offered_tools(tx, connector_id)):
        names = [name for name in names if name in offered[connector_id]]  # as in `tool_counts`
    if text.strip():
        texts = (definitions.c.body[key].as_string() for key in ("title", "description"))
        query = select(definitions.c.name).filter_by(connector_id=connector_id)
        found = set(tx.scalars(query.where(has_words(text, definitions.c.name, *texts))))
        names = [name for name in names if name in found]
    if view == "changed":
        return sorted(_changed_tools(tx, connector_id)[connector_id].intersection(names))
    return names


def own_name(tx: Tx, connector_id: str, exposed_name: str) -> str | None:
    """Return the server's name for the tool that assistants call `exposed_name`, in any case."""
    query = select(tables.tools.c.name).filter_by(connector_id=connector_id)
    is_named = func.lower(tables.tools.c.exposed_name) == exposed_name.lower()
    name: str | None = tx.scalar(query.where(is_named).limit(1))
    return name


def change(
    tx: Tx, connector_id: str, name: str, wanted: ToolChange, *, reviewed: bool = True
) -> bool:
    """Change one tool, and return whether anything changed. `reviewed` clears its New flag."""
    known = _rows(tx, connector_id, [name])
    if name not in known:
        hint = suggestion(name, _rows(tx, connector_id), "Check its name.")
        raise NotFound(f"{connector_id} has no tool called {name[:64]}. {hint}", field="tools")
    held = tool_rules.held_tools(tx, connector_id)
    values, changed = _revised(known[name], wanted, held, warned=True, reviewed=reviewed)
    _store(tx, connector_id, {name: values})
    if changed:
        audit.record(tx, "changed a tool of", connector_id, f"{name}: {wanted.in_words}")
    return changed


def needing_warning(
    tx: Tx, connector_id: str, names: Collection[str], wanted: ToolChange
) -> list[str]:
    """Return those of these tools that an admin must be warned of before this change."""
    guarded = tables.tools.c.locked | (tables.tools.c.kind == ToolClass.DESTRUCTIVE)
    rows = tx.all(select(tables.tools).filter_by(connector_id=connector_id).where(guarded))
    risky = (
        row.name for row in rows if tool_rules.needs_warning(as_struct(row, ToolRules), wanted)
    )
    return sorted(set(names).intersection(risky))


def change_many(
    tx: Tx,
    connector_id: str,
    names: Collection[str],
    wanted: ToolChange,
    confirmed: Collection[str] = (),
) -> list[str]:
    """Change several tools, and return a reason for each tool that was skipped.

    A destructive or locked tool is loosened only if it is among `confirmed`: the tools that were
    named in a warning which the admin accepted.
    """
    known, skipped, done, revised = _rows(tx, connector_id, names), [], [], {}
    held = tool_rules.held_tools(tx, connector_id)
    for name in sorted(set(names)):
        if name not in known:
            skipped.append(f"There is no tool called {name[:64]}.")
            continue
        try:
            revised[name], changed = _revised(known[name], wanted, held, warned=name in confirmed)
            if changed:
                done.append(name)
        except Problem as problem:
            skipped.append(problem.message)
    _store(tx, connector_id, revised)
    if done:
        audit.record(tx, "changed tools of", connector_id, f"{wanted.in_words}: {', '.join(done)}")
    return skipped


async def change_in_batches(
    db: Database,
    connector_id: str,
    names: Collection[str],
    wanted: ToolChange,
    confirmed: Collection[str] = (),
) -> list[str]:
    """Run `change_many` in short transactions."""
    skipped = await db.write_in_batches(
        lambda tx, batch: change_many(tx, connector_id, batch, wanted, confirmed),
        sorted(set(names)),
        CHANGED_AT_ONCE,
    )
    return [why for batch in skipped for why in batch]


def change_or_preset(tx: Tx, connector_id: str, name: str, wanted: ToolChange) -> bool:
    """Apply a setup file's choice, or keep it as a preset until an account lists the tool.

    An export lists New tools as off, so only a choice that turns a tool on counts as its review.
    """
    if _rows(tx, connector_id, [name]) or _all_known(connectors.get(tx, connector_id)):
        return change(tx, connector_id, name, wanted, reviewed=bool(wanted.enabled))
    before = presets(tx, connector_id, name=name).get(name, ToolChange())
    merged = msgspec.to_builtins(before) | msgspec.to_builtins(wanted)
    tx.upsert(tool_presets, connector_id=connector_id, name=name, change=merged)
    return msgspec.convert(merged, ToolChange) != before


def presets(tx: Tx, connector_id: str, **only: str) -> dict[str, ToolChange]:
    rows = matching(tx, tool_presets, connector_id=connector_id, **only)
    return {row.name: msgspec.convert(row.change, ToolChange) for row in rows}


def waiting_choices(tx: Tx, connector: Connector) -> dict[str, ToolChange]:
    """Return the choices that await tools not yet listed.

    These are the presets, and the tools that were off at the connector's previous server.
    """
    chosen = presets(tx, connector.id)
    if not _all_known(connector):
        for name, restriction in tool_rules.waiting_restrictions(tx, connector.id).items():
            preset = chosen.get(name, ToolChange())
            if restriction.off and preset.enabled is None:
                chosen[name] = msgspec.structs.replace(preset, enabled=False)
    return chosen


def accept(tx: Tx, connector_id: str, hashes: Collection[str]) -> list[ToolReview]:
    """Accept changed definitions, and return their tools as they now are.

    Definitions are named by hash, so that exactly what the admin saw is accepted. A definition that
    the server has since replaced is skipped. Raise if all of them have been replaced.
    """
    connectors.lock(tx, connector_id)
    current = _current_hashes(tx, connector_id).intersection(hashes)
    if hashes and not current:
        raise Problem(
            "Nothing was accepted: the server no longer lists that definition. "
            "Look at the tool again.",
            field="hashes",
        )
    these = (definitions.c.connector_id == connector_id) & definitions.c.hash.in_(current)
    pending = definitions.update().where(these).filter_by(accepted_at=None)
    pending = pending.values(accepted_at=tx.now)
    if names := tx.scalars(pending.returning(definitions.c.name)):
        tx.touch(tools.scope(connector_id))
        if notes.INSTRUCTIONS in names:
            audit.record(tx, "accepted the instructions of", connector_id)
        if changed := sorted(set(names) - {notes.INSTRUCTIONS}):
            audit.record(tx, "accepted changed tools of", connector_id, ", ".join(changed))
    return listed(tx, connector_id, tx.scalars(select(definitions.c.name).where(these)))


def _current_hashes(tx: Tx, connector_id: str) -> set[str]:
    query = select(listings.c.hashes).filter_by(connector_id=connector_id, in_use=True)
    return set[str]().union(*tx.scalars(query))


def _all_known(connector: Connector) -> bool:
    """Tell whether all of a connector's tools are known. With per-account lists, they never are."""
    return connector.tools_read_at is not None and not connector.auth.uses_connections


def _rows(tx: Tx, connector_id: str, names: Collection[str] | None = None) -> dict[str, Row[Any]]:
    connectors.lock(tx, connector_id)
    query = select(tables.tools).filter_by(connector_id=connector_id)
    if names is None:
        return {row.name: row for row in tx.all(query)}
    queries = (query.where(tables.tools.c.name.in_(chunk)) for chunk in in_chunks(names))
    return {row.name: row for each in queries for row in tx.all(each)}


def _store(tx: Tx, connector_id: str, revised: dict[str, dict[str, Any]]) -> None:
    """Write tools' new values, by name. Tools with identical values share one statement."""
    alike = defaultdict(list)
    for name, values in revised.items():
        alike[tuple(values.items())].append(name)
    theirs = tables.tools.update().filter_by(connector_id=connector_id)
    for pairs, names in alike.items():
        for chunk in in_chunks(names):
            tx.execute(theirs.where(tables.tools.c.name.in_(chunk)).values(dict(pairs)))
        tx.touch(tools.scope(connector_id))


def _revised(
    row: Row[Any], wanted: ToolChange, held: ToolNames, *, warned: bool, reviewed: bool = True
) -> tuple[dict[str, Any], bool]:
    """Return a tool's new values, and whether its rules change now or once its hold is lifted."""
    connector_id, before = row.connector_id, as_struct(row, ToolRules)
    rules = tool_rules.apply_change(before, wanted, warned=warned)
    is_held = rules.name in held
    if rules.enabled and is_held:
        raise Problem(
            f"{rules.name} stays off until access is reviewed. Save the Access tab, or run "
            f"`trunkline connectors review {connector_id} --confirm`.",
            field="tools",
        )
    chose_off = wanted.enabled is False or wanted.kind is ToolClass.DESTRUCTIVE or row.is_new
    flags = {
        "is_new": row.is_new and not reviewed,
        "turned_off": not rules.enabled and (row.turned_off or chose_off),
    }
    values = flags | msgspec.structs.asdict(rules)
    del values["name"]
    return values, rules != before or (is_held and flags["turned_off"] != row.turned_off)


def _offered_tools(tx: Tx, only: str | None) -> dict[str, set[str]]:
    """Return the names that some account lists, for each connector where any account has a list."""
    theirs = {"connector_id": only} if only else {}
    hashes: dict[str, set[str]] = {}
    for listing in tx.all(select(listings).filter_by(in_use=True, **theirs)):
        hashes.setdefault(listing.connector_id, set()).update(listing.hashes)
    names = {connector_id: set[str]() for connector_id in hashes}
    query = select(*definitions.c["connector_id", "hash", "name"]).filter_by(**theirs)
    for connector_id, body_hash, name in tx.all(query):
        if body_hash in hashes.get(connector_id, ()):
            names[connector_id].add(name)
    return names


def _changed_tools(tx: Tx, only: str | None) -> defaultdict[str, set[str]]:
    """Return, by connector id, the tools with a listed definition that nobody has accepted."""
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
