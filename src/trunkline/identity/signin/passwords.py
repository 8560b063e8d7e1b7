"""Signing in with a password, and changing it."""

from sqlalchemy import select

from trunkline.errors import Problem
from trunkline.identity.accounts import Person
from trunkline.identity.names import clean_email
from trunkline.identity.signin import hashing, links, sessions, throttle
from trunkline.identity.signin_tables import sign_ins
from trunkline.identity.tables import people
from trunkline.store import Database, Tx

WRONG = "That email and password do not match."


async def sign_in(db: Database, email: str, password: str, address: str, device: str = "") -> str:
    """The secret of a new session. An unknown email is answered exactly as a wrong password is."""
    email = clean_email(email)
    await db.write(throttle.charge, email, address, device)
    held = await db.read(_held, email)
    right = await hashing.matches(password, held[1] if held else None)

    def start(tx: Tx) -> str:
        if held is None or _held(tx, email) != held:  # changed while it was being checked
            raise Problem(WRONG, field="password")
        throttle.refund(tx, email, address, device)
        return sessions.start(tx, held[0])

    if not right:
        raise Problem(WRONG, field="password")
    return await db.write(start)


async def change(
    db: Database, person: Person, current: str, new: str, address: str, device: str = ""
) -> str:
    """Ends every session of the person, and returns the secret of a new one."""
    email = person.email or ""
    new_hash = await hashing.hash_new(new)
    await db.write(throttle.charge, email, address, device)
    held = await db.read(_held, email)
    wrong = Problem("That is not your current password.", field="current")
    if not await hashing.matches(current, held[1] if held else None):
        raise wrong

    def save(tx: Tx) -> str:
        if _held(tx, email) != held:
            raise wrong
        throttle.refund(tx, email, address, device)
        return replace(tx, person.id, new_hash)

    return await db.write(save)


def replace(tx: Tx, person_id: str, password_hash: str) -> str:
    """Sets the password, ends every other way in that was handed out, and starts a session."""
    tx.upsert(sign_ins, person_id=person_id, password_hash=password_hash)
    links.revoke(tx, person_id)
    sessions.end_all(tx, person_id)
    return sessions.start(tx, person_id)


def _held(tx: Tx, email: str) -> tuple[str, str | None] | None:
    """The person's id and password hash."""
    query = select(people.c.id, sign_ins.c.password_hash).join(sign_ins)
    row = tx.first(query.where(people.c.email == email).with_for_update(of=sign_ins))
    return (row.id, row.password_hash) if row else None
