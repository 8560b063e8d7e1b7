"""Store the tools that a server has listed: clean the definitions, then record what is new.

A listing is one account's tool list, stored as the hashes of its definitions and known by their
digest. A tool that appears later is New, and a definition that differs is Changed. Both await
review.
"""

import contextlib
import hashlib
import re
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any, Literal
from urllib.parse import unquote

import jsonschema_rs
import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import Row, select

from trunkline.connectors import connectors, notes, review, tables, tool_rules, tools
from trunkline.connectors.connectors import Connector
from trunkline.connectors.naming import exposed_name
from trunkline.connectors.tables import definitions, listings, tool_presets
from trunkline.errors import Problem
from trunkline.policy import ToolClass, ToolRules
from trunkline.protocol import Json, header_params, json_schema, of_type
from trunkline.store import Tx, as_struct


def record(tx: Tx, connector_id: str, listed: Iterable[Json], previous: str | None) -> str:
    """Store `well_formed` tools and notes. Returns the digest to pass as `previous` next time."""
    connectors.lock(tx, connector_id)
    connector = connectors.get(tx, connector_id)
    latest = {_hash(body): body for body in listed}
    before = tools.hashes_of(tx, connector_id, previous)
    listed_tools = (body for body in latest.values() if body["name"] not in notes.NAMES)
    added = _record_tools(tx, connector, listed_tools, before)
    added |= {*notes.NAMES} if connector.tools_read_at is None else {notes.LEFT_OUT}
    accepted = _record_definitions(tx, connector, latest, before, added)
    # Until a changed definition is accepted, the account keeps the one that it was last shown.
    meanwhile = {accepted[earlier]: earlier for earlier in reversed(before) if earlier in accepted}
    hashes = []
    for latest_hash, body in latest.items():
        hashes.append(latest_hash)
        if latest_hash not in accepted and body["name"] in meanwhile:
            hashes.append(meanwhile[body["name"]])
    digest = _hash(hashes)
    if not tx.scalar(select(listings.c.in_use).filter_by(connector_id=connector_id, digest=digest)):
        tx.touch(tools.scope(connector_id))
    tx.upsert(listings, connector_id=connector_id, digest=digest, hashes=hashes, in_use=True)
    if connector.tools_read_at is None:
        connectors.update(tx, connector_id, tools_read_at=tx.now)
    return digest


def keep_only(tx: Tx, connector_id: str, in_use: Collection[str]) -> None:
    """Retire the listings that are not `in_use`, and delete those that were already retired.

    Deletion waits until the next call of this function, because a tool call in flight may still
    refer to the listing.
    """
    unused = (listings.c.connector_id == connector_id) & listings.c.digest.not_in(in_use)
    tx.execute(listings.delete().where(unused, ~listings.c.in_use))
    if not tx.execute(listings.update().where(unused).values(in_use=False)).rowcount:
        return
    tx.touch(tools.scope(connector_id))  # tools only in retired listings no longer count
    pending = select(definitions.c.hash).filter_by(connector_id=connector_id, accepted_at=None)
    if awaiting_review := set(tx.scalars(pending)):
        kept = tx.execute(select(listings.c.hashes).filter_by(connector_id=connector_id))
        for hashes in kept.scalars():
            awaiting_review.difference_update(hashes)
        for gone in awaiting_review:
            tx.execute(definitions.delete().filter_by(connector_id=connector_id, hash=gone))


def reset(tx: Tx, connector_id: str) -> None:
    """Forget what is known of the server, so that a different one starts read-only."""
    tool_rules.save_restrictions(tx, connector_id)
    for table in (tables.tools, tool_presets, definitions, listings, tables.icons):
        tx.execute(table.delete().filter_by(connector_id=connector_id))
    connectors.update(tx, connector_id, listing=None, tools_read_at=None)
    tx.touch(tools.scope(connector_id))


def _record_tools(
    tx: Tx, connector: Connector, bodies: Iterable[Json], before: list[str]
) -> set[str]:
    """Add the tools not seen before and return their names. Tighten the others if need be."""
    rows = tx.all(select(tables.tools).filter_by(connector_id=connector.id))
    known, taken = {row.name: row for row in rows}, {row.exposed_name for row in rows}
    presets, held = review.presets(tx, connector.id), tool_rules.held_tools(tx, connector.id)
    later, entry, added = connector.tools_read_at is not None, connector.entry, []
    restricted = tool_rules.waiting_restrictions(tx, connector.id)
    positions = {body_hash: position for position, body_hash in enumerate(before)}
    for body in bodies:
        name = body["name"]
        if name in known:
            _revise(tx, connector, known[name], body, positions)
            continue
        restriction = restricted.get(name, tool_rules.UNRESTRICTED)
        rules = restriction.applied_to(tool_rules.starting_rules(body, entry))
        chosen = presets[name].enabled if name in presets else None
        if name in restricted:
            tool_rules.drop_restriction(tx, connector.id, name)
        if later:
            rules = replace(rules, enabled=False)
        if name in presets:
            tx.execute(tool_presets.delete().filter_by(connector_id=connector.id, name=name))
            with contextlib.suppress(Problem):  # a preset that the tool's class forbids stays off
                rules = tool_rules.apply_change(rules, presets[name], warned=True)
        if name in held:
            rules = replace(rules, enabled=False)
        taken.add(exposed := exposed_name(connector.id, name, taken))
        flags = {
            "label": tool_rules.label_of(body, entry),
            "is_new": later and not chosen,
            "turned_off": restriction.off if chosen is None else not chosen,
        }
        added.append(
            {"connector_id": connector.id, "exposed_name": exposed, **flags, **asdict(rules)}
        )
    tx.insert(tables.tools, added)
    return {row["name"] for row in added}


def _revise(
    tx: Tx, connector: Connector, row: Row[Any], body: Json, positions: dict[str, int]
) -> None:
    """Tighten a known tool's rules if the server's label or the catalog has become stricter."""
    stored, label = ToolClass(row.label), tool_rules.label_of(body, connector.entry)
    # The catalog has added a lock.
    if not row.locked and tool_rules.catalog_locks(row.name, connector.entry):
        rules = tool_rules.starting_rules(body, connector.entry)
        if ToolClass(row.kind).stricter_than(rules.kind):
            rules = replace(rules, kind=ToolClass(row.kind))
    elif label is stored:
        return
    else:
        # Accounts may always report different labels. So that this does not keep undoing an admin's
        # correction, ignore a label that this account reported before, and a looser label from an
        # account that is listing the tool for the first time.
        own = _label_last_listed(tx, connector, row.name, positions)
        if label is own or (own is None and stored.stricter_than(label)):
            return
        rules = tool_rules.relabelled(as_struct(row, ToolRules), stored, label)
    this_tool = tables.tools.update().filter_by(connector_id=connector.id, name=row.name)
    tx.execute(this_tool.values(label=label, **asdict(rules)))
    tx.touch(tools.scope(connector.id))


def _label_last_listed(
    tx: Tx, connector: Connector, name: str, positions: dict[str, int]
) -> ToolClass | None:
    """Return the label that this account last saw. `positions` orders its hashes, latest first."""
    query = select(*definitions.c["hash", "body"]).filter_by(connector_id=connector.id, name=name)
    listed = {positions[row.hash]: row.body for row in tx.all(query) if row.hash in positions}
    return tool_rules.label_of(listed[min(listed)], connector.entry) if listed else None


def _record_definitions(
    tx: Tx, connector: Connector, latest: dict[str, Json], before: list[str], added: set[str]
) -> dict[str, str]:
    """Store new definitions. Returns the tool name of each accepted hash, earlier or latest."""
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
        accept = accept or _is_only_edited(tx, connector, body)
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


def _is_only_edited(tx: Tx, connector: Connector, body: Json) -> bool:
    """Tell whether a REST API's tool differs from an accepted one only by an admin's own edits."""
    if connector.openapi is None:
        return False
    query = select(definitions.c.body).filter_by(connector_id=connector.id, name=body["name"])
    accepted = tx.scalars(query.where(definitions.c.accepted_at.is_not(None)))
    return any(earlier["execution"] == body["execution"] for earlier in accepted)


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:40]


MOST_PARTS = 300  # a client compiles them by recursion

_DEFAULT = "https://json-schema.org/draft/2020-12/schema"
_DRAFT_7 = "http://json-schema.org/draft-07/schema"  # older clients assume this for every schema
_DIALECTS = (_DEFAULT, "https://json-schema.org/draft/2019-09/schema", _DRAFT_7)
# Names that a client shares among all its tools, and keywords that validators read differently.
_UNPORTABLE = {
    *("id", "$id", "$anchor", "$dynamicAnchor", "$dynamicRef", "$recursiveAnchor", "$recursiveRef"),
    *("$async", "formatMinimum", "formatMaximum"),
    *("formatExclusiveMinimum", "formatExclusiveMaximum"),
}

_REGEX = jsonschema_rs.validator_for({"format": "regex"}, validate_formats=True)
# JavaScript's Unicode mode is stricter than that format about escapes and groups.
_ESCAPE = r"\\(?:[dDsSwWfnrtv^$\\.*+?()\[\]{}|/]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|p\{[LMNPSZ]\})"
_CLASS = rf"\[(?:{_ESCAPE}|\\-|[^\\\]])*+\]"
_GROUP = r"\((?:\?(?:[:=!]|<[=!])|(?!\?))"
_STRICT_REGEX = re.compile(rf"(?:{_ESCAPE}|{_CLASS}|{_GROUP}|\\[bB](?![*+?{{])|[^\\\[(])*+")


def portable(schema: Json) -> Json | None:
    """Return an output schema without its `$id`, or None if some client might not compile it.

    The TypeScript SDK compiles every output schema when it lists tools, so one bad schema hides all
    of a person's tools, and a repeated `$id` makes it mix schemas up. A tool works without its
    output schema.
    """
    schema = {key: value for key, value in schema.items() if key != "$id"}
    dialect = str(schema.get("$schema", _DEFAULT)).removesuffix("#")
    found = islice(json_schema.walk(schema, any_keyword=True), MOST_PARTS + 1)
    parts = {json_schema.pointer(path): part for path, part in found}
    pointers = {unquote(str(part["$ref"])) for part in parts.values() if "$ref" in part}
    if dialect not in _DIALECTS or len(parts) > MOST_PARTS or not pointers <= parts.keys():
        return None
    targets = [parts[pointer] for pointer in pointers]
    is_sound = (
        all("$ref" not in target for target in targets)  # rules out cycles of bare `$ref`s
        and all(_is_valid(part, as_) for part in (schema, *targets) for as_ in {dialect, _DRAFT_7})
        and all(map(_is_portable, parts.values()))
    )
    return schema if is_sound else None


def _is_valid(part: Json, dialect: str) -> bool:
    return jsonschema_rs.meta.is_valid(part | {"$schema": dialect})


def _is_portable(part: Json) -> bool:
    patterns = [*of_type(dict, part.get("patternProperties")), str(part.get("pattern", ""))]
    return (
        _UNPORTABLE.isdisjoint(part)
        and part.get("enum") != []
        and ("nullable" not in part or (part["nullable"] is True and "type" in part))
        and all(_STRICT_REGEX.fullmatch(each) and _REGEX.is_valid(each) for each in patterns)
    )


LONGEST_NAME = 256


class _Icon(msgspec.Struct, rename="camel"):
    src: str
    mime_type: str = ""
    sizes: list[str] = []
    theme: Literal["light", "dark"] = "light"


_TOOL_FIELDS = {
    "title": str,
    "description": str,
    "icons": list[_Icon],
    "annotations": dict,
    "outputSchema": dict,
    "_meta": dict,
}
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_ANNOTATION_FIELDS = {"title": str, **dict.fromkeys(_HINTS, bool)}
_SCHEMA_FIELDS = {"$schema": str, "properties": dict, "required": list[str]}


def well_formed(listed: Iterable[Json]) -> tuple[list[Json], list[str]]:
    """Drop uncallable tools and mistyped fields, any of which makes clients reject the list.

    Returns the tools, and a sentence about each that was left out.
    """
    by_name: dict[str, Json] = {}
    left_out = []
    for body in listed:
        name = body.get("name")
        try:
            tool = _callable(body)
            if by_name.setdefault(tool["name"], tool) != tool:
                raise Problem("An earlier tool has the same name.")
        except Problem as problem:
            left_out.append(f"{name!a:.80}: {problem.message}")
    return list(by_name.values()), left_out


def _callable(body: Json) -> Json:
    name, schema = body.get("name"), body.get("inputSchema")
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= LONGEST_NAME):
        raise Problem(f"Its name is not 1 to {LONGEST_NAME} printable characters.")
    if schema in (None, []):  # it takes no arguments; PHP writes an empty object as a list
        schema = {"type": "object"}
    if not isinstance(schema, dict):
        raise Problem("Its inputSchema is not an object.")
    header_params(schema)
    return _tool(body | {"inputSchema": schema})


def _tool(body: Json) -> Json:
    tool = _fitting(body, _TOOL_FIELDS)
    if "annotations" in tool:
        tool["annotations"] = _fitting(tool["annotations"], _ANNOTATION_FIELDS)
    if output := portable(tool.pop("outputSchema", {})):
        tool["outputSchema"] = output
    schema = tool["inputSchema"] = _fitting(tool["inputSchema"], _SCHEMA_FIELDS)
    if properties := schema.get("properties"):
        schema["properties"] = {
            name: inner if isinstance(inner, dict | bool) else {}
            for name, inner in properties.items()
        }
    return tool


def _fitting(part: Json, types: dict[str, Any]) -> Json:
    return {key: value for key, value in part.items() if _fits(value, types.get(key, Any))}


def _fits(value: Any, shape: Any) -> bool:
    try:
        msgspec.convert(value, shape)
    except msgspec.ValidationError:
        return False
    return True
