"""One request on its way: its clock, its place in the connector's queue, and who hears of it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from trunkline.backends.mcp.target import Target
from trunkline.protocol import Json

OnProgress = Callable[[Json], None]
OnQuestion = Callable[[Json], Awaitable[Json]]


class Confirmation(NamedTuple):
    """A check to run before sending, if a token refresh or a handshake has delayed the request."""

    due: float  # on the monotonic clock
    check: Callable[[], Awaitable[None]]


class Delivery:
    """What the transport knows of whether a call reached its server. Only it writes here."""

    __slots__ = ("answered", "sent")

    def __init__(self) -> None:
        self.sent = False  # the latest request went out, and no refusal shows that it did not run
        self.answered = False  # the server has returned a result, in this round or an earlier one

    @property
    def may_have_run(self) -> bool:
        return self.sent or self.answered

    def mark_sent(self) -> None:
        self.sent = True


@dataclass(slots=True, repr=False, eq=False)
class Call:
    target: Target
    method: str
    params: Json
    repeatable: bool = True
    headers: Mapping[str, str] | None = None
    on_progress: OnProgress | None = None
    on_question: OnQuestion | None = None
    delivery: Delivery = field(default_factory=Delivery)
    clock: asyncio.Timeout | None = None
    questions: tuple[asyncio.Task[None], ...] = ()  # each is named by the `repr` of its id
    _seconds_left: float = 0
    _open_questions: int = 0

    async def ask(self, on_question: OnQuestion, params: Json) -> Json:
        """Wait for the person's answer, with the call's clock paused."""
        now = asyncio.get_running_loop().time
        if self.clock and not self.clock.expired() and (deadline := self.clock.when()):
            self._seconds_left = deadline - now()
            self.clock.reschedule(None)
        self._open_questions += 1
        try:
            return await on_question(params)
        finally:
            self._open_questions -= 1
            if self.clock and not self._open_questions and self.clock.when() is None:
                self.clock.reschedule(now() + self._seconds_left)
