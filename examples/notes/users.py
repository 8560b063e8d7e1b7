"""The app's own users, with their notes and their chat. All of it is kept in memory."""

from asyncio import Lock
from dataclasses import dataclass, field
from secrets import token_urlsafe
from typing import Literal, NamedTuple

from pydantic_ai import DeferredToolRequests, ModelMessage, ToolCallPart


class Note(NamedTuple):
    title: str
    text: str


class Line(NamedTuple):
    speaker: Literal["user", "assistant", "problem"]
    text: str


@dataclass
class Chat:
    id: str = field(default_factory=token_urlsafe)
    lines: list[Line] = field(default_factory=list)
    history: list[ModelMessage] = field(default_factory=list)
    waiting: DeferredToolRequests | None = None
    decisions: dict[str, bool] = field(default_factory=dict)  # on the waiting calls, so far
    to_connect: dict[str, str] = field(default_factory=dict)  # names, by connector id
    lock: Lock = field(default_factory=Lock)

    def undecided(self) -> list[ToolCallPart]:
        asked = self.waiting.approvals if self.waiting else []
        return [call for call in asked if call.tool_call_id not in self.decisions]


@dataclass
class User:
    id: str
    name: str
    notes: list[Note]
    auto_mode: bool = True
    chat: Chat = field(default_factory=Chat)


def sample_users() -> dict[str, User]:
    ana = [
        Note("Quarter priorities", "Faster checkout, fewer pages at night, one billing system."),
        Note("Reading list", "Designing Data-Intensive Applications, chapters 5 to 7."),
    ]
    ben = [Note("Refund checklist", "Find the order, confirm both charges, refund the later one.")]
    return {"ana": User("ana", "Ana", ana), "ben": User("ben", "Ben", ben)}
