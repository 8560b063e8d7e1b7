"""The pipeline's record stage: write each call's activity row, and settle its approval."""

import asyncio
import re
from collections.abc import Callable, Container, Iterable
from itertools import islice

from trunkline.activity import log
from trunkline.activity.log import Entry
from trunkline.calls import approvals, kept_answers, pending
from trunkline.calls.call import (
    Action,
    Answer,
    Call,
    Cause,
    NeedsConnection,
    Outcome,
    Refused,
    name_of,
)
from trunkline.calls.context import CallerContext
from trunkline.calls.limits import RateLimit
from trunkline.calls.pending import Permit
from trunkline.identity import Caller
from trunkline.policy import Reason
from trunkline.store import Database, Grouped, Tx

# Caps on the activity rows written per person per minute: for calls that the rate limit refused,
# and for calls that ended before the rate limit counted them.
MOST_RATE_LIMITED, MOST_ENDED_EARLY = 60, 600
MOST_NAMES = 50
LONGEST_TEXT = 1000
# The log must hold no argument values, but a model may put a value where a name belongs: an email
# address as a key, or a sentence as a tool name. So a name that no server has declared is logged
# only if it matches these patterns.
ARGUMENT_NAME = re.compile(r"[A-Za-z_$][A-Za-z_.-]{0,31}[0-9]{0,2}")
TOOL_NAME = re.compile(r"[A-Za-z0-9_./-]{0,128}")
NOT_A_NAME = "(not a name)"


_POLICY_REASONS = frozenset(Reason)


class Recorder:
    """Commits activity rows in batches, so that calls that end together share one transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._appended = log.appender(db)
        self._begun = Grouped(db, log.insert)
        self._ended = Grouped(db, log.overwrite)
        self._refusals = RateLimit()
        # Each observer gets every call's row, and whether the call resolved to a connector and
        # tool.
        self.observers: list[Callable[[Entry, bool], None]] = []

    def begin_change(self, row: Entry) -> asyncio.Future[int]:
        """Record a change before it is sent, flushed to disk. Resolves to the row's id."""
        return self._begun.submit(row)

    def append(self, row: Entry) -> asyncio.Future[None]:
        """Record a call that ended before it was resolved to a tool."""
        for observe in self.observers:
            observe(row, False)
        return self._append_refusal(row)

    def _append_refusal(self, row: Entry) -> asyncio.Future[None]:
        """Record a call that was never sent, unless the person's cap on such rows is reached."""
        most = MOST_RATE_LIMITED if row.reason == Cause.RATE_LIMITED else MOST_ENDED_EARLY
        if not self._refusals.wait(f"{most}/{row.person_id}", most, self._db.clock.now()):
            return self._appended.submit(row)
        return _done()

    def finish(
        self,
        context: CallerContext,
        call: Call,
        action: Action | None,
        permit: Permit,
        may_have_run: bool,
        outcome: Outcome,
        row: Entry,
    ) -> asyncio.Future[None]:
        """Record how a call ended, and end its approval. A cancellation stops neither."""
        for observe in self.observers:
            observe(row, action is not None)
        if action is None and row.reason == Cause.RATE_LIMITED:
            return self._append_refusal(row)
        is_unsent = not (may_have_run or permit.pending or permit.activity_id)
        if is_unsent and row.reason == Cause.UNAVAILABLE and self._db.health.in_doubt:
            self._appended.submit(row).cancel()  # attempt the write, but do not wait for it
            return _done()
        refused = row.reason in _POLICY_REASONS and isinstance(outcome, Refused | NeedsConnection)
        if not (permit.pending or (refused and context.state.has_open_approval)):
            if permit.activity_id is None:
                return self._appended.submit(row)
            return self._ended.submit((permit.activity_id, row))

        def settle(tx: Tx) -> None:
            if permit.activity_id is None:
                log.insert(tx, [row])
            else:
                log.overwrite(tx, [(permit.activity_id, row)])
            state = approvals.final_state(outcome, may_have_run)
            if permit.pending and action and action.changes:
                is_edited = action.asked_for is not None
                told = approvals.with_edit_note(outcome, action) if is_edited else outcome
                kept_answers.settle(tx, context, permit.pending, state, told)
            elif permit.pending:
                pending.settle(tx, permit.pending, state)
            else:
                approvals.end_refused(tx, context, call, action)

        return asyncio.shield(self._db.write(settle))

    async def close(self) -> None:
        for writer in (self._begun, self._ended, self._appended):
            await writer.close()


def _done() -> asyncio.Future[None]:
    done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    done.set_result(None)
    return done


def entry(
    caller: Caller, call: Call, action: Action | None, outcome: Outcome, at: float, seconds: float
) -> Entry:
    """Build a call's activity row, which names its arguments and holds none of their values."""
    if action:
        connector_id, tool = action.connector.id, action.tool.rules.name
    elif call.connector:
        connector_id, tool = call.connector, call.name
    # Log the name as requested, so that the row does not reveal whether the connector exists.
    else:
        connector_id, _, tool = (
            call.name.partition("__") if "__" in call.name else ("", "", call.name)
        )
    # Detect the placeholder for an unlisted tool: its hash is the name that the client sent.
    is_listed = action is not None and action.tool.hash != action.tool.rules.name
    declared = action.tool.definition["inputSchema"].get("properties") if action else None
    return Entry(
        at,
        caller.person_id,
        connector_id[:64] if action else _tool_name(connector_id)[:64],
        (_text if is_listed else _tool_name)(tool.removeprefix(connector_id + "__")[:256]),
        caller.surface,
        caller.client_name,
        name_of(outcome),
        None if isinstance(outcome, Answer) else outcome.reason,
        round(seconds * 1000, 2),
        _argument_names(call.arguments, declared if isinstance(declared, dict) else ()),
        action.decision.rule if action else None,
        action.account_name if action else None,
    )


def _argument_names(given: Iterable[str], declared: Container[str]) -> str:
    names = [
        name if name in declared or ARGUMENT_NAME.fullmatch(name) else NOT_A_NAME
        for name in islice(given, MOST_NAMES)
    ]
    return _text(", ".join(names)[:LONGEST_TEXT])


def _tool_name(asked_for: str) -> str:
    return asked_for if TOOL_NAME.fullmatch(asked_for) else NOT_A_NAME


def _text(text: str) -> str:
    """Escape a server's text, since one character that a database refuses would fail its batch."""
    return text if text.isprintable() else ascii(text)[1:-1]
