"""The link that makes the first admin. It works only while no admin can sign in."""

from sqlalchemy import select

from trunkline.clock import DAY
from trunkline.errors import NotFound
from trunkline.identity import accounts, audit
from trunkline.identity.accounts import ADMINS, Role
from trunkline.identity.signin import links, passwords, recovery
from trunkline.identity.signin.recovery import Arrival, Entry, Way
from trunkline.identity.signin_tables import sign_in_links
from trunkline.identity.tables import people
from trunkline.store import Tx

LIFETIME = DAY
DEAD = (
    "This link has been used, or is more than a day old. If there is still no admin who can "
    "sign in, restart Trunkline and it prints a new one, or run `trunkline invite`."
)


def first_admin_link(tx: Tx, public_url: str) -> str | None:
    """None while an admin can sign in, or holds an invitation.

    Earlier links stay good, because each node prints its own.
    """
    invited = select(people.c.id).join(sign_in_links)
    if not needed(tx) or tx.first(invited.where(ADMINS, sign_in_links.c.expires_at > tx.now)):
        return None
    return f"{public_url}/setup/{links.create(tx, None, LIFETIME)}"


def needed(tx: Tx) -> bool:
    return not accounts.admin_can_sign_in(tx)


def check(tx: Tx, secret: str) -> accounts.Person | None:
    """Refuses a dead link. Returns an admin whom a setup file has already named, if any."""
    if links.owner(tx, secret, otherwise=DEAD) is not None or not needed(tx):
        raise NotFound(DEAD)
    return next(iter(accounts.where(tx, ADMINS, limit=1)), None)


def claim(
    tx: Tx, secret: str, email: str, name: str, password_hash: str, arrival: Arrival
) -> Entry:
    """Makes the admin, and starts their session."""
    tx.lock("admins")
    check(tx, secret)
    links.revoke(tx, None)
    person = accounts.find(tx, email) or accounts.add(tx, email, name=name, role=Role.ADMIN)
    accounts.update(tx, person.id, name=name or None, role=Role.ADMIN, active=True)
    audit.record(tx, "let in the first admin", person.label)
    recovered = recovery.unless_proven(tx, person, arrival, Way.SETUP_LINK)
    return Entry(passwords.replace(tx, person.id, password_hash), recovered)
