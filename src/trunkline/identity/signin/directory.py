"""The people who sign in here, and their teams: not an app's, and not those being deleted."""

from sqlalchemy import ColumnElement, func, select

from trunkline.errors import NotFound
from trunkline.identity import accounts, teams
from trunkline.identity.accounts import Person, Role
from trunkline.identity.signin_tables import sign_ins
from trunkline.identity.tables import memberships, people
from trunkline.store import Tx, has_words

FILTERS: dict[str, ColumnElement[bool]] = {
    "admins": people.c.role == Role.ADMIN,
    "invited": people.c.active & people.c.id.not_in(select(sign_ins.c.person_id)),
    "deactivated": ~people.c.active,
}


def get(tx: Tx, person_id: str) -> Person:
    person = accounts.get(tx, person_id)
    if person.email is None:
        raise NotFound("There is no such person.")
    return person


def team(tx: Tx, team_id: str, kind: teams.Kind | None = None) -> teams.Team:
    found = teams.get(tx, team_id)
    if found.app_id or kind not in (None, found.kind):
        raise NotFound(f"There is no such {kind or 'group or workspace'}.")
    return found


def search(
    tx: Tx, text: str, limit: int, offset: int, *, only: str = "", team_id: str | None = None
) -> tuple[list[Person], int]:
    """One page of those whose name or address holds every word, and how many there are in all."""
    conditions = [people.c.email.is_not(None), has_words(text, people.c.email, people.c.name)]
    if only in FILTERS:
        conditions.append(FILTERS[only])
    if team_id:
        members = select(memberships.c.person_id).where(memberships.c.team_id == team_id)
        conditions.append(people.c.id.in_(members))
    total = tx.scalar(select(func.count()).select_from(people).where(*conditions))
    return accounts.where(tx, *conditions, limit=limit, offset=offset), total
