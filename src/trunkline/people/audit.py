"""The log of admin changes, written in the same transaction as each change."""

from contextvars import ContextVar
from typing import NamedTuple

from sqlalchemy import select

from trunkline.people.tables import admin_changes
from trunkline.store import Tx

# Set by a door once it knows who is acting, so that no change can be recorded without a name.
actor: ContextVar[str] = ContextVar("actor", default="Trunkline")


class Change(NamedTuple):
    id: int
    at: float
    actor: str
    action: str
    subject: str
    detail: str


def record(tx: Tx, action: str, subject: str, detail: str = "") -> None:
    """`action` reads as a sentence with `subject`: "added the connector", "tickets"."""
    change = {"actor": actor.get(), "action": action, "subject": subject, "detail": detail[:2000]}
    tx.insert(admin_changes, [{"at": tx.now, **change}])


def recent(tx: Tx, *, before: int | None = None, limit: int = 50) -> list[Change]:
    query = select(admin_changes).order_by(admin_changes.c.id.desc()).limit(limit)
    if before is not None:
        query = query.where(admin_changes.c.id < before)
    return [Change(*row) for row in tx.all(query)]
