"""Groups and workspaces, together called teams. Only a workspace can have viewers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.exc import IntegrityError

from trunkline.errors import NotFound, Problem, suggestion
from trunkline.identity import accounts, audit
from trunkline.identity.accounts import Person
from trunkline.identity.names import clean_name
from trunkline.identity.tables import memberships, scim_groups, teams, tokens
from trunkline.identity.tokens import revoke_where
from trunkline.store import Tx, in_chunks, matching, new_id

Kind = Literal["group", "workspace"]


class Team(NamedTuple):
    id: str
    kind: Kind
    app_id: str | None
    external_id: str | None
    name: str
    size: int
    from_provider: bool  # its members come from the groups claim or SCIM


class NewTeam(NamedTuple):
    id: str
    kind: Kind
    name: str


_TEAMS = select(
    *teams.c[Team._fields[:-2]],
    select(func.count()).where(memberships.c.team_id == teams.c.id).scalar_subquery(),
    teams.c.claim_name.is_not(None) | teams.c.id.in_(select(scim_groups.c.team_id)),
).order_by(teams.c.key)


def listed(tx: Tx, kind: Kind, app_id: str | None = None) -> list[Team]:
    return where(tx, kind=kind, app_id=app_id)


def of_person(tx: Tx, person: Person, kind: Kind) -> list[Team]:
    return by_ids(tx, person.groups if kind == "group" else person.workspaces)


def where(tx: Tx, *conditions: ColumnElement[bool], **equal: str | None) -> list[Team]:
    return [Team(*row) for row in matching(tx, _TEAMS, *conditions, **equal)]


def external_ids(tx: Tx, team_ids: Iterable[str], **equal: str) -> dict[str, str]:
    """Map the ids of an app's teams to the host's ids for them."""
    query = select(teams.c.id, teams.c.external_id).filter_by(**equal)
    chunks = (tx.all(query.where(teams.c.id.in_(ids))) for ids in in_chunks(team_ids))
    return {row.id: row.external_id for rows in chunks for row in rows}


def get(tx: Tx, team_id: str) -> Team:
    for team in where(tx, id=team_id):
        return team
    raise NotFound("There is no such group or workspace.")


def all_ids(tx: Tx) -> set[str]:
    return set(tx.scalars(select(teams.c.id)))


def by_ids(tx: Tx, team_ids: Collection[str]) -> list[Team]:
    return where(tx, teams.c.id.in_(team_ids)) if team_ids else []


def ids_in_app(tx: Tx, app_id: str | None) -> set[str]:
    return set(tx.scalars(select(teams.c.id).filter_by(app_id=app_id)))


def select_members(team_ids: Select[Any]) -> Select[Any]:
    """Return a query for the ids of the members of the teams that `team_ids` selects."""
    return select(memberships.c.person_id).where(memberships.c.team_id.in_(team_ids))


def memberships_in(tx: Tx, team_ids: Collection[str]) -> list[tuple[str, str]]:
    """Return a (team id, person id) pair for each member of these teams."""
    query = select(*memberships.c["team_id", "person_id"])
    return list(map(tuple, tx.all(query.where(memberships.c.team_id.in_(team_ids)))))


def find_id(tx: Tx, kind: Kind, name: str, app_id: str | None = None) -> str | None:
    """Find a team by its name in any letter case, or an app's team by the host's exact id."""
    found: str | None = tx.scalar(
        select(teams.c.id).where(teams.c.key == key_of(kind, name, app_id))
    )
    return found


def id_of(tx: Tx, kind: Kind, name: str, app_id: str | None = None) -> str:
    if team_id := find_id(tx, kind, name, app_id):
        return team_id
    names = [team.external_id or team.name for team in listed(tx, kind, app_id)]
    message = f"There is no {kind} called {name}. {suggestion(name, names)}"
    raise NotFound(message.strip(), field=f"{kind}s")


def ensure(tx: Tx, kind: Kind, name: str, app_id: str | None = None) -> str:
    """Return the id of the team with this name, creating the team if there is none."""
    values = {"kind": kind, "app_id": app_id, "external_id": name if app_id else None}
    key = key_of(kind, name, app_id)
    if tx.insert_new(teams, id=new_id(), name=clean_name(name), key=key, **values) and not app_id:
        audit.record(tx, f"added the {kind}", clean_name(name))
    return id_of(tx, kind, name, app_id)


def add_all(tx: Tx, new: Sequence[NewTeam]) -> None:
    """Add company (not app) teams in a few statements. Their names must already be validated."""
    try:
        tx.insert(teams, [team._asdict() | {"key": key_of(team.kind, team.name)} for team in new])
    except IntegrityError:
        raise Problem("One of these groups or workspaces is already here.") from None
    audit.record_all(tx, ((f"added the {team.kind}", team.name, "") for team in new))


def rename(tx: Tx, team_id: str, name: str) -> None:
    team = get(tx, team_id)
    values = {"name": clean_name(name)}
    if values["name"] == team.name:
        return
    if not team.app_id:
        if find_id(tx, team.kind, name) not in (None, team_id):
            raise Problem(f"There is already a {team.kind} called {values['name']}.", field="name")
        values["key"] = key_of(team.kind, name, None)
        audit.record(tx, f"renamed the {team.kind}", team.name, f"to {values['name']}")
    tx.execute(teams.update().where(teams.c.id == team_id).values(values))
    tx.touch(*map(accounts.scope, members(tx, team_id)))  # identity JWTs name their groups


def delete(tx: Tx, team_id: str) -> None:
    """Delete a team, with its grants and the tokens that are fixed to it."""
    team = get(tx, team_id)
    _leave(tx, memberships.c.team_id == team_id)
    revoke_where(tx, tokens.c.workspace_id == team_id)
    tx.touch("connectors")
    tx.execute(teams.delete().where(teams.c.id == team_id))
    if not team.app_id:
        audit.record(tx, f"deleted the {team.kind}", team.name)


def members(tx: Tx, team_id: str) -> dict[str, bool]:
    """Map each member's id to whether they are only a viewer."""
    return dict(tx.all(select(*memberships.c["person_id", "viewer"]).filter_by(team_id=team_id)))


def join(tx: Tx, team_id: str, person_id: str, *, viewer: bool = False) -> None:
    join_all(tx, team_id, [accounts.get(tx, person_id)], viewer=viewer)


def join_all(tx: Tx, team_id: str, joining: Collection[Person], *, viewer: bool = False) -> None:
    """Add people to a team, or give them this role in it, in a few statements."""
    team = _uncounted(tx, team_id)
    if any(person.app_id != team.app_id for person in joining):
        raise NotFound("There is no such group or workspace.")
    viewer = viewer and team.kind == "workspace"
    rows = [{"team_id": team_id, "person_id": person.id, "viewer": viewer} for person in joining]
    tx.upsert_all(memberships, rows)
    tx.touch(*(accounts.scope(person.id) for person in joining))
    place, role = f"the {team.kind} {team.name}", "a viewer" if viewer else "an editor"
    as_role, entries = f" as {role}" if team.kind == "workspace" else "", []
    for person in (person for person in joining if person.is_audited):
        if team_id not in person.groups | person.workspaces:
            entries.append(("added", person.label, f"to {place}{as_role}"))
        elif viewer != (team_id in person.viewer_of):
            entries.append(("changed the role of", person.label, f"to {role} of {place}"))
    audit.record_all(tx, entries)


def leave(tx: Tx, team_id: str, person_id: str) -> None:
    team, person = _uncounted(tx, team_id), accounts.get(tx, person_id)
    _leave(tx, (memberships.c.team_id == team_id) & (memberships.c.person_id == person_id))
    if person.is_audited and team_id in person.groups | person.workspaces:
        audit.record(tx, "removed", person.label, f"from the {team.kind} {team.name}")


def set_for_person(tx: Tx, person_id: str, kind: Kind, wanted: Mapping[str, bool]) -> bool:
    """Replace the person's teams of one kind, and return whether anything changed.

    `wanted` maps each team id to whether the person is only a viewer there.
    """
    theirs = (memberships.c.person_id == person_id) & (teams.c.kind == kind)
    held = {
        row.team_id: row.viewer for row in tx.all(select(memberships).join(teams).where(theirs))
    }
    for team_id in held.keys() - wanted.keys():
        leave(tx, team_id, person_id)
    for team_id, viewer in wanted.items() - held.items():
        join(tx, team_id, person_id, viewer=viewer)
    return held != wanted


def replace_teams(tx: Tx, teams_of: Mapping[str, Mapping[str, bool]]) -> None:
    """Replace all the teams of many people in a few statements. The caller audits the change.

    `teams_of` maps a person id to their team ids, and each of those to whether they are only a
    viewer. Memberships that come from the sign-in provider stay, and must not be among them.
    """
    if not teams_of:
        return
    theirs = tx.among(memberships.c.person_id, teams_of)
    tx.execute(memberships.delete().where(theirs).filter_by(source=None))
    add_memberships(tx, teams_of)
    tx.touch(*map(accounts.scope, teams_of))


def add_memberships(tx: Tx, teams_of: Mapping[str, Mapping[str, bool]]) -> None:
    """Add memberships for people created in this transaction. No cache scope is invalidated."""
    rows = [
        {"person_id": person_id, "team_id": team_id, "viewer": viewer}
        for person_id in sorted(teams_of)
        for team_id, viewer in teams_of[person_id].items()
    ]
    tx.upsert_all(memberships, rows)


def replace_members(tx: Tx, team_id: str, viewers: dict[str, bool]) -> None:
    """Replace a team's members. `viewers` maps each person id to whether they are only a viewer."""
    if changed := members(tx, team_id).items() ^ viewers.items():
        tx.execute(memberships.delete().filter_by(team_id=team_id))
        rows = [{"team_id": team_id, "person_id": p, "viewer": v} for p, v in viewers.items()]
        tx.insert(memberships, rows)
        tx.touch(*(accounts.scope(person_id) for person_id, _ in changed))


def _uncounted(tx: Tx, team_id: str) -> Any:
    """Return a team's row without counting its members, which would make bulk joins quadratic."""
    if team := tx.first(select(teams).filter_by(id=team_id)):
        return team
    raise NotFound("There is no such group or workspace.")


def _leave(tx: Tx, condition: ColumnElement[bool]) -> None:
    left = tx.scalars(memberships.delete().where(condition).returning(memberships.c.person_id))
    tx.touch(*map(accounts.scope, left))


def key_of(kind: Kind, name: str, app_id: str | None = None) -> str:
    """Return a team's unique key, built from its case-folded name or from the host's id for it."""
    return f"{kind}/{app_id}/{name}" if app_id else f"{kind}//{clean_name(name).casefold()}"
