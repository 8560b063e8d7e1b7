"""Account recovery: revoke a person's credentials when a sign-in could be an admin's doing.

An admin can make a password link, reset a second factor, change an address (by hand or over SCIM)
or set up another provider, so none of these proves who is signing in. Unless the browser also
proves an earlier sign-in method, it gets the account without its credentials, and every earlier
method is disabled. The same applies when the owner returns after an admin got in: whatever the
admin set up is revoked too.
"""

from collections.abc import Callable
from enum import StrEnum, auto
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import select

from trunkline.identity import accounts, audit, provider, second_factor, sessions
from trunkline.identity.accounts import Person
from trunkline.identity.tables import recoveries, sign_ins
from trunkline.store import Tx, as_struct, new_id


class Way(StrEnum):
    """The route by which someone signed in without proving an earlier one."""

    LINK = auto()
    SETUP_LINK = auto()
    ADDRESS = auto()
    PROVIDER = auto()
    RETURN = auto()  # with a provider account that an earlier recovery distrusted


class Recovery(Struct, frozen=True):
    way: Way
    arranged_by: str | None  # not known for a link or a provider from release 0.1.0
    at: float

    @property
    def how(self) -> str:
        who = self.arranged_by or "an admin"
        return {
            Way.LINK: f"with a password link made by {who}",
            Way.SETUP_LINK: "with the setup link that Trunkline printed on its server",
            Way.ADDRESS: f"through the sign-in provider, at an address set by {who}",
            Way.PROVIDER: f"through a sign-in provider set up by {who}",
            Way.RETURN: "through the sign-in provider, after someone had got in another way",
        }[self.way]


class Arrival(NamedTuple):
    """The context of a sign-in, beyond its link or the provider's claims.

    `suspend` stops what higher packages hold for a person, such as connections and tasks. It is a
    callback and not a job, because it must commit together with the new session.
    """

    suspend: Callable[[Tx, Person], None]
    session: str = ""  # the browser's current session, which is proof if it is this person's


class Entry(NamedTuple):
    """The result of a sign-in: the new session's secret, and whether it took a recovery."""

    session: str
    recovered: bool = False


def is_needed(tx: Tx, person_id: str, session: str) -> bool:
    """Tell whether a new way to sign in would be a recovery, in the browser with this session."""
    return (
        sessions.history(tx, person_id).last_at is not None
        and sessions.owner(tx, session) != person_id
    )


def unless_proven(
    tx: Tx, person: Person, arrival: Arrival, way: Way, arranged_by: str | None = None
) -> bool:
    """Recover the account, unless the browser proves an earlier sign-in. Return True if recovered.

    Call it before the new password or identity is stored.
    """
    sessions.lock_sign_ins(tx, person.id)
    if not is_needed(tx, person.id, arrival.session):
        return False
    tx.upsert(sign_ins, person_id=person.id, password_hash=None)
    second_factor.turn_off(tx, person)
    provider.distrust_identities(tx, person.id)
    accounts.revoke_credentials(tx, person.id)
    arrival.suspend(tx, person)
    row = {"way": way, "arranged_by": arranged_by, "at": tx.now}
    tx.insert(recoveries, [{"id": new_id(), "person_id": person.id, **row}])
    audit.record(tx, "recovered the account of", person.label, Recovery(way, arranged_by, 0).how)
    return True


def recent(tx: Tx, person_id: str, limit: int = 20) -> list[Recovery]:
    """List the latest recoveries, newest first.

    There is no way to dismiss a recovery, because an intruder would use it to hide theirs.
    """
    theirs = select(recoveries).filter_by(person_id=person_id).order_by(recoveries.c.at.desc())
    return [as_struct(row, Recovery) for row in tx.all(theirs.limit(limit))]
