"""Routes for an app's key: sync its people, grant connectors, connect accounts, mint tokens."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from trunkline.api.authentication import AsApp, AsAppPerson, Audience
from trunkline.api.routes.connections import Account, Icon, granted
from trunkline.api.routing import Router
from trunkline.api.schemas import ApiError, Body, Page, Paging, shown
from trunkline.apps import App, connect_links, conversations, directory, inline_icon
from trunkline.apps.connect_links import ConnectLink
from trunkline.apps.conversations import WriteCheck
from trunkline.apps.directory import AppAccess, PersonChange, Seat
from trunkline.connectors import connectors
from trunkline.errors import suggestion
from trunkline.identity import Person, accounts, teams, tokens
from trunkline.policy import Reason, Surface
from trunkline.store import Tx

route = Router("An app's people", {"/app": Audience.APP})
one = Router("An app's people", {"/app/people/{person}": Audience.APP_PERSON})
connector_route = Router("An app's connectors", {"/app/connectors": Audience.APP})
links = Router("Connect links", {"/app/people/{person}": Audience.APP_PERSON})
codes = Router("Connect links", {"/app": Audience.APP})
conversation_route = Router("An app's conversations", {"/app/people/{person}": Audience.APP_PERSON})


class AppPerson(Struct):
    id: str
    name: str
    active: bool
    groups: list[str]
    workspaces: dict[str, Seat]
    time_zone: str | None


class AppTeam(Struct):
    id: str
    name: str
    size: int


class GroupChange(Body, frozen=True):
    """What is left out is kept. `members` is replaced whole."""

    name: str | None = None
    members: list[str] | None = None


class WorkspaceChange(Body, frozen=True):
    """What is left out is kept. `members` is replaced whole."""

    name: str | None = None
    members: dict[str, Seat] | None = None


@route("GET")
async def about(by: AsApp) -> App:
    """The app, its return addresses, and the connectors that it may grant."""
    return by.app


@route("GET", "/people")
async def people(by: AsApp, paging: Paging) -> Page[AppPerson]:
    """The app's people."""
    found = await by.db.read(directory.listed, by.app.id, paging.wanted, paging.offset)
    return paging.of_wanted(await by.db.read(_people, found), lambda person: person)


@route("PUT", "/people/{person}")
async def put_person(by: AsApp, person: str, body: PersonChange) -> AppPerson:
    """Add a person, or bring them up to date."""
    saved = await by.db.write(directory.put_person, by.app.id, person, body)
    return (await by.db.read(_people, [saved]))[0]


@one("GET")
async def person(by: AsAppPerson) -> AppPerson:
    """One person."""
    return (await by.db.read(_people, [by.person]))[0]


@one("DELETE")
async def delete_person(by: AsAppPerson) -> None:
    """Stop a person at once, end their connections, and erase their data."""
    await by.db.write(accounts.delete, by.person.id)


@route("PUT", "/groups/{id}")
async def put_group(by: AsApp, id: str, body: GroupChange) -> AppTeam:
    """Add a group, or bring it up to date."""
    seat: Seat = "editor"
    members = None if body.members is None else dict.fromkeys(body.members, seat)
    return _team(await by.db.write(directory.put_team, by.app.id, "group", id, body.name, members))


@route("PUT", "/workspaces/{id}")
async def put_workspace(by: AsApp, id: str, body: WorkspaceChange) -> AppTeam:
    """Add a workspace, or bring it up to date."""
    change = (id, body.name, body.members)
    return _team(await by.db.write(directory.put_team, by.app.id, "workspace", *change))


def _serve_teams(kind: teams.Kind) -> None:
    @route("GET", f"/{kind}s")
    async def listed(by: AsApp, paging: Paging) -> Page[AppTeam]:
        """The app's groups or workspaces, with their sizes."""
        return paging.of_all(await by.db.read(teams.listed, kind, by.app.id), _team)

    @route("DELETE", f"/{kind}s/{{id}}")
    async def delete(by: AsApp, id: str) -> None:
        """Delete a group or workspace, and its grants. Its people stay."""
        await by.db.write(lambda tx: teams.delete(tx, teams.id_of(tx, kind, id, by.app.id)))


_serve_teams("group")
_serve_teams("workspace")


def _team(team: teams.Team) -> AppTeam:
    return AppTeam(team.external_id or "", team.name, team.size)


def _people(tx: Tx, found: Sequence[Person]) -> list[AppPerson]:
    ids = directory.team_names(tx, found)

    def seated(team_ids: frozenset[str], seat: Seat) -> dict[str, Seat]:
        return {ids[team_id]: seat for team_id in team_ids & ids.keys()}

    return [
        AppPerson(
            each.external_id or "",
            each.name,
            each.active,
            sorted(seated(each.groups, "editor")),
            seated(each.editor_of, "editor") | seated(each.viewer_of, "viewer"),
            each.time_zone,
        )
        for each in found
    ]


class AppConnector(Struct):
    id: str
    name: str
    description: str
    enabled: bool
    per_person: bool


@connector_route("GET")
async def list_connectors(by: AsApp, paging: Paging) -> Page[AppConnector]:
    """The connectors that the app may grant. People connect to those that are `per_person`."""
    known = await connectors.cached(by.core.cache)
    its = [known[key] for key in by.app.connectors if key in known]
    return paging.of_all(its, lambda c: shown(AppConnector, c, per_person=c.auth.per_person))


@connector_route("GET", "/{connector}/access")
async def read_grants(by: AsApp, connector: str) -> AppAccess:
    """Which of the app's people may use a connector."""
    return await by.db.read(directory.read_access, by.app.id, _allowed(by, connector))


@connector_route("PUT", "/{connector}/access")
async def grant(by: AsApp, connector: str, body: AppAccess) -> AppAccess:
    """Set which of the app's people may use a connector."""
    return await by.db.write(directory.replace_access, by.app.id, _allowed(by, connector), body)


@connector_route("GET", "/{connector}/icon")
async def apps_icon(by: AsApp, connector: str) -> Icon:
    """The icon of a connector that the app may use."""
    return Icon(await by.db.read(inline_icon, _allowed(by, connector)))


def _allowed(by: AsApp, connector_id: str) -> str:
    if connector_id not in by.app.connectors:
        hint = suggestion(
            connector_id.lower(), by.app.connectors, "An admin can add one under Integrations."
        )
        message = f"This app has no connector with the id {connector_id[:64]}. {hint}"
        raise ApiError(404, message, Reason.NO_ACCESS)
    return connector_id


class LinkRequest(Body, frozen=True):
    connector: str
    return_url: Annotated[str, Meta(description="Exactly one of the app's return addresses.")]
    state: Annotated[str, Meta(max_length=1000, description="Comes back with the code.")] = ""
    label: Annotated[str, Meta(description="For one account among several.")] = ""


class Confirmation(Body, frozen=True):
    code: str
    person: Annotated[str, Meta(description="From your own session, never from the address.")]


class Confirmed(Struct):
    """Where the server wants more permissions, there is no connection yet: go to `again`."""

    connection: Account | None
    again: ConnectLink | None


@links("POST", "/connect-links")
async def create(by: AsAppPerson, body: LinkRequest) -> ConnectLink:
    """A link on which this person connects an account. It works once, for ten minutes.

    The browser comes back to `return_url` with `state`, and with `code` or `error`.
    """
    _, connector = await granted(by, body.connector)
    terms = (connector.id, body.return_url, body.state, body.label)
    return await by.db.write(connect_links.create, by.app, by.person.id, *terms)


@codes("POST", "/connections")
async def confirm(by: AsApp, body: Confirmation) -> Confirmed:
    """Activate a connection, by saying who is signed in at the browser that brought its code.

    If the link was for someone else, or no confirmation comes, the provider's grant is revoked.
    """
    steps = by.features.connect_links
    made = await steps.confirm(by.app.id, body.code, body.person)
    if isinstance(made, ConnectLink):
        return Confirmed(None, made)
    return Confirmed(shown(Account, made), None)


class AppTokenRequest(Body, frozen=True):
    conversation: str
    surface: Literal["chat", "agent", "notebook", "task"] = "chat"
    workspace: str | None = None
    read_only: bool = False
    seconds: Annotated[int, Meta(ge=1, le=3600)] = 900


class AppToken(Struct):
    token: str
    expires_at: float


@conversation_route("POST", "/tokens")
async def mint(by: AsAppPerson, body: AppTokenRequest) -> AppToken:
    """A short-lived token for this person's assistant, in one conversation.

    It works on `/mcp` too, and ends if this key is revoked. A later token for the same
    conversation can resume this one's calls.
    """
    caller = conversations.caller(by.app, by.person, body.conversation, Surface(body.surface))
    expires_at = by.core.clock.now() + body.seconds
    terms = (body.workspace, body.read_only, body.seconds)
    token = await by.db.write(
        lambda tx: tokens.bind_to_key(tx, by.key, conversations.mint(tx, by.app, caller, *terms))
    )
    return AppToken(token, expires_at)


@conversation_route("GET", "/conversations/{conversation}/write-check")
async def write_check(by: AsAppPerson, conversation: str) -> WriteCheck:
    """Whether the app must ask before its assistant writes a record, note or email of the app's."""
    caller = conversations.caller(by.app, by.person, conversation)
    return await by.db.read(conversations.check_write, caller)


@conversation_route("DELETE", "/conversations/{conversation}")
async def forget(by: AsAppPerson, conversation: str) -> None:
    """End a conversation's tokens, approvals and marks, once the app has deleted it."""
    await by.db.write(conversations.forget, conversations.caller(by.app, by.person, conversation))
