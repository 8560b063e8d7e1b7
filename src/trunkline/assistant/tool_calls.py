"""Carries out one request of the model's, so that no crash or retry can make a change twice."""

from collections.abc import Sequence
from time import perf_counter

from msgspec.structs import replace

from trunkline.assistant import cards, events, own_tools
from trunkline.assistant.events import Event, Request, Step
from trunkline.assistant.journal import Journal
from trunkline.calls import Action, Answer, Call, CallerContext, Outcome, Refused, Unknown, builtins
from trunkline.calls.outcomes import Cause, Waiting, unknown
from trunkline.core import Core

_NOT_AN_OBJECT = Refused(Cause.INVALID_ARGUMENTS, "The arguments must be one JSON object.")
_REPEATED = Refused(
    Cause.REPEATED,
    "This very change has already been sent for this message, so it was not sent again. "
    "The person can ask for it anew.",
)


async def carry_out(
    core: Core, context: CallerContext, journal: Journal, request: Request, before: Step | None
) -> Step:
    """The request's next step. `before` is where an earlier try, on any node, left it."""
    if before and before.changes and before.outcome is None:
        return replace(before, outcome=unknown("Trunkline was interrupted during this call."))
    started = perf_counter()
    if request.name in own_tools.NAMES and request.arguments is not None:
        step = await own_tools.answer(core, context, request, request.arguments)
        return replace(step, seconds=perf_counter() - started)
    call = call_of(request)
    if isinstance(call, Refused):
        return await turned_away(core, context, request, None, call)
    step = _begun(context, request, call, await context.resolve(call))
    if step.changes and _was_sent(call, events.last_turn(journal.events)):
        return await turned_away(core, context, request, step, _REPEATED)
    if before and isinstance(before.outcome, Waiting):
        call = replace(call, resumes=before.outcome.id)
    await journal.add(step)
    outcome = await core.pipeline.call(context.caller, call)
    if before and before.may_have_changed and _leaves_it_open(outcome):
        outcome = unknown("The server had this call, and its question got no answer.")
    return replace(step, outcome=outcome, seconds=perf_counter() - started)


def call_of(request: Request) -> Call | Refused:
    if request.arguments is None:
        return _NOT_AN_OBJECT
    return builtins.unwrapped(Call(request.name, request.arguments))


async def turned_away(
    core: Core, context: CallerContext, request: Request, step: Step | None, refused: Refused
) -> Step:
    """A request that the broker never sees has its activity row all the same."""
    call = call_of(request)
    asked = call if isinstance(call, Call) else Call(request.name)
    return closed(request, step, await core.pipeline.turn_away(context.caller, asked, refused))


def closed(request: Request, step: Step | None, outcome: Outcome) -> Step:
    return (step or Step(key=request.key, title=request.name[:100])).ended(outcome)


def _begun(context: CallerContext, request: Request, call: Call, action: Action | Refused) -> Step:
    if isinstance(action, Refused):
        return Step(key=request.key, title=call.name[:100])
    label = action.connection.label if action.connection else None
    return Step(
        key=request.key,
        title=action.tool.title,
        connector=action.connector.id,
        connector_name=action.connector.name,
        icon_path=action.connector.icon_path,
        account=cards.account_name(context, action.connector, label),
        changes=action.changes,
    )


def _leaves_it_open(outcome: Outcome) -> bool:
    """A server may go on with a change although its question was never answered."""
    return isinstance(outcome, Refused) and outcome.reason != Cause.DENIED


def _was_sent(call: Call, turn: Sequence[Event]) -> bool:
    """Whether the same call has an unknown outcome in this turn, or was made before a retry."""
    recent = {request.key for request, _ in events.requests(events.since_retry(turn))}
    for request, step in events.requests(turn):
        if step and call_of(request) == call:
            made = isinstance(step.outcome, Answer) and not step.outcome.result.get("isError")
            if isinstance(step.outcome, Unknown) or (made and request.key not in recent):
                return True
    return False
