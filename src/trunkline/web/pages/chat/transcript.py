"""Turn a conversation's events into the items that the chat page shows.

A tool call's arguments and result can be large, so the page fetches them only when the person
expands the call.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from markupsafe import Markup
from starlette.responses import Response

from trunkline.assistant import conversations, events, markdown, tool_calls
from trunkline.assistant.events import Answered, Event, Notice, Said, Step
from trunkline.calls import Answer, Call, Failed, NeedsConnection, Outcome, Unknown
from trunkline.calls.answers import as_indented_json
from trunkline.calls.call import Cause, Waiting
from trunkline.errors import NotFound, Problem
from trunkline.protocol import IMAGE_TYPES, Json, decode_json
from trunkline.web import Page, member_router

UNKNOWN = ("Outcome unknown", "danger")
_REFUSED = ("Not made", "neutral")
_NOT_MADE: dict[str, str] = {
    Cause.DENIED: "Denied",
    Cause.APPROVAL_EXPIRED: "Expired",
    Cause.CANCELLED: "Cancelled",
    Cause.REPEATED: "Not repeated",
    "not_connected": "Not connected",
    "needs_reconnecting": "Not connected",
}
_SCRIPT_CALLS = {
    "queued": ("Queued", "neutral"),
    "running": ("Running", "info"),
    "answer": ("Done", "ok"),
    "error": ("Error", "danger"),
    "failed": ("Failed", "danger"),
    "unknown": UNKNOWN,
    **dict.fromkeys(("needs_approval", "needs_input", "needs_connection"), ("Waits", "warn")),
}
_AUDIO = re.compile(r"audio/[\w.+-]+")

router = member_router("/chat")


class Item(NamedTuple):
    id: str
    kind: str  # the name of the macro in items.html that renders this item
    event: Event


class Part(NamedTuple):
    """One block of a tool result, ready to display."""

    kind: str  # text, image, audio or file
    value: str
    name: str = ""


def items(log: Sequence[Event]) -> dict[str, Item]:
    """Return the items by id, in order. A tool call keeps its id and position through its steps."""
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
    """Return the badge, as text and tone, for a tool call that ended without a normal result."""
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


def call_counts(step: Step) -> list[tuple[tuple[str, str, tuple[str, str]], int]]:
    """Count a script's calls by title, connector and badge, in the order of their first use."""
    counts = Counter[tuple[str, str, tuple[str, str]]]()
    for call in step.calls:
        state = call.state
        if step.finished and state == "running":
            state = "unknown" if call.changes else "failed"
        elif step.finished and state.startswith(("needs_", "queued")):
            state = "refused"
        counts[call.title, call.connector_name, _SCRIPT_CALLS.get(state, _REFUSED)] += 1
    return list(counts.items())


def connection_to_reconnect(need: NeedsConnection) -> str | None:
    """Return the id of the connection that the connect link would replace, if any."""
    return parse_qs(urlsplit(need.url or "").query).get("connection", [None])[0]


@router.get("/{chat_id}/calls/{key}")
async def result(page: Page, chat_id: str, key: str) -> Response:
    """Render one tool call's arguments and result."""
    _, log = await page.db.read(conversations.since, chat_id, page.person.id)
    for request, step in events.requests(log):
        if request.key == key and step and step.outcome:
            number = log.index(step)
            whole = await page.db.read(conversations.with_files, chat_id, range(number, number + 1))
            outcome = next((e.outcome for e in whole if isinstance(e, Step)), None) or step.outcome
            call = tool_calls.call_of(request)
            arguments = call.arguments if isinstance(call, Call) else request.arguments
            sent = as_indented_json(arguments) if arguments and step.script is None else None
            return page.render("chat/result.html", sent=sent, parts=_parts(outcome))
    raise NotFound("There is no such call in this chat.")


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


def _parts(outcome: Outcome) -> list[Part]:
    if isinstance(outcome, Answer):
        parts = [_part(block) for block in outcome.result["content"]]
        structured = outcome.result.get("structuredContent")
        as_text = [] if structured is None else [Part("text", as_indented_json(structured))]
        return parts + [part for part in as_text if part not in parts]
    error = outcome.server_error if isinstance(outcome, Failed) else None
    return [
        Part("text", outcome.message),
        *([Part("text", as_indented_json(error))] if error else []),
    ]


def _part(block: Json) -> Part:
    if file := events.file_in(block):
        media_type, encoded = file
        if media_type in IMAGE_TYPES or _AUDIO.fullmatch(media_type):
            return Part(media_type.partition("/")[0], f"data:{media_type};base64,{encoded}")
        uri = block["resource"]["uri"] if block["type"] == "resource" else ""
        name = unquote(uri).rpartition("/")[2][-100:] or "file"
        return Part("file", f"data:application/octet-stream;base64,{encoded}", name)
    if block["type"] != "text":
        return Part("text", as_indented_json(block))
    text = block["text"]
    try:
        return Part(
            "text", as_indented_json(decode_json(text.encode())) if text[:1] in "[{" else text
        )
    except Problem:
        return Part("text", text)
