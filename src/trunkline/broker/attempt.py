"""One call on its way through the broker, and the transactions before and after it is sent."""

import asyncio
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple

from trunkline.broker import activity
from trunkline.broker.approvals import State, gate
from trunkline.broker.approvals.gate import Collect, Pass
from trunkline.broker.calls import Action, Call
from trunkline.broker.outcomes import Outcome, Unknown, Waiting, unknown
from trunkline.broker.toolbox import Toolbox
from trunkline.store import Tx
from trunkline.upstream import OnProgress


@dataclass(slots=True, eq=False, repr=False)
class Attempt:
    toolbox: Toolbox
    call: Call
    on_progress: OnProgress | None
    at: float
    # The door waits on this. A question in mid-stream settles it while the call goes on.
    reply: asyncio.Future[Outcome]
    started: float = field(default_factory=perf_counter)
    action: Action | None = None
    leave: Pass = Pass()  # noqa: RUF009 (immutable)
    activity_id: int | None = None  # a change is recorded before it is sent
    may_have_run: bool = False
    is_collection: bool = False  # the call has its activity row from the node that holds it
    open_question: str | None = None

    def entry(self, outcome: Outcome) -> activity.Entry:
        seconds = perf_counter() - self.started
        return activity.entry(
            self.toolbox.caller, self.call, self.action, outcome, self.at, seconds
        )


class Cleared(NamedTuple):
    leave: Pass
    activity_id: int | None


def clear(tx: Tx, attempt: Attempt, action: Action, asks: bool) -> Cleared | Collect | Outcome:
    """Uses the approval and records a change at once, so that a crash leaves "unknown"."""
    leave = gate.clear(tx, attempt.toolbox, attempt.call, action, asks)
    if not isinstance(leave, Pass):
        return leave
    return Cleared(
        leave, activity.insert(tx, attempt.entry(unknown(""))) if action.changes else None
    )


def settle(tx: Tx, attempt: Attempt, outcome: Outcome, entry: activity.Entry) -> None:
    if attempt.activity_id is None:
        activity.insert(tx, entry)
    else:
        activity.overwrite(tx, attempt.activity_id, entry)
    if used := attempt.leave.row:
        if not (attempt.may_have_run or isinstance(outcome, Waiting)):
            gate.settle(tx, used, State.APPROVED)
        else:
            gate.settle(tx, used, State.UNKNOWN if isinstance(outcome, Unknown) else State.DONE)
