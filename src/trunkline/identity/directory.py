"""Find the company's own people and teams for the admin pages, and change a person's address.

An app's people and teams are never returned, nor is anyone who is being deleted.
"""

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.exc import IntegrityError

from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts, audit, passwords, provider, sessions, teams
from trunkline.identity.accounts import Person, Role
from trunkline.identity.names import clean_email, complete_email
from trunkline.identity.tables import memberships, people, sign_ins
from trunkline.store import Tx, has_words

FILTERS: dict[str, ColumnElement[bool]] = {
    "admins": people.c.role == Role.ADMIN,
    "invited": people.c.active & people.c.id.not_in(select(sign_ins.c.person_id)),
    "paused": people.c.active & people.c.paused,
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
    """Return one page of the people whose name or address holds every word, and their total."""
    conditions = [people.c.email.is_not(None), has_words(text, people.c.email, people.c.name)]
    if only in FILTERS:
        conditions.append(FILTERS[only])
    if team_id:
        members = select(memberships.c.person_id).where(memberships.c.team_id == team_id)
        conditions.append(people.c.id.in_(members))
    total = tx.scalar(select(func.count()).select_from(people).where(*conditions))
    return accounts.where(tx, *conditions, limit=limit, offset=offset), total


def change_email(tx: Tx, person_id: str, text: str, *, from_provider: bool = False) -> bool:
    """Give a person a new address, and return whether it differs. Their data stays with them."""
    person, email = get(tx, person_id), clean_email(text)
    if email == person.email:
        return False
    if not from_provider:
        complete_email(email)
    _keep_a_way_in(tx, person.id, email)
    passwords.revoke_links(tx, person.id)  # they went to a mailbox that may be somebody else's
    # Skip a person who was deleted meanwhile, so that they do not get an address again.
    them = people.update().where(people.c.id == person.id, people.c.email.is_not(None))
    try:
        tx.execute(them.values(email=email))
    except IntegrityError:
        raise Problem(
            f"Someone here already has the address {email}. If that is a second account of the "
            "same person, delete it first.",
            field="email",
        ) from None
    sessions.note_address_change(tx, person.id, audit.actor.get())
    provider.forget_unbound_identity(tx, person.id)
    tx.touch(accounts.scope(person.id))
    audit.record(tx, "changed the address of", person.label, f"to {email}")
    return True


def _keep_a_way_in(tx: Tx, person_id: str, email: str) -> None:
    """Refuse an address outside the allowed domains for someone who has no password."""
    saved, past = provider.saved.read(tx), sessions.history(tx, person_id)
    if not (saved and saved.domains and past.used_provider) or past.has_password:
        return
    if (domain := email.partition("@")[2]) not in saved.domains:
        raise Problem(
            f"They sign in only through {saved.name}, where {domain} is not an allowed domain. "
            "Allow it first, under Admin › Security › Sign-in.",
            field="email",
        )
