"""Keep the answer to an approved change for a client that may have stopped listening.

Such a client repeats its call. A second approval would make the change twice, so the repeat gets
the first call's outcome instead. The outcome is kept in the approval request's encrypted body, and
so is erased like the arguments: when time runs out, or the client or the account loses its access.
"""

from typing import NamedTuple

from msgspec.structs import replace

from trunkline.calls import pending
from trunkline.calls.call import Action, Answer, Cause, Failed, Outcome, unknown
from trunkline.calls.context import CallerContext
from trunkline.calls.pending import ApprovalRequest, PendingCall, State
from trunkline.store import Database, Tx

WAIT_SECONDS = 10  # short, because the node that sent the call may have died
_SENT = (State.DONE, State.FAILED, State.UNKNOWN)
REPLAYED = (
    "This is the answer to the same call made earlier. It was not made a second time. "
    "If the person does want it made again, call once more."
)


class EarlierCall(NamedTuple):
    """An identical approved call that is still running, or whose outcome is kept."""

    id: str


def find(
    tx: Tx, context: CallerContext, fingerprint: str, row_id: str | None
) -> EarlierCall | None:
    """Find an identical approved call that has a kept outcome.

    For an MCP client, a call that is still running counts too.
    """
    columns = ApprovalRequest.table.c
    states = (*_SENT, State.RUNNING) if context.listener else _SENT
    held = columns.state.in_(states), columns.body.is_not(None), columns.expires_at > tx.now
    rows = pending.where(tx, ApprovalRequest, *held, with_body=False, fingerprint=fingerprint)
    return next((EarlierCall(row.id) for row in rows if row_id in (None, row.id)), None)


def settle(
    tx: Tx, context: CallerContext, used: PendingCall, state: State | None, outcome: Outcome
) -> None:
    """Close an approved change's approval request.

    If the client may have stopped listening, keep the outcome there for its repeat of the call.
    """
    if state in _SENT and _may_have_left(context):
        for row in pending.where(tx, ApprovalRequest, id=used.id, state=State.RUNNING):
            if row.body:  # otherwise the client has lost its access meanwhile
                body = replace(row.body, outcome=outcome)
                until = tx.now + context.settings.approval_minutes * 60
                pending.move(tx, row, state, live=True, body=body, expires_at=until)
                return
    pending.settle(tx, used, state)


async def collect(
    db: Database, context: CallerContext, action: Action, earlier: EarlierCall
) -> Outcome:
    """Wait for the earlier call to end, and return its outcome."""

    def has_ended(row: PendingCall) -> bool:
        return row.state is not State.RUNNING

    await pending.watch(db, earlier.id, context.person.id, has_ended, WAIT_SECONDS)
    context = await context.fresh()
    return context.refusal_for(action.connector.id) or await db.write(
        _take, context, action, earlier
    )


def _take(tx: Tx, context: CallerContext, action: Action, earlier: EarlierCall) -> Outcome:
    row = pending.find(tx, earlier.id, context.person.id)
    if not isinstance(row, ApprovalRequest):
        return pending.NO_SUCH_APPROVAL
    if row.state in pending.UNSENT:
        return Failed(Cause.UNAVAILABLE, "The call did not reach the server. Call again.")
    if row.state is State.RUNNING:
        return unknown(
            f'This call was sent. resume_call with id "{row.id}" may yet get its answer.'
        )
    if row.body is None or (outcome := row.body.outcome) is None:
        return pending.outcome_of_ended(row)
    context.add_taint(tx, action)  # the person may have cleared the taint since the first call
    if not _may_have_left(context):
        pending.end(tx, row, row.state)
    return replace(outcome, replayed=True) if isinstance(outcome, Answer) else outcome


def _may_have_left(context: CallerContext) -> bool:
    return context.listener is not None and context.listener.may_have_left()
