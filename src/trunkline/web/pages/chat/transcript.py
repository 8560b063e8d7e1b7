"""A conversation's events as the things that the page shows."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from markupsafe import Markup

from trunkline.assistant import events, markdown
from trunkline.assistant.events import Answered, Event, Notice, Said, Step
from trunkline.calls import Answer, Failed, NeedsConnection, Unknown
from trunkline.calls.outcomes import Cause, Waiting

UNKNOWN = ("Outcome unknown", "danger")


class Item(NamedTuple):
    id: str
    kind: str  # the name of its macro in items.html
    event: Event


def items(log: Sequence[Event]) -> dict[str, Item]:
    """By id, in order. A call keeps its id and place through all its steps."""
    found: dict[str, Item] = {}
    numbers = {id(event): number for number, event in enumerate(log)}
    for event in (event for turn in events.turns(log) for event in turn):
        if kind := _kind(event):
            item_id = f"call-{event.key}" if isinstance(event, Step) else f"e{numbers[id(event)]}"
            found[item_id] = Item(item_id, kind, event)
    return found


def formatted(text: str) -> Markup:
    return Markup(markdown.to_html(text))


def duration(seconds: float) -> str:
    return f"{max(1, round(seconds * 1000))} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


def trouble(step: Step) -> tuple[str, str] | None:
    """The badge, as text and tone, of a call that did not simply answer."""
    match step.outcome:
        case None:
            return None
        case Answer(result=result):
            return ("Error", "danger") if result.get("isError") else None
        case Unknown():
            return UNKNOWN
        case Failed():
            return "Failed", "danger"
        case outcome:
            return _NOT_MADE.get(outcome.reason, "Not made"), "neutral"


def connection_to_renew(need: NeedsConnection) -> str | None:
    return parse_qs(urlsplit(need.url or "").query).get("connection", [None])[0]


_NOT_MADE: dict[str, str] = {
    Cause.DENIED: "Denied",
    Cause.APPROVAL_EXPIRED: "Expired",
    Cause.CANCELLED: "Cancelled",
    Cause.REPEATED: "Not repeated",
    "not_connected": "Not connected",
    "needs_reconnecting": "Not connected",
}


def _kind(event: Event) -> str | None:
    match event:
        case Said():
            return "said"
        case Answered() if event.text.strip():
            return "answer"
        case Notice():
            return "notice"
        case Step(waits_until=None):
            return "tool"
        case Step():
            return "approval" if isinstance(event.outcome, Waiting) else "connect"
    return None
