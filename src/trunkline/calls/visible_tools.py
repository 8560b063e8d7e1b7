"""The tools that an assistant is given: all of them, or a way to search for them."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar, TypeVarTuple

from trunkline import policy
from trunkline.calls.call import ACCOUNT_ARGUMENT
from trunkline.calls.context import CallerContext
from trunkline.connections import Connection
from trunkline.connectors import AuthKind, Connector, Tool
from trunkline.policy import ToolClass, Trust, Verdict, addresses
from trunkline.protocol import Json
from trunkline.search import Document, ToolSearch, document

T = TypeVar("T")
Args = TypeVarTuple("Args")

MOST_STANDINGS = 8  # that are remembered for one list of tools


class VisibleTool(NamedTuple):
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

    def remembered(self, make: Callable[["VisibleTool", *Args], T], *args: *Args) -> T:
        """As `Tool.remembered`, except that one person's labels stay out of a shared tool."""
        if self.accounts:
            return make(self, *args)
        derived, key = self.tool.derived, (make, args)
        if key not in derived:
            derived[key] = make(self, *args)
        made: T = derived[key]
        return made

    def can_wait(self, context: CallerContext) -> bool:
        """Whether a call may come to wait for the person. Servers with sign-in also ask."""
        connector, rules = self.connector, self.tool.rules
        return (
            rules.kind is not ToolClass.READS
            or rules.ask_first
            or connector.open_web
            or connector.auth.kind is AuthKind.OAUTH
            or context.preference(connector).reads is Trust.ASK
            or self.tool.remembered(_takes_addresses)
        )


class ToolList(NamedTuple):
    direct: list[VisibleTool]
    searchable: list[VisibleTool]  # all usable tools, if they are too many to give directly
    connectable: list[Connector]  # granted, and waiting for the person to connect or reconnect


async def usable(context: CallerContext, connector: Connector) -> Sequence[VisibleTool]:
    accounts = context.accounts(connector)
    if len(accounts) < 2:
        return await _through(context, connector, accounts[0] if accounts else None)
    found: dict[str, VisibleTool] = {}
    for account in accounts:
        for offer in await _through(context, connector, account):
            known = found.get(name := offer.tool.rules.name, offer)
            found[name] = known._replace(accounts=(*known.accounts, account.label))
    return list(found.values())


async def _through(
    context: CallerContext, connector: Connector, account: Connection | None
) -> Sequence[VisibleTool]:
    """Decisions depend only on the policy_input and the tools, so thousands are not made again."""
    toolset = await context.toolset(connector, account)
    policy_input = context.policy_input(connector, account)
    offers: Sequence[VisibleTool] | None = toolset.offered.get(policy_input)
    if offers is None or (offers and offers[0].connector is not connector):
        if len(toolset.offered) >= MOST_STANDINGS:
            toolset.offered.clear()
        offers = toolset.offered[policy_input] = tuple(
            VisibleTool(connector, tool)
            for tool in toolset.by_name.values()
            if policy.decide(policy_input, tool.rules).usable
        )
    return offers


def needs_connecting(context: CallerContext, connector: Connector) -> bool:
    return connector.auth.uses_connections and any(
        action.decision.verdict is Verdict.CONNECT for action in context.judge_accounts(connector)
    )


async def tool_list(context: CallerContext, named: Collection[str] = ()) -> ToolList:
    """The tools of `named` connectors come directly and first, however many there are."""
    granted = sorted(context.granted(), key=lambda connector: connector.id not in named)
    offers = [offer for connector in granted for offer in await usable(context, connector)]
    connectable = [connector for connector in granted if needs_connecting(context, connector)]
    if context.caller.list_all or len(offers) <= context.settings.tool_search_above:
        return ToolList(offers, [], connectable)
    direct = [offer for offer in offers if offer.connector.id in named] if named else []
    return ToolList(direct, offers, connectable)


async def search(
    index: ToolSearch, offers: Sequence[VisibleTool], query: str, limit: int
) -> list[VisibleTool]:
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
