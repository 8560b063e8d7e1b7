"""Keep sign-ins and people's decisions on approvals, for the audit stream.

These events are stored separately from the log of admin changes, which they would flood.
"""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Any

from sqlalchemy import Subquery, func, select

from trunkline.clock import MINUTE
from trunkline.identity.tables import admin_changes, security_events
from trunkline.store import Database, Tx

# How many failed sign-ins with one reason are kept in a minute: from one address, and from all.
MOST_FAILURES, MOST_FAILURES_IN_ALL = 60, 1200


class Event(StrEnum):
    SIGNED_IN = "sign_in.succeeded"
    SIGN_IN_FAILED = "sign_in.failed"
    APPROVED = "approval.approved"
    DENIED = "approval.denied"


class Failure(StrEnum):
    """Why a sign-in failed."""

    PASSWORD = auto()
    CODE = auto()
    TOO_MANY_GUESSES = auto()
    PROVIDER_REQUIRED = auto()  # the password is right, but no longer signs them in
    DEACTIVATED = auto()
    PROVIDER_REFUSED = auto()  # the provider refused, failed or gave an invalid response
    NOT_ADMITTED = auto()  # the provider vouched for them, and Trunkline refused


def record(tx: Tx, event: Event, person_id: str | None, /, **details: str | None) -> None:
    """Add an event. `details` must hold no argument of a call, and nothing typed at sign-in."""
    row = {"at": tx.now, "type": event, "person_id": person_id, "details": details}
    tx.insert(security_events, [row])


async def record_failure(
    db: Database, reason: Failure, person_id: str | None, address: str, **details: str | None
) -> None:
    """Record a failed sign-in, up to a rate limit, since anyone can cause failures at no cost."""
    if await db.read(_has_room, reason, address):
        said = {"reason": reason, "address": address, **details}
        await db.write(record, Event.SIGN_IN_FAILED, person_id, **said)


def _has_room(tx: Tx, reason: Failure, address: str) -> bool:
    event = security_events.c
    from_there = func.count().filter(event.details["address"].as_string() == address)
    recent = select(from_there, func.count()).where(event.at.between(tx.now - MINUTE, tx.now))
    theirs, in_all = tx.first(recent.where(event.details["reason"].as_string() == reason))
    return bool(theirs < MOST_FAILURES and in_all < MOST_FAILURES_IN_ALL)


def counts(tx: Tx, since: float) -> Counter[str]:
    """Count the events of each type."""
    event = security_events.c
    query = select(event.type, func.count()).where(event.at >= since).group_by(event.type)
    return Counter(dict(tx.all(query)))


def logs() -> Sequence[Subquery]:
    """Return the events and the admin changes, as subqueries for the audit stream to read."""
    return select(security_events).subquery(), select(admin_changes).subquery()


def delete_older_than(tx: Tx, moment: float) -> None:
    tx.execute(security_events.delete().where(security_events.c.at < moment))


def details_of(row: Any) -> dict[str, str]:
    """Return a row's details, without those that were not known."""
    return {name: value for name, value in row.details.items() if value is not None}
