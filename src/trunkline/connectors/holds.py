"""Keeps tools off, those not listed yet included, while a connector awaits Review access."""

import msgspec
from msgspec import Struct
from sqlalchemy import select

from trunkline.connectors import registry, tables, tools
from trunkline.connectors.tables import tool_holds
from trunkline.policy import ToolClass
from trunkline.store import Tx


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


def held(tx: Tx, connector_id: str) -> ToolNames:
    free = tx.scalar(select(tool_holds.c.free).filter_by(connector_id=connector_id))
    return ~msgspec.convert(free, ToolNames) if free else NO_TOOLS


def place(tx: Tx, connector_id: str, free: ToolNames) -> None:
    tx.upsert(tool_holds, connector_id=connector_id, free=msgspec.to_builtins(free))
    _switch(tx, connector_id, ~free, enabled=False)


def lift(tx: Tx, connector_id: str) -> None:
    """Turns on the held tools that read, except those that are New or that an admin turned off."""
    _switch(tx, connector_id, held(tx, connector_id), enabled=True)
    tx.execute(tool_holds.delete().filter_by(connector_id=connector_id))


def _switch(tx: Tx, connector_id: str, which: ToolNames, *, enabled: bool) -> None:
    registry.lock(tx, connector_id)
    name = tables.tools.c.name
    update = tables.tools.update().filter_by(connector_id=connector_id)
    update = update.where(name.not_in(which.names) if which.all_but else name.in_(which.names))
    if enabled:
        update = update.filter_by(kind=ToolClass.READS, is_new=False, turned_off=False)
    tx.execute(update.values(enabled=enabled))
    tx.touch(tools.scope(connector_id))
