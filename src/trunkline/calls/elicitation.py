"""Put a server's elicitation to the person, and carry the call on with their answer.

    pending ──▶ approved (answered) ──▶ running ──▶ done | failed | continued | unknown
       │
       ▼
    denied | cancelled | expired

A modern server ends its reply with the elicitation, and the call is later sent again with the
answer. A legacy server asks in mid-stream. One node then holds the stream open, while the caller
and the person may come to any node: the row carries the answer to the holding node, and the
call's outcome back.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from trunkline.calls import elicitation_messages as messages
from trunkline.calls import pending
from trunkline.calls.call import (
    TOOLS_CALL,
    UNPROMPTED,
    Action,
    Cause,
    Failed,
    NeedsInput,
    Outcome,
    Refused,
    Stop,
    unknown,
)
from trunkline.calls.context import CallerContext, authorize_again
from trunkline.calls.limits import Slot
from trunkline.calls.pending import (
    RUNNING_GRACE,
    UNSENT,
    Elicitation,
    ElicitationBody,
    PendingCall,
    Permit,
    State,
)
from trunkline.errors import Problem, Unavailable
from trunkline.policy import ATTENDED
from trunkline.protocol import Json
from trunkline.store import Database, Tx

# A node that holds the stream is presumed dead if it has not picked up a response within this time.
PICK_UP_SECONDS = 15.0
KEY = "question"  # the key of the only request in a mid-stream elicitation
WITHDRAWN = "withdrawn"  # the row's reason, where the server stopped waiting for the answer


class Held(NamedTuple):
    """Refers to a call that is already running, on the node that holds the server's stream."""

    elicitation_id: str


async def ask(
    db: Database, context: CallerContext, action: Action, permit: Permit, **body: Any
) -> Outcome:
    """Store a server's elicitation for the person. `body` has fields of `ElicitationBody`."""
    if context.caller.surface not in ATTENDED or action.method in UNPROMPTED:
        message = f"{action.connector.name} has a question, and nobody can answer it here."
        return Refused(Cause.NEEDS_INPUT, f"{message} Ask in the chat or an MCP client.")
    await context.ensure_taint(db, action)
    stored = ElicitationBody(
        call=action.call, approved=permit.approved, changes=action.changes, **body
    )
    return await db.write(_add, context, action, stored)


def check(
    tx: Tx, context: CallerContext, action: Action, row: Elicitation
) -> Permit | Held | Outcome | None:
    """Decide how a call goes on from its elicitation. None means that it must start afresh."""
    if (body := row.body) is None:
        return pending.report_ended(tx, row)
    context.add_taint(tx, action)  # the person may have cleared the taint since the elicitation
    if row.state is State.PENDING:
        return _waiting(context, action, row)
    if body.held:
        return Held(row.id)
    if row.state is not State.APPROVED:
        return pending.report_ended(tx, row)
    # The call needed no approval when it began, but needs one now.
    if action.asks and not body.approved:
        pending.end(tx, row, State.EXPIRED)
        return None
    given = {"requestState": body.request_state, "inputResponses": body.responses}
    continuation = {key: value for key, value in given.items() if value is not None}
    return Permit(row, body.approved, {} if body.resend else continuation)


async def collect(db: Database, held: Held, person_id: str, seconds: float) -> Outcome:
    """Wait for the outcome that the holding node stores. It is handed over once, and erased."""
    give_up_at = db.clock.now() + PICK_UP_SECONDS

    def is_settled(row: PendingCall) -> bool:
        if row.state is State.APPROVED:
            return db.clock.now() >= give_up_at
        return row.state is not State.RUNNING

    row = await pending.watch(db, held.elicitation_id, person_id, is_settled, seconds)
    if not isinstance(row, Elicitation):
        return pending.NO_SUCH_APPROVAL
    if row.state is State.APPROVED and await db.write(pending.end, row, State.UNKNOWN):
        lost = "The call was cut off before the person's answer reached the server."
        return unknown(lost) if row.body and row.body.changes else Failed(Cause.UNAVAILABLE, lost)
    if row.body and row.body.outcome:
        await db.write(pending.end, row, State.DONE)
        return row.body.outcome
    return pending.outcome_of_ended(row)


class Relay:
    """Runs a call in its own task, so that a mid-stream elicitation can outlive the request."""

    # Set if a read's elicitation could not be put to the person. It replaces the server's result.
    refusal: Outcome | None = None
    _open_id: str | None = None

    def __init__(self, db: Database, context: CallerContext, running: set["Relay"]) -> None:
        self._db, self._context, self._running = db, context, running

    async def run(self, call: Callable[["Relay"], Awaitable[Outcome]]) -> Outcome:
        """Start the call, and return its outcome or its first elicitation.

        The relay stays in the `running` set until the call itself ends.
        """
        loop = asyncio.get_running_loop()
        self._first_outcome: asyncio.Future[Outcome] = loop.create_future()
        self.task = loop.create_task(self._finish(call))
        self._running.add(self)
        try:
            return await self._first_outcome
        except asyncio.CancelledError:
            # Let the task start before cancelling it, so that the call is still recorded.
            loop.call_soon(self.task.cancel)
            raise

    @cached_property
    def _one_at_a_time(self) -> asyncio.Lock:
        return asyncio.Lock()  # a server may ask several things at once

    async def ask(self, action: Action, permit: Permit, slot: Slot, params: Json) -> Json:
        """Hand an elicitation to the caller, wait for the person, and return their response."""
        slot.release()  # waiting for a person must not hold up other calls
        async with self._one_at_a_time:
            try:
                asked = {KEY: messages.checked_request(params)}
            except Problem:
                return messages.CANCELLED
            waiting = await self._hand_over(action, permit, asked)
            if not isinstance(waiting, NeedsInput):
                if action.method == TOOLS_CALL and not action.changes:
                    self.refusal = waiting
                return messages.CANCELLED
            self._open_id = waiting.id
            response = await self._await_response(waiting.id, action.connector.timeout)
            try:
                await authorize_again(self._db, self._context, action)
            except Stop:
                return messages.CANCELLED
            return response

    async def _finish(self, call: Callable[["Relay"], Awaitable[Outcome]]) -> None:
        try:
            await self._deliver(await call(self))
        except Unavailable:
            pass  # the outcome could not be stored, so the caller will be told that it is unknown
        finally:
            self._running.discard(self)
            self._first_outcome.cancel()  # whatever went wrong, the caller does not wait for ever

    async def _deliver(self, outcome: Outcome) -> None:
        """Return an outcome to the waiting caller, or store it for the caller to collect.

        Once the caller has been sent an elicitation, later outcomes go in that elicitation's row.
        """
        if self._open_id:
            seconds = self._context.settings.approval_minutes * 60
            person_id = self._context.person.id
            await self._db.write(_store_outcome, self._open_id, person_id, outcome, seconds)
        elif not self._first_outcome.done():
            self._first_outcome.set_result(outcome)

    async def _hand_over(self, action: Action, permit: Permit, asked: Json) -> Outcome:
        """Store the elicitation and deliver it. If the server stops waiting meanwhile, close it."""
        db, context = self._db, self._context
        storing = asyncio.create_task(ask(db, context, action, permit, questions=asked, held=True))
        try:
            if isinstance(waiting := await asyncio.shield(storing), NeedsInput):
                # The call's time limit is paused, so extend its approval's expiry too.
                if permit.pending:
                    until = waiting.expires_at + action.connector.timeout + RUNNING_GRACE
                    running = replace(permit.pending, state=State.RUNNING)
                    await db.write(pending.move, running, State.RUNNING, expires_at=until)
                await self._deliver(waiting)
        except asyncio.CancelledError:
            with suppress(Unavailable):
                if isinstance(stored := await storing, NeedsInput):
                    ended = {"live": False, "body": None}
                    await db.write(_withdraw, stored.id, context.person.id, State.EXPIRED, **ended)
            raise
        return waiting

    async def _await_response(self, row_id: str, call_seconds: float) -> Json:
        """Wait for the person's response. An elicitation that expires is cancelled."""
        db, person_id, seconds = self._db, self._context.person.id, call_seconds + RUNNING_GRACE
        try:
            row = await pending.watch(db, row_id, person_id, pending.is_decided, float("inf"))
        except asyncio.CancelledError:
            with suppress(Unavailable):  # the call may go on, so the row stays to carry its outcome
                until = db.clock.now() + seconds
                await db.write(_withdraw, row_id, person_id, State.RUNNING, expires_at=until)
            raise
        if not (isinstance(row, Elicitation) and row.body and row.body.responses):
            return messages.CANCELLED
        until = max(row.expires_at, db.clock.now() + seconds)
        if row.state is not State.APPROVED or not await db.write(
            pending.move, row, State.RUNNING, expires_at=until
        ):
            return messages.CANCELLED
        response: Json = row.body.responses[KEY]
        return response


def _add(tx: Tx, context: CallerContext, action: Action, body: ElicitationBody) -> Outcome:
    if pending.has_too_many(tx, context.person.id):
        return pending.TOO_MANY
    if row := pending.add(tx, Elicitation, context, action, body):
        return _waiting(context, action, row)
    ending = "The connection ended while its server was asking a question."
    return unknown(ending) if action.changes else Failed(Cause.UNAVAILABLE, ending)


def _waiting(context: CallerContext, action: Action, row: Elicitation) -> NeedsInput:
    name, url = action.connector.name, context.page(f"/approvals/{row.id}")
    message = f"{name} has a question for the person before it goes on."
    asked = row.body.questions if row.body else {}
    return NeedsInput(Cause.NEEDS_INPUT, message, row.id, url, row.expires_at, name, asked)


def _withdraw(tx: Tx, /, row_id: str, person_id: str, state: State, **values: Any) -> None:
    """Take an elicitation away from the person, because its server has stopped waiting."""
    while (row := pending.status(tx, row_id, person_id)) and row.state in UNSENT:
        pending.move(tx, row, state, reason=WITHDRAWN, **values)


def _store_outcome(tx: Tx, row_id: str, person_id: str, outcome: Outcome, seconds: float) -> None:
    """Leave the call's outcome, or its next elicitation, for the caller to collect."""
    while (row := pending.find(tx, row_id, person_id)) and row.body:
        values = {
            "body": replace(row.body, outcome=outcome),
            "reason": WITHDRAWN if row.state in UNSENT else row.reason,
            "expires_at": tx.now + seconds,
        }
        # False if the person has just answered, so read the row again.
        if pending.move(tx, row, State.DONE, **values):
            return
