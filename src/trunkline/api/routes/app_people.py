"""An app keeps its people, groups and workspaces in step, by its own ids."""

from collections.abc import Sequence

from msgspec import Struct

from trunkline.api.admission import AsApp, AsAppPerson, Audience
from trunkline.api.paging import Page, Paging
from trunkline.api.routing import Router
from trunkline.api.shapes import Body
from trunkline.apps import App, directory
from trunkline.apps.directory import PersonChange, Seat
from trunkline.identity import Person, accounts, teams
from trunkline.store import Tx

route = Router("An app's people", {"/app": Audience.APP})
one = Router("An app's people", {"/app/people/{person}": Audience.APP_PERSON})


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
        """All of them, with their sizes."""
        return paging.of_all(await by.db.read(teams.listed, kind, by.app.id), _team)

    @route("DELETE", f"/{kind}s/{{id}}")
    async def delete(by: AsApp, id: str) -> None:
        """Delete it, and its grants. Its people stay."""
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
