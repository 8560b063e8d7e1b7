"""A conversation as the model is told it, within a size that the model can take."""

from collections.abc import Sequence

import msgspec

from trunkline.assistant import events
from trunkline.assistant.events import Answered, Event, Said
from trunkline.assistant.model import Message, Result
from trunkline.broker import Answer, Failed, NeedsInput, Outcome, answers
from trunkline.broker.outcomes import Cause

MOST_CHARACTERS = 400_000
_LEFT_OUT = "[This result is no longer shown, to save room.]"


def messages(log: Sequence[Event], room: int) -> tuple[list[Message], bool]:
    """The newest turns that fit in `room` characters, and whether anything was left out."""
    *earlier, latest = events.turns(log)
    kept = _messages(latest)
    if size(kept) > room:
        return _without_old_results(kept, room), True
    room -= size(kept)
    whole = True
    for turn in reversed(earlier):
        told = _messages(turn)
        if size(told) > room:
            told, whole = _without_old_results(told, room), False
        if (room := room - size(told)) < 0:
            break
        kept[:0] = told
    return kept, not whole


def size(told: Sequence[Message]) -> int:
    return sum(map(_size, told))


def result_text(outcome: Outcome) -> str:
    match outcome:
        case Answer(connector=""):
            return str(outcome.result["content"][0]["text"])
        case Answer():
            return answers.fenced(outcome.result, outcome.connector_name)
        case Failed(server_error=dict(error)):
            said = answers.fence(msgspec.json.encode(error).decode(), outcome.connector_name)
            return f"{outcome.message}\n{said}"
        case NeedsInput():
            return f"{outcome.message} The call has not been made."
        case _ if outcome.reason == Cause.APPROVAL_EXPIRED:
            return "The person did not answer in time, and the call was not made. Do not repeat it."
        case _:
            return outcome.message


def _messages(turn: Sequence[Event]) -> list[Message]:
    outcomes = {wanted.key: step.outcome for wanted, step in events.requests(turn) if step}
    told: list[Message] = []
    for event in turn:
        if isinstance(event, Said):
            fenced = [answers.fence(text, source) for source, text in event.external]
            told.append("\n\n".join([*fenced, event.text]))
        elif isinstance(event, Answered):
            told.append(event)
            for wanted in event.requests:
                outcome = outcomes.get(wanted.key)
                told.append(Result(wanted, result_text(outcome) if outcome else "Not made."))
    return told


def _without_old_results(told: list[Message], room: int) -> list[Message]:
    """Oldest first. What the model has just asked for always stays."""
    excess = size(told) - room
    last = max((n for n, message in enumerate(told) if isinstance(message, Answered)), default=0)
    for position, message in enumerate(told[:last]):
        if excess > 0 and isinstance(message, Result) and len(message.text) > 1000:
            excess -= len(message.text) - len(_LEFT_OUT)
            told[position] = message._replace(text=_LEFT_OUT)
    return told


def _size(message: Message) -> int:
    if isinstance(message, Answered):
        return len(message.text) + len(msgspec.json.encode(message.requests))
    return len(message if isinstance(message, str) else message.text)
