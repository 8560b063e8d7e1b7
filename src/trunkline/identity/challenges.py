"""Check the second factor after a correct password, and rate-limit guesses at codes."""

from collections.abc import Callable
from typing import Self, TypeVar

from msgspec import Struct

from trunkline.errors import Forbidden, Problem
from trunkline.identity import accounts, audit, passwords, second_factor, security_events, sessions
from trunkline.identity.accounts import Person
from trunkline.identity.recovery import Entry
from trunkline.identity.security_events import Event, Failure
from trunkline.identity.tables import second_factors
from trunkline.store import Database, Tx
from trunkline.vault import Vault

T = TypeVar("T")

LIFETIME = 900
EXPIRED = "This took too long, or your password has changed meanwhile. Start again."


class Challenge(Struct, frozen=True):
    """Evidence that a browser has given a person's password. It travels sealed, in a form."""

    person_id: str
    password_version: str
    issued_at: float
    new_key: str | None  # the TOTP key to enrol, if they have no second factor yet
    recovered: bool = False

    def sealed(self, vault: Vault, browser_id: str) -> str:
        return vault.seal_as_text(second_factors.c.secret, f"challenge {browser_id}", self)

    @classmethod
    def opened(cls, vault: Vault, browser_id: str, text: str) -> Self:
        if found := vault.open_text(second_factors.c.secret, f"challenge {browser_id}", text, cls):
            return found
        raise Forbidden(EXPIRED)


def begin(tx: Tx, checked: passwords.Checked, *, recovered: bool = False) -> Challenge:
    is_on = second_factor.status(tx, checked.person_id).is_on
    new_key = None if is_on else second_factor.new_key()
    return Challenge(checked.person_id, checked.version, tx.now, new_key, recovered)


def instead_of_session(tx: Tx, entry: Entry) -> Challenge | None:
    """Replace a password link's session with a challenge, if a second factor must be added."""
    person_id = sessions.owner(tx, entry.session)
    if not (person_id and second_factor.is_needed(tx, person_id)):
        return None
    if second_factor.status(tx, person_id).is_on:
        return None
    sessions.end(tx, entry.session)
    return begin(tx, passwords.current(tx, person_id), recovered=entry.recovered)


async def answer(db: Database, challenge: Challenge, code: str) -> tuple[Entry, list[str]]:
    """Check the code and start a session. If that added a second factor, return recovery codes."""

    def start(tx: Tx, person: Person) -> Entry:
        return Entry(sessions.start(tx, person.id), challenge.recovered)

    def add_and_start(tx: Tx) -> tuple[Entry, list[str]]:
        codes = add_factor(tx, challenge, code)
        return start(tx, _person_of(tx, challenge)), codes

    if challenge.new_key:
        return await db.write(add_and_start)
    person = await db.write(_person_of, challenge)
    return await with_code(db, person, code, lambda tx: start(tx, _person_of(tx, challenge))), []


def add_factor(tx: Tx, challenge: Challenge, code: str) -> list[str]:
    """Turn on the second factor that a challenge offers, and return its recovery codes."""
    person = _person_of(tx, challenge)
    if challenge.new_key is None:
        raise Forbidden("You already have a second factor.")
    return second_factor.turn_on(tx, person, challenge.new_key, code)


def remove_factor(tx: Tx, person: Person) -> None:
    if second_factor.is_required(tx):
        raise Forbidden("An admin requires a second factor, so it stays on.")
    second_factor.turn_off(tx, person)


async def with_code(db: Database, person: Person, code: str, then: Callable[[Tx], T]) -> T:
    """Check a code, and run `then` in the transaction that uses it up.

    The guess is counted first, in a transaction of its own, so that a wrong one stays counted.
    """
    await db.write(passwords.charge_code_guess, person)

    def use(tx: Tx) -> T:
        audit.actor.set(person.label)
        sessions.lock_sign_ins(tx, person.id)
        second_factor.use_code(tx, person, code)
        passwords.forget_code_guesses(tx, person)
        return then(tx)

    try:
        return await db.write(use)
    except Problem as problem:
        if problem.field == "code":
            await db.write(
                security_events.record, Event.SIGN_IN_FAILED, person.id, reason=Failure.CODE
            )
        raise


async def prove(db: Database, person: Person, password: str, code: str, address: str) -> str:
    """Return a session that proves the person's password, and their second factor if any.

    The session is used to link the person to a provider account, so this works even if their
    password no longer signs them in.
    """
    checked = await passwords.check(db, person.email or "", password, address)
    challenge = await db.read(begin, checked)
    if challenge.new_key is None:
        return (await answer(db, challenge, code))[0].session
    return await db.write(lambda tx: sessions.start(tx, _person_of(tx, challenge).id))


def _person_of(tx: Tx, challenge: Challenge) -> Person:
    """Return the challenge's person. Raise if it has expired or their password has changed."""
    version = passwords.current(tx, challenge.person_id).version
    if version != challenge.password_version or tx.now > challenge.issued_at + LIFETIME:
        raise Forbidden(EXPIRED)
    person = accounts.get(tx, challenge.person_id)
    if not person.active:
        raise Forbidden(sessions.DEACTIVATED)
    audit.actor.set(person.label)
    return person
