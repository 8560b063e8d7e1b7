"""Decide a tool's rules: how they start, and how a server or an admin may change them.

Two things limit a new tool's rules. A hold keeps tools off until an admin has reviewed access to an
imported connector ("Review access" on its page). A restriction carries an admin's stricter choices
over when a connector moves to another server. Looser choices are not carried over, since they
expressed trust in the previous server.
"""

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import select

from trunkline.connectors import catalog, connectors, tables, tools
from trunkline.connectors.tables import tool_holds, tool_presets, tool_restrictions
from trunkline.errors import Problem
from trunkline.policy import ToolClass, ToolRules
from trunkline.protocol import Json
from trunkline.store import Tx, as_struct, matching


class ToolChange(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """An admin's change to a tool. A field left as None is kept."""

    enabled: bool | None = None
    kind: ToolClass | None = msgspec.field(default=None, name="class")
    ask_first: bool | None = None
    ask_every_time: bool | None = None

    @property
    def in_words(self) -> str:
        words = (
            {True: "on", False: "off", None: ""}[self.enabled],
            self.kind and f"classed as {self.kind.title()}",
            {True: "set to ask first", False: "set not to ask first", None: ""}[self.ask_first],
            {True: "set to ask every time", False: "open to allowances", None: ""}[
                self.ask_every_time
            ],
        )
        return ", ".join(filter(None, words))


def label_of(definition: Json, entry: catalog.Entry | None) -> ToolClass:
    """Return the class that a tool's annotations claim. The catalog can fill in a missing one."""
    hints = definition.get("annotations", {})
    if hints.get("readOnlyHint"):
        return ToolClass.READS
    if hints.get("destructiveHint"):
        return ToolClass.DESTRUCTIVE
    known_to_read = entry and entry.tools.correction(definition["name"]) == "reads"
    return ToolClass.READS if known_to_read and "readOnlyHint" not in hints else ToolClass.CHANGES


def starting_rules(definition: Json, entry: catalog.Entry | None) -> ToolRules:
    """Return a new tool's rules: on only if it reads, and locked if it is destructive."""
    name, label = definition["name"], label_of(definition, entry)
    locked = bool(entry and entry.tools.locks(name))
    corrected = entry.tools.correction(name) if entry else None
    if corrected == "reads":
        corrected = None  # `label_of` has applied this, unless the server's hints disagree
    kind = ToolClass.CHANGES if locked else ToolClass(corrected or label)
    reads = kind is ToolClass.READS
    locked = locked or kind is ToolClass.DESTRUCTIVE
    return ToolRules(name=name, kind=kind, enabled=reads, locked=locked, ask_first=not reads)


def catalog_locks(name: str, entry: catalog.Entry | None) -> bool:
    return entry is not None and (
        entry.tools.locks(name) or entry.tools.correction(name) == "destructive"
    )


def relabelled(rules: ToolRules, before: ToolClass, label: ToolClass) -> ToolRules:
    """Apply a server's new label to a tool's rules, but only if it makes them stricter."""
    if not (label.stricter_than(before) and label.stricter_than(rules.kind)):
        return rules
    locked = rules.locked or label is ToolClass.DESTRUCTIVE
    return replace(rules, kind=label, locked=locked, enabled=False, ask_first=True)


def apply_change(rules: ToolRules, change: ToolChange, *, warned: bool) -> ToolRules:
    """Return the rules after an admin's change, or raise if the change is not allowed."""
    after = rules
    if change.kind not in (None, rules.kind):
        reads = change.kind is ToolClass.READS
        enabled = rules.enabled and change.kind is not ToolClass.DESTRUCTIVE
        after = replace(rules, kind=change.kind, enabled=enabled, ask_first=not reads)
    if change.enabled is not None:
        after = replace(after, enabled=change.enabled)
    if change.ask_first is not None:
        after = replace(after, ask_first=change.ask_first)
    if change.ask_every_time:
        after = replace(after, ask_first=True, ask_every_time=True)
    elif change.ask_every_time is False or not after.ask_first:
        after = replace(after, ask_every_time=False)
    if objection := _objection(rules, after, warned):
        raise Problem(f"{rules.name} {objection}", field="tools")
    return after


def loosens_lock(rules: ToolRules, change: ToolChange) -> bool:
    """Tell whether a change loosens a locked tool, which an admin does after a warning."""
    looser_class = change.kind is not None and rules.kind.stricter_than(change.kind)
    return rules.locked and (looser_class or (change.enabled is True and not rules.enabled))


def needs_warning(rules: ToolRules, change: ToolChange) -> bool:
    """Tell whether a change is allowed only after a warning that names the tool."""

    def is_allowed(*, warned: bool) -> bool:
        try:
            apply_change(rules, change, warned=warned)
        except Problem:
            return False
        return True

    return is_allowed(warned=True) and not is_allowed(warned=False)


def _objection(before: ToolRules, after: ToolRules, warned: bool) -> str | None:
    if after.kind is ToolClass.DESTRUCTIVE and after.enabled:
        return "is destructive, so it is never used. If you need it, set its class to changes."
    revived = before.kind is ToolClass.DESTRUCTIVE and after.kind is not ToolClass.DESTRUCTIVE
    if not after.locked:
        return (
            "is destructive, so relabelling it must be confirmed."
            if revived and not warned
            else None
        )
    if after.kind is ToolClass.READS:
        return "is locked, so it cannot be classed as reading."
    if not after.ask_first:
        return "is locked, so it always asks first."
    loosened = loosens_lock(before, ToolChange(enabled=after.enabled, kind=after.kind))
    return "is locked, so this change must be confirmed." if loosened and not warned else None


class ToolNames(Struct, frozen=True):
    """A set of names that can be "all but these", since a server's tools may not be known yet."""

    names: frozenset[str] = frozenset()
    all_but: bool = False

    def __contains__(self, name: str) -> bool:
        return (name in self.names) != self.all_but

    def __invert__(self) -> "ToolNames":
        return ToolNames(self.names, not self.all_but)

    def __and__(self, other: "ToolNames") -> "ToolNames":
        all_but, named = self.all_but and other.all_but, self.names | other.names
        return ToolNames(
            frozenset(n for n in named if (n in self and n in other) != all_but), all_but
        )

    def __or__(self, other: "ToolNames") -> "ToolNames":
        return ~(~self & ~other)


NO_TOOLS = ToolNames()
ALL_TOOLS = ~NO_TOOLS


def held_tools(tx: Tx, connector_id: str) -> ToolNames:
    hold = matching(tx, tool_holds, connector_id=connector_id).first()
    return ~msgspec.convert(hold.free, ToolNames) if hold and hold.free else NO_TOOLS


def classes_by_name(tx: Tx, connector_id: str) -> dict[str, str]:
    """Return the class of each tool that the connector has ever listed."""
    query = select(*tables.tools.c["name", "kind"]).filter_by(connector_id=connector_id)
    return dict(tx.all(query))


def place_hold(tx: Tx, connector_id: str, free: ToolNames) -> None:
    """Keep every tool but `free` off until `lift_hold`, including those not listed yet."""
    tx.upsert(tool_holds, connector_id=connector_id, free=msgspec.to_builtins(free))
    _switch(tx, connector_id, ~free, enabled=False)


def lift_hold(tx: Tx, connector_id: str) -> None:
    """Turn on the held tools that read, except those that are New or that an admin turned off."""
    _switch(tx, connector_id, held_tools(tx, connector_id), enabled=True)
    tx.execute(tool_holds.delete().filter_by(connector_id=connector_id))


def _switch(tx: Tx, connector_id: str, which: ToolNames, *, enabled: bool) -> None:
    connectors.lock(tx, connector_id)
    name = tables.tools.c.name
    update = tables.tools.update().filter_by(connector_id=connector_id)
    update = update.where(name.not_in(which.names) if which.all_but else name.in_(which.names))
    if enabled:
        update = update.filter_by(kind=ToolClass.READS, is_new=False, turned_off=False)
    tx.execute(update.values(enabled=enabled))
    tx.touch(tools.scope(connector_id))


class Restriction(Struct, frozen=True, kw_only=True):
    """The loosest rules with which a tool may start. The defaults restrict nothing."""

    off: bool = False
    ask_first: bool = False
    ask_every_time: bool = False
    kind: ToolClass = ToolClass.READS

    def applied_to(self, rules: ToolRules) -> ToolRules:
        kind = self.kind if self.kind.stricter_than(rules.kind) else rules.kind
        reads = kind is ToolClass.READS
        return replace(
            rules,
            kind=kind,
            enabled=rules.enabled and reads and not self.off,
            ask_first=rules.ask_first or self.ask_first or self.ask_every_time or not reads,
            ask_every_time=self.ask_every_time,
        )


UNRESTRICTED = Restriction()


def waiting_restrictions(tx: Tx, connector_id: str) -> dict[str, Restriction]:
    """Return the restrictions on tools that the present server has not listed, by tool name."""
    rows = matching(tx, tool_restrictions, connector_id=connector_id)
    return {row.name: as_struct(row, Restriction) for row in rows}


def save_restrictions(tx: Tx, connector_id: str) -> None:
    """Store the restrictions on a connector's tools and presets, before those are deleted."""
    found, held = waiting_restrictions(tx, connector_id), held_tools(tx, connector_id)
    for row in tx.all(select(tool_presets).filter_by(connector_id=connector_id)):
        preset, earlier = msgspec.convert(row.change, ToolChange), found.get(row.name, UNRESTRICTED)
        found[row.name] = Restriction(
            off=earlier.off if preset.enabled is None else not preset.enabled,
            ask_first=earlier.ask_first if preset.ask_first is None else preset.ask_first,
            ask_every_time=earlier.ask_every_time
            if preset.ask_every_time is None
            else preset.ask_every_time,
            kind=preset.kind or earlier.kind,
        )
    for row in tx.all(select(tables.tools).filter_by(connector_id=connector_id)):
        only_held = row.name in held and not (row.turned_off or row.is_new)
        found[row.name] = Restriction(
            off=not (row.enabled or only_held),
            ask_first=row.ask_first,
            ask_every_time=row.ask_every_time,
            kind=ToolClass(row.kind),
        )
    tx.execute(tool_restrictions.delete().filter_by(connector_id=connector_id))
    rows = [
        {"connector_id": connector_id, "name": name, **asdict(restriction)}
        for name, restriction in found.items()
        if restriction != UNRESTRICTED
    ]
    tx.insert(tool_restrictions, rows)


def drop_restriction(tx: Tx, connector_id: str, name: str) -> None:
    """Delete a restriction that is now part of a listed tool's own rules."""
    tx.execute(tool_restrictions.delete().filter_by(connector_id=connector_id, name=name))
