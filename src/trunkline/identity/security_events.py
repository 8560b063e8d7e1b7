"""Keep sign-ins and people's decisions on approvals, for the audit stream.

They are apart from the log of admin changes, which they would flood.
"""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from sqlalchemy import Subquery, func, select

from trunkline.identity.tables import admin_changes, security_events
from trunkline.store import Tx


class Event(StrEnum):
    SIGNED_IN = "sign_in.succeeded"
    SIGN_IN_FAILED = "sign_in.failed"
    APPROVED = "approval.approved"
    DENIED = "approval.denied"


def record(tx: Tx, event: Event, person_id: str | None, /, **details: str | None) -> None:
    """Add an event. `details` must hold no argument of a call, and nothing typed at sign-in."""
    row = {"at": tx.now, "type": event, "person_id": person_id, "details": details}
    tx.insert(security_events, [row])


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
