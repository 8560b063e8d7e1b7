"""Hold a call until its person approves it, and end the approval with the call.

    pending ──▶ approved ──▶ running ──▶ done | failed | continued | unknown
       │           │  ▲         │
       │           │  └─────────┘ the call was never sent, or the server asked for a retry
       ▼           ▼
    denied | cancelled | refused | expired

A pending request goes straight to running if policy no longer asks when its call is repeated.
The person's side, where they approve or deny, is in `inbox.py`.
"""

from msgspec.structs import replace

from trunkline.calls import allowances, pending, taint
from trunkline.calls.answers import EDITED_ARGUMENTS
from trunkline.calls.call import (
    Action,
    Answer,
    Call,
    Cause,
    Failed,
    NeedsApproval,
    NeedsConnection,
    Outcome,
    Refused,
    Unknown,
    Waiting,
)
from trunkline.calls.context import CallerContext
from trunkline.calls.pending import ApprovalBody, ApprovalRequest, Permit, State
from trunkline.policy import Reason
from trunkline.protocol import encode_json
from trunkline.store import Tx

# Failures in which the server rejected this exact call. They end the approval, as a retry is
# futile.
_REJECTIONS = {"server_refused", "rejected", "forbidden"}


def check(
    tx: Tx, context: CallerContext, action: Action, fingerprint: str, resumes: str | None
) -> Permit | Outcome:
    """Return a permit if the call is approved or needs no approval. Otherwise ask the person."""
    request = pending.for_call(tx, ApprovalRequest, fingerprint, resumes)
    if request is None:
        if resumes:
            return pending.NO_SUCH_APPROVAL
        return _ask(tx, context, action) if action.asks else pending.NOTHING_TO_SETTLE
    if request.state is State.PENDING and action.asks:
        return _waiting(context, request)
    if request.state in pending.UNSENT:
        return Permit(request, approved=request.state is State.APPROVED)
    return pending.report_ended(tx, request)


def end_refused(tx: Tx, context: CallerContext, call: Call, action: Action | None) -> None:
    """End the approval of a call that policy has refused, so that it cannot be used later."""
    caller = context.caller
    here = {"person_id": caller.person_id, "context": caller.context, "live": True}
    fingerprint = action and pending.fingerprint_of(tx.vault, context, action)
    # If the caller has lost access to the connector, `action` is None. End all of the caller's
    # unsent approvals for that connector.
    lost = call.connector_id if context.connector(call.connector_id) is None else None
    for request in pending.where(tx, ApprovalRequest, with_body=False, **here):
        is_for_call = request.id == call.resumes or request.fingerprint == fingerprint
        if request.state in pending.UNSENT and (is_for_call or request.connector_id == lost):
            pending.end(tx, request, State.REFUSED)


def final_state(outcome: Outcome, may_have_run: bool) -> State | None:
    """Return the state in which a call leaves its approval, or None if it may be tried again."""
    match outcome:
        case Answer():
            return State.FAILED if outcome.result.get("isError") else State.DONE
        case Unknown():
            return State.UNKNOWN
        case Waiting():
            return State.CONTINUED
        case Refused() if not may_have_run:
            return State.REFUSED
        case Failed() | NeedsConnection() if not may_have_run:
            return State.FAILED if outcome.reason in _REJECTIONS else None
    return State.FAILED


def with_edit_note(outcome: Outcome, action: Action) -> Outcome:
    """Add a note that tells the assistant which arguments the person's edit sent instead."""
    note = "The person edited the arguments before approving, to: "
    note += encode_json(action.arguments).decode()
    if isinstance(outcome, Answer):
        result = outcome.result
        content = [*result.get("content", ()), {"type": "text", "text": note}]
        meta = {**result.get("_meta", {}), EDITED_ARGUMENTS: action.arguments}
        return replace(outcome, result={**result, "content": content, "_meta": meta})
    return replace(outcome, message=f"{outcome.message} {note}")


def _ask(tx: Tx, context: CallerContext, action: Action) -> Outcome:
    if pending.has_too_many(tx, context.person.id):
        return pending.TOO_MANY
    why, outside = action.explanation.why, action.facts.outside_addresses
    if action.decision.reason is Reason.PRIVATE_CONTENT:
        sources = context.state.in_force.items()
        names = [name for key, name in sources if outside or key != action.source]
        why = taint.warning(names, has_outside_address=bool(outside))
    body = ApprovalBody(
        call=action.call,
        why=why,
        outside_addresses=outside,
        rule=action.decision.rule,
        tool_hash=action.tool.hash,
        terms=allowances.terms_of(action, context.state.in_force),
    )
    if request := pending.add(tx, ApprovalRequest, context, action, body):
        return _waiting(context, request)
    message = "The connection ended or was replaced just now, so the call was not made."
    return Failed(Cause.UNAVAILABLE, f"{message} Call again.")


def _waiting(context: CallerContext, request: ApprovalRequest) -> NeedsApproval:
    why = request.body.why if request.body else ""
    message = f"This call waits for the person's approval. {why}"
    path = f"/approvals/{request.id}"
    url = context.settings.public_url + path if context.person.owner_id else context.page(path)
    return NeedsApproval(request.reason or "", message, request.id, url, request.expires_at)
