"""Store scripts that may make changes or pause, so that each runs once and can resume anywhere.

A running script holds a lease on its row. If the lease runs out, its node has died at an unknown
point, so the script is ended and never resumed a second time.

A client that times out sends the same code again, perhaps to another node. While the first run has
only read, the second takes its place. After that, the second waits for the first one's outcome.
"""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace
from sqlalchemy import Row, func, select

from trunkline.calls import Call, Outcome, pending, taint
from trunkline.clock import HOUR
from trunkline.identity import Caller
from trunkline.scripts.limits import MOST_PAUSED, RUN_SECONDS, Result
from trunkline.scripts.report import ScriptCall
from trunkline.scripts.tables import scripts
from trunkline.store import Tx, new_id

KEPT_SECONDS = HOUR  # kept after the last wait, so that a late resume can report the changes
LEASE_SECONDS = 3 * RUN_SECONDS
_ENDED = 0  # as `running_until`, in a row that holds only an outcome


class OpenCall(Struct):
    """A call that has no final outcome yet."""

    call: Call
    position: int  # in `State.calls`


class State(Struct, kw_only=True):
    """A script's stored state: everything needed to resume it in another worker."""

    fingerprint: str
    id: str = field(default_factory=new_id)
    is_stored: bool = False
    is_replaceable: bool = False  # it has only read, so another run of its code may take over
    is_awaited: bool = False  # another request is waiting for this run's outcome
    dump: bytes = b""  # the suspended interpreter
    printed: str = ""
    calls: list[ScriptCall] = []
    open: dict[int, OpenCall] = {}  # by the interpreter's number for the call
    results: dict[int, Result] = {}  # results not yet given to the script
    pending_ids: list[str] = []
    unknown: list[Call] = []  # changes that must not be sent again
    connectors: set[str] = set()  # ids of the connectors whose answers the script holds
    taints: dict[str, str] = {}
    outcome: Outcome | None = None  # how it ended, kept for a caller that had stopped listening


class Claim(Struct):
    state: State
    is_busy: bool  # another request is running it
    was_interrupted: bool


def find(
    tx: Tx, caller: Caller, code: str | None, pending_id: str | None
) -> tuple[str, str | None]:
    """Return the code's fingerprint, and the id of the stored script that is meant, if any."""
    wanted = "" if code is None else _fingerprint(tx, caller, code)
    for row in _rows(tx, caller, wanted):
        if pending_id in row.pending_ids if pending_id else not _is_replaceable(tx, row):
            return wanted, row.id
    return wanted, None


def begin(tx: Tx, caller: Caller, state: State) -> str | None:
    """Store a new run under a lease. If a run of the same code must go on, return its id."""
    tx.lock("script:" + state.fingerprint)
    for row in _rows(tx, caller, state.fingerprint):
        if not _is_replaceable(tx, row):
            return str(row.id)
        tx.execute(scripts.delete().filter_by(id=row.id))
    own = {"id": state.id, "fingerprint": state.fingerprint, "pending_ids": [], **_owned_by(caller)}
    tx.insert(scripts, [own | _lease(tx) | _sealed(tx, state)])
    return None


def prevent_takeover(tx: Tx, state: State) -> bool:
    """Stop other runs from replacing this one. Returns False if that is too late."""
    tx.lock("script:" + state.fingerprint)
    return _update(tx, state.id, _sealed(tx, state))


def claim(tx: Tx, caller: Caller, script_id: str) -> Claim | None:
    """Take the lease on a stored script, and taint the caller with what the script has read.

    If another request holds the lease, ask it to keep the outcome.
    """
    if (row := _locked(tx, script_id)) is None:
        return None
    state = _opened(tx, row)
    is_busy = bool(row.running_until and row.running_until > tx.now)
    if state.is_awaited != is_busy:
        state.is_awaited = is_busy
        _update(tx, row.id, _sealed(tx, state))
    if is_busy:
        return Claim(state, is_busy=True, was_interrupted=False)
    _update(tx, row.id, _lease(tx))
    for source, name in state.taints.items():  # the person may have cleared these taints
        taint.add(tx, caller.person_id, caller.context, source, name)
    return Claim(state, is_busy=False, was_interrupted=bool(row.running_until))


def is_running(tx: Tx, script_id: str) -> bool:
    leased = select(scripts.c.id).filter_by(id=script_id).where(scripts.c.running_until > tx.now)
    return tx.first(leased) is not None


def has_room(tx: Tx, person_id: str) -> bool:
    held = select(func.count()).select_from(scripts).filter_by(person_id=person_id)
    paused = held.filter_by(running_until=None).where(scripts.c.expires_at > tx.now)
    return bool(tx.scalar(paused) < MOST_PAUSED)


def save(tx: Tx, caller: Caller, state: State, wait_seconds: float = 0) -> bool:
    """Store a script and give up its lease. Returns False if it was cancelled while it ran."""
    state.taints |= taint.read(tx, caller.person_id, caller.context).sources
    values = {
        "pending_ids": state.pending_ids,
        "running_until": _ENDED if state.outcome else None,
        "expires_at": tx.now + wait_seconds + KEPT_SECONDS,
    }
    return _update(tx, state.id, values | _sealed(tx, state))


def end(tx: Tx, caller: Caller, state: State, outcome: Outcome, is_unheard: bool) -> None:
    """Cancel what the script still waits for. Delete it, unless its outcome is still wanted."""
    for waiting_id in filter(None, (each.call.resumes for each in state.open.values())):
        waiting = pending.status(tx, waiting_id, caller.person_id)
        if waiting and waiting.state in pending.UNSENT:
            pending.end(tx, waiting, pending.State.CANCELLED)
    row = None if state.is_replaceable else _locked(tx, state.id)
    if row and (is_unheard or _opened(tx, row).is_awaited):
        save(tx, caller, replace(state, dump=b"", printed="", open={}, results={}, outcome=outcome))
    else:
        tx.execute(scripts.delete().filter_by(id=state.id))


def cancel_all(tx: Tx, person_ids: Collection[str], context: str | None) -> None:
    here = {} if context is None else {"context": context}
    tx.execute(scripts.delete().where(tx.among(scripts.c.person_id, person_ids)).filter_by(**here))


pending.WHEN_CANCELLED.append(cancel_all)


def delete_expired(tx: Tx) -> None:
    tx.execute(scripts.delete().where(scripts.c.expires_at <= tx.now))


def _fingerprint(tx: Tx, caller: Caller, code: str) -> str:
    return tx.vault.fingerprint(["script", caller.person_id, caller.context, code])


def _rows(tx: Tx, caller: Caller, fingerprint: str) -> Sequence[Row[Any]]:
    """List the caller's scripts, without their states. With a fingerprint, only that code's."""
    wanted = _owned_by(caller) | ({"fingerprint": fingerprint} if fingerprint else {})
    query = select(scripts.c.id, scripts.c.pending_ids, scripts.c.running_until)
    return tx.all(query.filter_by(**wanted).where(scripts.c.expires_at > tx.now))


def _is_replaceable(tx: Tx, row: Row[Any]) -> bool:
    whole = tx.first(select(scripts).filter_by(id=row.id)) if row.running_until else None
    return whole is not None and _opened(tx, whole).is_replaceable


def _locked(tx: Tx, script_id: str) -> Row[Any] | None:
    row: Row[Any] | None = tx.first(select(scripts).filter_by(id=script_id).with_for_update())
    return row


def _opened(tx: Tx, row: Row[Any]) -> State:
    return tx.vault.open(scripts.c.state, row.id, row.state, State)


def _sealed(tx: Tx, state: State) -> dict[str, Any]:
    return {"state": tx.vault.seal(scripts.c.state, state.id, state)}


def _lease(tx: Tx) -> dict[str, Any]:
    until = tx.now + LEASE_SECONDS
    return {"running_until": until, "expires_at": until + KEPT_SECONDS}


def _update(tx: Tx, script_id: str, values: dict[str, Any]) -> bool:
    return tx.execute(scripts.update().filter_by(id=script_id).values(values)).rowcount == 1


def _owned_by(caller: Caller) -> dict[str, str]:
    return {"person_id": caller.person_id, "context": caller.context}
