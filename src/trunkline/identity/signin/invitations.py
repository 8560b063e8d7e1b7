"""Links with which a person chooses a password: their first, or a new one."""

from collections.abc import Sequence
from typing import NamedTuple

from trunkline.clock import DAY
from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts, audit, teams
from trunkline.identity.accounts import Person, Role
from trunkline.identity.signin import history, links, passwords, recovery
from trunkline.identity.signin.address_lists import Addressee
from trunkline.identity.signin.recovery import Arrival, Entry, Way
from trunkline.store import Tx

INVITATION_LIFETIME = 7 * DAY
RESET_LIFETIME = DAY
DEAD = (
    "This link has been used, has been replaced or has expired. If you have already chosen a "
    "password, sign in. If not, ask an admin for a new link."
)


class Invitation(NamedTuple):
    person: Person
    link: str


class Invited(NamedTuple):
    invitations: list[Invitation]
    already_here: list[Person]


def invite(
    tx: Tx,
    public_url: str,
    email: str,
    *,
    name: str = "",
    role: Role = Role.MEMBER,
    group_id: str | None = None,
) -> Invitation:
    """Adds the person if they are new. Someone already here keeps their role, and gets a link
    that sets a new password.
    """
    person = accounts.find(tx, email) or accounts.add(tx, email, name=name, role=role)
    if group_id:
        teams.join(tx, group_id, person.id)
    return new_link(tx, public_url, person)


def invite_all(
    tx: Tx, public_url: str, listed: Sequence[Addressee], role: Role, group_id: str | None = None
) -> Invited:
    """Those who have signed in before, or are deactivated, get no link. All join the group.

    Links that were sent before go on working, since a longer list often repeats a shorter one.
    """
    result = Invited([], [])
    for email, name in listed:
        known = accounts.find(tx, email)
        person = known or accounts.add(tx, email, name=name, role=role)
        if group_id:
            teams.join(tx, group_id, person.id)
        if known and (not known.active or history.of(tx, known.id).last_at):
            result.already_here.append(known)
        else:
            result.invitations.append(_add_link(tx, public_url, person))
    return result


def new_link(tx: Tx, public_url: str, person: Person) -> Invitation:
    """Replaces any earlier link. A password that the person has works until the link is used."""
    if not person.active:
        raise Problem(f"{person.label} is deactivated. Reactivate them first.")
    links.revoke(tx, person.id)
    return _add_link(tx, public_url, person)


def _add_link(tx: Tx, public_url: str, person: Person) -> Invitation:
    is_reset = history.of(tx, person.id).last_at is not None
    secret = links.create(tx, person.id, RESET_LIFETIME if is_reset else INVITATION_LIFETIME)
    audit.record(tx, "made a password link for" if is_reset else "invited", person.label)
    return Invitation(person, f"{public_url}/invitation/{secret}")


def invitee(tx: Tx, secret: str) -> Person:
    person_id = links.owner(tx, secret, otherwise=DEAD)
    if person_id is None or not (person := accounts.get(tx, person_id)).active:
        raise NotFound(DEAD)
    return person


def accept(tx: Tx, secret: str, name: str, password_hash: str, arrival: Arrival) -> Entry:
    """Sets the password, and starts a session."""
    person = invitee(tx, secret)
    audit.actor.set(person.label)
    recovered = recovery.unless_proven(tx, person, arrival, Way.LINK, links.maker(tx, secret))
    accounts.update(tx, person.id, name=name or None)
    return Entry(passwords.replace(tx, person.id, password_hash), recovered)
