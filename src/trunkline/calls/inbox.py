"""The person's side of an approval or elicitation: what they are shown, and their decision.

An interface calls `approve` only for the person in their own browser, or for their app's key. The
token that made the call must never get here.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from trunkline import settings
from trunkline.calls import allowances, pending
from trunkline.calls import elicitation_messages as messages
from trunkline.calls.arguments import ArgumentCheck
from trunkline.calls.call import ACCOUNT_ARGUMENT, TOOLS_CALL, Call
from trunkline.calls.pending import (
    ApprovalBody,
    ApprovalRequest,
    Elicitation,
    ElicitationBody,
    Kind,
    PendingCall,
    State,
)
from trunkline.connectors import Connector, connectors, tools
from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts
from trunkline.policy import rules
from trunkline.protocol import Json
from trunkline.store import Tx

SMALL_BODY = 32_000  # bytes; a larger body is decrypted only for its own page
MOST_TOGETHER = 50
LONGEST_REASON = 2000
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
    rule: str | None
    may_allow: Literal["chat", "hour"] | None  # for how long an approval can cover later calls
    edited: bool
    arguments: Json | None  # None once it has ended
    questions: dict[str, Json]  # the parameters of each elicitation request, by key
    follows_unknown: bool  # the same call was sent before, and may have run
    created_at: float
    expires_at: float


def details(tx: Tx, approval_id: str, person_id: str) -> RequestDetails:
    return _details(tx, [_own(tx, approval_id, person_id)])[0]


def state(tx: Tx, approval_id: str, person_id: str) -> State:
    """Return the state of a request without opening its arguments, so that it can be polled."""
    if row := pending.status(tx, approval_id, _caller_of(tx, approval_id, person_id)):
        return row.state
    raise NotFound(_NOT_YOURS)


def waiting(tx: Tx, person_id: str, with_body: bool | int = False) -> list[PendingCall]:
    """List a person's pending requests, newest first. By default, bodies are not decrypted."""
    return _in_states(tx, person_id, [State.PENDING], with_body)


def unsent(tx: Tx, person_id: str) -> list[PendingCall]:
    """List a person's requests that are pending, or approved but not yet used."""
    return _in_states(tx, person_id, pending.UNSENT, SMALL_BODY)


def waiting_with(tx: Tx, request: RequestDetails) -> list[RequestDetails]:
    """List the other approval requests of the same conversation or client, oldest first.

    They are shown in full beside `request`, so their number is capped and large ones are left out.
    """
    if (request.kind, request.state) != (Kind.APPROVAL, State.PENDING):
        return []
    others = [
        row
        for row in reversed(waiting(tx, request.person_id, SMALL_BODY))
        if row.body and (row.kind, row.context) == (request.kind, request.context)
    ]
    return _details(tx, [row for row in others[:MOST_TOGETHER] if row.id != request.id])


def callers_of(tx: Tx, person_id: str) -> list[str]:
    """Return the ids of the person and their service accounts, whose calls the person approves."""
    return [person_id, *accounts.owned_by(tx, person_id)]


def _in_states(
    tx: Tx, person_id: str, states: Sequence[State], with_body: bool | int
) -> list[PendingCall]:
    found: list[PendingCall] = []
    callers = callers_of(tx, person_id)
    for kind in pending.KINDS:
        current = (kind.table.c.expires_at > tx.now) & kind.table.c.state.in_(states)
        theirs = kind.table.c.person_id.in_(callers)
        found += pending.where(tx, kind, current, theirs, with_body=with_body)
    return sorted(found, key=lambda row: row.created_at)[::-1]


def listed(tx: Tx, person_id: str, limit: int = 20, offset: int = 0) -> list[RequestDetails]:
    """Show in full one page of what waits for a person, newest first."""
    shown = waiting(tx, person_id)[offset : offset + limit]
    return _details(tx, [_own(tx, row.id, person_id) for row in shown])


def approve(
    tx: Tx, approval_id: str, person_id: str, *, allow: bool = False, edited: Json | None = None
) -> None:
    """Approve a call. It then has `approval_minutes` in which to be made.

    With `allow`, later calls like it need no approval. With `edited`, those arguments are sent.
    """
    row = _own(tx, approval_id, person_id)
    if not isinstance(row, ApprovalRequest):
        raise Problem("This is a question from the server. Answer it, or decline.")
    if row.state is not State.PENDING or row.body is None:
        sent = row.body and (
            row.body.call.arguments if row.body.edited is None else row.body.edited
        )
        if row.state is State.APPROVED and edited in (None, sent):
            return  # a second click
        raise _too_late(row)
    body = row.body
    if edited is not None and edited != body.call.arguments:
        if allow:
            raise Problem("An edited call is approved once. Allow later calls on their own card.")
        body = replace(body, edited=_checked_edit(tx, row, body, edited))
    _decide(tx, row, State.APPROVED, body=body, expires_at=_time_to_use(tx, row))
    if allow:
        _allow(tx, row, body)


def approve_all(tx: Tx, approval_ids: Sequence[str], person_id: str) -> None:
    """Approve several calls, or none if one of them can no longer be approved."""
    if len(approval_ids) > pending.MOST_PENDING:
        raise Problem(f"At most {pending.MOST_PENDING} calls can be approved together.")
    for approval_id in approval_ids:
        approve(tx, approval_id, person_id)


def deny(tx: Tx, approval_id: str, person_id: str, reason: str = "") -> None:
    """Deny a call, take back an approval that has not been used, or decline an elicitation.

    The assistant is given the `reason` for a denial.
    """
    row, reason = _own(tx, approval_id, person_id), reason.strip()
    if len(reason) > LONGEST_REASON:
        raise Problem(f"A reason can have at most {LONGEST_REASON:,} characters.", field="reason")
    if isinstance(row, Elicitation):
        asked = row.body.questions if row.body else {}
        return answer(tx, approval_id, person_id, dict.fromkeys(asked, messages.DECLINED))
    body = ApprovalBody(call=Call(row.tool), denial=reason) if reason else None
    if not (row.state is State.APPROVED and pending.move(tx, row, State.DENIED, body=body)):
        _decide(tx, row, State.DENIED, body=body)
    return None


def _allow(tx: Tx, row: ApprovalRequest, body: ApprovalBody) -> None:
    """Store an allowance, and approve the waiting calls that it covers."""
    if body.terms is None:
        raise Problem("This call asks every time, so it can only be approved once.")
    seconds = allowances.CLIENT_SECONDS if row.context == row.client_id else allowances.CHAT_SECONDS
    shown = {
        name: getattr(row, name)
        for name in ("context", "client_name", "connector_id", "tool", "title")
    }
    allowances.add(tx, row.person_id, body.terms, seconds, **shown)
    alike = {"person_id": row.person_id, "context": row.context, "tool": row.tool}
    for other in pending.where(
        tx, ApprovalRequest, with_body=SMALL_BODY, state=State.PENDING, **alike
    ):
        if other.body and other.body.terms and body.terms.cover(other.body.terms):
            pending.move(tx, other, State.APPROVED, expires_at=_time_to_use(tx, row))


def _checked_edit(tx: Tx, row: ApprovalRequest, body: ApprovalBody, edited: Json) -> Json:
    """Refuse an edit that could not be sent, while the person can still correct it."""
    if body.call.method != TOOLS_CALL:
        raise Problem("Only a tool's arguments can be edited.")
    if ACCOUNT_ARGUMENT in edited:
        raise Problem("An edit cannot change the account. Deny the call, and say which to use.")
    definition = tools.definition_of(tx, row.connector_id, body.tool_hash) or {}
    if problem := ArgumentCheck(definition.get("inputSchema", {}), has_defaults=True).problem(
        edited
    ):
        raise Problem(problem, field="arguments")
    theirs = connectors.get(tx, row.connector_id).rules_for(accounts.get(tx, row.person_id))
    if (ruling := rules.apply(rules.for_tool(theirs, row.tool), edited)).effect == "refuse":
        raise Problem(f"The rule “{ruling.name}” does not allow that.", field="arguments")
    return edited


def answer(tx: Tx, approval_id: str, person_id: str, responses: Json) -> None:
    """Answer an elicitation. `responses` has an MCP elicitation result for each request's key."""
    row = _own(tx, approval_id, person_id)
    if not isinstance(row, Elicitation):
        raise Problem("This is an approval, and takes no answers.")
    if row.state is not State.PENDING or row.body is None:
        raise _too_late(row)
    checked = messages.checked_responses(row.body.questions, responses)
    if row.body.resend and any(response != messages.ACCEPTED for response in checked.values()):
        # The server expects only a repeat of the call, so a refusal cannot be sent to it.
        _decide(tx, row, State.DENIED, body=None)
    else:
        body = replace(row.body, responses=checked)
        _decide(tx, row, State.APPROVED, body=body, expires_at=_time_to_use(tx, row))


def _caller_of(tx: Tx, approval_id: str, person_id: str) -> str:
    """Return the id of the person's service account if it made this call, or else their own."""
    owned = accounts.owned_by(tx, person_id)
    caller_id = pending.person_asked(tx, approval_id) if owned else None
    return caller_id if caller_id and caller_id in owned else person_id


def _own(tx: Tx, approval_id: str, person_id: str) -> PendingCall:
    if row := pending.find(tx, approval_id, _caller_of(tx, approval_id, person_id)):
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


def _time_to_use(tx: Tx, row: PendingCall) -> float:
    return tx.now + pending.seconds_to_wait(accounts.get(tx, row.person_id), settings.read(tx))


def _details(tx: Tx, rows: Sequence[PendingCall]) -> list[RequestDetails]:
    """Describe requests. Each connector is read once, since it comes with all of its grants."""
    known = {id_: connectors.get(tx, id_) for id_ in {row.connector_id for row in rows}}
    return [_described(tx, row, known[row.connector_id]) for row in rows]


def _described(tx: Tx, row: PendingCall, connector: Connector) -> RequestDetails:
    body = None if row.state is State.DENIED else row.body
    asked = body if isinstance(body, ApprovalBody) else ApprovalBody(call=Call(""))
    period: Literal["chat", "hour"] = "hour" if row.context == row.client_id else "chat"
    sent = ApprovalRequest.table.c.state.in_([State.RUNNING, State.UNKNOWN])
    lost = pending.where(tx, ApprovalRequest, sent, with_body=False, fingerprint=row.fingerprint)
    return RequestDetails(
        **{name: getattr(row, name) for name in _FROM_ROW},
        connector=connector.id,
        connector_name=connector.name,
        icon_path=connector.icon_path,
        account=body.account if body else None,
        kind=row.kind,
        why=asked.why,
        outside_addresses=asked.outside_addresses,
        rule=asked.rule,
        may_allow=period if asked.terms else None,
        edited=bool(body and body.edited is not None),
        arguments=(body.call.arguments if body.edited is None else body.edited) if body else None,
        questions=body.questions if isinstance(body, ElicitationBody) else {},
        follows_unknown=any(each.id != row.id for each in lost),
    )


_FROM_ROW = set(RequestDetails.__struct_fields__) & set(PendingCall.__struct_fields__)
