"""Sign in with a password: Argon2id hashing, rate limits on guesses, and links that set one."""

import asyncio
import hmac
import ipaddress
import math
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError
from sqlalchemy import ColumnElement, select

from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity import (
    accounts,
    audit,
    confirmations,
    second_factor,
    sessions,
)
from trunkline.identity.accounts import Person
from trunkline.identity.names import clean_email
from trunkline.identity.security_events import Failure, record_failure
from trunkline.identity.tables import password_guesses, people, sign_in_links, sign_ins
from trunkline.store import Database, Tx, new_id
from trunkline.vault import Vault, digest, new_secret

SHORTEST = 10
LONGEST = 256

# OWASP's 19 MiB profile on two threads, so a burst of sign-ins cannot take more than 38 MiB.
_hasher = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)
_threads = ThreadPoolExecutor(2, "passwords")


WRONG = "That email and password do not match."
USE_THE_PROVIDER = "You sign in through your company's provider now, and not with a password."


class GuessLimit(NamedTuple):
    """A leaky bucket: a burst of `at_once` guesses, and then one every `seconds_each`."""

    at_once: int
    seconds_each: float


# A pair is one account and one IP address. Its limit refills more slowly than the account's, so
# that a single IP address cannot lock the account's owner out.
PER_PAIR = GuessLimit(5, 120)
PER_ACCOUNT = GuessLimit(20, 60)
PER_ADDRESS = GuessLimit(50, 10)
# Only someone who has the password, a link or a session gets to guess at codes.
CODES = GuessLimit(5, 600)


class TooManyGuesses(Problem):
    pass


class Checked(NamedTuple):
    """A successful password check: the person, and a version that changes with the password."""

    person_id: str
    version: str


class SecondFactorNeeded(Problem):
    """The password is right, and `challenges` must finish the sign-in."""

    def __init__(self, checked: Checked) -> None:
        super().__init__("This account needs a second factor.")
        self.checked = checked


class ProviderRequired(Forbidden):
    """The password is right, but the person must sign in through the provider."""


async def sign_in(db: Database, email: str, password: str, address: str, device: str = "") -> str:
    """Check the password and return a new session's secret, or raise if more is required."""
    checked = await check(db, email, password, address, device)

    def start(tx: Tx) -> str:
        if current(tx, checked.person_id) != checked:  # changed while it was being checked
            raise Problem(WRONG, field="password")
        person = accounts.get(tx, checked.person_id)
        if person.active and confirmations.is_required(tx, person):
            raise ProviderRequired(USE_THE_PROVIDER)
        if person.active and second_factor.is_needed(tx, person.id):
            raise SecondFactorNeeded(checked)
        return sessions.start(tx, person.id)

    try:
        return await db.write(start)
    except Forbidden as refusal:
        needs_provider = isinstance(refusal, ProviderRequired)
        reason = Failure.PROVIDER_REQUIRED if needs_provider else Failure.DEACTIVATED
        await record_failure(db, reason, checked.person_id, address)
        raise


async def check(db: Database, email: str, password: str, address: str, device: str = "") -> Checked:
    """Check a password under the limits on guesses.

    An unknown email is answered exactly as a wrong password is. `address` is the client's IP
    address, and `device` its device cookie.
    """
    email = clean_email(email)
    held = await db.read(_id_and_hash, email)
    person_id = held[0] if held else None
    try:
        await db.write(charge_guess, email, address, device)
    except TooManyGuesses:
        await record_failure(db, Failure.TOO_MANY_GUESSES, person_id, address)
        raise
    if not await matches(password, held[1] if held else None) or held is None:
        await record_failure(db, Failure.PASSWORD, person_id, address)
        raise Problem(WRONG, field="password")
    await db.write(refund_guess, email, address, device)
    return Checked(held[0], db.vault.fingerprint(held))


def current(tx: Tx, person_id: str) -> Checked:
    """Return the current version of the person's password, and lock its row until commit."""
    theirs = select(sign_ins.c.password_hash).filter_by(person_id=person_id).with_for_update()
    return Checked(person_id, tx.vault.fingerprint([person_id, tx.scalar(theirs)]))


async def change(
    db: Database, person: Person, current: str, new: str, address: str, device: str = ""
) -> str:
    """Change the password, end all the person's sessions, and return the secret of a new one."""
    email = person.email or ""
    new_hash = await hash_new(new)
    await db.write(charge_guess, email, address, device)
    held = await db.read(_id_and_hash, email)
    wrong = Problem("That is not your current password.", field="current")
    if not await matches(current, held[1] if held else None):
        raise wrong

    def save(tx: Tx) -> str:
        if _id_and_hash(tx, email) != held:
            raise wrong
        refund_guess(tx, email, address, device)
        return replace(tx, person.id, new_hash)

    return await db.write(save)


def replace(tx: Tx, person_id: str, password_hash: str) -> str:
    """Store a password hash, and return the secret of a new session.

    The person's password links, other sessions and counts of wrong guesses are deleted.
    """
    lift_limits(tx, accounts.get(tx, person_id))
    tx.upsert(sign_ins, person_id=person_id, password_hash=password_hash)
    revoke_links(tx, person_id)
    sessions.end_all(tx, person_id)
    return sessions.start(tx, person_id)


async def hash_new(password: str) -> str:
    """Check that a new password is acceptable, and hash it off the event loop."""
    if not SHORTEST <= len(password) <= LONGEST:
        bound = f"at least {SHORTEST}" if len(password) < SHORTEST else f"at most {LONGEST}"
        raise Problem(f"Use {bound} characters.", field="password")
    if len(set(password)) < 4:
        raise Problem("That is too easy to guess. Try a few unrelated words.", field="password")
    return await asyncio.wrap_future(_threads.submit(_hasher.hash, _normal(password)))


async def matches(password: str, password_hash: str | None) -> bool:
    return len(password) <= LONGEST and await asyncio.wrap_future(
        _threads.submit(_matches, _normal(password), password_hash)
    )


def device_cookie(vault: Vault, person_id: str) -> str:
    """Return a cookie which proves that a browser has signed in as this person before.

    It signs nobody in. Guesses that carry it are limited separately, so that strangers cannot lock
    the owner out.
    """
    return _signed(vault, person_id, new_id())


def charge_guess(tx: Tx, email: str, address: str, device: str = "") -> None:
    """Count a guess against the account, the IP address and the pair, or raise at any limit.

    Call it before checking the password, so that concurrent guesses count too. The counts are in
    the database, and so hold across nodes.
    """
    _charge(tx, _limits(tx, email, address, device), "passwords")


def charge_code_guess(tx: Tx, person: Person) -> None:
    """Count a guess at the person's second factor, or raise if there have been too many."""
    _charge(tx, {_code_key(tx, person): CODES}, "codes")


def forget_code_guesses(tx: Tx, person: Person) -> None:
    tx.execute(password_guesses.delete().filter_by(key=_code_key(tx, person)))


def lift_limits(tx: Tx, person: Person) -> None:
    """Forget the wrong guesses at this account. Those counted per network address stay."""
    stem = _account_key(tx, person.email or "")
    tx.lock("password_guesses")
    tx.execute(password_guesses.delete().where(password_guesses.c.key.startswith(stem)))


def _charge(tx: Tx, limits: dict[str, GuessLimit], what: str) -> None:
    tx.lock("password_guesses")
    for key, limit in limits.items():
        paid_at = tx.scalar(select(password_guesses.c.expires_at).filter_by(key=key)) or 0
        debt = max(paid_at - tx.now, 0) + limit.seconds_each
        wait = debt - limit.at_once * limit.seconds_each
        if wait > 0:
            minutes = math.ceil(wait / 60)
            when = "a minute" if minutes == 1 else f"{minutes} minutes"
            raise TooManyGuesses(f"Too many wrong {what}. Try again in {when}.")
        tx.upsert(password_guesses, key=key, expires_at=tx.now + debt)


def refund_guess(tx: Tx, email: str, address: str, device: str = "") -> None:
    """Undo `charge_guess` after a correct password."""
    tx.lock("password_guesses")
    for key, limit in _limits(tx, email, address, device).items():
        earlier = password_guesses.c.expires_at - limit.seconds_each
        tx.execute(password_guesses.update().filter_by(key=key).values(expires_at=earlier))


def network_of(address: str) -> str:
    """Return the network to rate-limit by: an IPv4 address, or the /64 of an IPv6 one."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))


def create_link(
    tx: Tx, person_id: str | None, lifetime: float, *, resets_second_factor: bool = False
) -> str:
    """Return the secret of a new one-time link. Only the first admin's link has no person."""
    secret = new_secret()
    link = {"digest": digest(secret), "person_id": person_id, "expires_at": tx.now + lifetime}
    terms = {"made_by": audit.actor.get(), "resets_second_factor": resets_second_factor}
    tx.insert(sign_in_links, [link | terms])
    return secret


def link_owner(tx: Tx, secret: str, *, otherwise: str) -> str | None:
    """Return the id of the link's person, or raise `NotFound` with the message `otherwise`.

    The row is locked, so the second of two concurrent uses finds it gone.
    """
    row = tx.first(select(sign_in_links).where(_live_link(tx, secret)).with_for_update())
    if row is None:
        raise NotFound(otherwise)
    person_id: str | None = row.person_id
    return person_id


def link_maker(tx: Tx, secret: str) -> str | None:
    made_by: str | None = tx.scalar(select(sign_in_links.c.made_by).where(_live_link(tx, secret)))
    return made_by


def link_resets_second_factor(tx: Tx, secret: str) -> bool:
    query = select(sign_in_links.c.resets_second_factor).where(_live_link(tx, secret))
    return bool(tx.scalar(query))


def revoke_links(tx: Tx, person_id: str | None) -> None:
    tx.execute(sign_in_links.delete().filter_by(person_id=person_id))


def _matches(password: str, password_hash: str | None) -> bool:
    if password_hash is None:
        _hasher.hash(password)  # take as long, so that timing does not reveal who has an account
        return False
    try:
        return _hasher.verify(password_hash, password)
    except VerifyMismatchError:
        return False


def _normal(password: str) -> str:
    """Normalize a password, since keyboards encode the same accented letter in different ways."""
    return unicodedata.normalize("NFKC", password)


def _limits(tx: Tx, email: str, address: str, device: str) -> dict[str, GuessLimit]:
    # Keys are fingerprints, since people do type their password into the email field.
    key, account, network = tx.vault.fingerprint, _account_key(tx, email), network_of(address)
    if _has_signed_in(tx, email, device):
        # Someone who once knew the password may have gathered many cookies, so they share a limit.
        return {
            account + key(["device", device]): PER_PAIR,
            account + "devices": PER_ACCOUNT,
        }
    return {
        account + key(network): PER_PAIR,
        account: PER_ACCOUNT,
        key([None, network]): PER_ADDRESS,
    }


def _account_key(tx: Tx, email: str) -> str:
    """Return the key prefix that all of one account's guess counters share."""
    return tx.vault.fingerprint([email, None])


def _code_key(tx: Tx, person: Person) -> str:
    return _account_key(tx, person.email or "") + "codes"


def _has_signed_in(tx: Tx, email: str, device: str) -> bool:
    person = accounts.find(tx, email) if device else None
    expected = _signed(tx.vault, person.id if person else "", device.partition(".")[0])
    return person is not None and hmac.compare_digest(expected.encode(), device.encode())


def _signed(vault: Vault, person_id: str, nonce: str) -> str:
    return f"{nonce}.{vault.fingerprint(['device cookie', person_id, nonce])}"


def _live_link(tx: Tx, secret: str) -> ColumnElement[bool]:
    return (sign_in_links.c.digest == digest(secret)) & (sign_in_links.c.expires_at > tx.now)


def _id_and_hash(tx: Tx, email: str) -> tuple[str, str | None] | None:
    """Return the id and password hash of the person with this address, locking their row."""
    query = select(people.c.id, sign_ins.c.password_hash).join(sign_ins)
    row = tx.first(query.where(people.c.email == email).with_for_update(of=sign_ins))
    return (row.id, row.password_hash) if row else None
