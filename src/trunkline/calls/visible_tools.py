"""Work out which tools an assistant is given: all that it may use, or a way to search them."""

from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar, TypeVarTuple

from trunkline import policy
from trunkline.calls.call import ACCOUNT_ARGUMENT
from trunkline.calls.context import CallerContext
from trunkline.connections import Connection
from trunkline.connectors import AuthKind, Connector, Tool
from trunkline.fairness import take_turn
from trunkline.policy import ToolClass, Trust, Verdict, addresses
from trunkline.protocol import Json
from trunkline.search import Document, ToolSearch, document

T = TypeVar("T")
Args = TypeVarTuple("Args")

MOST_CACHED = 8  # policy inputs, for one list of tools
MANY_TOOLS = 300
MOST_LIKELY = 10


class VisibleTool(NamedTuple):
    """A tool that a caller may use, through one or more of their accounts."""

    connector: Connector
    tool: Tool
    accounts: tuple[str, ...] = ()  # their labels, where the person has several
    default: str | None = None  # the label of the default account, if it has this tool

    def definition(self, *, own_name: bool = False) -> Json:
        """Return the accepted definition, with its hints corrected to the tool's class here."""
        tool = self.tool
        shown = tool.parsed()
        shown.pop("execution", None)
        shown["name"] = tool.rules.name if own_name else tool.exposed_name
        hints = shown.get("annotations", {})
        reads = tool.rules.kind is ToolClass.READS
        if reads != (hints.get("readOnlyHint") is True):
            shown["annotations"] = hints | {"readOnlyHint": reads}
        # Clients refuse the whole list if any input schema lacks `type: object`.
        schema = shown["inputSchema"] | {"type": "object"}
        shown["inputSchema"] = _with_account(schema, self) if self.accounts else schema
        return shown

    def remembered(self, make: Callable[["VisibleTool", *Args], T], *args: *Args) -> T:
        """Cache a value derived from this tool, unless it holds one person's account labels."""
        if self.accounts:
            return make(self, *args)
        derived, key = self.tool.derived, (make, args)
        if key not in derived:
            derived[key] = make(self, *args)
        made: T = derived[key]
        return made

    def can_wait(self, context: CallerContext) -> bool:
        """Tell whether a call to this tool could come to wait for the person.

        Servers with OAuth count, because they may send elicitations.
        """
        connector, rules = self.connector, self.tool.rules
        return (
            rules.kind is not ToolClass.READS
            or rules.ask_first
            or bool(connector.rules)
            or connector.open_web
            or connector.auth.kind is AuthKind.OAUTH
            or context.preference(connector).reads is Trust.ASK
            or self.tool.remembered(_takes_addresses)
        )


class ToolList(NamedTuple):
    direct: list[VisibleTool]
    searchable: list[VisibleTool]  # all usable tools, if they are too many to give directly
    connectable: list[Connector]  # granted, and waiting for the person to connect or reconnect
    app_only: list[VisibleTool]  # for MCP Apps to call, and hidden from models
    scripts: bool = False  # whether `run_script` is offered
    likely: Sequence[VisibleTool] = ()  # the searchable tools that a script may need


async def usable(context: CallerContext, connector: Connector) -> Sequence[VisibleTool]:
    """List a connector's tools that the caller may use through any of their accounts."""
    accounts = context.accounts(connector)
    if len(accounts) < 2:
        return await _through(context, connector, accounts[0] if accounts else None)
    found: dict[str, VisibleTool] = {}
    for account in accounts:
        for each in await _through(context, connector, account):
            known = found.get(name := each.tool.rules.name, each)
            default = account.label if account.is_default else known.default
            found[name] = known._replace(accounts=(*known.accounts, account.label), default=default)
    return list(found.values())


async def _through(
    context: CallerContext, connector: Connector, account: Connection | None
) -> Sequence[VisibleTool]:
    """List the tools that are usable through one account.

    The result depends only on the policy input and the tools, so it is cached by those.
    """
    toolset = await context.toolset(connector, account)
    policy_input = context.policy_input(connector, account)
    visible: Sequence[VisibleTool] | None = toolset.offered.get(policy_input)
    if visible is None or (visible and visible[0].connector is not connector):
        if len(toolset.offered) >= MOST_CACHED:
            toolset.offered.clear()
        visible = toolset.offered[policy_input] = tuple(
            VisibleTool(connector, tool)
            for tool in toolset.by_name.values()
            if policy.decide(policy_input, tool.rules).usable
        )
    return visible


def needs_connecting(context: CallerContext, connector: Connector) -> bool:
    return connector.auth.uses_connections and any(
        action.decision.verdict is Verdict.CONNECT for action in context.judge_accounts(connector)
    )


async def tool_list(context: CallerContext, named: Collection[str] = ()) -> ToolList:
    """Build the caller's list of tools. Those of `named` connectors always come directly, first."""
    granted = sorted(context.granted(), key=lambda connector: connector.id not in named)
    by_connector = [await usable(context, connector) for connector in granted]
    if sum(map(len, by_connector)) > MANY_TOOLS:  # the caller goes on to work through them all
        await take_turn()
    visible = list(chain.from_iterable(by_connector))
    app_only = [each for each in visible if each.tool.is_app_only]
    if app_only:
        visible = [each for each in visible if not each.tool.is_app_only]
    connectable = [connector for connector in granted if needs_connecting(context, connector)]
    is_mixed = context.caller.only_connector is None
    scripts = context.settings.scripts and is_mixed and bool(visible or connectable)
    if context.caller.list_all or len(visible) <= context.settings.tool_search_above:
        return ToolList(visible, [], connectable, app_only, scripts)
    direct = [each for each in visible if each.connector.id in named] if named else []
    return ToolList(direct, visible, connectable, app_only, scripts)


async def for_message(
    index: ToolSearch, context: CallerContext, named: Collection[str], message: str
) -> ToolList:
    """Build the list of tools for a model that is to answer the person's message.

    When scripts are on and no tool is listed directly, search with the message, and put the best
    matches in `likely`. The model can then often write its script with no search of its own.
    """
    listed = await tool_list(context, named)
    if listed.direct or not listed.scripts:
        return listed
    return listed._replace(likely=await search(index, listed.searchable, message, MOST_LIKELY))


async def search(
    index: ToolSearch, visible: Sequence[VisibleTool], query: str, limit: int
) -> list[VisibleTool]:
    """Rank the tools for a query. A query that is a tool's full name returns only that tool."""
    if "__" in query:
        name = query.strip().strip("`'\"").lower()
        if named := [each for each in visible if each.tool.exposed_name.lower() == name]:
            return sorted(named, key=lambda each: each.tool.exposed_name not in query)
    documents = [each.tool.remembered(_document, each.connector.name) for each in visible]
    return [visible[position] for position in await index.search(query, documents, limit)]


def _takes_addresses(tool: Tool) -> bool:
    properties = tool.parsed()["inputSchema"].get("properties") or ()
    return addresses.is_made_for_addresses(tool.rules.name, properties)


def _document(tool: Tool, connector_name: str) -> Document:
    return document(tool.hash, connector_name, tool.parsed())


def _with_account(schema: Json, tool: VisibleTool) -> Json:
    about = "Which account to use." + (
        f" Left out, it is “{tool.default}”." if tool.default else ""
    )
    choice = {"type": "string", "enum": list(tool.accounts), "description": about}
    required = () if tool.default else (ACCOUNT_ARGUMENT,)
    return schema | {
        "properties": schema.get("properties", {}) | {ACCOUNT_ARGUMENT: choice},
        "required": [*schema.get("required", ()), *required],
    }
