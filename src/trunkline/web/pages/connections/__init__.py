"""Settings › Connections: a person's accounts, and their preferences for each connector."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace
from starlette.responses import Response

from trunkline import policy
from trunkline.calls import CallerContext
from trunkline.connections import AccountState, Connection, connections
from trunkline.connections.credentials import KEY_REFUSED
from trunkline.connectors import Connector, Tool, preferences
from trunkline.connectors.preferences import Preference
from trunkline.errors import NotFound
from trunkline.identity import Caller
from trunkline.policy import ConnectionState, Decision, PolicyInput, Trust, Verdict
from trunkline.web import Page, member_router

router = member_router("/settings/connections")


class ConnectorSummary(NamedTuple):
    """One connector, with a person's accounts and preference for it."""

    connector: Connector
    accounts: Sequence[Connection]
    preference: Preference
    is_on: bool  # whether an admin has it turned on
    may_connect: bool

    @property
    def is_connected(self) -> bool:
        return bool(self.accounts) or not self.connector.auth.uses_connections

    @property
    def key_refused(self) -> bool:
        return self.connector.attention == KEY_REFUSED

    @property
    def broken(self) -> list[Connection]:
        return [held for held in self.accounts if held.state is AccountState.NEEDS_RECONNECTING]

    def duplicate_of(self, connection: Connection) -> Connection | None:
        return connections.duplicate_of(self.accounts, connection)

    @property
    def outdated(self) -> list[Connection]:
        return [
            held for held in self.accounts if connections.needs_more_scopes(self.connector, held)
        ]


class ToolRow(NamedTuple):
    tool: Tool
    decision: Decision  # as if the person had the connector and this tool switched on
    asks_when_trusted: bool


@router.get("")
async def listing(page: Page) -> Response:
    context = await _context(page)
    granted = sorted(context.granted(), key=lambda connector: connector.name.casefold())
    every = await page.connectors()
    held = await page.db.read(connections.of_person, page.person.id)
    return page.render(
        "connections/list.html",
        services=[_summary(context, connector) for connector in granted],
        # Tokens outlive a lost grant, so the person must still be able to disconnect them.
        withdrawn=[
            (every[connector_id], connection)
            for connector_id, theirs in held.items()
            if connector_id in every and context.connector(connector_id) is None
            for connection in theirs
        ],
    )


@router.get("/{connector_id}")
async def one(page: Page, connector_id: str, q: str = "") -> Response:
    context, connector = await _granted(page, connector_id)
    rows = await _tool_rows(context, connector)
    return page.render(
        "connections/connector.html",
        service=_summary(context, connector),
        access=context.access(connector),
        tools=rows,
        found=_matching(rows, q),
        paging=page.paging(25),
        q=q,
    )


@router.post("/{connector_id}/switch")
async def switch(page: Page, connector_id: str) -> Response:
    _, connector = await _granted(page, connector_id)
    enabled = page.form.flag("on")
    await page.db.write(preferences.update, page.person.id, connector.id, enabled=enabled)
    return page.back(f"{connector.name} is {'on' if enabled else 'off'} for you.")


@router.post("/{connector_id}/trust")
async def trust(page: Page, connector_id: str) -> Response:
    """Save the trust level for reads or for changes.

    Each has its own form, so that a page left open cannot restore the other's old value.
    """
    _, connector = await _granted(page, connector_id)
    reads, changes = (
        Trust(page.form.choice(name, *Trust)) if name in page.form else None
        for name in ("reads", "changes")
    )
    person_id = page.person.id
    await page.db.write(preferences.update, person_id, connector.id, reads=reads, changes=changes)
    return page.back("Saved.")


@router.post("/{connector_id}/tools")
async def switch_tools(page: Page, connector_id: str) -> Response:
    """Switch one named tool on or off, or else every tool that matches the search."""
    form, rows = page.form, await _tool_rows(*await _granted(page, connector_id))
    if "tool" in form:
        rows = [row for row in rows if row.tool.rules.name == form.raw("tool")]
    if not (rows := _matching(rows, form.text("q"))):
        raise NotFound("There is no such tool. The list may have changed.")
    switches = dict.fromkeys((row.tool.rules.name for row in rows), form.flag("on"))
    await page.db.write(preferences.update, page.person.id, connector_id, tools=switches)
    if form.flag("on") and (blocked := sum(not row.decision.usable for row in rows)):
        return page.back(f"Switched on, but {blocked:,} of {len(rows):,} cannot be used.", "warn")
    what = f"{rows[0].tool.title} is" if len(rows) == 1 else f"{len(rows):,} tools are"
    return page.back(f"{what} {'on' if form.flag('on') else 'off'} for you.")


@router.post("/rename")
async def rename(page: Page) -> Response:
    connection_id, label = page.form.text("connection"), page.form.text("label")
    await page.db.write(connections.rename, page.person.id, connection_id, label)
    return page.back("The label is saved.")


@router.post("/default")
async def choose_default(page: Page) -> Response:
    connection_id = page.form.text("connection")
    chosen = await page.db.write(connections.choose_default, page.person.id, connection_id)
    return page.back(f"{chosen.label} is now the default.")


@router.post("/disconnect")
async def disconnect(page: Page) -> Response:
    await page.db.write(connections.disconnect, page.person.id, page.form.text("connection"))
    return page.back("Disconnected.")


def _summary(context: CallerContext, connector: Connector) -> ConnectorSummary:
    is_on = context.policy_input(connector, None).connector_on
    theirs_to_connect = connector.auth.per_person or connector.managed_by(context.person)
    may_connect = is_on and connector.auth.uses_connections and theirs_to_connect
    held, preference = context.accounts(connector), context.preference(connector)
    return ConnectorSummary(connector, held, preference, is_on, may_connect)


async def _tool_rows(context: CallerContext, connector: Connector) -> list[ToolRow]:
    """Return the tools of all the person's accounts, with the usable ones first."""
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


def _matching(rows: list[ToolRow], query: str) -> list[ToolRow]:
    words = query.casefold().split()
    return [row for row in rows if all(word in _text(row.tool) for word in words)]


def _text(tool: Tool) -> str:
    return f"{tool.rules.name} {tool.title} {tool.parsed().get('description') or ''}".casefold()


def _when_in_use(given: PolicyInput) -> PolicyInput:
    """Return the policy input as if the connector were on and connected.

    Whatever blocks the whole connector is shown once on the page, and not repeated for each tool.
    """
    return replace(
        given,
        connector_on=True,
        switched_on=True,
        tools_switched_off=frozenset(),
        connection=ConnectionState.WORKING,
        surface=min(given.surfaces & policy.ATTENDED or given.surfaces or {given.surface}),
    )


async def _context(page: Page) -> CallerContext:
    return await page.core.pipeline.open(Caller.looking(page.person.id))


async def _granted(page: Page, connector_id: str) -> tuple[CallerContext, Connector]:
    context = await _context(page)
    if connector := context.connector(connector_id):
        return context, connector
    raise NotFound("There is no such connector, or you do not have access to it.")
