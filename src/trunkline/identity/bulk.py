"""Writes thousands of people in a few statements, since on SQLite every call waits meanwhile.

The caller has checked what it passes, and records the changes in the admin log.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam

from trunkline.identity import accounts, teams
from trunkline.identity.accounts import Role
from trunkline.identity.tables import memberships, people
from trunkline.store import Tx

BATCH = 5000


class NewPerson(NamedTuple):
    id: str
    email: str
    name: str
    role: Role
    active: bool


def add(tx: Tx, new: Sequence[NewPerson]) -> None:
    tx.insert(people, [person._asdict() | {"created_at": tx.now} for person in new])


def rename(tx: Tx, names: Mapping[str, str]) -> None:
    """`names` are by person id."""
    if rows := [{"person_id": person_id, "name": name} for person_id, name in names.items()]:
        tx.connection.execute(people.update().where(people.c.id == bindparam("person_id")), rows)
        tx.touch(*map(accounts.scope, names))


def replace_teams(tx: Tx, teams_of: Mapping[str, Mapping[str, bool]]) -> None:
    """For each person id, all their teams: team id to whether as a viewer."""
    ids = list(teams_of)
    for start in range(0, len(ids), BATCH):
        theirs = memberships.c.person_id.in_(ids[start : start + BATCH])
        tx.execute(memberships.delete().where(theirs))
    rows = [
        {"person_id": person_id, "team_id": team_id, "viewer": viewer}
        for person_id, joined in teams_of.items()
        for team_id, viewer in joined.items()
    ]
    tx.insert(memberships, rows)
    tx.touch(*map(accounts.scope, ids))


def replace_members(tx: Tx, team_id: str, viewers: dict[str, bool]) -> None:
    """All of a team's people: person id to whether as a viewer."""
    if changed := teams.members(tx, team_id).items() ^ viewers.items():
        tx.execute(memberships.delete().filter_by(team_id=team_id))
        rows = [{"team_id": team_id, "person_id": p, "viewer": v} for p, v in viewers.items()]
        tx.insert(memberships, rows)
        tx.touch(*(accounts.scope(person_id) for person_id, _ in changed))
