"""The person's side of an approval or elicitation: what they are shown, and their decision.

An interface calls `approve` only for the person in their own browser, or for their app's key. The
token that made the call must never get here.
"""

from msgspec import Struct
from msgspec.structs import replace

from trunkline import settings
from trunkline.calls import elicitation_messages as messages
from trunkline.calls import pending
from trunkline.calls.pending import (
    ApprovalBody,
    ApprovalRequest,
    Elicitation,
    ElicitationBody,
    Kind,
    PendingCall,
    State,
)
from trunkline.connectors import connectors
from trunkline.errors import NotFound, Problem
from trunkline.protocol import Json
from trunkline.store import Tx

_NOT_YOURS = "There is no such approval, or it is someone else's."


class RequestDetails(Struct, frozen=True, kw_only=True):
    """Everything that a page or an app shows about one approval request or elicitation."""

    id: str
    kind: Kind
    state: State
    person_id: str
    context: str
    client_id: str
    client_name: str
    connector: str
    connector_name: str
    icon_path: str | None
    account: str | None
    tool: str
    title: str
    reason: str | None
    why: str
    outside_addresses: tuple[str, ...]
    arguments: Json | None  # None once it has ended
    questions: dict[str, Json]
    follows_unknown: bool  # the same call was sent before, and may have run
    created_at: float
    expires_at: float


def details(tx: Tx, approval_id: str, person_id: str) -> RequestDetails:
    return _details(tx, _own(tx, approval_id, person_id))


def state(tx: Tx, approval_id: str, person_id: str) -> State:
    """Return the state of a request without opening its arguments, so that it can be polled."""
    if row := pending.status(tx, approval_id, person_id):
        return row.state
    raise NotFound(_NOT_YOURS)


def waiting(tx: Tx, person_id: str) -> list[PendingCall]:
    """List what waits for a person, newest first. It opens no arguments, so pages can poll it."""
    found: list[PendingCall] = []
    for kind in pending.KINDS:
        in_time, theirs = kind.table.c.expires_at > tx.now, {"person_id": person_id}
        found += pending.where(tx, kind, in_time, with_body=False, state=State.PENDING, **theirs)
    return sorted(found, key=lambda row: row.created_at, reverse=True)


def listed(tx: Tx, person_id: str, limit: int = 20, offset: int = 0) -> list[RequestDetails]:
    """Show in full one page of what waits for a person, newest first."""
    return [
        details(tx, row.id, person_id) for row in waiting(tx, person_id)[offset : offset + limit]
    ]


def approve(tx: Tx, approval_id: str, person_id: str) -> None:
    """Approve a call. It then has `approval_minutes` in which to be made."""
    row = _own(tx, approval_id, person_id)
    if isinstance(row, Elicitation):
        raise Problem("This is a question from the server. Answer it, or decline.")
    _decide(tx, row, State.APPROVED, expires_at=_time_to_use(tx))


def deny(tx: Tx, approval_id: str, person_id: str) -> None:
    """Deny a call, take back an approval that has not been used, or decline an elicitation."""
    row = _own(tx, approval_id, person_id)
    if isinstance(row, Elicitation):
        asked = row.body.questions if row.body else {}
        answer(tx, approval_id, person_id, dict.fromkeys(asked, messages.DECLINED))
    elif not (row.state is State.APPROVED and pending.move(tx, row, State.DENIED, body=None)):
        _decide(tx, row, State.DENIED, body=None)


def answer(tx: Tx, approval_id: str, person_id: str, responses: Json) -> None:
    """Answer an elicitation. `responses` has an MCP elicitation result for each question's key."""
    row = _own(tx, approval_id, person_id)
    if not isinstance(row, Elicitation):
        raise Problem("This is an approval, and takes no answers.")
    if row.state is not State.PENDING or row.body is None:
        raise _too_late(row)
    checked = messages.checked_responses(row.body.questions, responses)
    if row.body.resend and any(response != messages.ACCEPTED for response in checked.values()):
        _decide(tx, row, State.DENIED, body=None)  # such a server has no way to hear a no
    else:
        body = replace(row.body, responses=checked)
        _decide(tx, row, State.APPROVED, body=body, expires_at=_time_to_use(tx))


def _own(tx: Tx, approval_id: str, person_id: str) -> PendingCall:
    if row := pending.find(tx, approval_id, person_id):
        return row
    raise NotFound(_NOT_YOURS)


def _decide(tx: Tx, row: PendingCall, state: State, **values: object) -> None:
    if row.state is state:
        return  # a second click
    if row.state is not State.PENDING or not pending.move(tx, row, state, **values):
        raise _too_late(row)


def _too_late(row: PendingCall) -> Problem:
    if row.state is State.EXPIRED and isinstance(row, Elicitation):
        return Problem("This question has expired. Ask the assistant again.")
    if row.state is State.EXPIRED:
        return Problem("This has expired, and the call was not made. Ask the assistant again.")
    if row.state in (State.CANCELLED, State.REFUSED):
        return Problem("This no longer waits for you, and nothing was sent.")
    return Problem("This has already been decided.")


def _time_to_use(tx: Tx) -> float:
    return tx.now + settings.read(tx).approval_minutes * 60


def _details(tx: Tx, row: PendingCall) -> RequestDetails:
    connector, body = connectors.get(tx, row.connector_id), row.body
    sent = ApprovalRequest.table.c.state.in_([State.RUNNING, State.UNKNOWN])
    lost = pending.where(tx, ApprovalRequest, sent, with_body=False, fingerprint=row.fingerprint)
    return RequestDetails(
        **{name: getattr(row, name) for name in _FROM_ROW},
        connector=connector.id,
        connector_name=connector.name,
        icon_path=connector.icon_path,
        account=body.account if body else None,
        kind=row.kind,
        why=body.why if isinstance(body, ApprovalBody) else "",
        outside_addresses=body.outside_addresses if isinstance(body, ApprovalBody) else (),
        arguments=body.call.arguments if body else None,
        questions=body.questions if isinstance(body, ElicitationBody) else {},
        follows_unknown=any(each.id != row.id for each in lost),
    )


_FROM_ROW = set(RequestDetails.__struct_fields__) & set(PendingCall.__struct_fields__)
