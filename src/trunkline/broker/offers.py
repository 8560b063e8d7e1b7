"""The tools that an assistant is given: all of them, or a way to search for them."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar, TypeVarTuple

from trunkline import policy
from trunkline.broker.calls import ACCOUNT_ARGUMENT
from trunkline.broker.search import Document, ToolSearch, document
from trunkline.broker.toolbox import Toolbox
from trunkline.connections import Connection
from trunkline.connectors import AuthKind, Connector, Tool
from trunkline.policy import ToolClass, Trust, Verdict, addresses
from trunkline.protocol import Json

T = TypeVar("T")
Args = TypeVarTuple("Args")

MOST_STANDINGS = 8  # that are remembered for one list of tools


class Offer(NamedTuple):
    connector: Connector
    tool: Tool
    accounts: tuple[str, ...] = ()  # their labels, where the person has several

    def definition(self, *, own_name: bool = False) -> Json:
        """The accepted definition, with hints that match the class that counts."""
        tool = self.tool
        shown = {key: value for key, value in tool.definition.items() if key != "execution"}
        shown["name"] = tool.rules.name if own_name else tool.exposed_name
        hints = shown.get("annotations", {})
        reads = tool.rules.kind is ToolClass.READS
        if reads != (hints.get("readOnlyHint") is True):
            shown["annotations"] = hints | {"readOnlyHint": reads}
        # One schema that is not an object's makes a client refuse the whole list.
        schema = shown["inputSchema"] | {"type": "object"}
        shown["inputSchema"] = _with_account(schema, self.accounts) if self.accounts else schema
        return shown

    def remembered(self, make: Callable[["Offer", *Args], T], *args: *Args) -> T:
        """As `Tool.remembered`, except that one person's labels stay out of a shared tool."""
        if self.accounts:
            return make(self, *args)
        derived, key = self.tool.derived, (make, args)
        if key not in derived:
            derived[key] = make(self, *args)
        made: T = derived[key]
        return made

    def can_wait(self, toolbox: Toolbox) -> bool:
        """Whether a call may come to wait for the person. Servers with sign-in also ask."""
        connector, rules = self.connector, self.tool.rules
        return (
            rules.kind is not ToolClass.READS
            or rules.ask_first
            or connector.open_web
            or connector.auth.kind is AuthKind.OAUTH
            or toolbox.preference(connector).reads is Trust.ASK
            or self.tool.remembered(_takes_addresses)
        )


class Menu(NamedTuple):
    direct: list[Offer]
    searchable: list[Offer]  # all usable tools, if they are too many to give directly
    connectable: list[Connector]  # granted, and waiting for the person to connect or reconnect


async def usable(toolbox: Toolbox, connector: Connector) -> Sequence[Offer]:
    accounts = toolbox.accounts(connector)
    if len(accounts) < 2:
        return await _through(toolbox, connector, accounts[0] if accounts else None)
    found: dict[str, Offer] = {}
    for account in accounts:
        for offer in await _through(toolbox, connector, account):
            known = found.get(name := offer.tool.rules.name, offer)
            found[name] = known._replace(accounts=(*known.accounts, account.label))
    return list(found.values())


async def _through(
    toolbox: Toolbox, connector: Connector, account: Connection | None
) -> Sequence[Offer]:
    """Decisions depend only on the standing and the tools, so thousands are not made again."""
    toolset = await toolbox.toolset(connector, account)
    standing = toolbox.standing(connector, account)
    offers: Sequence[Offer] | None = toolset.offered.get(standing)
    if offers is None or (offers and offers[0].connector is not connector):
        if len(toolset.offered) >= MOST_STANDINGS:
            toolset.offered.clear()
        offers = toolset.offered[standing] = tuple(
            Offer(connector, tool)
            for tool in toolset.by_name.values()
            if policy.decide(standing, tool.rules).usable
        )
    return offers


def needs_connecting(toolbox: Toolbox, connector: Connector) -> bool:
    return connector.auth.uses_connections and any(
        action.decision.verdict is Verdict.CONNECT for action in toolbox.judge_accounts(connector)
    )


async def menu(toolbox: Toolbox, named: Collection[str] = ()) -> Menu:
    """The tools of `named` connectors come directly and first, however many there are."""
    granted = sorted(toolbox.granted(), key=lambda connector: connector.id not in named)
    offers = [offer for connector in granted for offer in await usable(toolbox, connector)]
    connectable = [connector for connector in granted if needs_connecting(toolbox, connector)]
    if toolbox.caller.list_all or len(offers) <= toolbox.settings.tool_search_above:
        return Menu(offers, [], connectable)
    direct = [offer for offer in offers if offer.connector.id in named] if named else []
    return Menu(direct, offers, connectable)


async def search(index: ToolSearch, offers: Sequence[Offer], query: str, limit: int) -> list[Offer]:
    documents = [offer.tool.remembered(_document, offer.connector.name) for offer in offers]
    return [offers[position] for position in await index.search(query, documents, limit)]


def _takes_addresses(tool: Tool) -> bool:
    properties = tool.definition["inputSchema"].get("properties") or ()
    return addresses.is_made_for_addresses(tool.rules.name, properties)


def _document(tool: Tool, connector_name: str) -> Document:
    return document(tool.hash, connector_name, tool.definition)


def _with_account(schema: Json, labels: tuple[str, ...]) -> Json:
    choice = {"type": "string", "enum": list(labels), "description": "Which account to use."}
    return schema | {
        "properties": schema.get("properties", {}) | {ACCOUNT_ARGUMENT: choice},
        "required": [*schema.get("required", ()), ACCOUNT_ARGUMENT],
    }
