"""Make the model's tool calls, and pause the turn when one needs the person.

A step is recorded before each call, so that no crash or retry can make a change twice.
"""

import asyncio
from collections.abc import Sequence
from time import perf_counter

from msgspec.structs import replace

from trunkline.assistant import events
from trunkline.assistant.events import Event, Journal, Request, Step
from trunkline.assistant.prompts import ACTIVATE
from trunkline.calls import (
    Action,
    Answer,
    Call,
    CallerContext,
    NeedsConnection,
    Outcome,
    Refused,
    Unknown,
    builtins,
    pending,
    waiting_accounts,
)
from trunkline.calls.builtins import CONNECT, SCRIPT, SEARCH
from trunkline.calls.call import Cause, Waiting, unknown
from trunkline.connections import AccountState
from trunkline.connectors import Connector
from trunkline.core import Core
from trunkline.identity import Caller
from trunkline.protocol import Json
from trunkline.scripts import ScriptCall, report
from trunkline.scripts.limits import LONGEST_CODE

CONNECT_SECONDS = 30 * 60
SCRIPT_UPDATE_SECONDS = 0.25


BUILTIN_TOOLS = (SEARCH, CONNECT, ACTIVATE)
_NOT_AN_OBJECT = Refused(Cause.INVALID_ARGUMENTS, "The arguments must be one JSON object.")
_REPEATED = Refused(
    Cause.REPEATED,
    "This very change has already been sent for this message, so it was not sent again. "
    "The person can ask for it anew.",
)


async def run(
    core: Core, context: CallerContext, journal: Journal, request: Request, before: Step | None
) -> Step:
    """Make one call and return its step. `before` is the step from an earlier try, if any."""
    if before and before.changes and before.outcome is None:
        return before.ended(unknown("Trunkline was interrupted during this call."))
    started = perf_counter()
    if request.name in BUILTIN_TOOLS and request.arguments is not None:
        step = await _run_builtin(core, context, request, request.arguments)
        return replace(step, seconds=perf_counter() - started)
    call = call_of(request)
    if isinstance(call, Refused):
        return await refuse(core, context, request, None, call)
    if call.name == SCRIPT:
        step = await _run_script(core, context, journal, request, call, before)
        return replace(step, seconds=perf_counter() - started)
    if before and isinstance(before.outcome, Waiting):
        resumed = replace(call, resumes=before.outcome.id)
        action = await waiting_accounts.resolve(core.db, context, resumed)
    else:
        resumed, action = call, await context.resolve(call)
    step = _begun(context, request, call, action)
    if step.changes and _was_sent(call, events.last_turn(journal.events)):
        return await refuse(core, context, request, step, _REPEATED)
    await journal.add(step)
    outcome = await core.pipeline.call(context.caller, resumed)
    if before and before.may_have_changed and _leaves_it_open(outcome):
        outcome = unknown("The server had this call, and its question got no answer.")
    return replace(step, outcome=outcome, seconds=perf_counter() - started)


async def _run_script(
    core: Core,
    context: CallerContext,
    journal: Journal,
    request: Request,
    call: Call,
    before: Step | None,
) -> Step:
    """Run or resume a script, and record its calls as they happen."""
    code = str(call.arguments.get("code"))[:LONGEST_CODE]
    step = Step(key=request.key, title="Script", script=code, changes=journal.attended)
    if _was_sent(call, events.last_turn(journal.events)):
        return await refuse(core, context, request, step, _REPEATED)
    if before and isinstance(before.outcome, Waiting):
        call = replace(call, resumes=before.outcome.id)
    calls: Sequence[ScriptCall] = before.calls if before else ()

    def note(so_far: Sequence[ScriptCall]) -> None:
        nonlocal calls
        calls = so_far

    await journal.add(step := replace(step, calls=tuple(calls)))
    running = asyncio.create_task(core.scripts.handle(context, call, note))
    try:
        # Each update stores the full list of calls, so the interval grows as the script runs.
        pause = SCRIPT_UPDATE_SECONDS
        while not (await asyncio.wait([running], timeout=pause))[0]:
            if journal.attended and step.calls != tuple(calls):
                await journal.add(step := replace(step, calls=tuple(calls)))
                pause *= 1.1
    finally:
        running.cancel()
        await asyncio.wait([running])
    outcome = running.result()
    step = replace(step, outcome=outcome, calls=tuple(calls), changes=bool(report.changes(calls)))
    if isinstance(outcome, NeedsConnection) and (connector := context.connector(outcome.connector)):
        return replace(step, connector=connector.id, icon_path=connector.icon_path)
    return step


def call_of(request: Request) -> Call | Refused:
    if request.arguments is None:
        return _NOT_AN_OBJECT
    return builtins.unwrapped(Call(request.name, request.arguments))


async def refuse(
    core: Core, context: CallerContext, request: Request, step: Step | None, refused: Refused
) -> Step:
    """Refuse a request without running it, and still record it in the activity log."""
    call = call_of(request)
    asked = call if isinstance(call, Call) else Call(request.name)
    return closed(
        request, step, await core.pipeline.record_early_end(context.caller, asked, refused)
    )


def closed(request: Request, step: Step | None, outcome: Outcome) -> Step:
    """Return the final step of a request, with this outcome."""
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
        account=_account_name(context, action.connector, label),
        changes=action.changes,
    )


def _leaves_it_open(outcome: Outcome) -> bool:
    """Whether the change may still happen.

    A server can proceed after an elicitation that got no answer, so only a denial rules that out.
    """
    return isinstance(outcome, Refused) and outcome.reason != Cause.DENIED


def _was_sent(call: Call, turn: Sequence[Event]) -> bool:
    """Whether this call would repeat a change that the turn has already sent.

    That is so if an identical call has an unknown outcome, or succeeded before the latest retry.
    """
    recent = {request.key for request, _ in events.requests(events.since_retry(turn))}
    for request, step in events.requests(turn):
        if step and step.changes and call_of(request) == call:
            made = isinstance(step.outcome, Answer) and not step.outcome.result.get("isError")
            # A script counts even if it failed after making changes.
            made = made or (step.finished and step.script is not None)
            if isinstance(step.outcome, Unknown) or (made and request.key not in recent):
                return True
    return False


async def _run_builtin(
    core: Core, context: CallerContext, request: Request, arguments: Json
) -> Step:
    """Run the search, connect or activate tool."""
    call = Call(SEARCH if request.name == SEARCH else CONNECT, arguments)
    outcome = await core.pipeline.run(context, call)
    if request.name == SEARCH:
        return Step(key=request.key, title="Search tools", outcome=_text_only(outcome))
    title = "Connect" if request.name == CONNECT else "Activate"
    wanted = str(arguments.get("connector")).strip().lower()
    if (connector := context.connector(wanted)) is None:
        return Step(key=request.key, title=title, outcome=outcome)
    label = outcome.account if isinstance(outcome, NeedsConnection) else None
    return Step(
        key=request.key,
        title=title,
        connector=connector.id,
        connector_name=connector.name,
        icon_path=connector.icon_path,
        account=_account_name(context, connector, label),
        outcome=outcome,
        activates=connector.id if request.name == ACTIVATE else None,
    )


def _text_only(outcome: Outcome) -> Outcome:
    """Drop a search's structured content, which repeats its text, before it is stored."""
    if isinstance(outcome, Answer):
        return replace(outcome, result={"content": outcome.result["content"]})
    return outcome


def _account_name(context: CallerContext, connector: Connector, label: str | None) -> str | None:
    """Return the account's display name, or None if it is the person's only one."""
    accounts = context.accounts(connector)
    for account in accounts if len(accounts) > 1 else ():
        if account.label == label:
            return context.account_name(context.judge_connector(connector, account))
    return None


def pause_if_needed(step: Step, context: CallerContext, now: float) -> Step:
    """Mark the step as waiting, if it needs a connection, an approval or an elicitation answer."""
    if isinstance(step.outcome, Waiting):
        return replace(step, waits_until=step.outcome.expires_at)
    if isinstance(step.outcome, NeedsConnection) and step.outcome.url:
        sign_ins = _sign_ins(context, step.outcome.connector)
        return replace(step, waits_until=now + CONNECT_SECONDS, sign_ins=sign_ins)
    return step


async def is_settled(core: Core, caller: Caller, step: Step) -> bool:
    """Whether a paused step can resume, because the person has acted or the wait has expired.

    This reads the database, so it does not matter which node or page the person used.
    """
    if core.clock.now() >= (step.waits_until or 0):
        return True
    if isinstance(step.outcome, Waiting):
        row = await core.db.read(pending.status, step.outcome.id, caller.person_id)
        return row is None or pending.is_decided(row)
    return _has_connected(await core.pipeline.open(caller), step)


def connect_timed_out(step: Step, context: CallerContext) -> Refused | None:
    """Return a refusal if the step waited for a connection and the person made none."""
    if isinstance(step.outcome, NeedsConnection) and not _has_connected(context, step):
        return not_connected(step.outcome)
    return None


def not_connected(need: NeedsConnection) -> Refused:
    return Refused(need.reason, f"{need.connector_name} was not connected. Go on without it.")


def _has_connected(context: CallerContext, step: Step) -> bool:
    return not set(_sign_ins(context, step.connector)) <= set(step.sign_ins)


def _sign_ins(context: CallerContext, connector_id: str) -> tuple[str, ...]:
    """Return the ids of the person's working connections to this connector.

    Each sign-in makes a new id. That is how a step-up for more scope is noticed, since the
    connection works both before and after it.
    """
    connector = context.connector(connector_id)
    accounts = context.accounts(connector) if connector else ()
    return tuple(a.id for a in accounts if a.state is AccountState.WORKING)
