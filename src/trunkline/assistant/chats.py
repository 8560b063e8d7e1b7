"""Start, stop, resume and stream the web chat's turns, from any node."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Callable, Iterable
from functools import partial
from typing import NamedTuple

from trunkline.assistant import conversations, events, loop, mentions, tool_calls, turns
from trunkline.assistant.conversations import Conversation, ConversationState
from trunkline.assistant.events import Event, Journal, Notice, Said, Step
from trunkline.assistant.model import Model
from trunkline.assistant.prompts import ModelFailed
from trunkline.assistant.turns import Lease, LeaseLost
from trunkline.core import Core
from trunkline.errors import NotFound, Problem, Unavailable
from trunkline.identity import Caller, accounts

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 0.5


POLL_SECONDS = 0.4  # to notice other nodes' changes, and the end of a pause
CLOSING_SECONDS = 3.0


class Update(NamedTuple):
    state: ConversationState
    log: list[Event]
    draft: str


class Chats:
    def __init__(self, core: Core, model: Model) -> None:
        self._core, self._model = core, model
        self._running: dict[str, RunningTurn] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._followers: dict[str, set[asyncio.Event]] = {}

    async def send(
        self, caller: Caller, text: str, chips: Iterable[str] = (), time_zone: str = ""
    ) -> str:
        """Store a message, start its turn, and return the conversation's id.

        `caller` is from `chat_caller`. `time_zone` is the browser's, for a person who has none yet.
        """
        text = events.checked_message(text)
        context = await loop.open_context(self._core, caller)
        if caller.workspace_id not in (None, *context.person.workspaces):
            raise Problem("You are not in that workspace. Pick another.", field="workspace")
        if time_zone and context.person.time_zone is None:
            await self._core.db.write(accounts.learn_time_zone, caller.person_id, time_zone)
        said = Said(text, mentions.named(context, text, chips))
        lease = await self._core.db.write(turns.begin, caller, said)
        self._run(lease)
        return lease.conversation.id

    async def retry(self, conversation_id: str, person_id: str) -> None:
        self._run(await self._core.db.write(turns.retry, conversation_id, person_id))

    async def skip_connecting(self, conversation_id: str, person_id: str) -> None:
        self._run(await self._core.db.write(turns.skip_connecting, conversation_id, person_id))

    async def stop(self, conversation_id: str, person_id: str) -> None:
        here = self._running.get(conversation_id)
        written = (len(here.events), here.draft) if here else None
        await self._core.db.write(turns.stop, conversation_id, person_id, written=written)
        self._ended(conversation_id, here)

    async def delete(self, conversation_id: str, person_id: str) -> None:
        await self._core.db.write(turns.delete, conversation_id, person_id)
        self._ended(conversation_id, self._running.get(conversation_id))

    async def follow(self, conversation_id: str, person_id: str) -> AsyncGenerator[Update, None]:
        """Yield the conversation now, and whenever it may have changed, until its turn is over."""
        changed, log = asyncio.Event(), list[Event]()
        followers = self._followers.setdefault(conversation_id, set())
        followers.add(changed)
        try:
            while True:
                changed.clear()
                here = self._running.get(conversation_id)
                if here and log and len(here.events) == len(log):
                    yield Update(ConversationState.RUNNING, log, here.draft)
                else:
                    row, news = await self._core.db.read(
                        conversations.since, conversation_id, person_id, len(log)
                    )
                    log = log + news
                    is_ours = (
                        here and here.held.holder == row.holder and len(here.events) == len(log)
                    )
                    yield Update(row.state, log, here.draft if here and is_ours else row.draft)
                    if row.state is ConversationState.IDLE:
                        return
                    await self._resume_if_ready(row, log[-1])
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), POLL_SECONDS)
        finally:
            followers.discard(changed)
            if not followers:
                del self._followers[conversation_id]

    async def watch(self) -> None:
        """Resume the turns that no longer wait or whose node has died, even with no page open."""
        for conversation, paused in await self._core.db.read(turns.unleased):
            with contextlib.suppress(NotFound):
                await self._resume_if_ready(conversation, paused)
        await self._core.db.write(turns.watch_again)

    async def drain(self, seconds: float | None = None) -> None:
        """Wait for the turns that this node is running."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    async def close(self) -> None:
        await self.drain(CLOSING_SECONDS)
        for task in self._tasks:
            task.cancel()
        await self.drain()

    async def _resume_if_ready(self, seen: Conversation, last: Event | None) -> None:
        if seen.held_until > self._core.clock.now() or seen.id in self._running:
            return
        paused = (
            last if seen.state is ConversationState.WAITING and isinstance(last, Step) else None
        )
        if paused is None or await tool_calls.is_settled(self._core, seen.caller, paused):
            self._run(await self._core.db.write(turns.resume, seen))

    def _run(self, lease: Lease | None) -> None:
        if lease is None:
            return
        conversation_id = lease.conversation.id
        turn = RunningTurn(self._core, self._model, lease, partial(self._wake, conversation_id))
        self._running[conversation_id] = turn
        self._tasks.add(turn.task)
        turn.task.add_done_callback(self._tasks.discard)
        turn.task.add_done_callback(lambda _: self._ended(conversation_id, turn))
        self._wake(conversation_id)

    def _ended(self, conversation_id: str, turn: "RunningTurn | None") -> None:
        if turn:
            turn.task.cancel()
            if self._running.get(conversation_id) is turn:
                del self._running[conversation_id]
        self._wake(conversation_id)

    def _wake(self, conversation_id: str) -> None:
        for follower in self._followers.get(conversation_id, ()):
            follower.set()


class RunningTurn(Journal):
    """A turn that this node holds the lease on. It commits each event as the loop adds it."""

    attended = True

    def __init__(self, core: Core, model: Model, lease: Lease, changed: Callable[[], None]) -> None:
        super().__init__([])
        self.held = lease.conversation
        self.draft = ""
        self._core, self._model, self._changed = core, model, changed
        self._writing = asyncio.Lock()
        self.task = asyncio.create_task(self._run())

    async def add(self, *added: Event) -> None:
        added = tuple(map(events.storable, added))
        async with self._writing:
            await self._core.db.write(turns.record, self.held, added)
            self.events += added
            events.drop_old_files(self.events)
            self.draft = ""
        self._changed()

    def write(self, text: str) -> None:
        self.draft += text
        self._changed()

    async def _run(self) -> None:
        # If the database is unavailable, the lease expires and the turn is resumed from its log.
        with contextlib.suppress(LeaseLost, Unavailable):
            try:
                await self._answer()
            except asyncio.CancelledError:
                await self._core.db.write(turns.release, self.held, ConversationState.RUNNING)
                raise

    async def _answer(self) -> None:
        work = asyncio.create_task(self._work())
        try:
            while not (await asyncio.wait([work], timeout=HEARTBEAT_SECONDS))[0]:
                await self._heartbeat()
            work.result()
        except LeaseLost:
            raise
        except Exception as error:
            if isinstance(error, Unavailable) and not isinstance(error, ModelFailed):
                raise
            work.cancel()
            await self._core.db.write(turns.fail, self.held, _notice(error), self.draft)
        else:
            waits = events.unfinished(events.last_turn(self.events))
            state = ConversationState.WAITING if waits else ConversationState.IDLE
            await self._core.db.write(turns.release, self.held, state)
        finally:
            work.cancel()

    async def _work(self) -> None:
        # Read the log here and not in the transaction that takes the lease, since a long log is
        # slow.
        self.events = await self._core.db.read(conversations.log_for_model, self.held)
        await loop.run(self._core, self._model, self.held.caller, self)

    async def _heartbeat(self) -> None:
        """Renew the lease, store the draft for other nodes, and notice a stop or deactivation."""
        with contextlib.suppress(Unavailable):
            async with self._writing:
                await self._core.db.write(turns.record, self.held, [], self.draft)
            await loop.open_context(self._core, self.held.caller)


def _notice(error: Exception) -> Notice:
    if isinstance(error, Problem):
        return Notice("failed", error.message)
    log.error("A chat turn failed inside Trunkline", exc_info=error)
    return Notice("failed", "Trunkline had an error of its own. Try again.")
