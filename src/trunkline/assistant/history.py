"""A conversation as the model is told it, within a size that the model can take."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from trunkline.assistant import events, files
from trunkline.assistant.events import Answered, Event, Request, Said
from trunkline.assistant.model import Message, Result
from trunkline.calls import Answer, Failed, Outcome, Refused, answers
from trunkline.calls.outcomes import Cause

MOST_CHARACTERS = 400_000
ROOM_FOR_AN_IMAGE = 50_000  # so a model that takes less text is given fewer
SHORT_RESULT = 1000  # not worth cutting or leaving out
_LEFT_OUT = "[This result is no longer shown, to save room.]"
_AWAY = "But the person seems to be away, so do not call it again until they write."


def messages(log: Sequence[Event], room: int, with_images: bool) -> tuple[list[Message], bool]:
    """The newest turns that fit in `room` characters, and whether anything was left out.

    Only the latest turn has images, and it is given even if it cannot be made to fit.
    """
    *earlier, latest = events.turns(log)
    latest = [event for event in latest if not events.is_ending(event)]  # it is being answered
    kept, shortened = _fitted(latest, room, room // ROOM_FOR_AN_IMAGE if with_images else 0)
    room -= size(kept)
    for turn in reversed(earlier):
        told, was_cut = _fitted(_with_one_ending(turn), room, 0)
        if (room := room - size(told)) < 0:
            return kept, True
        kept[:0] = told
        shortened |= was_cut
    return kept, shortened


def size(told: Sequence[Message]) -> int:
    return sum(map(_size, told))


def result_text(outcome: Outcome) -> str:
    match outcome:
        case Answer(connector=""):
            return "\n".join(block["text"] for block in outcome.result["content"])
        case Answer():
            return answers.fenced(outcome.result, outcome.connector_name)
        case Failed(server_error=dict(error)):
            said = answers.fence(msgspec.json.encode(error).decode(), outcome.connector_name)
            return f"{outcome.message}\n{said}"
        case _:
            return outcome.message


def _with_one_ending(turn: list[Event]) -> list[Event]:
    """Puts an answer that outlived a retry last, since some APIs refuse two answers in a row."""
    if answer := events.kept_answer(turn):
        return [*(event for event in turn if not events.is_ending(event)), answer]
    return turn


def _fitted(turn: Sequence[Event], room: int, most_images: int) -> tuple[list[Message], bool]:
    """Old results go first. Those that the model has just asked for are cut, to equal shares."""
    told = _messages(turn, most_images)
    if size(told) <= room:
        return told, False
    answers_at = [n for n, message in enumerate(told) if isinstance(message, Answered)]
    newest = answers_at[-1] + 1 if answers_at else len(told)
    excess = size(told) - room
    for position, message in enumerate(told[:newest]):
        if excess > 0 and isinstance(message, Result) and len(message.text) > SHORT_RESULT:
            excess -= len(message.text) - len(_LEFT_OUT)
            told[position] = Result(message.request, _LEFT_OUT)
    if excess > 0 and (count := len(told) - newest):
        share = (room - size(told[:newest])) // count - SHORT_RESULT  # less its fence and note
        told[newest:] = _messages(turn, most_images, max(share, SHORT_RESULT))[newest:]
    return told, True


def _messages(turn: Sequence[Event], most_images: int, longest: int | None = None) -> list[Message]:
    results: dict[str, Result] = {}
    for wanted, step in reversed(events.requests(turn)):
        results[wanted.key] = _result(wanted, step.outcome if step else None, most_images, longest)
        most_images -= len(results[wanted.key].images)
    told: list[Message] = []
    for event in turn:
        if isinstance(event, Said):
            fenced = [answers.fence(text, source) for source, text in event.external]
            told.append("\n\n".join([*fenced, event.text]))
        elif isinstance(event, Answered):
            told += [event, *(results[wanted.key] for wanted in event.requests)]
    return told


def _result(
    request: Request, outcome: Outcome | None, most_images: int, longest: int | None
) -> Result:
    if isinstance(outcome, Refused) and outcome.reason == Cause.APPROVAL_EXPIRED:
        return Result(request, f"{outcome.message} {_AWAY}")
    if not isinstance(outcome, Answer):
        return Result(request, result_text(outcome) if outcome else "Not made.")
    result, images = files.take_images(outcome.result, most_images)
    if longest:
        result = answers.cut(result, longest, has_output_schema=False)
    return Result(request, result_text(replace(outcome, result=result)), images)


def _size(message: Message) -> int:
    if isinstance(message, Answered):
        return len(message.text) + len(msgspec.json.encode(message.requests))
    return len(message if isinstance(message, str) else message.text)
