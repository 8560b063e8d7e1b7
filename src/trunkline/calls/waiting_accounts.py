"""Keep a waiting call with the account that it was made for.

A caller names an account by its label, or gets the default, and the person can change either while
the call waits. So a repeated or resumed call is matched with its stored row, which records the
connection. If that connection has been disconnected, the caller is told so, and no other account
takes its place.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from trunkline.calls import pending, taint
from trunkline.calls.call import ACCOUNT_ARGUMENT, Action, Call, Cause, Refused
from trunkline.calls.context import CallerContext
from trunkline.calls.pending import PendingCall, State
from trunkline.connections import connections
from trunkline.store import Database, Tx


async def resolve(db: Database, context: CallerContext, call: Call) -> Action | Refused:
    """Resolve a call as `CallerContext.resolve` does, but to the account that it waited on."""
    action, connector = await context.resolve(call), context.connector(call.connector_id)
    if connector is None or not connector.auth.uses_connections:
        return action
    now_id = action.connection.id if isinstance(action, Action) and action.connection else None
    row = await db.read(_left_on_another_account, context, call, now_id)
    if row is None:
        return action
    if row.reason == Cause.ACCOUNT_DISCONNECTED:
        return await db.write(_report, row)
    for held in context.accounts(connector):
        if held.id == row.connection_id:
            return await context.resolve(replace(call, account=held.label))
    return action


def cancel(tx: Tx, connection_ids: Sequence[str], is_replaced: bool) -> None:
    """Cancel the calls that wait on connections which are about to be deleted.

    After a disconnection a row keeps its call until the caller has been told or it expires, so
    that a repeat without the row's id is recognised.
    """
    ending = (
        {"live": False, "body": None} if is_replaced else {"reason": Cause.ACCOUNT_DISCONNECTED}
    )
    for table in (kind.table for kind in pending.KINDS):
        unsent = table.update().where(
            table.c.connection_id.in_(connection_ids),
            table.c.state.in_(pending.UNSENT),
            table.c.expires_at > tx.now,
        )
        cancelled = unsent.values(state=State.CANCELLED, connection_id=None, **ending)
        tx.touch(*map(taint.scope, tx.scalars(cancelled.returning(table.c.person_id))))


connections.WHEN_ENDING.append(cancel)


def _left_on_another_account(
    tx: Tx, context: CallerContext, call: Call, connection_id: str | None
) -> PendingCall | None:
    """Find this call's pending row, if its account is not the one the call resolves to now."""
    person_id, here = context.person.id, context.caller.context
    if call.resumes:
        named = pending.status(tx, call.resumes, person_id)
        rows = [named] if named and named.context == here else []
    else:
        theirs = {"person_id": person_id, "context": here, "live": True}
        rows = [r for k in pending.KINDS for r in pending.where(tx, k, with_body=False, **theirs)]
    for row in rows:
        is_disconnected = row.reason == Cause.ACCOUNT_DISCONNECTED
        if row.connector_id != call.connector_id:
            continue
        if is_disconnected and call.resumes:
            return row
        if is_disconnected or row.connection_id not in (None, connection_id):
            whole = pending.find(tx, row.id, person_id)
            if whole and whole.body and _repeats(call, whole.body):
                return row
    return None


def _repeats(call: Call, body: pending.Body) -> bool:
    """Tell whether a call repeats the stored one, going by the account labels of that time."""
    stored, arguments = body.call, dict(call.arguments)
    in_arguments = arguments.pop(ACCOUNT_ARGUMENT, None)
    if (label := call.account or in_arguments) is None:
        same_account = body.default_account
    else:
        same_account = connections.same_label(str(label), stored.account or "")
    same_tool = call.name in (stored.name, body.exposed_name)
    return same_account and same_tool and arguments == stored.arguments


def _report(tx: Tx, row: PendingCall) -> Refused:
    """Report that the call's account was disconnected, once. A later repeat is a new call."""
    pending.end(tx, row, State.CANCELLED)
    return pending.disconnected(row)
