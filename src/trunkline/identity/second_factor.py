"""The second factor for passwords: time-based one-time codes (RFC 6238) and recovery codes.

Each code works once. Callers limit the guesses: see `challenges`.
"""

import base64
import hmac
import secrets
from typing import NamedTuple

from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from sqlalchemy import select

from trunkline.errors import Problem
from trunkline.identity import audit
from trunkline.identity.accounts import Person
from trunkline.identity.tables import second_factors
from trunkline.settings import Section
from trunkline.store import Tx

DIGITS = 6
STEP_SECONDS = 30
RECOVERY_CODES = 10
ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"  # without the characters that look alike
WRONG = "That code is wrong, or has been used. Enter the next one that your app shows."


class Status(NamedTuple):
    is_on: bool
    recovery_codes: int  # how many are unused


_required = Section("require_second_factor", bool)


def is_required(tx: Tx) -> bool:
    return bool(_required.read(tx))


def set_required(tx: Tx, required: bool) -> bool:
    """Choose whether every password needs a second factor, and return whether that is a change."""
    if is_change := required != is_required(tx):
        _required.write(tx, required)
        audit.record(tx, "began to require" if required else "stopped requiring", "a second factor")
    return is_change


def new_key() -> str:
    """Return a key for an authenticator app, in the Base32 that people type into one."""
    return base64.b32encode(secrets.token_bytes(20)).decode()


def key_uri(key: str, email: str) -> str:
    """Return the `otpauth:` URI that an authenticator app reads from a QR code."""
    return _totp(key).get_provisioning_uri(email, "Trunkline")


def status(tx: Tx, person_id: str) -> Status:
    codes = tx.scalar(select(second_factors.c.recovery_codes).filter_by(person_id=person_id))
    return Status(codes is not None, len(codes or ()))


def is_needed(tx: Tx, person_id: str) -> bool:
    """Tell whether sign-in needs a second factor: the person has one, or an admin requires one."""
    return status(tx, person_id).is_on or is_required(tx)


def turn_on(tx: Tx, person: Person, key: str, code: str) -> list[str]:
    """Store the TOTP key if `code` matches it, and return new recovery codes."""
    step = _step_of(key, _plain(code), tx.now)
    if step is None:
        raise Problem("That code is wrong. Check your device's clock, and try again.", field="code")
    secret = tx.vault.seal(second_factors.c.secret, person.id, key)
    row = {"person_id": person.id, "secret": secret, "last_step": step, "recovery_codes": []}
    if not tx.insert_new(second_factors, **row):
        raise Problem("You already have a second factor.")
    audit.record(tx, "turned on the second factor of", person.label)
    return new_recovery_codes(tx, person)


def turn_off(tx: Tx, person: Person) -> None:
    if tx.execute(second_factors.delete().filter_by(person_id=person.id)).rowcount:
        audit.record(tx, "turned off the second factor of", person.label)


def new_recovery_codes(tx: Tx, person: Person) -> list[str]:
    """Replace the person's recovery codes. Only keyed hashes of them are stored."""
    codes = [
        "-".join("".join(secrets.choice(ALPHABET) for _ in range(5)) for _ in range(3))
        for _ in range(RECOVERY_CODES)
    ]
    hashes = [_hash(tx, person, _plain(code)) for code in codes]
    tx.execute(second_factors.update().filter_by(person_id=person.id).values(recovery_codes=hashes))
    return codes


def use_code(tx: Tx, person: Person, typed: str) -> None:
    """Use up a code from the person's app or a recovery code, or raise if it is neither."""
    row = tx.first(select(second_factors).filter_by(person_id=person.id).with_for_update())
    if row is None:
        raise Problem("You have no second factor any more. Start again.", field="code")
    code, theirs = _plain(typed), second_factors.update().filter_by(person_id=person.id)
    key = tx.vault.open(second_factors.c.secret, person.id, row.secret, str)
    if (step := _step_of(key, code, tx.now)) and step > row.last_step:
        tx.execute(theirs.values(last_step=step))
    elif (used := _hash(tx, person, code)) in row.recovery_codes:
        left = [each for each in row.recovery_codes if each != used]
        tx.execute(theirs.values(recovery_codes=left))
        audit.record(tx, "used a recovery code of", person.label, f"{len(left)} left")
    else:
        raise Problem(WRONG, field="code")


def _totp(key: str) -> TOTP:
    return TOTP(base64.b32decode(key), DIGITS, SHA1(), STEP_SECONDS)


def _step_of(key: str, code: str, now: float) -> int | None:
    """Return the time step that a code belongs to, allowing one step of clock drift each way."""
    present = int(now // STEP_SECONDS)
    for step in (present + 1, present, present - 1):
        if hmac.compare_digest(_totp(key).generate(step * STEP_SECONDS), code.encode()):
            return step
    return None


def _plain(typed: str) -> str:
    return "".join(filter(str.isalnum, typed[:100])).lower()


def _hash(tx: Tx, person: Person, code: str) -> str:
    return tx.vault.fingerprint(["recovery code", person.id, code])
