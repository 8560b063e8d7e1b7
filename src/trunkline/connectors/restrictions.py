"""Keeps an admin's restrictions on tools when a connector moves to another server.

The new server's tools start read-only, as on a new connector. A tool with the name of one that
was off, set to Ask first or given a stricter class starts that way too. Nothing that an admin
loosened is kept, since that was trust in the earlier server.
"""

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import select

from trunkline.connectors import holds, tables
from trunkline.connectors.classes import ToolChange
from trunkline.connectors.tables import tool_presets, tool_restrictions
from trunkline.policy import ToolClass, ToolRules
from trunkline.store import Tx, as_struct


class Restriction(Struct, frozen=True, kw_only=True):
    """The loosest that a tool may start. The defaults restrict nothing."""

    off: bool = False
    ask_first: bool = False
    kind: ToolClass = ToolClass.READS

    def applied_to(self, rules: ToolRules) -> ToolRules:
        kind = self.kind if self.kind.stricter_than(rules.kind) else rules.kind
        reads = kind is ToolClass.READS
        return replace(
            rules,
            kind=kind,
            enabled=rules.enabled and reads and not self.off,
            ask_first=rules.ask_first or self.ask_first or not reads,
        )


NONE = Restriction()


def waiting(tx: Tx, connector_id: str) -> dict[str, Restriction]:
    """The restrictions on tools that the present server has not listed, by tool name."""
    rows = tx.all(select(tool_restrictions).filter_by(connector_id=connector_id))
    return {row.name: as_struct(row, Restriction) for row in rows}


def save(tx: Tx, connector_id: str) -> None:
    """Stores the restrictions on a connector's tools and presets, before those are deleted."""
    found, held = waiting(tx, connector_id), holds.held(tx, connector_id)
    for row in tx.all(select(tool_presets).filter_by(connector_id=connector_id)):
        preset, earlier = msgspec.convert(row.change, ToolChange), found.get(row.name, NONE)
        found[row.name] = Restriction(
            off=earlier.off if preset.enabled is None else not preset.enabled,
            ask_first=earlier.ask_first if preset.ask_first is None else preset.ask_first,
            kind=preset.kind or earlier.kind,
        )
    for row in tx.all(select(tables.tools).filter_by(connector_id=connector_id)):
        only_held = row.name in held and not (row.turned_off or row.is_new)
        found[row.name] = Restriction(
            off=not (row.enabled or only_held), ask_first=row.ask_first, kind=ToolClass(row.kind)
        )
    tx.execute(tool_restrictions.delete().filter_by(connector_id=connector_id))
    rows = [
        {"connector_id": connector_id, "name": name, **asdict(restriction)}
        for name, restriction in found.items()
        if restriction != NONE
    ]
    tx.insert(tool_restrictions, rows)


def drop(tx: Tx, connector_id: str, name: str) -> None:
    """Deletes a restriction that is now part of a listed tool's own rules."""
    tx.execute(tool_restrictions.delete().filter_by(connector_id=connector_id, name=name))
