"""Load the tools that an account may be shown: accepted definitions that it has itself listed."""

from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from msgspec import Struct, json
from sqlalchemy import func, select

from trunkline.connectors import notes
from trunkline.connectors.naming import LONGEST_NAME, ROOMY_NAME, readable_title
from trunkline.connectors.tables import definitions, listings, tools
from trunkline.policy import ToolRules
from trunkline.protocol import HeaderPlan, Json, encode_json, header_params, mcp_apps
from trunkline.store import Cache, Tx, as_struct, matching

T = TypeVar("T")
Args = TypeVarTuple("Args")

# Estimated bytes of memory for each listed name, loaded tool and character of a definition.
BYTES_A_NAME, BYTES_A_TOOL, BYTES_A_CHARACTER = 200, 2000, 3


class Tool(Struct, frozen=True, eq=False, weakref=True, dict=True):
    """An accepted definition, with its rules.

    The definition is kept as JSON, and stays parsed only for a tool that is called. Parsed, tens of
    thousands of them would make each garbage collection hold up the node.
    """

    rules: ToolRules
    exposed_name: str
    hash: str
    encoded: bytes
    has_app: bool
    is_app_only: bool
    derived: dict[object, Any] = {}

    @classmethod
    def of(cls, rules: ToolRules, exposed_name: str, hash: str, definition: Json) -> Self:
        apps = mcp_apps.has_page(definition), not mcp_apps.is_visible_to("model", definition)
        return cls(rules, exposed_name, hash, encode_json(definition), *apps)

    def parsed(self) -> Json:
        """Parse the definition for one use, such as listing or indexing it."""
        definition: Json = json.decode(self.encoded)
        return definition

    def remembered(self, make: Callable[["Tool", *Args], T], *args: *Args) -> T:
        """Compute a value from this tool once, such as its compiled schema, and cache it."""
        key = (make, args) if args else make
        if key not in self.derived:
            self.derived[key] = make(self, *args)
        made: T = self.derived[key]
        return made

    @cached_property
    def definition(self) -> Json:
        """The definition, which stays parsed from now on."""
        return self.parsed()

    @cached_property
    def title(self) -> str:
        return readable_title(self.parsed())

    @cached_property
    def header_plan(self) -> HeaderPlan:
        return header_params(self.definition["inputSchema"])


class Toolset(NamedTuple):
    """One account's tools. Those that are New are kept apart, so that no list can show them."""

    by_name: dict[str, Tool]
    by_exposed_name: dict[str, Tool]
    offered: dict[object, Any]  # a cache for `calls`: the visible tools, by policy input
    new: dict[str, Tool]  # by name, and without any of the server's unreviewed text
    unaccepted: dict[str, str]  # name to exposed name, where no definition is accepted for it
    instructions: str = ""  # the server's, as accepted
    weight: int = 0  # approximate bytes in the cache, excluding tools shared with other accounts

    def find(self, name: str, *, exposed: bool) -> Tool | None:
        """Find the tool that a call names, even a New tool, so that it can be refused as off."""
        if not exposed:
            return self.by_name.get(name) or self.new.get(name)
        new = (tool for tool in self.new.values() if tool.exposed_name == name)
        found = self.by_exposed_name.get(name) or next(new, None)
        # A long name, which is exposed in shortened form.
        if found is None and ROOMY_NAME < len(name) <= LONGEST_NAME:
            return self.find(name.partition("__")[2], exposed=False)
        return found


EMPTY = Toolset({}, {}, {}, {}, {})
# Loaded tools, shared between accounts: even lists that differ have most tools in common.
_in_use: WeakValueDictionary[tuple[str, str, ToolRules], Tool] = WeakValueDictionary()


def scope(connector_id: str) -> str:
    return "tools:" + connector_id


def cached(cache: Cache, connector_id: str, listing: str | None) -> Awaitable[Toolset]:
    return cache.get(scope(connector_id), shown, connector_id, listing)


def shown(tx: Tx, connector_id: str, listing: str | None) -> Toolset:
    hashes = hashes_of(tx, connector_id, listing)
    if not hashes:
        return EMPTY
    same_tool = (tools.c.connector_id == connector_id) & (tools.c.name == definitions.c.name)
    query = select(tools, *definitions.c["hash", "body", "accepted_at"]).join(
        definitions, same_tool
    )
    query = query.where(definitions.c.connector_id == connector_id, definitions.c.hash.in_(hashes))
    rows = {row.hash: row for row in tx.all(query)}
    by_name: dict[str, Tool] = {}
    new, changed, weight = {}, {}, BYTES_A_NAME * len(hashes)
    for row in filter(None, map(rows.get, hashes)):
        if row.is_new:
            blank = {"name": row.name, "inputSchema": {}}
            new[row.name] = Tool.of(as_struct(row, ToolRules), row.exposed_name, row.hash, blank)
            weight += BYTES_A_TOOL
        elif row.accepted_at is None:
            changed[row.name] = row.exposed_name
        elif row.name not in by_name:
            tool = Tool.of(as_struct(row, ToolRules), row.exposed_name, row.hash, row.body)
            by_name[row.name] = _in_use.setdefault((tool.hash, tool.exposed_name, tool.rules), tool)
            if by_name[row.name] is tool:
                weight += BYTES_A_TOOL + BYTES_A_CHARACTER * len(tool.encoded)
    by_exposed_name = {tool.exposed_name: tool for tool in by_name.values()}
    unaccepted = {name: exposed for name, exposed in changed.items() if name not in by_name}
    has_notes = len(rows) < len(hashes)
    instructions = notes.among(tx, connector_id, hashes).instructions if has_notes else []
    return Toolset(
        by_name, by_exposed_name, {}, new, unaccepted, "".join(instructions[-1:]), weight
    )


def definition_of(tx: Tx, connector_id: str, tool_hash: str) -> Json | None:
    query = select(definitions.c.body).filter_by(connector_id=connector_id, hash=tool_hash)
    found: Json | None = tx.scalar(query)
    return found


def review_state(tx: Tx, connector_id: str, name: str) -> tuple[ToolRules | None, float | None]:
    """Return a tool's settings, and when a definition of it was last accepted."""
    this = {"connector_id": connector_id, "name": name}
    row = tx.first(select(tools).filter_by(**this))
    accepted_at = tx.scalar(select(func.max(definitions.c.accepted_at)).filter_by(**this))
    return as_struct(row, ToolRules) if row else None, accepted_at


_HASHES = select(listings.c.hashes)


def hashes_of(tx: Tx, connector_id: str, listing: str | None) -> list[str]:
    """Return a listing's definition hashes.

    Each tool's latest hash comes first. If that awaits review, the accepted hash that is shown
    meanwhile follows it.
    """
    return matching(tx, _HASHES, connector_id=connector_id, digest=listing).scalar() or []
