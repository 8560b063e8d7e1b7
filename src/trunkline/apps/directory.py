"""Manage an app's own people, groups, workspaces and grants, all named by the host's ids."""

from collections.abc import Collection, Mapping
from typing import Literal

from msgspec import Struct

from trunkline.calls import pending
from trunkline.connectors import grants
from trunkline.errors import NotFound, Problem
from trunkline.identity import Person, accounts, teams
from trunkline.identity.names import LONGEST_NAME
from trunkline.identity.teams import Kind
from trunkline.store import Tx

Seat = Literal["editor", "viewer"]


class PersonChange(Struct, frozen=True, forbid_unknown_fields=True):
    """A partial update. Groups and workspaces replace the stored ones, and are created if new."""

    name: str | None = None
    active: bool | None = None
    groups: list[str] | None = None
    workspaces: dict[str, Seat] | None = None
    time_zone: str | None = None


class AppAccess(Struct, frozen=True, forbid_unknown_fields=True):
    """Who may use a connector. `everyone` means all of this app's people, and nobody else."""

    everyone: bool = False
    people: list[str] = []
    groups: list[str] = []
    workspaces: list[str] = []


def checked_id(host_id: str, field: str) -> str:
    """Validate an id from the host. It is not trimmed or case-folded, so distinct ids stay so."""
    has_controls = any(c < " " or "\x7f" <= c <= "\x9f" for c in host_id)
    if has_controls or not host_id.strip() or len(host_id) > LONGEST_NAME:
        message = f"An id has from 1 to {LONGEST_NAME} characters, and no control characters."
        raise Problem(message, field=field)
    return host_id


def person(tx: Tx, app_id: str, host_id: str) -> Person:
    if found := accounts.find_in_app(tx, app_id, host_id):
        return found
    raise _no_such_person(host_id, "person")


def approval_owner(tx: Tx, app_id: str, approval_id: str, host_id: str | None) -> Person:
    """Return the person whom an approval request is for, or raise `NotFound`.

    They must be active, belong to this app, and have the id `host_id` if that is given.
    """
    for found in accounts.by_ids(tx, [pending.person_asked(tx, approval_id)]).values():
        if found.app_id == app_id and found.active and host_id in (None, found.external_id):
            return found
    raise NotFound("There is no such approval, or it is someone else's.")


def listed(tx: Tx, app_id: str, limit: int, offset: int) -> list[Person]:
    return accounts.of_app(tx, app_id, limit, offset)


def person_ids(tx: Tx, app_id: str, host_ids: Collection[str], field: str) -> dict[str, str]:
    """Map the host's ids to person ids. Raise `NotFound` if any is unknown."""
    known = accounts.ids_by_external_id(tx, app_id, "external_id", set(host_ids))
    for host_id in host_ids:
        if host_id not in known:
            raise _no_such_person(host_id, field)
    return known


def team_names(tx: Tx, persons: Collection[Person]) -> dict[str, str]:
    """Map the id of each team that these people are in to the host's id for it."""
    return teams.external_ids(tx, {t for each in persons for t in each.groups | each.workspaces})


def put_person(tx: Tx, app_id: str, host_id: str, change: PersonChange) -> Person:
    _lock_directory(tx, app_id)
    person_id = accounts.add_to_app(tx, app_id, checked_id(host_id, "person")).id
    accounts.update(tx, person_id, name=change.name, active=change.active)
    if change.time_zone is not None:
        accounts.set_time_zone(tx, person_id, change.time_zone)
    if change.groups is not None:
        _set_teams(tx, app_id, person_id, "group", dict.fromkeys(change.groups, "editor"))
    if change.workspaces is not None:
        _set_teams(tx, app_id, person_id, "workspace", change.workspaces)
    return accounts.get(tx, person_id)


def put_team(
    tx: Tx,
    app_id: str,
    kind: Kind,
    host_id: str,
    name: str | None,
    members: Mapping[str, Seat] | None,
) -> teams.Team:
    _lock_directory(tx, app_id)
    team_id = teams.ensure(tx, kind, checked_id(host_id, "id"), app_id)
    if name is not None:
        teams.rename(tx, team_id, name)
    if members is not None:
        ids = person_ids(tx, app_id, members, "members")
        viewers = {ids[key]: seat == "viewer" for key, seat in members.items()}
        teams.replace_members(tx, team_id, viewers)
    return teams.get(tx, team_id)


def read_access(tx: Tx, app_id: str, connector_id: str) -> AppAccess:
    granted = grants.read(tx, connector_id, app_id)
    return AppAccess(
        granted.everyone,
        sorted(accounts.ids_by_external_id(tx, app_id, "id", granted.people)),
        sorted(teams.external_ids(tx, granted.teams, kind="group").values()),
        sorted(teams.external_ids(tx, granted.teams, kind="workspace").values()),
    )


def replace_access(tx: Tx, app_id: str, connector_id: str, wanted: AppAccess) -> AppAccess:
    team_ids = {teams.id_of(tx, "group", each, app_id) for each in set(wanted.groups)}
    team_ids |= {teams.id_of(tx, "workspace", each, app_id) for each in set(wanted.workspaces)}
    persons = frozenset(person_ids(tx, app_id, wanted.people, "people").values())
    granted = grants.Grants(everyone=wanted.everyone, people=persons, teams=frozenset(team_ids))
    grants.replace(tx, connector_id, granted, app_id)
    return read_access(tx, app_id, connector_id)


def _lock_directory(tx: Tx, app_id: str) -> None:
    """Serialize an app's updates, since a person's teams and a team's members are the same rows."""
    tx.lock("directory:" + app_id)


def _set_teams(tx: Tx, app_id: str, person_id: str, kind: Kind, seats: Mapping[str, str]) -> None:
    wanted = {
        teams.ensure(tx, kind, checked_id(host_id, f"{kind}s"), app_id): seat == "viewer"
        for host_id, seat in sorted(seats.items())
    }
    teams.set_for_person(tx, person_id, kind, wanted)


def _no_such_person(host_id: str, field: str) -> NotFound:
    return NotFound(f"This app has no person with the id {host_id[:64]!r}.", field=field)
