"""Store the calls that wait for a person: approval requests, and servers' elicitations.

Each kind has its own table and its own state machine, in `approvals.py` and `elicitation.py`.
This module holds what they share. A row changes state only by conditional UPDATE, so it is used
once, on whichever node.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, nullcontext
from enum import StrEnum, auto
from functools import lru_cache
from math import inf
from typing import Any, ClassVar, TypeVar
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Select, Table, case, false, func, null, select

from trunkline.calls import tables, taint
from trunkline.calls.allowances import Terms
from trunkline.calls.call import Action, Call, Cause, Outcome, Refused, unknown
from trunkline.calls.context import DISCONNECTED, CallerContext
from trunkline.clock import DAY
from trunkline.connections import connections
from trunkline.connectors import connectors
from trunkline.fairness import FREE_REQUEST, current_usage, in_turn, take_turn
from trunkline.identity import Person, accounts, security_events
from trunkline.identity.security_events import Event
from trunkline.protocol import Json
from trunkline.settings import Settings
from trunkline.store import Database, Tx, as_struct, in_chunks, jobs, matching, new_id
from trunkline.vault import Vault

WAITING = "approval.waiting"  # a job, whose payload has approval_id, person_id and connector_id
KEPT_SECONDS = 7 * DAY
# A service account's calls wait longer: its owner is not watching, and it may not retry soon.
OWNER_SECONDS = 3 * DAY
MOST_PENDING = 100
RUNNING_GRACE = 60.0
MOST_STORED_BYTES = 32 << 20  # per person; beyond this, no further call may wait
POLL_SECONDS = 0.1

TOO_MANY = Refused(
    Cause.RATE_LIMITED,
    f"{MOST_PENDING} calls, or {MOST_STORED_BYTES >> 20} MB of arguments, already wait for this "
    "person. Let them answer those first.",
)
NO_SUCH_APPROVAL = Refused(
    Cause.NO_SUCH_APPROVAL,
    "No approval with that id is for this call, from this client, with exactly these arguments.",
)


class Kind(StrEnum):
    """The kind of a pending call, as the REST API names it."""

    APPROVAL = auto()
    QUESTION = auto()  # an elicitation


class State(StrEnum):
    PENDING = auto()
    APPROVED = auto()  # for an elicitation: answered
    DENIED = auto()
    CANCELLED = auto()  # its chat was stopped, or its client or person lost access
    REFUSED = auto()  # policy refused the call when it was repeated or resumed
    EXPIRED = auto()
    RUNNING = auto()
    DONE = auto()
    FAILED = auto()  # the server rejected the call, or reported an error
    CONTINUED = auto()  # the server answered with an elicitation, which carries the call on
    UNKNOWN = auto()


UNSENT = (State.PENDING, State.APPROVED)
_DECISIONS = {
    (State.PENDING, State.APPROVED): Event.APPROVED,
    (State.PENDING, State.DENIED): Event.DENIED,
    (State.APPROVED, State.DENIED): Event.DENIED,
}
_AT_EXPIRY = {
    State.PENDING: State.EXPIRED,
    State.APPROVED: State.EXPIRED,
    State.RUNNING: State.UNKNOWN,  # its node died after sending
}


class Body(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The encrypted part of a row, which is erased when the row ends."""

    call: Call
    account: str | None = None
    default_account: bool = False  # whether this was the default account when the call was stored
    exposed_name: str = ""  # the tool's name for assistants
    edited: Json | None = None  # the arguments that the person approved, if not the call's own


class ApprovalBody(Body, frozen=True, kw_only=True):
    why: str = ""
    outside_addresses: tuple[str, ...] = ()
    rule: str | None = None
    tool_hash: str = ""
    terms: Terms | None = None  # the terms for an allowance, or None if none may be given
    denial: str = ""  # the person's reason, kept until the assistant has been told
    outcome: Outcome | None = None  # kept for a client that may have missed the response


class ElicitationBody(Body, frozen=True, kw_only=True):
    questions: dict[str, Json] = {}  # the parameters of each elicitation request, by key
    request_state: str | None = None  # the server's `requestState`, to send back to it
    responses: Json | None = None
    approved: bool = False  # whether the call that led to it had an approval
    changes: bool = False
    resend: bool = False  # the server wants the call repeated, without `inputResponses`
    held: bool = False  # a node holds the server's stream open, and sends the answer itself
    outcome: Outcome | None = None  # what that node leaves for the caller to collect


class PendingCall(Struct, frozen=True, kw_only=True):
    kind: ClassVar[Kind]
    table: ClassVar[Table]
    body_type: ClassVar[type[Body]]

    id: str
    state: State
    person_id: str
    context: str
    client_id: str
    client_name: str
    connector_id: str
    connection_id: str | None
    tool: str
    title: str
    reason: str | None
    fingerprint: str
    created_at: float
    expires_at: float
    body: Body | None


class ApprovalRequest(PendingCall, frozen=True, kw_only=True):
    kind, table, body_type = Kind.APPROVAL, tables.approvals, ApprovalBody
    body: ApprovalBody | None


class Elicitation(PendingCall, frozen=True, kw_only=True):
    kind, table, body_type = Kind.QUESTION, tables.elicitations, ElicitationBody
    body: ElicitationBody | None


class Permit(Struct, frozen=True):
    """Permission to send a call once, with what must be settled when the call ends."""

    pending: PendingCall | None = None  # the row that the call consumes, in its earlier state
    approved: bool = False  # whether the person approved this call, in this round or an earlier
    continuation: Json = {}  # the parameters that carry the call on from an elicitation
    activity_id: int | None = None  # a change is recorded before it is sent

    @property
    def edited(self) -> Json | None:
        return self.pending.body.edited if self.pending and self.pending.body else None


NOTHING_TO_SETTLE = Permit()
KINDS = (ApprovalRequest, Elicitation)
P = TypeVar("P", bound=PendingCall)


def where(
    tx: Tx,
    kind: type[P],
    *conditions: ColumnElement[bool],
    with_body: bool | int = True,
    **equal: Any,
) -> list[P]:
    """Read rows of one kind. Leave out the body when polling, since it may be megabytes.

    A number for `with_body` reads only the bodies of at most so many bytes.
    """
    rows = matching(tx, _oldest_first(kind.table, with_body), *conditions, **equal)
    return [_opened(tx, kind, row) for row in rows.all()]


@lru_cache(maxsize=32, typed=True)
def _oldest_first(table: Table, with_body: bool | int) -> Select[*tuple[Any, ...]]:
    columns = [column for column in table.c if column.name != "body"]
    body: ColumnElement[Any] = table.c.body if with_body else null()
    if not isinstance(with_body, bool):
        body = case((func.length(body) <= with_body, body))
    return select(*columns, body.label("body")).select_from(table).order_by(table.c.created_at)


def find(tx: Tx, row_id: str, person_id: str, with_body: bool = True) -> PendingCall | None:
    """Find one of a person's pending calls, of either kind."""
    for kind in KINDS:
        for row in where(tx, kind, _has_id(kind, row_id), with_body=with_body, person_id=person_id):
            return row
    return None


@asynccontextmanager
async def room_for(db: Database, **equal: str) -> AsyncIterator[None]:
    """Reserve memory and an event-loop turn for decrypting these rows' bodies, if large."""
    size, usage = await db.read(_size_of_bodies, equal), current_usage.get()
    if size > FREE_REQUEST and usage and usage.memory.requests not in usage.held:
        await usage.admit_request(min(size, MOST_STORED_BYTES // 2))
    async with in_turn() if size > FREE_REQUEST else nullcontext():
        yield


def _size_of_bodies(tx: Tx, equal: dict[str, str]) -> int:
    if not all(map(str.isprintable, equal.values())):  # see `_has_id`
        return 0
    sizes = (select(func.sum(func.length(k.table.c.body))).filter_by(**equal) for k in KINDS)
    return sum(tx.scalar(size) or 0 for size in sizes)


def status(tx: Tx, row_id: str, person_id: str) -> PendingCall | None:
    """Find a pending call without opening its body."""
    return find(tx, row_id, person_id, with_body=False)


def person_asked(tx: Tx, row_id: str) -> str | None:
    """Return the id of the person for whom a call waits."""
    owners = (tx.scalar(select(k.table.c.person_id).where(_has_id(k, row_id))) for k in KINDS)
    return next(filter(None, owners), None)


def for_call(tx: Tx, kind: type[P], fingerprint: str, row_id: str | None) -> P | None:
    """Find a call's row by `row_id` or, with no id, the live row of an identical call."""
    columns = kind.table.c
    which = _has_id(kind, row_id) if row_id else columns.live & (columns.expires_at > tx.now)
    found = where(tx, kind, which, fingerprint=fingerprint)
    return found[-1] if found else None


def fingerprint_of(vault: Vault, context: CallerContext, action: Action) -> str:
    """Identify a call by its person, client, account, tool definition and exact arguments."""
    who = (context.person.id, context.caller.context)
    return action.fingerprint or vault.fingerprint(
        [*who, action.source, action.tool.hash, action.call.arguments]
    )


async def fingerprinted(db: Database, context: CallerContext, action: Action) -> Action:
    """Return the action with its fingerprint, so that no write transaction has to work it out."""
    if action.is_large:
        await take_turn()
    return replace(action, fingerprint=fingerprint_of(db.vault, context, action))


def seconds_to_wait(person: Person, settings: Settings) -> float:
    """Return the seconds allowed for a decision. An approved call gets as long again to be made."""
    return max(settings.approval_minutes * 60, OWNER_SECONDS if person.owner_id else 0)


def has_too_many(tx: Tx, person_id: str) -> bool:
    counts = (
        select(func.count())
        .select_from(kind.table)
        .filter_by(person_id=person_id, state=State.PENDING)
        .where(kind.table.c.expires_at > tx.now)
        for kind in KINDS
    )
    sizes = (
        select(func.coalesce(func.sum(func.length(kind.table.c.body)), 0))
        .where(kind.table.c.person_id == person_id, kind.table.c.live)
        .where(kind.table.c.expires_at > tx.now)
        for kind in KINDS
    )
    is_too_large = sum(map(tx.scalar, sizes)) >= MOST_STORED_BYTES
    return bool(is_too_large or sum(map(tx.scalar, counts)) >= MOST_PENDING)


def add(tx: Tx, kind: type[P], context: CallerContext, action: Action, body: Body) -> P | None:
    """Store a call that waits. Returns None if its connection or connector was just deleted."""
    caller, connection, row_id = context.caller, action.connection, new_id()
    prevent_deletion = connections.prevent_deletion if connection else connectors.prevent_deletion
    if not prevent_deletion(tx, (connection or action.connector).id):
        return None
    about = {"person_id": caller.person_id, "connector_id": action.connector.id}
    body = replace(
        body,
        account=context.account_name(action),
        default_account=connections.default_among(context.accounts(action.connector)) == connection,
        exposed_name=action.tool.exposed_name,
        edited=None if action.asked_for is None else action.arguments,
    )
    person, asker = context.person, caller.client_name
    # Name the service account, since its owner's inbox also holds the owner's own calls.
    if person.owner_id:
        asker = f"{person.label} ({asker})"
    values = {
        "id": row_id,
        "state": State.PENDING,
        "context": caller.context,
        "client_id": caller.client_id,
        "client_name": asker,
        "connection_id": connection.id if connection else None,
        "tool": action.tool.rules.name,
        "title": action.tool.title,
        "reason": action.decision.reason if kind is ApprovalRequest else None,
        "fingerprint": fingerprint_of(tx.vault, context, action),
        "live": True,
        "body": tx.vault.seal(kind.table.c.body, row_id, body),
        "created_at": tx.now,
        "expires_at": tx.now + seconds_to_wait(person, context.settings),
    }
    tx.insert(kind.table, [about | values])
    tx.touch(taint.scope(caller.person_id))
    jobs.enqueue(tx, WAITING, {"approval_id": row_id, **about})
    return replace(where(tx, kind, with_body=False, id=row_id)[0], body=body)


def move(tx: Tx, /, row: PendingCall, state: State, **values: Any) -> bool:
    """Change a row's state. Returns False if someone else has changed it since it was read."""
    if values.get("body") is not None:
        values["body"] = tx.vault.seal(row.table.c.body, row.id, values["body"])
    unmoved = row.table.update().filter_by(id=row.id, state=row.state)
    moved = tx.execute(unmoved.values(state=state, **values)).rowcount == 1
    if moved and row.kind is Kind.APPROVAL and (event := _DECISIONS.get((row.state, state))):
        about = {"connector": row.connector_id, "tool": row.tool, "client": row.client_name}
        about |= {"approval_id": row.id, "decided_by": accounts.get(tx, row.person_id).decider_id}
        security_events.record(tx, event, row.person_id, **about)
    if moved and "live" in values:
        tx.touch(taint.scope(row.person_id))
    return moved


def end(tx: Tx, row: PendingCall, state: State) -> bool:
    """Move a row to a final state, and erase its arguments."""
    return move(tx, row, state, live=False, body=None)


def use(tx: Tx, row: PendingCall, call_seconds: float) -> bool:
    """Mark a row as running. Returns False if another call, or the person, got to it first."""
    runs_until = max(row.expires_at, tx.now + call_seconds + RUNNING_GRACE)
    return move(tx, row, State.RUNNING, live=False, expires_at=runs_until)


def settle(tx: Tx, used: PendingCall, state: State | None) -> None:
    """End a running row in `state`. With None, put it back as it was, for another try."""
    running = replace(used, state=State.RUNNING)
    # A running row with no body was cancelled by `cancel_all`, and must not be put back.
    has_body = used.table.c.body.is_not(None)
    if state is None and where(tx, type(used), has_body, with_body=False, id=used.id):
        move(tx, running, used.state, live=True, expires_at=used.expires_at)
    else:
        end(tx, running, state or State.CANCELLED)


def cancel_all(tx: Tx, person_id: str, context: str | None = None) -> None:
    """Cancel what waits or could still be used, in one conversation or client, or in them all."""
    _cancel_for_people(tx, [person_id], context)


def _cancel_for_people(tx: Tx, person_ids: Collection[str], context: str | None) -> None:
    here = {} if context is None else {"context": context}
    for kind in KINDS:
        columns = kind.table.c
        theirs = (
            kind.table.update().where(tx.among(columns.person_id, person_ids)).filter_by(**here)
        )
        unsent = theirs.where(columns.state.in_(UNSENT), columns.expires_at > tx.now)
        tx.execute(unsent.values(state=State.CANCELLED))
        unfinished = theirs.where(columns.live | columns.body.is_not(None))
        erased = unfinished.values(live=False, body=None).returning(columns.person_id)
        tx.touch(*map(taint.scope, tx.scalars(erased)))
    for cancel in WHEN_CANCELLED:
        cancel(tx, person_ids, context)


# Hooks by which higher-level packages end their own state in `cancel_all`, such as paused scripts.
WHEN_CANCELLED: list[Callable[[Tx, Collection[str], str | None], None]] = []
accounts.WHEN_ACCESS_ENDS.append(_cancel_for_people)


def sweep(tx: Tx) -> None:
    """Erase the arguments of rows that have run out of time, and delete old rows."""
    for table in (kind.table for kind in KINDS):
        late = table.c.expires_at <= tx.now
        for was, becomes in _AT_EXPIRY.items():
            tx.execute(table.update().filter_by(state=was).where(late).values(state=becomes))
        unfinished = table.c.live | table.c.body.is_not(None)
        closed = table.update().where(late, unfinished).values(live=False, body=None)
        tx.touch(*map(taint.scope, tx.scalars(closed.returning(table.c.person_id))))
        tx.execute(table.delete().where(table.c.expires_at < tx.now - KEPT_SECONDS))


class _Poller:
    """Reads the rows that all of a node's waiting calls watch, in one query at a time."""

    def __init__(self) -> None:
        self.watched: dict[asyncio.Future[None], tuple[str, Callable[[PendingCall], bool]]] = {}
        self.task: asyncio.Task[None] | None = None

    async def run(self, db: Database) -> None:
        current_usage.set(None)
        while self.watched:
            await asyncio.sleep(POLL_SECONDS * (1 + len(self.watched) / 200))
            if not (watched := dict(self.watched)):
                return
            try:
                rows = await db.read(_statuses, {row_id for row_id, _ in watched.values()})
            except Exception:  # each caller's own last read reports the failure
                rows = {}
            for over, (row_id, until) in watched.items():
                if not over.done() and (row_id not in rows or until(rows[row_id])):
                    over.set_result(None)


_pollers: WeakKeyDictionary[Database, _Poller] = WeakKeyDictionary()


def _statuses(tx: Tx, row_ids: set[str]) -> dict[str, PendingCall]:
    return {
        row.id: row
        for kind in KINDS
        for chunk in in_chunks(row_ids)
        for row in where(tx, kind, kind.table.c.id.in_(chunk), with_body=False)
    }


async def watch(
    db: Database, row_id: str, person_id: str, until: Callable[[PendingCall], bool], seconds: float
) -> PendingCall | None:
    """Return a row once `until` holds or the time is up, or None if there is no such row.

    An approval comes without its body, which may be megabytes.
    """
    row = await db.read(status, row_id, person_id)
    if row and seconds > 0 and not until(row):
        poller, over = _pollers.setdefault(db, _Poller()), asyncio.Future[None]()
        poller.watched[over] = (row_id, until)
        if poller.task is None or poller.task.done():
            poller.task = asyncio.create_task(poller.run(db))
        try:
            await asyncio.wait([over], timeout=seconds if seconds < inf else None)
        finally:
            del poller.watched[over]
    return await db.read(find if isinstance(row, Elicitation) else status, row_id, person_id)


def is_decided(row: PendingCall) -> bool:
    return row.state is not State.PENDING


def report_ended(tx: Tx, row: PendingCall) -> Outcome:
    """Return `outcome_of_ended`, and close a denied row so that the denial is reported once.

    A later repeat of the call creates a new approval request.
    """
    if row.state is State.DENIED:
        end(tx, row, State.DENIED)
    return outcome_of_ended(row)


def disconnected(row: PendingCall) -> Refused:
    if isinstance(row, ApprovalRequest):
        return DISCONNECTED
    return Refused(
        Cause.ACCOUNT_DISCONNECTED,
        "The account was disconnected, so the server's question got no answer. The server already "
        "had the call. Do not use another account unless the person asks for that.",
    )


def outcome_of_ended(row: PendingCall) -> Outcome:
    """Tell the caller why a row can no longer be used."""
    if row.reason == Cause.ACCOUNT_DISCONNECTED:
        return disconnected(row)
    if isinstance(row, Elicitation) and row.state in (State.EXPIRED, State.CANCELLED):
        expired = row.state is State.EXPIRED
        return Refused(
            Cause.APPROVAL_EXPIRED if expired else Cause.CANCELLED,
            f"The server's question {'ran out of time' if expired else 'was cancelled'}, so it got "
            "no answer. The server already had the call: before you repeat a change, check what "
            "it did.",
        )
    if isinstance(row.body, ApprovalBody) and row.body.denial:
        message = f"The person denied this call, and it was not made. They said: {row.body.denial}"
        return Refused(Cause.DENIED, message)
    return _ENDED.get(row.state) or unknown(
        "This call was sent, and no answer to it has been recorded."
    )


_USED = Refused(Cause.APPROVAL_USED, "This approval covered one call, which has been made.")
_ENDED = {
    State.DENIED: Refused(
        Cause.DENIED, "The person denied this call, and it was not made. Do not try it another way."
    ),
    State.CANCELLED: Refused(
        Cause.CANCELLED, "This was cancelled, and the call was not made. Call again to ask anew."
    ),
    State.REFUSED: Refused(
        Cause.APPROVAL_USED,
        "This approval ended when its call was refused. The call was not made. "
        "Call again to ask anew.",
    ),
    State.EXPIRED: Refused(
        Cause.APPROVAL_EXPIRED,
        "The time for this ran out, and the call was not made. Call again to ask anew.",
    ),
    **dict.fromkeys((State.DONE, State.FAILED, State.CONTINUED), _USED),
}


def _has_id(kind: type[PendingCall], row_id: str) -> ColumnElement[bool]:
    # A client chose this text, and PostgreSQL would refuse a NUL in it.
    return kind.table.c.id == row_id if row_id.isprintable() else false()


def _opened(tx: Tx, kind: type[P], stored: Any) -> P:
    """Build a row, applying its expiry now, so that nothing depends on when the sweep last ran."""
    row = as_struct(stored, kind, body=None)
    if row.expires_at <= tx.now:
        return replace(row, state=_AT_EXPIRY.get(row.state, row.state))
    body = stored.body and tx.vault.open(kind.table.c.body, row.id, stored.body, kind.body_type)
    return replace(row, body=body)
