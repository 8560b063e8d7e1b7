"""Record when the sign-in provider last confirmed each person, and pause unconfirmed people.

A pause ends browser sessions, and stops tokens, API keys, linked chat accounts and tasks without
deleting them. The tokens of the person's service accounts stop too. Signing in through the provider
again lifts it. `leavers` runs the daily check.
"""

from datetime import datetime

from sqlalchemy import ColumnElement, select, true

from trunkline import mail, settings
from trunkline.clock import DAY
from trunkline.identity import accounts, audit, provider, sessions
from trunkline.identity.accounts import Person
from trunkline.identity.tables import people, provider_tokens, sign_ins
from trunkline.store import Tx

PAUSE_AFTER = 14 * DAY
WARN_AFTER = 11 * DAY


def confirm(tx: Tx, person_id: str) -> None:
    """Record that the provider has just confirmed the person, and lift any warning or pause."""
    tx.execute(sign_ins.update().filter_by(person_id=person_id).values(confirmed_at=tx.now))
    _resume(tx, people.c.id == person_id)


def warn(tx: Tx, person_id: str, pauses_at: float) -> None:
    """Tell the person when they will be paused: once by email, and in a banner on every page."""
    unwarned = people.update().filter_by(id=person_id, paused=False, pauses_at=None)
    if tx.execute(unwarned.values(pauses_at=pauses_at)).rowcount:
        tx.touch(accounts.scope(person_id))
        person = accounts.get(tx, person_id)
        when = datetime.fromtimestamp(pauses_at, person.zone).strftime("%d %B at %H:%M %Z")
        _mail(tx, person, "Sign in to keep using Trunkline", f"will pause on {when}")


def pause(tx: Tx, person_id: str, why: str) -> None:
    running = people.update().filter_by(id=person_id, paused=False)
    if not tx.execute(running.values(paused=True, pauses_at=None)).rowcount:
        return
    sessions.end_all(tx, person_id)
    tx.touch(*map(accounts.scope, accounts.owned_by(tx, person_id)))
    tx.execute(provider_tokens.delete().filter_by(person_id=person_id))
    for end in accounts.WHEN_ACCESS_ENDS:
        end(tx, [person_id], None)
    person = accounts.get(tx, person_id)
    _mail(tx, person, "Your access to Trunkline is paused", "are paused")
    with audit.acting_as("Sign-in provider"):
        audit.record(tx, "paused the access of", person.label, why)


def is_required(tx: Tx, person: Person) -> bool:
    """Tell whether the person must sign in through the provider, and so cannot use a password.

    The requirement starts with their first sign-in at the current issuer. Admins keep their
    password, for when the provider is down.
    """
    saved = provider.saved.read(tx)
    if saved is None or person.is_admin:
        return False
    held = provider.identity_of_person(tx, person.id, saved.endpoints.issuer)
    confirmed_at = tx.scalar(select(sign_ins.c.confirmed_at).filter_by(person_id=person.id))
    return person.paused or bool(held and held.subject and confirmed_at)


def release(tx: Tx, person: Person) -> None:
    """Allow a password and skip the daily check, until the person next uses the provider."""
    checked = sign_ins.update().filter_by(person_id=person.id)
    checked = checked.where(sign_ins.c.confirmed_at.is_not(None))
    if tx.execute(checked.values(confirmed_at=None)).rowcount:
        tx.execute(provider_tokens.delete().filter_by(person_id=person.id))
        audit.record(tx, "stopped requiring the sign-in provider of", person.label)
        _resume(tx, people.c.id == person.id)


def release_everyone(tx: Tx) -> None:
    """Clear everyone's provider tokens, confirmations and pauses when the provider is removed."""
    tx.execute(provider_tokens.delete())
    tx.execute(sign_ins.update().values(used_provider=False, confirmed_at=None))
    _resume(tx, true())


def _mail(tx: Tx, person: Person, subject: str, state: str) -> None:
    text = (
        f"Your assistants, keys and tasks {state}, until you sign in through your company's "
        f"provider again:\n\n{settings.read(tx).public_url}/signin/provider"
    )
    mail.queue(tx, person.email, subject, text)


def _resume(tx: Tx, who: ColumnElement[bool]) -> None:
    affected = who & (people.c.paused | people.c.pauses_at.is_not(None))
    rows = tx.all(select(*people.c["id", "email", "paused"]).where(affected))
    if not rows:
        return
    their_accounts = people.c.owner_id.in_(select(people.c.id).where(affected).correlate(None))
    tx.touch(*map(accounts.scope, tx.scalars(select(people.c.id).where(affected | their_accounts))))
    resumed = (row.email or row.id for row in rows if row.paused)
    audit.record_all(tx, (("resumed the access of", label, "") for label in resumed))
    tx.execute(people.update().where(affected).values(paused=False, pauses_at=None))
