"""Serve one linked chat: send what is in its outbox, answer its next message, and repeat."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from trunkline.assistant import Assistant, Reply, mentions, unattended
from trunkline.calls import Answer, CallerContext, NeedsConnection, Refused
from trunkline.calls.call import Cause
from trunkline.channels import intake, links, outbox
from trunkline.channels.channel import Channel, Rejected, Setup, Throttled, TryLater, note_trouble
from trunkline.channels.intake import HELP, QueuedMessage, asks_for_help, command_in
from trunkline.channels.outbox import Content, Part
from trunkline.clock import HOUR
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.identity import Caller, chat_links
from trunkline.identity.chat_links import Link
from trunkline.policy import Reason
from trunkline.store import Tx, jobs
from trunkline.store.jobs import Job, Retry
from trunkline.wording import counted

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
LONGEST_WAIT = 300


class ChatWorker:
    """The handler of the `SERVE_CHAT` job, which runs until its chat has nothing left to do."""

    def __init__(
        self, core: Core, assistant: Assistant, channels: Mapping[str, Channel[Any]]
    ) -> None:
        self._core, self._assistant, self._channels = core, assistant, channels

    async def __call__(self, job: Job) -> None:
        channel = self._channels[job.payload["channel"]]
        loop = asyncio.get_running_loop()
        next_send = 0.0
        while step := await self._core.db.write(_next_step, job, channel):
            link, setup, work = step
            if isinstance(work, QueuedMessage):
                await self._answer(channel, setup, link, work)
            elif loop.time() < next_send:
                await asyncio.sleep(next_send - loop.time())  # then reload the link
            elif await self._send(channel, setup, link, work):
                next_send = loop.time() + channel.pause

    async def _answer(
        self, channel: Channel[Any], setup: Setup, link: Link, queued: QueuedMessage
    ) -> None:
        typing = asyncio.create_task(channel.show_typing(setup, link.account))
        try:
            content = await answer(self._core, self._assistant, link, queued)
        finally:
            typing.cancel()
        await self._core.db.write(_finish, link, queued, content)

    async def _send(self, channel: Channel[Any], setup: Setup, link: Link, part: Part) -> bool:
        """Send one message part, or withhold it. Return whether the channel's API was called."""
        db = self._core.db
        if note := await self._why_withheld(channel, link, part.content):
            await db.write(outbox.withhold, link, part, note)
            return False
        try:
            await channel.send(setup, link.account, part.content.text, part.id)
        except Throttled as throttled:
            raise Retry(throttled.seconds) from None
        except TryLater as trouble:
            await db.write(outbox.note_failure, part)
            await db.write(note_trouble, link.channel, trouble.message)
            raise Retry(min(5 * 2 ** min(part.tries, 10), LONGEST_WAIT)) from None
        except Rejected as rejection:
            await db.write(outbox.hold, link, part, rejection.message)
        else:
            await db.write(outbox.note_sent, part, may_bounce=channel.bounces)
            await db.write(note_trouble, link.channel, None)
        return True

    async def _why_withheld(self, channel: Channel[Any], link: Link, content: Content) -> str:
        """Return a note to send instead, if a source connector is now refused on this channel.

        The check is made just before sending, because a message can wait for days.
        """
        name = _first_refused(
            await self._core.pipeline.open(links.caller(link)), content.connectors
        )
        if name is None:
            return ""
        where = f" Read it here: {content.url}" if content.url else ""
        return f"A message for you draws on {name}, which is not on for {channel.name}.{where}"


def _next_step(
    tx: Tx, job: Job, channel: Channel[Any]
) -> tuple[Link, Setup, Part | QueuedMessage] | None:
    """Return the next part to send or message to answer. With neither, finish the job."""
    links.lock(tx, channel.surface)
    if not jobs.is_held(tx, job):
        return None  # another node has taken the chat over
    setup = channel.section.read(tx)
    while setup and (link := chat_links.get(tx, job.payload["link_id"])):
        part = outbox.next_part(tx, link)
        if part and not channel.is_open(link.wrote_at, tx.now):
            window = counted(round((channel.window or 0) / HOUR), "hour")
            reason = f"{channel.name} delivers only within {window} of your last message."
            outbox.hold(tx, link, part, reason)
        elif work := part or intake.next_message(tx, link):
            return link, setup, work
        else:
            break
    # Finish the job under the lock, so that a message arriving next queues a new job.
    jobs.finish(tx, job)
    return None


def _finish(tx: Tx, link: Link, queued: QueuedMessage, content: Content) -> None:
    links.lock(tx, link.channel)
    if chat_links.get(tx, link.id) is None:
        # The link ended during this turn, so delete the conversation that the turn just stored.
        unattended.forget(tx, links.caller(link))
    elif intake.finish_message(tx, queued):
        outbox.add(tx, link, content)


log = logging.getLogger(__name__)


async def answer(core: Core, assistant: Assistant, link: Link, queued: QueuedMessage) -> Content:
    """Return the reply to one message: a command's result, the model's answer, or an error."""
    caller, message = links.caller(link), queued.message
    if queued.tries > MOST_TRIES:  # a node died during each earlier try
        return Content(OUR_FAULT)
    if not message.text.strip():
        return Content("I can read only text here. Please type your question.")
    if asks_for_help(message):
        return Content(HELP)
    if command_in(message) == "/new":
        await assistant.forget(caller)
        return Content("This is a new conversation.")
    # Someone else wrote a forwarded message, so it is data and not the person's instruction.
    external = [("Forwarded message", message.text)] if message.forwarded else []
    prompt = FORWARDED if external else message.text
    opening = await _start_over_if_refused(core, assistant, caller)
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
    if not external:
        next_steps += _why_out_of_reach(await core.pipeline.open(caller), prompt, reply)
    text = "\n\n".join([reply.text, *next_steps]).strip() or "I have no answer to that."
    return Content(opening + text, await core.db.read(unattended.source_connectors, caller))


async def _still_linked(core: Core, link: Link) -> None:
    if await core.db.read(chat_links.get, link.id) is None:
        raise Problem("This chat is no longer linked.")


async def _start_over_if_refused(core: Core, assistant: Assistant, caller: Caller) -> str:
    """Forget a conversation that used a connector now refused here, and return a note saying so.

    Otherwise the model could still repeat what that connector returned.
    """
    sources = await core.db.read(unattended.source_connectors, caller)
    name = _first_refused(await core.pipeline.open(caller), sources)
    if name is None:
        return ""
    await assistant.forget(caller)
    return f"This is a new conversation: the last drew on {name}, which is no longer on here.\n\n"


def _next_steps(reply: Reply, public_url: str) -> list[str]:
    """Return what the person must do next, with links, since the model may leave that out."""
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


def _why_out_of_reach(context: CallerContext, question: str, reply: Reply) -> list[str]:
    """Tell the person if connectors that they named, or all of theirs, are off for this channel.

    The model never sees those connectors' tools, so no refused call would reveal the cause.
    """
    off, app = mentions.off_here(context), context.caller.surface.label
    asked_for = set(mentions.mentioned(context.granted(), question))
    if not any(isinstance(call.outcome, Answer) for call in reply.calls):
        asked_for.update(mentions.in_words(off, question))
    if names := [connector.name for connector in off if connector.id in asked_for]:
        cause = f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} not on for {app}."
    elif off and not mentions.nameable(context):
        cause = f"None of your connectors is on for {app}."
    else:
        return []
    chat = context.page("/chat")
    return [f"{cause} An admin can change that." + (f" Or ask in the chat: {chat}" if chat else "")]


def _first_refused(context: CallerContext, connector_ids: Iterable[str]) -> str | None:
    """Return the name of the first connector whose content may no longer go to this chat."""
    for connector_id in connector_ids:
        if context.refusal_for(connector_id):
            connector = context.connector(connector_id)
            return connector.name if connector else connector_id
    return None
