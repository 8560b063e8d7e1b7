"""Slows password guessing, across all nodes.

Each guess puts a few seconds of debt on its account, its address and the pair of them, and is
refused while any of them owes too much. It is charged before the password is checked, so guesses
made at the same moment count too.

A browser that has signed in to the account before holds a device cookie, and is counted apart from
strangers, so that their guesses cannot lock its owner out.
"""

import hmac
import ipaddress
import math
from typing import NamedTuple

from sqlalchemy import select

from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.identity.signin_tables import password_guesses
from trunkline.store import Tx, new_id
from trunkline.vault import Vault


class Allowance(NamedTuple):
    at_once: int
    seconds_each: float


# The pair recovers more slowly than the account, so one address cannot lock its owner out.
PER_PAIR = Allowance(5, 120)
PER_ACCOUNT = Allowance(20, 60)
PER_ADDRESS = Allowance(50, 10)


class TooManyGuesses(Problem):
    pass


def device_cookie(vault: Vault, person_id: str) -> str:
    """Makes the proof that a browser has signed in as this person. It signs nobody in."""
    return _signed(vault, person_id, new_id())


def charge(tx: Tx, email: str, address: str, device: str = "") -> None:
    tx.lock("password_guesses")
    for key, allowance in _allowances(tx, email, address, device).items():
        paid_at = tx.scalar(select(password_guesses.c.expires_at).filter_by(key=key)) or 0
        debt = max(paid_at - tx.now, 0) + allowance.seconds_each
        wait = debt - allowance.at_once * allowance.seconds_each
        if wait > 0:
            minutes = math.ceil(wait / 60)
            when = "a minute" if minutes == 1 else f"{minutes} minutes"
            raise TooManyGuesses(f"Too many wrong passwords. Try again in {when}.")
        tx.upsert(password_guesses, key=key, expires_at=tx.now + debt)


def refund(tx: Tx, email: str, address: str, device: str = "") -> None:
    """The right password was not a guess."""
    tx.lock("password_guesses")
    for key, allowance in _allowances(tx, email, address, device).items():
        earlier = password_guesses.c.expires_at - allowance.seconds_each
        tx.execute(password_guesses.update().filter_by(key=key).values(expires_at=earlier))


def _allowances(tx: Tx, email: str, address: str, device: str) -> dict[str, Allowance]:
    # Keys are fingerprints, since people do type their password into the email field.
    key, network = tx.vault.fingerprint, network_of(address)
    if _has_signed_in(tx, email, device):
        # Someone who once knew the password may have gathered many cookies, so they share a limit.
        return {
            key(["device", email, device]): PER_PAIR,
            key(["devices", email, None]): PER_ACCOUNT,
        }
    return {
        key([email, network]): PER_PAIR,
        key([email, None]): PER_ACCOUNT,
        key([None, network]): PER_ADDRESS,
    }


def _has_signed_in(tx: Tx, email: str, device: str) -> bool:
    person = accounts.find(tx, email) if device else None
    expected = _signed(tx.vault, person.id if person else "", device.partition(".")[0])
    return person is not None and hmac.compare_digest(expected.encode(), device.encode())


def _signed(vault: Vault, person_id: str, nonce: str) -> str:
    return f"{nonce}.{vault.fingerprint(['device cookie', person_id, nonce])}"


def network_of(address: str) -> str:
    """One IPv6 customer holds a whole /64."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
