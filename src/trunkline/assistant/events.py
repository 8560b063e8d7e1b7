"""Define the events in a conversation's log, and read turns, tool calls and files from them.

Both the page and the model's history are derived from this log.
"""

from base64 import b64decode
from collections.abc import Sequence
from enum import IntEnum
from itertools import takewhile
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from trunkline.calls import Answer, NeedsInput, Outcome
from trunkline.calls.call import NoAnswer
from trunkline.errors import Problem
from trunkline.protocol import IMAGE_TYPES, Json, encode_json
from trunkline.scripts import ScriptCall, report

MOST_FILE_CHARACTERS = 2_000_000  # of base64, from one result
MOST_IMAGES = 8  # in one prompt
_TOO_LARGE = {"type": "text", "text": "[A file too large to keep.]"}
_ATTACHED = {"type": "text", "text": "[An image, which is attached to this result.]"}


LONGEST_MESSAGE = 100_000


class Image(NamedTuple):
    media_type: str
    data: bytes


class Said(Struct, frozen=True, tag="said", omit_defaults=True):
    """The person's message, which begins a turn."""

    text: str
    named: tuple[str, ...] = ()  # connector ids
    external: tuple[tuple[str, str], ...] = ()  # (source name, text)
    time_zone: str = "UTC"  # defines "today" if the person has no time zone


class Request(Struct, frozen=True):
    """A tool call that the model asked for."""

    key: str  # our own unique id, since some servers give every call the same id
    id: str
    name: str
    arguments: Json | None  # None if the model wrote something other than an object


class Answered(Struct, frozen=True, tag="answered", omit_defaults=True):
    """One response from the model: text, tool calls, or both."""

    text: str
    requests: tuple[Request, ...] = ()
    original: str | None = None  # the whole response, with signatures that must go back unchanged
    cut_short: bool = False


class Step(Struct, frozen=True, tag="step", kw_only=True, omit_defaults=True):
    """The progress of one tool call. A later step with the same `key` supersedes this one.

    `outcome` is None while the call runs.
    """

    key: str
    title: str
    connector: str = ""  # empty for Trunkline's own tools
    connector_name: str = ""
    icon_path: str | None = None
    account: str | None = None  # its name, where the person has several
    changes: bool = False
    outcome: Outcome | None = None
    seconds: float = 0.0
    waits_until: float | None = None  # set while the turn is paused for the person
    sign_ins: tuple[str, ...] = ()  # ids of the working connections when the pause began
    activates: str | None = None
    script: str | None = None  # the code, if this is `run_script`
    calls: tuple[ScriptCall, ...] = ()  # the script's calls so far

    @property
    def finished(self) -> bool:
        return self.outcome is not None and self.waits_until is None

    @property
    def may_have_changed(self) -> bool:
        """Whether a change may have been sent, and no final result of it is recorded."""
        return self.changes and (self.outcome is None or isinstance(self.outcome, NeedsInput))

    def ended(self, outcome: Outcome) -> "Step":
        """Return this step finished with `outcome`, adding a script's changes to its message."""
        if report.changes(self.calls) and isinstance(outcome, NoAnswer):
            outcome = replace(outcome, message=f"{outcome.message} {report.in_full(self.calls)}")
        return replace(self, outcome=outcome, waits_until=None)


class Notice(Struct, frozen=True, tag="notice"):
    """A message from Trunkline to the person. Every kind but `info` ends the turn."""

    kind: Literal["info", "stopped", "failed", "limit"]
    text: str


class Retried(Struct, frozen=True, tag="retried"):
    """The start of another attempt at the turn, which goes on from the last tool result."""


Event = Said | Answered | Step | Notice | Retried


class Journal:
    """Where the loop records events. This base class keeps them in memory, and never pauses."""

    attended = False

    def __init__(self, events: list[Event]) -> None:
        self.events = events

    async def add(self, *events: Event) -> None:
        self.events += events

    def write(self, text: str) -> None:
        """Receive the next piece of the answer that the model is writing."""


def checked_message(text: str) -> str:
    text = text.replace("\r\n", "\n").strip()
    if not text:
        raise Problem("Write a message first.", field="text")
    if len(text) > LONGEST_MESSAGE:
        raise Problem(
            f"A message can have at most {LONGEST_MESSAGE:,} characters. Shorten it.", field="text"
        )
    return text


def storable(event: Event) -> Event:
    """Return the event without the files that are too large to store."""
    if not (isinstance(event, Step) and isinstance(event.outcome, Answer)):
        return event
    result = _without_large_files(event.outcome.result)
    return replace(event, outcome=replace(event.outcome, result=result))


def files_in(event: Event) -> list[tuple[str, str]]:
    """Return the media type and base64 data of each file in an event, emptied ones included."""
    if not (isinstance(event, Step) and isinstance(event.outcome, Answer)):
        return []
    return list(filter(None, map(file_in, event.outcome.result["content"])))


def without_files(event: Event) -> Event:
    """Return the event without its files' data. The blocks stay, so its text form is unchanged."""
    if not (isinstance(event, Step) and isinstance(event.outcome, Answer) and files_in(event)):
        return event
    result = event.outcome.result
    emptied = result | {"content": list(map(_emptied, result["content"]))}
    return replace(event, outcome=replace(event.outcome, result=emptied))


def newest_images(log: Sequence[Event]) -> set[int]:
    """Return the positions of the events that hold the latest turn's newest images.

    Only those images are shown to the model.
    """
    positions, room = set[int](), MOST_IMAGES
    for position in reversed(range(len(log))):
        if room <= 0 or isinstance(log[position], Said):
            break
        if images := sum(media_type in IMAGE_TYPES for media_type, _ in files_in(log[position])):
            positions.add(position)
            room -= images
    return positions


def drop_old_files(log: list[Event]) -> None:
    """Empty the files that no model will be shown."""
    shown = newest_images(log)
    log[:] = [event if n in shown else without_files(event) for n, event in enumerate(log)]


def turns(events: Sequence[Event]) -> list[list[Event]]:
    """Group events by turn, leaving out the endings that a retry has replaced.

    A finished answer stays until a later attempt has finished one, so a retry that fails or is
    stopped loses nothing.
    """
    found: list[list[list[Event]]] = []  # each turn's attempts
    for event in events:
        if isinstance(event, Said):
            found.append([[]])
        elif isinstance(event, Retried):
            found[-1].append([])
        found[-1][-1].append(event)
    return list(map(_joined, found))


def last_turn(events: Sequence[Event]) -> list[Event]:
    return turns(events)[-1] if events else []


def requests(turn: Sequence[Event]) -> list[tuple[Request, Step | None]]:
    """Pair each request in these events with its latest step."""
    steps = {event.key: event for event in turn if isinstance(event, Step)}
    answers = (event for event in turn if isinstance(event, Answered))
    return [(wanted, steps.get(wanted.key)) for answer in answers for wanted in answer.requests]


def unfinished(turn: Sequence[Event]) -> list[tuple[Request, Step | None]]:
    return [(wanted, step) for wanted, step in requests(turn) if not (step and step.finished)]


def since_retry(turn: Sequence[Event]) -> Sequence[Event]:
    start = max((n for n, event in enumerate(turn) if isinstance(event, Retried)), default=0)
    return turn[start:]


def kept_answer(turn: Sequence[Event]) -> Answered | None:
    """Return the answer from before a retry, if no later attempt has replaced it."""
    earlier = turn[: len(turn) - len(since_retry(turn))]
    return next((e for e in earlier if isinstance(e, Answered) and not e.requests), None)


def is_ending(event: Event) -> bool:
    """Whether the event is a notice, or a model answer with no tool calls."""
    return isinstance(event, Notice) or (isinstance(event, Answered) and not event.requests)


class _Finish(IntEnum):
    """How far an attempt got with its answer."""

    NONE = 0
    CUT_SHORT = 1
    WHOLE = 2


def _joined(attempts: list[list[Event]]) -> list[Event]:
    """Join a turn's attempts, keeping an earlier answer only if no later one is as complete."""
    *earlier, turn = attempts
    best = _finish(turn)
    for attempt in reversed(earlier):
        finish = _finish(attempt)
        while finish <= best and is_ending(attempt[-1]):
            attempt.pop()
        turn, best = attempt + turn, max(best, finish)
    return turn


def _finish(attempt: list[Event]) -> _Finish:
    ending = list(takewhile(is_ending, reversed(attempt)))
    answer = next((e for e in ending if isinstance(e, Answered) and e.text.strip()), None)
    was_broken_off = any(isinstance(e, Notice) and e.kind in ("stopped", "failed") for e in ending)
    # A partial draft has no `original`. An answer that has it finished just before the stop.
    if answer is None or (was_broken_off and answer.original is None):
        return _Finish.NONE
    return _Finish.CUT_SHORT if answer.cut_short else _Finish.WHOLE


def file_in(block: Json) -> tuple[str, str] | None:
    """Return the media type and base64 data of a content block, if it holds a file."""
    match block:
        case {"type": "image" | "audio"}:
            return block["mimeType"].lower(), block["data"]
        case {"type": "resource", "resource": resource} if resource.get("text") is None:
            return str(resource.get("mimeType")).lower(), resource["blob"]
    return None


def take_images(result: Json, most: int) -> tuple[Json, tuple[Image, ...]]:
    """Return the result with a note in place of its first `most` images, and those images."""
    blocks: list[Json] = []
    taken: list[Image] = []
    for block in result["content"]:
        image = _image(block) if len(taken) < most else None
        blocks.append(_ATTACHED if image else block)
        taken += [image] if image else []
    return result | {"content": blocks}, tuple(taken)


def _without_large_files(result: Json) -> Json:
    """Replace files past the limit with a note, since `longest_answer` does not count files."""
    room, kept = MOST_FILE_CHARACTERS, []
    for block in result["content"]:
        size = len(encode_json(block)) if file_in(block) else 0
        kept.append(block if size <= room else _TOO_LARGE)
        room -= size if size <= room else 0
    return result | {"content": kept}


def _emptied(block: Json) -> Json:
    if not file_in(block):
        return block
    if block["type"] == "resource":
        return block | {"resource": block["resource"] | {"blob": ""}}
    return block | {"data": ""}


def _image(block: Json) -> Image | None:
    media_type, encoded = file_in(block) or ("", "")
    if not (media_type in IMAGE_TYPES and 0 < len(encoded) <= MOST_FILE_CHARACTERS):
        return None
    try:
        return Image(media_type, b64decode(encoded))
    except ValueError:
        return None
