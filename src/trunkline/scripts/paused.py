"""Store a script that waits for its person, sealed, so that any node can resume it once.

A row is claimed by a lease before the script goes on. If the lease runs out, its node has died at
an unknown point, so the script is ended and never resumed a second time.
"""

from collections.abc import Collection
from typing import Any

from msgspec import Struct, field
from sqlalchemy import func, select

from trunkline.calls import Call, Outcome, pending, taint
from trunkline.clock import HOUR
from trunkline.identity import Caller
from trunkline.scripts.limits import MOST_PAUSED, RUN_SECONDS, Result
from trunkline.scripts.report import ScriptCall
from trunkline.scripts.tables import scripts
from trunkline.store import Tx, new_id

KEPT_SECONDS = HOUR  # past the last wait, so that a late resume still learns of the changes
LEASE_SECONDS = 3 * RUN_SECONDS


class OpenCall(Struct):
    """A call that has no final outcome yet."""

    call: Call
    position: int  # in `State.calls`


class State(Struct, kw_only=True):
    """Everything about a script but its worker."""

    fingerprint: str
    id: str = field(default_factory=new_id)
    is_stored: bool = False
    dump: bytes = b""  # the suspended interpreter
    printed: str = ""
    calls: list[ScriptCall] = []
    open: dict[int, OpenCall] = {}  # by the interpreter's number for the call
    results: dict[int, Result] = {}  # those not yet given to the script
    pending_ids: list[str] = []
    unknown: list[Call] = []  # changes that must not be sent again
    connectors: set[str] = set()  # those whose answers the script holds
    taints: dict[str, str] = {}
    outcome: Outcome | None = None  # how it ended, kept for a caller that had stopped listening


class Claim(Struct):
    state: State
    is_busy: bool  # another request is running it
    was_interrupted: bool


def fingerprint(tx: Tx, caller: Caller, code: str) -> str:
    return tx.vault.fingerprint(["script", caller.person_id, caller.context, code])


def find(
    tx: Tx, caller: Caller, code: str | None, pending_id: str | None
) -> tuple[str, str | None]:
    """Return the code's fingerprint, and the id of the stored script that is meant, if any."""
    wanted = "" if code is None else fingerprint(tx, caller, code)
    columns = scripts.c.id, scripts.c.fingerprint, scripts.c.pending_ids
    query = select(*columns).filter_by(**_owned_by(caller)).where(scripts.c.expires_at > tx.now)
    for row in tx.all(query):
        is_same = code is None or row.fingerprint == wanted
        if is_same and (pending_id is None or pending_id in row.pending_ids):
            return wanted, row.id
    return wanted, None


def claim(tx: Tx, caller: Caller, script_id: str) -> Claim | None:
    """Take the lease on a stored script, and taint the caller with what the script has read."""
    row = tx.first(select(scripts).filter_by(id=script_id).with_for_update())
    if row is None:
        return None
    state = tx.vault.open(scripts.c.state, row.id, row.state, State)
    if row.running_until and row.running_until > tx.now:
        return Claim(state, is_busy=True, was_interrupted=False)
    until = tx.now + LEASE_SECONDS
    leased = scripts.update().filter_by(id=row.id)
    tx.execute(leased.values(running_until=until, expires_at=until + KEPT_SECONDS))
    for source, name in state.taints.items():  # the person may have cleared these meanwhile
        taint.add(tx, caller.person_id, caller.context, source, name)
    return Claim(state, is_busy=False, was_interrupted=row.running_until is not None)


def has_room(tx: Tx, person_id: str) -> bool:
    held = select(func.count()).select_from(scripts).filter_by(person_id=person_id)
    return bool(tx.scalar(held.where(scripts.c.expires_at > tx.now)) < MOST_PAUSED)


def save(tx: Tx, caller: Caller, state: State, wait_seconds: float = 0) -> bool:
    """Store a script and give up its lease. Returns False if it was cancelled while it ran."""
    was_stored, state.is_stored = state.is_stored, True
    state.taints |= taint.read(tx, caller.person_id, caller.context).sources
    values: dict[str, Any] = {
        "pending_ids": state.pending_ids,
        "running_until": None,
        "state": tx.vault.seal(scripts.c.state, state.id, state),
        "expires_at": tx.now + wait_seconds + KEPT_SECONDS,
    }
    state.is_stored = was_stored  # this transaction may yet be tried again
    if was_stored:
        return tx.execute(scripts.update().filter_by(id=state.id).values(values)).rowcount == 1
    own = {"id": state.id, "fingerprint": state.fingerprint, **_owned_by(caller)}
    tx.insert(scripts, [own | values])
    return True


def end(tx: Tx, caller: Caller, state: State, kept: Outcome | None = None) -> None:
    """Cancel what the script still waits for. Delete it, or keep only how it ended."""
    for waiting_id in filter(None, (each.call.resumes for each in state.open.values())):
        row = pending.status(tx, waiting_id, caller.person_id)
        if row and row.state in pending.UNSENT:
            pending.end(tx, row, pending.State.CANCELLED)
    if kept is None:
        tx.execute(scripts.delete().filter_by(id=state.id))
        return
    state.dump, state.printed, state.open, state.results, state.outcome = b"", "", {}, {}, kept
    save(tx, caller, state)


def cancel_all(tx: Tx, person_ids: Collection[str], context: str | None) -> None:
    here = {} if context is None else {"context": context}
    tx.execute(scripts.delete().where(scripts.c.person_id.in_(person_ids)).filter_by(**here))


pending.WHEN_CANCELLED.append(cancel_all)


def delete_expired(tx: Tx) -> None:
    tx.execute(scripts.delete().where(scripts.c.expires_at <= tx.now))


def _owned_by(caller: Caller) -> dict[str, str]:
    return {"person_id": caller.person_id, "context": caller.context}
