"""The audit log of admin changes. Each entry is written in the transaction that it describes."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from sqlalchemy import func, select

from trunkline.identity.tables import admin_changes
from trunkline.store import Tx

# Who is making the change. Each interface sets it once it has authenticated the request.
actor: ContextVar[str] = ContextVar("actor", default="Trunkline")
_LISTS = (tuple, list, set, frozenset)


class Change(NamedTuple):
    id: int
    at: float
    actor: str
    action: str
    subject: str
    detail: str


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    """Attribute the changes in this block to someone other than the request's actor."""
    before = actor.set(name)
    try:
        yield
    finally:
        actor.reset(before)


def record(tx: Tx, action: str, subject: str, detail: str = "") -> None:
    """Add an entry. `action` and `subject` read as a sentence: "added the connector", "tickets"."""
    record_all(tx, [(action, subject, detail)])


def record_all(tx: Tx, entries: Iterable[tuple[str, str, str]]) -> None:
    """Add many entries in one statement. Each is an action, a subject and a detail."""
    now, who = tx.now, actor.get()
    rows = [
        {"at": now, "actor": who, "action": action, "subject": subject, "detail": detail[:2000]}
        for action, subject, detail in entries
    ]
    tx.insert(admin_changes, rows)


def record_edit(
    tx: Tx,
    kind: str,
    subject: str,
    before: object,
    after: object,
    changed: Collection[str],
    *,
    hidden: Collection[str] = (),
) -> None:
    """Record which attributes of a connector, webhook or app changed.

    Turning it on or off gets an entry of its own, since that is what an admin looks for.
    """
    if rest := [name for name in changed if name != "enabled"]:
        record(tx, f"changed the {kind}", subject, differences(before, after, rest, hidden=hidden))
    if "enabled" in changed:
        state = _in_words(getattr(after, "enabled", None))
        record(tx, f"turned {state} the {kind}", subject)


def differences(
    before: object, after: object, names: Iterable[str], *, hidden: Collection[str] = ()
) -> str:
    """Describe changed attributes, as in "timeout: 120 → 30; surfaces: removed chat".

    The values of `hidden` attributes may hold a secret, and are left out.
    """

    def describe(name: str) -> str:
        old, new = getattr(before, name, None), getattr(after, name, None)
        if name in hidden:
            return "removed" if old and not new else "set" if new and not old else "replaced"
        if isinstance(old, _LISTS) and isinstance(new, _LISTS):
            moves = {"added": set(new) - set(old), "removed": set(old) - set(new)}
            said = [f"{verb} {', '.join(sorted(items))}" for verb, items in moves.items() if items]
            return " and ".join(said) or "reordered"
        return f"{_in_words(old)} → {_in_words(new)}"

    return "; ".join(f"{name}: {describe(name)}" for name in names)


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:.12g}"
    return "none" if value in (None, "") else str(value)[:200]


def recent(tx: Tx, *, before: int | None = None, limit: int = 50) -> list[Change]:
    query = select(admin_changes).order_by(admin_changes.c.id.desc()).limit(limit)
    if before is not None:
        query = query.where(admin_changes.c.id < before)
    return [Change(*row) for row in tx.all(query)]


def latest_id(tx: Tx) -> int | None:
    """Return the id of the latest entry, which tells whether anything has changed since a read."""
    latest: int | None = tx.scalar(select(func.max(admin_changes.c.id)))
    return latest
