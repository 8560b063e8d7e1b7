"""Store who each connector is granted to. Admins' grants and each app's are kept apart."""

from collections.abc import Callable, Collection

from msgspec import Struct, structs
from sqlalchemy import Subquery, func, literal, select, union_all

from trunkline.connectors import connectors
from trunkline.connectors.connectors import everyone_of
from trunkline.connectors.tables import app_connectors, grants
from trunkline.errors import NotFound, Problem
from trunkline.identity import Person, Role, accounts, audit, teams
from trunkline.store import Tx, matching
from trunkline.wording import counted


class Grants(Struct, frozen=True, kw_only=True):
    everyone: bool = False
    people: frozenset[str] = frozenset()
    teams: frozenset[str] = frozenset()


def read(tx: Tx, connector_id: str, app_id: str | None = None) -> Grants:
    rows = matching(tx, grants, connector_id=connector_id, app_id=app_id).all()
    return Grants(
        everyone=any(row.subject == everyone_of(app_id) for row in rows),
        people=frozenset(row.person_id for row in rows if row.person_id),
        teams=frozenset(row.team_id for row in rows if row.team_id),
    )


def replace(tx: Tx, connector_id: str, wanted: Grants, app_id: str | None = None) -> bool:
    """Replace the admins' grants, or one app's, and return whether anything changed."""
    tx.lock("grants")
    if app_id and connector_id not in allowed_to_app(tx, app_id):
        raise NotFound(f"This app may not use a connector called {connector_id[:64]}.")
    if connectors.get(tx, connector_id).owner_id:
        raise Problem("A personal connector cannot be granted to anyone else.")
    if wanted == (before := read(tx, connector_id, app_id)):
        return False
    new_people, new_teams = wanted.people - before.people, wanted.teams - before.teams
    people = accounts.summaries().c
    known = select(func.count()).where(people.app_id == app_id, tx.among(people.id, new_people))
    if tx.scalar(known) < len(new_people) or new_teams - teams.ids_in_app(tx, app_id):
        raise NotFound("One of those people, groups or workspaces does not exist.")
    # Only the difference is written, since thousands of people can be granted by name.
    ended = (before.people - wanted.people) | (before.teams - wanted.teams)
    ended |= set() if wanted.everyone else {everyone_of(app_id)}
    theirs = grants.delete().filter_by(connector_id=connector_id, app_id=app_id)
    tx.execute(theirs.where(tx.among(grants.c.subject, ended)))
    base = {"connector_id": connector_id, "app_id": app_id, "person_id": None, "team_id": None}
    rows = [base | {"subject": everyone_of(app_id)}] if wanted.everyone > before.everyone else []
    rows += [base | {"subject": id_, "person_id": id_} for id_ in sorted(new_people)]
    rows += [base | {"subject": id_, "team_id": id_} for id_ in new_teams]
    tx.insert(grants, rows)
    tx.touch(connectors.SCOPE)
    audit.record(tx, "changed the access to", connector_id, _summary(tx, wanted))
    return True


def edit(tx: Tx, connector_id: str, change: Callable[[Grants], Grants]) -> None:
    """Apply `change` to the admins' current grants, under a lock so that no edit is lost."""
    tx.lock("grants")
    replace(tx, connector_id, change(read(tx, connector_id)))


def set_person(tx: Tx, connector_id: str, person_id: str, granted: bool) -> None:
    def change(now: Grants) -> Grants:
        named = now.people | {person_id} if granted else now.people - {person_id}
        return structs.replace(now, people=named)

    edit(tx, connector_id, change)


def named_people(tx: Tx, connector_id: str, limit: int, offset: int) -> list[Person]:
    theirs = select(grants.c.person_id).filter_by(connector_id=connector_id, app_id=None)
    return accounts.among(tx, theirs, limit, offset)


def select_grantees(connector_id: str) -> Subquery:
    """Return a subquery of the ids of everyone with access. It may hold duplicates and team ids."""
    people = accounts.summaries().c
    subjects = select(grants.c.subject).filter_by(connector_id=connector_id)
    everyone = func.coalesce(literal("everyone:").concat(people.app_id), "everyone")
    to_everyone = subjects.filter_by(person_id=None, team_id=None).exists()  # spares a scan
    # Set operations, because PostgreSQL may run an OR of subqueries once for every person.
    return union_all(
        subjects,
        teams.select_members(subjects.where(grants.c.team_id.is_not(None))),
        select(people.id).where(to_everyone, everyone.in_(subjects), people.owner_id.is_(None)),
        select(people.id).where(people.role == Role.ADMIN),
    ).subquery()


def allowed_to_app(tx: Tx, app_id: str) -> frozenset[str]:
    return frozenset(tx.scalars(select(app_connectors.c.connector_id).filter_by(app_id=app_id)))


def is_allowed_to_an_app(tx: Tx, connector_id: str) -> bool:
    allowed = select(app_connectors.c.app_id).filter_by(connector_id=connector_id)
    return tx.scalar(allowed.limit(1)) is not None


def is_granted_by_an_app(tx: Tx, connector_id: str) -> bool:
    granted = select(grants.c.app_id).filter_by(connector_id=connector_id)
    return tx.scalar(granted.where(grants.c.app_id.is_not(None)).limit(1)) is not None


def allow_to_app(tx: Tx, app_id: str, connector_ids: Collection[str]) -> None:
    """Set the connectors that an app may grant, and take back its grants of any other."""
    tx.lock("grants")
    for connector_id in connector_ids:
        if connectors.named(tx, connector_id).owner_id:
            raise Problem("A personal connector cannot be given to an app.", field="connectors")
    kept = {connector_id.strip().lower() for connector_id in connector_ids}
    tx.execute(app_connectors.delete().filter_by(app_id=app_id))
    tx.insert(app_connectors, [{"app_id": app_id, "connector_id": id_} for id_ in kept])
    tx.execute(grants.delete().filter_by(app_id=app_id).where(grants.c.connector_id.not_in(kept)))
    tx.touch(connectors.SCOPE)


def _summary(tx: Tx, wanted: Grants) -> str:
    """Describe grants for the audit log. People are only counted, since they can be erased."""
    parts = ["everyone"] if wanted.everyone else []
    parts += sorted(team.name for team in teams.by_ids(tx, wanted.teams))
    if wanted.people:
        parts.append(counted(len(wanted.people), "person", "people"))
    return ", ".join(parts) or "admins only"
