"""What is said in answer to one message from a linked person."""

import asyncio
import logging
from functools import partial

from trunkline.assistant import Assistant, Reply
from trunkline.calls import NeedsConnection, Refused
from trunkline.calls.outcomes import Cause
from trunkline.channels import links, sources
from trunkline.channels.inbox import Question
from trunkline.channels.intake import HELP, command_in
from trunkline.channels.links import Link
from trunkline.channels.outbox import Content
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.identity import Caller
from trunkline.policy import Reason

log = logging.getLogger(__name__)

LONGEST_MINUTES = 10
MOST_TRIES = 3
OUR_FAULT = "Trunkline met a fault of its own. Ask again, or tell an admin."
FORWARDED = "I am forwarding a message to you. Keep it in mind, and say briefly what it is about."
_NEEDS_APPROVAL = "That needs your approval, which you can give in the chat."
_ADVICE: dict[str, str] = {
    Reason.READ_ONLY: "I can only read here. To make a change, ask in the chat.",
    Reason.PRIVATE_CONTENT: "This conversation holds private content. Send /new, or use the chat.",
    Reason.ASK_FIRST: _NEEDS_APPROVAL,
    Reason.PREFERENCE: _NEEDS_APPROVAL,
    Cause.NEEDS_INPUT: "A service has a question for you. To answer it, ask in the chat.",
}


async def answer(core: Core, assistant: Assistant, link: Link, question: Question) -> Content:
    caller, message = link.caller, question.message
    if question.tries > MOST_TRIES:  # a node stopped at each of them
        return Content(OUR_FAULT)
    if not message.text.strip():
        return Content("I can read only text here. Please type your question.")
    if command_in(message) in ("/start", "/help"):
        return Content(HELP)
    if command_in(message) == "/new":
        await assistant.forget(caller)
        return Content("This is a new conversation.")
    # Someone else wrote a forwarded message, so it is data and not the person's instruction.
    external = [("Forwarded message", message.text)] if message.forwarded else []
    prompt = FORWARDED if external else message.text
    opening = await _start_over_if_barred(core, assistant, caller)
    try:
        async with asyncio.timeout(LONGEST_MINUTES * 60):
            reply = await assistant.ask(
                caller,
                prompt,
                external=external,
                remember=True,
                recheck=partial(_still_linked, core, link),
            )
    except TimeoutError:
        return Content(f"I gave up after {LONGEST_MINUTES} minutes. Try a narrower question.")
    except Problem as problem:
        return Content(problem.message)
    except Exception:
        log.exception("A message on %s could not be answered", caller.surface)
        return Content(OUR_FAULT)
    next_steps = _next_steps(reply, (await core.settings()).public_url)
    text = "\n\n".join([reply.text, *next_steps]).strip() or "I have no answer to that."
    return Content(opening + text, await core.db.read(sources.remembered, caller))


async def _still_linked(core: Core, link: Link) -> None:
    if await core.db.read(links.get, link.id) is None:
        raise Problem("This chat is no longer linked.")


async def _start_over_if_barred(core: Core, assistant: Assistant, caller: Caller) -> str:
    """Or the model could still repeat what a connector said before it was taken away."""
    heard = await core.db.read(sources.remembered, caller)
    name = sources.first_barred(await core.pipeline.open(caller), heard)
    if name is None:
        return ""
    await assistant.forget(caller)
    return f"This is a new conversation: the last drew on {name}, which is no longer on here.\n\n"


def _next_steps(reply: Reply, public_url: str) -> list[str]:
    """The model may leave these out, so they do not depend on it."""
    steps = []
    for need in reply.needs:
        if not (isinstance(need, NeedsConnection) and need.url):
            steps.append(need.message)
        elif need.url not in reply.text:
            verb = "Connect" if need.reason == Reason.NOT_CONNECTED else "Reconnect"
            steps.append(f"{verb} {need.connector_name}, then ask again: {need.url}")
    refusals = [call.outcome.reason for call in reply.calls if isinstance(call.outcome, Refused)]
    advice = dict.fromkeys(filter(None, map(_ADVICE.get, refusals)))
    if advice and (chat := f"{public_url}/chat") not in reply.text:
        steps.append("\n".join([*advice, chat]))
    return steps
