"""Browser sessions, and the record of how and when each person has signed in.

The browser holds a session's secret, and the database only its digest.
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import func, select

from trunkline.clock import DAY
from trunkline.errors import Forbidden, NotFound
from trunkline.identity import accounts, security_events
from trunkline.identity.accounts import Person
from trunkline.identity.security_events import Event
from trunkline.identity.tables import browser_sessions, password_guesses, sign_in_links, sign_ins
from trunkline.store import Cache, Tx
from trunkline.vault import digest, new_secret

LIFETIME = 14 * DAY
DEACTIVATED = "This account is deactivated. Ask an admin to reactivate it."


class History(NamedTuple):
    """How a person can sign in, and when they last did."""

    has_password: bool = False
    used_provider: bool = False
    last_at: float | None = None
    address_changed_by: str | None = None
    confirmed_at: float | None = None


def start(tx: Tx, person_id: str) -> str:
    """Start a session, record the sign-in, and return the secret for the cookie."""
    person = accounts.get(tx, person_id)
    if not (person.active and person.can_sign_in):
        raise Forbidden(DEACTIVATED)
    # The person's id tells `person_of` which cache scope the end of a session would touch.
    secret = f"{person.id}.{new_secret()}"
    session = {"digest": digest(secret), "person_id": person.id, "expires_at": tx.now + LIFETIME}
    tx.insert(browser_sessions, [session])
    security_events.record(tx, Event.SIGNED_IN, person.id)
    tx.upsert(sign_ins, person_id=person.id, last_at=tx.now)
    return secret


async def person_of(cache: Cache, secret: str, now: float) -> Person | None:
    """Return the person who is signed in with this secret. Await `cache.refresh()` first."""
    person_id, dot, _ = secret.partition(".")
    if not dot:
        return None
    try:
        person, expires_at = await cache.get(accounts.scope(person_id), _find, digest(secret))
    except NotFound:
        return None
    return person if person.active and now < expires_at else None


def owner(tx: Tx, secret: str) -> str | None:
    """Return the id of the person whose unexpired session this is."""
    live = (browser_sessions.c.digest == digest(secret)) & (browser_sessions.c.expires_at > tx.now)
    person_id: str | None = tx.scalar(select(browser_sessions.c.person_id).where(live))
    return person_id


def count(tx: Tx, person_id: str) -> int:
    live = (browser_sessions.c.person_id == person_id) & (browser_sessions.c.expires_at > tx.now)
    return int(tx.scalar(select(func.count()).where(live)))


def end(tx: Tx, secret: str) -> None:
    ended = browser_sessions.delete().where(browser_sessions.c.digest == digest(secret))
    tx.touch(*map(accounts.scope, tx.scalars(ended.returning(browser_sessions.c.person_id))))


def end_all(tx: Tx, person_id: str, *, but: str = "") -> None:
    theirs = browser_sessions.c.person_id == person_id
    tx.execute(browser_sessions.delete().where(theirs, browser_sessions.c.digest != digest(but)))
    tx.touch(accounts.scope(person_id))


def lock_sign_ins(tx: Tx, person_id: str) -> None:
    """Serialize a person's sign-ins, so that none commits in the middle of an account recovery."""
    tx.execute(select(sign_ins.c.person_id).filter_by(person_id=person_id).with_for_update())


def note_address_change(tx: Tx, person_id: str, by: str) -> None:
    tx.execute(sign_ins.update().filter_by(person_id=person_id).values(address_changed_by=by))


def history(tx: Tx, person_id: str) -> History:
    return histories(tx, [person_id])[person_id]


def histories(tx: Tx, person_ids: Collection[str]) -> dict[str, History]:
    rows = tx.all(select(sign_ins).where(sign_ins.c.person_id.in_(person_ids)))
    return dict.fromkeys(person_ids, History()) | {
        row.person_id: History(
            bool(row.password_hash),
            bool(row.used_provider),
            row.last_at,
            row.address_changed_by,
            row.confirmed_at,
        )
        for row in rows
    }


def delete_expired(tx: Tx) -> None:
    """Delete expired sessions, password links and counts of wrong passwords."""
    for table in (browser_sessions, sign_in_links, password_guesses):
        tx.execute(table.delete().where(table.c.expires_at < tx.now))


def _find(tx: Tx, secret_digest: str) -> tuple[Person, float]:
    row = tx.first(select(browser_sessions).where(browser_sessions.c.digest == secret_digest))
    if row is None:
        raise NotFound("There is no such session.")
    return accounts.get(tx, row.person_id), row.expires_at
