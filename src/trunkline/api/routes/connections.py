"""Routes for a person's connectors: their accounts, their preferences, and what policy allows."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import PERSONAL, Router
from trunkline.api.schemas import ApiError, Body, Page, Paging, showing, shown
from trunkline.apps import inline_icon
from trunkline.calls import Action, CallerContext, why
from trunkline.connections import AccountState, connections
from trunkline.connectors import Connector, connectors, preferences
from trunkline.connectors.preferences import Preference
from trunkline.errors import NotFound, Problem
from trunkline.identity import Caller, Person, accounts, teams
from trunkline.policy import Access, Reason, Surface, ToolClass, Trust, Verdict

route = Router("Connections", PERSONAL)
own = Router("Connections", {"/me": Audience.MEMBER})
why_route = Router("Why", PERSONAL)
admin_why = Router("Why", {"/admin": Audience.ADMIN})


class Account(Struct):
    id: str
    connector_id: str
    label: str
    account: str | None
    is_default: bool
    state: AccountState
    created_at: float
    last_used_at: float | None


class Service(Struct):
    """`reason` says why it cannot be used as it is, such as `not_connected`."""

    id: str
    name: str
    description: str
    access: Access
    per_person: bool
    usable: bool
    reason: Reason | None
    accounts: list[Account]
    preferences: Preference


class JudgedTool(Struct):
    name: str
    title: str
    kind: ToolClass
    account: str | None
    verdict: Verdict
    reason: Reason | None


class PreferenceChange(Body, frozen=True):
    """What is left out is kept. `tools` turns single tools on or off, by the server's names."""

    enabled: bool | None = None
    reads: Literal["ask", "trusted"] | None = None
    changes: Trust | None = None
    tools: dict[str, bool] | None = None


class PersonalToken(Body, frozen=True):
    token: str
    label: str = ""


class Label(Body, frozen=True):
    label: str


@route("GET", "/connectors")
async def services(by: AsPerson, paging: Paging) -> Page[Service]:
    """The connectors that the person is granted, with their accounts and preferences."""
    context = await _context(by)
    return paging.of_all(context.granted(), lambda connector: _service(context, connector))


@route("GET", "/connectors/{connector}/tools")
async def tools(by: AsPerson, connector: str, paging: Paging) -> Page[JudgedTool]:
    """What would happen to a call of each tool in the chat."""
    return paging.of_all(await _judged(*await granted(by, connector)), _tool)


@route("PATCH", "/connectors/{connector}/preferences")
async def prefer(by: AsPerson, connector: str, body: PreferenceChange) -> Preference:
    """Switch a connector or its tools, and choose what is trusted."""
    actions = await _judged(*await granted(by, connector))
    known = {action.tool.rules.name for action in actions}
    if unknown := [name for name, on in (body.tools or {}).items() if not on and name not in known]:
        raise Problem(f"There is no tool called {unknown[0][:64]} to switch off.", field="tools")
    given: dict[str, Any] = asdict(body) | {"reads": body.reads and Trust(body.reads)}
    return await by.db.write(preferences.update, by.person.id, connector, **given)


@route("GET", "/connections")
async def list_connections(by: AsPerson, paging: Paging) -> Page[Account]:
    """The person's accounts, including those at connectors that they are no longer granted."""
    held = await by.db.read(connections.of_person, by.person.id)
    return paging.of_all([each for some in held.values() for each in some], showing(Account))


@route("PATCH", "/connections/{id}")
async def rename(by: AsPerson, id: str, body: Label) -> None:
    """Change an account's label."""
    await by.db.write(connections.rename, by.person.id, id, body.label)


@route("PUT", "/connections/{id}/default")
async def choose_default(by: AsPerson, id: str) -> None:
    """Use this account for calls that do not name an account."""
    await by.db.write(connections.choose_default, by.person.id, id)


@route("DELETE", "/connections/{id}")
async def disconnect(by: AsPerson, id: str) -> None:
    """Forget an account's tokens at once, and tell its provider."""
    await by.db.write(connections.disconnect, by.person.id, id)


@own("POST", "/connectors/{connector}/connections")
async def connect(by: AsPerson, connector: str, body: PersonalToken) -> Account:
    """Connect with a personal token. For OAuth, open `/connect/{connector}` in a browser."""
    made = await by.core.linker.connect_token(by.person.id, connector, body.token, body.label)
    return shown(Account, made)


def _service(context: CallerContext, connector: Connector) -> Service:
    held = context.accounts(connector)
    decisions = [
        why.in_practice(it.decision, connector) for it in context.judge_accounts(connector)
    ]
    usable = any(decision.usable for decision in decisions)
    return shown(
        Service,
        connector,
        access=context.access(connector),
        per_person=connector.auth.per_person,
        usable=usable,
        reason=None if usable else decisions[0].reason,
        accounts=[shown(Account, each) for each in held if each.person_id],
        preferences=context.preference(connector),
    )


async def _judged(context: CallerContext, connector: Connector) -> list[Action]:
    """Return the policy's decision on each of the connector's tools, for each account."""
    held = context.accounts(connector) or (None,)
    return [action for each in held for action in await context.judge(connector, each)]


def _tool(action: Action) -> JudgedTool:
    rules, label = action.tool.rules, action.connection.label if action.connection else None
    decided = why.in_practice(action.decision, action.connector)
    return JudgedTool(
        rules.name, action.tool.title, rules.kind, label, decided.verdict, decided.reason
    )


class Question(Struct, frozen=True):
    connector: str
    tool: str
    surface: Surface = Surface.CHAT
    workspace: str = ""
    account: str | None = None


class Why(Struct):
    """The policy's decision and its reason. `who` says who can change it."""

    verdict: Verdict
    reason: Reason | None
    why: str
    remedy: str
    who: str


@why_route("GET", "/why")
async def own_why(by: AsPerson, asked: Question) -> Why:
    """Why a tool, given by its name or title, runs, asks or is refused."""
    _, found = await _ask(by, by.person, asked)
    return Why(found.decision.verdict, found.decision.reason, *found.told)


@admin_why("GET", "/people/{id}/why")
async def why_for(by: AsPerson, id: str, asked: Question) -> Why:
    """Why a tool runs, asks or is refused for any person, except at their personal connectors."""
    connector = await by.db.read(connectors.find, asked.connector.strip().lower())
    if connector is None or not connector.granted_to(by.person):
        raise NotFound("There is no such connector.")
    context, found = await _ask(by, await by.db.read(accounts.get, id), asked)
    told = why.for_an_admin(context, connector, found)
    return Why(found.decision.verdict, found.decision.reason, *told)


async def _ask(by: AsPerson, person: Person, asked: Question) -> tuple[CallerContext, why.Why]:
    workspace_id = None
    if asked.workspace:
        workspace_id = await by.db.read(teams.id_of, "workspace", asked.workspace, person.app_id)
    context = await by.core.pipeline.context_of(
        Caller.looking(person.id, asked.surface, workspace_id)
    )
    return context, await why.ask(context, asked.connector, asked.tool, asked.account)


class Icon(Struct):
    """`data_url` is null if there is no icon. It comes from the server: show it only in `img`."""

    data_url: str | None


@route("GET", "/connectors/{connector}/icon")
async def icon(by: AsPerson, connector: str) -> Icon:
    """The icon of a connector that the person is granted."""
    _, found = await granted(by, connector)
    return Icon(await by.db.read(inline_icon, found.id))


async def _context(by: AsPerson) -> CallerContext:
    return await by.core.pipeline.context_of(Caller.looking(by.person.id, Surface.CHAT, None))


async def granted(by: AsPerson, connector_id: str) -> tuple[CallerContext, Connector]:
    """Return the person's context and a connector, or raise 404 if they are not granted it."""
    context = await _context(by)
    if connector := context.connector(connector_id):
        return context, connector
    message = "There is no such connector, or this person does not have access to it."
    raise ApiError(404, message, Reason.NO_ACCESS)
