"""One leased turn, while this node runs it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from trunkline.assistant import events, loop, turns
from trunkline.assistant.conversations import State
from trunkline.assistant.events import Event, Notice
from trunkline.assistant.journal import Journal
from trunkline.assistant.model import Model, ModelFailed
from trunkline.assistant.turns import Lease, Lost
from trunkline.core import Core
from trunkline.errors import Problem, Unavailable

log = logging.getLogger(__name__)

PULSE_SECONDS = 0.5


class RunningTurn(Journal):
    attended = True

    def __init__(self, core: Core, model: Model, lease: Lease, changed: Callable[[], None]) -> None:
        super().__init__(lease.log)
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
            self.draft = ""
        self._changed()

    def write(self, text: str) -> None:
        self.draft += text
        self._changed()

    async def _run(self) -> None:
        # With the database away the lease runs out, and the turn is taken up from its log.
        with contextlib.suppress(Lost, Unavailable):
            try:
                await self._answer()
            except asyncio.CancelledError:
                await self._core.db.write(turns.release, self.held, State.RUNNING)
                raise

    async def _answer(self) -> None:
        work = asyncio.create_task(loop.run(self._core, self._model, self.held.caller, self))
        try:
            while not (await asyncio.wait([work], timeout=PULSE_SECONDS))[0]:
                await self._pulse()
            work.result()
        except Lost:
            raise
        except Exception as error:
            if isinstance(error, Unavailable) and not isinstance(error, ModelFailed):
                raise
            work.cancel()
            await self._core.db.write(turns.fail, self.held, _notice(error), self.draft)
        else:
            waits = events.unfinished(events.last_turn(self.events))
            state = State.WAITING if waits else State.IDLE
            await self._core.db.write(turns.release, self.held, state)
        finally:
            work.cancel()

    async def _pulse(self) -> None:
        """Renews the lease, shows other nodes the draft, and notices a stop or a deactivation."""
        with contextlib.suppress(Unavailable):
            async with self._writing:
                await self._core.db.write(turns.record, self.held, [], self.draft)
            await loop.opened(self._core, self.held.caller)


def _notice(error: Exception) -> Notice:
    if isinstance(error, Problem):
        return Notice("failed", error.message)
    log.error("A chat turn failed inside Trunkline", exc_info=error)
    return Notice("failed", "Trunkline had an error of its own. Try again.")
