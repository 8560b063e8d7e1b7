"""A person's connectors, accounts and preferences, for them or for their app."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from trunkline.api.admission import AsPerson, Audience
from trunkline.api.paging import Page, Paging
from trunkline.api.routing import PERSONAL, Router
from trunkline.api.shapes import Body, showing, shown
from trunkline.api.standing import Account, granted, view_of
from trunkline.calls import Action, CallerContext
from trunkline.connections import connections as registry
from trunkline.connectors import Connector, preferences
from trunkline.connectors.preferences import Preference
from trunkline.errors import Problem
from trunkline.policy import Access, Reason, ToolClass, Trust, Verdict

route = Router("Connections", PERSONAL)
own = Router("Connections", {"/me": Audience.MEMBER})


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
    """What is left out is kept. `tools` switches single ones, by the server's names."""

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
    context = await view_of(by)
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
async def connections(by: AsPerson, paging: Paging) -> Page[Account]:
    """The person's accounts, those at connectors that they are no longer granted too."""
    held = await by.db.read(registry.of_person, by.person.id)
    return paging.of_all([each for some in held.values() for each in some], showing(Account))


@route("PATCH", "/connections/{id}")
async def rename(by: AsPerson, id: str, body: Label) -> None:
    """Change an account's label."""
    await by.db.write(registry.rename, by.person.id, id, body.label)


@route("DELETE", "/connections/{id}")
async def disconnect(by: AsPerson, id: str) -> None:
    """Forget an account's tokens at once, and tell its provider."""
    await by.db.write(registry.disconnect, by.person.id, id)


@own("POST", "/connectors/{connector}/connections")
async def connect(by: AsPerson, connector: str, body: PersonalToken) -> Account:
    """Connect with a personal token. For OAuth, open `/connect/{connector}` in a browser."""
    made = await by.core.linker.connect_token(by.person.id, connector, body.token, body.label)
    return shown(Account, made)


def _service(context: CallerContext, connector: Connector) -> Service:
    held = context.accounts(connector)
    decisions = [action.decision for action in context.judge_accounts(connector)]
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
    held = context.accounts(connector) or (None,)
    return [action for each in held for action in await context.judge(connector, each)]


def _tool(action: Action) -> JudgedTool:
    rules, label = action.tool.rules, action.connection.label if action.connection else None
    decided = (action.decision.verdict, action.decision.reason)
    return JudgedTool(rules.name, action.tool.title, rules.kind, label, *decided)
