"""Invite people, reset passwords and create the first admin, each with a one-time link.

If a mail server is set up, a person's link is also mailed to them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select

from trunkline import mail
from trunkline.clock import DAY
from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts, audit, passwords, recovery, second_factor, sessions, teams
from trunkline.identity.accounts import ADMINS, Person, Role
from trunkline.identity.names import Addressee, complete_email
from trunkline.identity.recovery import Arrival, Entry, Way
from trunkline.identity.tables import people, sign_in_links
from trunkline.store import Database, Tx

INVITATION_LIFETIME = 7 * DAY
RESET_LIFETIME = DAY
DEAD = (
    "This link has been used, has been replaced or has expired. If you have already chosen a "
    "password, sign in. If not, ask an admin for a new link."
)


INVITED_AT_ONCE = 10
SETUP_LINK_LIFETIME = DAY
DEAD_SETUP_LINK = (
    "This link has been used, or is more than a day old. If there is still no admin who can "
    "sign in, restart Trunkline and it prints a new one, or run `trunkline invite`."
)

_INVITATION_MAIL = (
    "You are invited to Trunkline",
    "Trunkline connects your AI assistants to the services that you work in. "
    "Choose your password here:\n\n{link}\n\nThe link works once, for 7 days.",
)
_RESET_MAIL = (
    "Choose a new password for Trunkline",
    "An admin has made a link with which you can choose a new password:\n\n{link}\n\n"
    "It works once, for a day. If you can, open it in a browser where you are still signed in. "
    "Otherwise you will have to reconnect your accounts.\n\n"
    "If you did not ask for this, tell an admin.",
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
    """Return a password link for the address, adding the person if they are new.

    Someone who is already here keeps their role.
    """
    person = accounts.find(tx, email) or add_typed(tx, email, name, role)
    if group_id:
        teams.join(tx, group_id, person.id)
    return new_link(tx, public_url, person)


def invite_all(
    tx: Tx, public_url: str, listed: Sequence[Addressee], role: Role, group_id: str | None = None
) -> Invited:
    """Invite a list of people, and add all of them to the group.

    Those who have signed in before, or are deactivated, get no link. Earlier links keep working,
    since a longer list often repeats a shorter one.
    """
    result = Invited([], [])
    for email, name in listed:
        known = accounts.find(tx, email)
        person = known or add_typed(tx, email, name, role)
        if group_id:
            teams.join(tx, group_id, person.id)
        if known and (not known.active or sessions.history(tx, known.id).last_at):
            result.already_here.append(known)
        else:
            result.invitations.append(_add_link(tx, public_url, person))
    return result


async def invite_in_batches(
    db: Database,
    public_url: str,
    listed: Sequence[Addressee],
    role: Role,
    group_id: str | None = None,
) -> Invited:
    """Run `invite_all` in short transactions. After a failure, the same list can be sent again."""
    known = await db.read(accounts.ids_by_email, [each.email for each in listed])
    for new in (each for each in listed if each.email not in known):
        # Validate first: a later failure would lose the links already made.
        complete_email(new.email)
    batches = await db.write_in_batches(
        lambda tx, batch: invite_all(tx, public_url, batch, role, group_id), listed, INVITED_AT_ONCE
    )
    return Invited(
        [invitation for batch in batches for invitation in batch.invitations],
        [person for batch in batches for person in batch.already_here],
    )


def new_link(
    tx: Tx, public_url: str, person: Person, *, reset_second_factor: bool = False
) -> Invitation:
    """Replace the person's links with a new link. Their password works until the link is used.

    A second factor is reset only by such a link. Were it simply removed, an admin who had learnt
    the password could sign in without an account recovery.
    """
    if not person.active:
        raise Problem(f"{person.label} is deactivated. Reactivate them first.")
    passwords.revoke_links(tx, person.id)
    return _add_link(tx, public_url, person, reset_second_factor)


def invitee(tx: Tx, secret: str) -> Person:
    """Return the person whom a valid link is for, or raise `NotFound`."""
    person_id = passwords.link_owner(tx, secret, otherwise=DEAD)
    if person_id is None or not (person := accounts.get(tx, person_id)).active:
        raise NotFound(DEAD)
    return person


def needs_code(tx: Tx, secret: str, session: str) -> bool:
    """Tell whether a link works, in the browser with this session, only with a second factor."""
    person = invitee(tx, secret)
    return (
        second_factor.status(tx, person.id).is_on
        and not passwords.link_resets_second_factor(tx, secret)
        and sessions.owner(tx, session) != person.id
    )


def accept_with_code(tx: Tx, secret: str, password_hash: str) -> Entry:
    """Set the password from a link, without account recovery.

    Call it in the transaction that consumed a second-factor code, which proves who the person is.
    """
    return Entry(passwords.replace(tx, invitee(tx, secret).id, password_hash))


def accept(tx: Tx, secret: str, name: str, password_hash: str, arrival: Arrival) -> Entry:
    """Use a link: set the password and start a session, by account recovery if that is needed."""
    person = invitee(tx, secret)
    audit.actor.set(person.label)
    sessions.lock_sign_ins(tx, person.id)
    if needs_code(tx, secret, arrival.session):
        raise Problem("Enter the code from your authenticator app.", field="code")
    if passwords.link_resets_second_factor(tx, secret):
        second_factor.turn_off(tx, person)
    recovered = recovery.unless_proven(
        tx, person, arrival, Way.LINK, passwords.link_maker(tx, secret)
    )
    accounts.update(tx, person.id, name=name or None)
    return Entry(passwords.replace(tx, person.id, password_hash), recovered)


def first_admin_link(tx: Tx, public_url: str) -> str | None:
    """Return a link that creates the first admin, or None if an admin can sign in or is invited.

    Earlier links stay valid, because each node prints its own.
    """
    invited = select(people.c.id).join(sign_in_links)
    if not needs_first_admin(tx) or tx.first(
        invited.where(ADMINS, sign_in_links.c.expires_at > tx.now)
    ):
        return None
    return f"{public_url}/setup/{passwords.create_link(tx, None, SETUP_LINK_LIFETIME)}"


def needs_first_admin(tx: Tx) -> bool:
    return not accounts.admin_can_sign_in(tx)


def check_setup_link(tx: Tx, secret: str) -> accounts.Person | None:
    """Refuse an invalid setup link. Return the admin whom a setup file has named, if any."""
    if passwords.link_owner(
        tx, secret, otherwise=DEAD_SETUP_LINK
    ) is not None or not needs_first_admin(tx):
        raise NotFound(DEAD_SETUP_LINK)
    return next(iter(accounts.where(tx, ADMINS, limit=1)), None)


def accept_setup_link(
    tx: Tx, secret: str, email: str, name: str, password_hash: str, arrival: Arrival
) -> Entry:
    """Create the first admin, and start their session."""
    tx.lock("admins")
    check_setup_link(tx, secret)
    passwords.revoke_links(tx, None)
    person = accounts.find(tx, email) or add_typed(tx, email, name, Role.ADMIN)
    accounts.update(tx, person.id, name=name or None, role=Role.ADMIN, active=True)
    audit.record(tx, "let in the first admin", person.label)
    recovered = recovery.unless_proven(tx, person, arrival, Way.SETUP_LINK)
    return Entry(passwords.replace(tx, person.id, password_hash), recovered)


def add_typed(tx: Tx, email: str, name: str, role: Role) -> Person:
    """Add a person from a typed address, which must have a complete domain."""
    return accounts.add(tx, complete_email(email), name=name, role=role)


def _add_link(
    tx: Tx, public_url: str, person: Person, resets_second_factor: bool = False
) -> Invitation:
    is_reset = sessions.history(tx, person.id).last_at is not None
    secret = passwords.create_link(
        tx,
        person.id,
        RESET_LIFETIME if is_reset else INVITATION_LIFETIME,
        resets_second_factor=resets_second_factor,
    )
    detail = "It also resets their second factor." if resets_second_factor else ""
    audit.record(tx, "made a password link for" if is_reset else "invited", person.label, detail)
    link = f"{public_url}/invitation/{secret}"
    subject, text = _RESET_MAIL if is_reset else _INVITATION_MAIL
    mail.queue(tx, person.email, subject, text.format(link=link))
    return Invitation(person, link)
