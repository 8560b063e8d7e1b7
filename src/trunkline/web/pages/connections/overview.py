"""How a person stands with a connector and with its tools, as their settings show it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trunkline import policy
from trunkline.calls import CallerContext
from trunkline.connections import Connection, State
from trunkline.connections.credentials import KEY_REFUSED
from trunkline.connections.oauth import consent
from trunkline.connectors import Connector, Tool
from trunkline.connectors.preferences import Preference
from trunkline.policy import ConnectionState, Decision, PolicyInput, Trust, Verdict


class Service(NamedTuple):
    connector: Connector
    accounts: Sequence[Connection]
    preference: Preference
    is_on: bool  # as an admin left it
    may_connect: bool

    @property
    def is_connected(self) -> bool:
        return bool(self.accounts) or not self.connector.auth.uses_connections

    @property
    def key_refused(self) -> bool:
        return self.connector.attention == KEY_REFUSED

    @property
    def broken(self) -> list[Connection]:
        return [held for held in self.accounts if held.state is State.NEEDS_RECONNECTING]

    @property
    def outdated(self) -> list[Connection]:
        return [held for held in self.accounts if consent.is_outdated(self.connector, held)]


class ToolRow(NamedTuple):
    tool: Tool
    decision: Decision  # supposing that the person has it switched on
    asks_when_trusted: bool


def service(context: CallerContext, connector: Connector) -> Service:
    is_on = context.policy_input(connector, None).connector_on
    theirs_to_connect = connector.auth.per_person or connector.managed_by(context.person)
    may_connect = is_on and connector.auth.uses_connections and theirs_to_connect
    held, preference = context.accounts(connector), context.preference(connector)
    return Service(connector, held, preference, is_on, may_connect)


async def tool_rows(context: CallerContext, connector: Connector) -> list[ToolRow]:
    """The tools of all the person's accounts together, with those that they can use first."""
    tools: dict[str, Tool] = {}
    for account in context.accounts(connector) or (None,):
        tools |= (await context.toolset(connector, account)).by_name
    as_chosen = _when_in_use(context.policy_input(connector, None))
    trusting = replace(as_chosen, reads=Trust.TRUSTED, changes=Trust.TRUSTED)
    rows = [
        ToolRow(
            tool,
            policy.decide(as_chosen, tool.rules),
            policy.decide(trusting, tool.rules).verdict is Verdict.ASK,
        )
        for tool in tools.values()
    ]
    return sorted(rows, key=lambda row: not row.decision.usable)


def matching(rows: list[ToolRow], query: str) -> list[ToolRow]:
    words = query.casefold().split()
    return [row for row in rows if all(word in _text(row.tool) for word in words)]


def _text(tool: Tool) -> str:
    return f"{tool.rules.name} {tool.title} {tool.definition.get('description') or ''}".casefold()


def _when_in_use(standing: PolicyInput) -> PolicyInput:
    """Leaves out what stops the whole connector, which the page says once and not per tool."""
    return replace(
        standing,
        connector_on=True,
        switched_on=True,
        tools_switched_off=frozenset(),
        connection=ConnectionState.WORKING,
        surface=min(standing.surfaces & policy.ATTENDED or standing.surfaces or {standing.surface}),
    )
