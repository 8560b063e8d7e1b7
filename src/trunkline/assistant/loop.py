"""The model loop: ask the model, make its tool calls, and repeat until it has answered.

Each step is derived from the journal alone, so any node can resume a turn.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from trunkline.assistant import events, prompts, tool_calls
from trunkline.assistant.events import Answered, Event, Journal, Notice, Request, Said, Step
from trunkline.assistant.model import Model
from trunkline.assistant.model_choice import PROVIDERS
from trunkline.assistant.prompts import Prompt, Rejected, TooLong
from trunkline.calls import Call, CallerContext, NeedsApproval, Refused, instructions, visible_tools
from trunkline.calls.call import Cause
from trunkline.calls.inbox import MOST_TOGETHER
from trunkline.core import Core
from trunkline.errors import Forbidden
from trunkline.identity import Caller

MOST_ROUNDS = 25
MOST_CALLS = 100

Recheck = Callable[[], Awaitable[object]]  # raises if the turn's credential is no longer valid

_TOO_MANY_CALLS = Refused(
    Cause.STEP_LIMIT, f"One message can make at most {MOST_CALLS} tool calls."
)
_LIMIT = Notice(
    "limit",
    f"The assistant stopped at the limit for one message: {MOST_ROUNDS} steps or {MOST_CALLS} "
    "tool calls. Ask it to continue, or ask for less at once.",
)
_CUT_SHORT = Notice(
    "limit", "The answer reached the longest that this model can write. Ask it to continue."
)
_FORGETTING = Notice("info", "This conversation is long, so the model no longer sees all of it.")


async def run(
    core: Core, model: Model, caller: Caller, journal: Journal, recheck: Recheck | None = None
) -> None:
    """Run until the turn ends or pauses for the person. Raises `ModelFailed` on an outage."""
    while True:
        if recheck:
            await recheck()
        context = await open_context(core, caller)
        turn = events.last_turn(journal.events)
        recent = events.since_retry(turn)
        answers = [event for event in recent if isinstance(event, Answered)]
        calls = len(events.requests(recent))
        if pending := events.unfinished(turn):
            if calls - len(pending) >= MOST_CALLS:
                refusing = (
                    tool_calls.refuse(core, context, *each, _TOO_MANY_CALLS) for each in pending
                )
                await journal.add(*await asyncio.gather(*refusing))
            elif not (await _advance(core, context, journal, pending)).finished:
                return None
        elif answers and not answers[-1].requests:
            return None
        elif len(answers) >= MOST_ROUNDS or calls >= MOST_CALLS:
            return await journal.add(_LIMIT)
        else:
            answer = await _respond(core, model, context, journal)
            await journal.add(answer, *([_CUT_SHORT] if answer.cut_short else []))


async def open_context(core: Core, caller: Caller) -> CallerContext:
    """Load the caller's context, and refuse a person who is deactivated or paused."""
    context = await core.pipeline.open(caller)
    if not context.person.active:
        raise Forbidden("This account has been deactivated.")
    if context.person.paused:
        raise Forbidden("Your access is paused. Sign in to Trunkline through your provider again.")
    return context


async def _advance(
    core: Core,
    context: CallerContext,
    journal: Journal,
    unfinished: Sequence[tuple[Request, Step | None]],
) -> Step:
    """Make or resume the first of the unfinished tool calls, and record its step."""
    request, before = unfinished[0]
    if before and (refusal := tool_calls.connect_timed_out(before, context)):
        step = tool_calls.closed(request, before, refusal)
    else:
        step = await tool_calls.run(core, context, journal, request, before)
    if journal.attended:
        step = tool_calls.pause_if_needed(step, context, core.clock.now())
    if isinstance(step.outcome, NeedsApproval) and before is None:
        for later, _ in unfinished[1:MOST_TOGETHER]:
            if isinstance(call := tool_calls.call_of(later), Call):
                await core.pipeline.ask_ahead(context, call)
    await journal.add(step)
    return step


async def _respond(core: Core, model: Model, context: CallerContext, journal: Journal) -> Answered:
    """Ask the model. If it rejects the prompt, try again with less history or no images."""
    said = next(event for event in reversed(journal.events) if isinstance(event, Said))
    choice, named = await model.required(), _named(said, journal.events)
    # Select tools by the conversation's first message. Tools open the prompt, so changing them for
    # each message would invalidate the provider's prompt cache.
    opening = next(event for event in journal.events if isinstance(event, Said))
    listed = await visible_tools.for_message(core.search, context, named, opening.text)
    selection = prompts.select_tools(listed, named, choice.api)
    if selection.overflows:
        most = PROVIDERS[choice.api].most_tools
        text = f"This model takes {most} tools at once, so it finds the others by searching."
        await _tell_once(journal, Notice("info", text))
    zone = context.person.time_zone or said.time_zone
    preamble = prompts.instructions(context, named, core.clock.now(), zone)
    preamble = await instructions.appended(preamble, context, named)
    room, with_images = prompts.MOST_CHARACTERS, True
    messages, shortened = prompts.history(journal.events, room, with_images)
    while True:
        if shortened:
            await _tell_once(journal, _FORGETTING)
        try:
            return await model.respond(
                choice, Prompt(preamble, messages, selection.tools), journal.write
            )
        except Rejected as rejection:  # no API reports its model's limits in advance
            refused = messages
            if isinstance(rejection, TooLong):
                room = min(room, prompts.size(refused)) // 2
            else:
                with_images = False
            messages, shortened = prompts.history(journal.events, room, with_images)
            if messages == refused:
                raise


async def _tell_once(journal: Journal, notice: Notice) -> None:
    if notice not in journal.events:
        await journal.add(notice)


def _named(said: Said, log: Sequence[Event]) -> list[str]:
    """Return the connectors that the latest message names, then activated ones, newest first."""
    activated = [e.activates for e in reversed(log) if isinstance(e, Step) and e.activates]
    return list(dict.fromkeys([*said.named, *activated]))
