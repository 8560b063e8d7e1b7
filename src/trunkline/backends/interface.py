"""MERGED (rewrite this docstring)

Whom to call and as whom, and what a server says of itself.
One request on its way: its clock, its place in the connector's queue, and who hears of it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from trunkline.egress import Reach
from trunkline.protocol import Json

# A dialect is the revision spoken over Streamable HTTP, or this for the older transport.
HTTP_SSE = "http+sse"


class Target(msgspec.Struct, frozen=True):
    connector_id: str
    url: str
    reach: Reach
    headers: Mapping[str, str]  # The credential.
    session_key: str  # Calls share a session on the server only if this is the same.
    timeout: float = 120
    dialect: str | None = None

    def __repr__(self) -> str:
        return f"Target({self.connector_id!r}, ...)"  # The headers and the URL may be secret.


class ServerDescription(msgspec.Struct, frozen=True):
    dialect: str
    name: str = ""
    title: str = ""
    instructions: str = ""
    capabilities: Json = {}
    icons: list[Json] = []


def description_from(dialect: str, result: Json, server_info: Any) -> ServerDescription:
    info = of_type(dict, server_info)
    return ServerDescription(
        dialect,
        name=of_type(str, info.get("name")),
        title=of_type(str, info.get("title")),
        instructions=of_type(str, result.get("instructions")),
        capabilities=of_type(dict, result.get("capabilities")),
        icons=[icon for icon in of_type(list, info.get("icons")) if isinstance(icon, dict)],
    )


def of_type(kind: type, value: Any) -> Any:
    """An optional field from a server, or an empty one if it is anything else."""
    return value if isinstance(value, kind) else kind()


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
