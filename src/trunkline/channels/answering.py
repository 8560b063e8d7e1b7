"""What is said in answer to one message from a linked person."""

import asyncio
import logging

from trunkline.assistant import Assistant, Reply
from trunkline.broker import Answer, Failed, NeedsConnection, Refused
from trunkline.channels.inbox import Question
from trunkline.channels.intake import HELP, command_in
from trunkline.channels.outbox import Content
from trunkline.errors import Problem
from trunkline.people import Caller
from trunkline.policy import Reason

log = logging.getLogger(__name__)

LONGEST_MINUTES = 10
MOST_TRIES = 3
OUR_FAULT = "Trunkline met a fault of its own. Ask again, or tell an admin."
FORWARDED = "I am forwarding a message to you. Keep it in mind, and say briefly what it is about."


async def answer(
    assistant: Assistant, caller: Caller, question: Question, public_url: str
) -> Content:
    message = question.message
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
    try:
        async with asyncio.timeout(LONGEST_MINUTES * 60):
            reply = await assistant.ask(caller, prompt, external=external, remember=True)
    except TimeoutError:
        return Content(f"I gave up after {LONGEST_MINUTES} minutes. Try a narrower question.")
    except Problem as problem:
        return Content(problem.message)
    except Exception:
        log.exception("A message on %s could not be answered", caller.surface)
        return Content(OUR_FAULT)
    text = "\n\n".join([reply.text, *_next_steps(reply, public_url)]).strip()
    sources = {call.connector for call in reply.calls if isinstance(call.outcome, Answer | Failed)}
    return Content(text or "I have no answer to that.", tuple(sorted(sources - {""})))


def _next_steps(reply: Reply, public_url: str) -> list[str]:
    """The model may leave these out, so they do not depend on it."""
    steps = []
    for need in reply.needs:
        if need.url and need.url in reply.text:
            continue
        if need.url is None:
            steps.append(need.message)
        elif isinstance(need, NeedsConnection):
            verb = "Connect" if need.reason == Reason.NOT_CONNECTED else "Reconnect"
            steps.append(f"{verb} {need.connector_name}, then ask again: {need.url}")
        else:
            steps.append(f"A service has a question for you. Answer it, then ask again: {need.url}")
    refusals = {call.outcome.reason for call in reply.calls if isinstance(call.outcome, Refused)}
    chat = f"{public_url}/chat"
    if Reason.READ_ONLY in refusals and chat not in reply.text:
        steps.append(f"I can only read here. To make a change, ask in the chat: {chat}")
    if Reason.PRIVATE_CONTENT in refusals:
        steps.append(f"This conversation holds private content. Send /new first, or ask at {chat}")
    return steps
