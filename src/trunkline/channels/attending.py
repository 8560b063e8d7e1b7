"""Serves one chat: sends what waits to be sent, answers the next message, and so on until done."""

import asyncio
from collections.abc import Mapping
from typing import Any

from trunkline.assistant import Assistant, unattended
from trunkline.channels import answering, health, inbox, links, outbox, sources
from trunkline.channels.channel import Channel, Later, Rejected, Setup, Throttled
from trunkline.channels.inbox import Question
from trunkline.channels.links import Link
from trunkline.channels.outbox import Content, Part
from trunkline.clock import HOUR
from trunkline.core import Core
from trunkline.store import Tx, jobs
from trunkline.store.jobs import Job
from trunkline.store.worker import Retry
from trunkline.wording import counted

LONGEST_WAIT = 300


class Attendant:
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
            if isinstance(work, Question):
                await self._answer(channel, setup, link, work)
            elif loop.time() < next_send:
                await asyncio.sleep(next_send - loop.time())  # and look at the link again
            elif await self._send(channel, setup, link, work):
                next_send = loop.time() + channel.pause

    async def _answer(
        self, channel: Channel[Any], setup: Setup, link: Link, question: Question
    ) -> None:
        typing = asyncio.create_task(channel.show_typing(setup, link.account))
        try:
            content = await answering.answer(self._core, self._assistant, link, question)
        finally:
            typing.cancel()
        await self._core.db.write(_finish, link, question, content)

    async def _send(self, channel: Channel[Any], setup: Setup, link: Link, part: Part) -> bool:
        db = self._core.db
        if note := await self._why_withheld(channel, link, part.content):
            await db.write(outbox.withhold, link, part, note)
            return False
        try:
            await channel.send(setup, link.account, part.content.text, part.id)
        except Throttled as throttled:
            raise Retry(throttled.seconds) from None
        except Later as trouble:
            await db.write(outbox.note_failure, part)
            await db.write(health.note_trouble, link.channel, trouble.message)
            raise Retry(min(5 * 2 ** min(part.tries, 10), LONGEST_WAIT)) from None
        except Rejected as rejection:
            await db.write(outbox.hold, link, part, rejection.message)
        else:
            await db.write(outbox.note_sent, part, may_bounce=channel.bounces)
            await db.write(health.note_trouble, link.channel, None)
        return True

    async def _why_withheld(self, channel: Channel[Any], link: Link, content: Content) -> str:
        """Judged at the last moment, because a message can wait for days."""
        name = sources.first_barred(await self._core.pipeline.open(link.caller), content.connectors)
        if name is None:
            return ""
        where = f" Read it here: {content.url}" if content.url else ""
        return f"A message for you draws on {name}, which is not on for {channel.name}.{where}"


def _next_step(
    tx: Tx, job: Job, channel: Channel[Any]
) -> tuple[Link, Setup, Part | Question] | None:
    links.lock(tx, channel.surface)
    if not jobs.is_held(tx, job):
        return None  # another node has taken the chat over
    setup = channel.section.read(tx)
    while setup and (link := links.get(tx, job.payload["link_id"])):
        part = outbox.next_part(tx, link)
        if part and not channel.is_open(link.wrote_at, tx.now):
            window = counted(round((channel.window or 0) / HOUR), "hour")
            reason = f"{channel.name} delivers only within {window} of your last message."
            outbox.hold(tx, link, part, reason)
        elif work := part or inbox.begin_next(tx, link):
            return link, setup, work
        else:
            break
    # Ended under the lock: a message that comes now finds no job, and so starts the next.
    jobs.finish(tx, job)
    return None


def _finish(tx: Tx, link: Link, question: Question, content: Content) -> None:
    links.lock(tx, link.channel)
    if links.get(tx, link.id) is None:
        unattended.forget(tx, link.caller)  # this turn was remembered after the link had ended
    elif inbox.finish(tx, question):
        outbox.add(tx, link, content)
