"""A ticket service and a mail service like the demo's, with a company's worth of made-up records.

Their lists come in pages with a cursor, as real services' do. A change is noted and not applied, so
that every solution starts from the same records.
"""

from collections.abc import Callable
from datetime import date, timedelta
from inspect import getdoc, signature
from random import Random
from typing import Annotated, Any, Literal, get_type_hints

import msgspec
import uvloop
from msgspec import Meta, Struct, json

from bench.server import Server, main

Json = dict[str, Any]
PAGE = 100
Limit = Annotated[int, Meta(ge=1, le=PAGE, description="How many to return.")]
Cursor = Annotated[str, Meta(description="The `next` of the page before.")]

_TODAY = date(2026, 6, 30)
_OWNERS = ("ana", "ben", "chen", "dara", "eli", "fay", "gus", "hana", "ivo", "june")
_THINGS = ("Printer", "VPN", "Payroll export", "Login page", "Nightly backup", "Sales report")
_FAULTS = ("is slow", "fails", "shows old data", "times out", "needs an upgrade")
_PLACES = ("Lisbon", "Osaka", "Denver", "Nairobi", "Oslo", "Lima", "Pune")
_LABELS = ("billing", "hardware", "network", "access", "data", "security", "mobile", "vendor")
_SENTENCES = (
    "It began after the last update.",
    "Three people have reported it so far.",
    "Restarting helps for about an hour.",
    "Please let me know when somebody has had a look.",
    "We need it for the review on Thursday.",
    "The log shows nothing unusual.",
)


class Ticket(Struct):
    id: str
    title: str
    description: str
    owner: str
    priority: Literal["low", "normal", "high", "urgent"]
    status: Literal["open", "closed"]
    labels: list[str]
    opened: str
    updated: str


class Heading(Struct):
    id: str
    date: str
    sender: str
    subject: str
    unread: bool


class Message(Heading):
    body: str


class Tickets(Struct):
    tickets: list[Ticket]
    next: str | None


class Headings(Struct):
    messages: list[Heading]
    next: str | None


def _day(days_ago: int) -> str:
    return str(_TODAY - timedelta(days_ago))


def _ticket(number: int) -> Ticket:
    """Two in five are open, and 30 of those have not been touched for over 90 days."""
    random, is_open = Random(number), number % 5 < 2
    is_stale = number % 50 == 0 and number < 1500
    idle = random.randint(100, 200) if is_stale else random.randint(0, 80 if is_open else 200)
    return Ticket(
        f"T-{1000 + number}",
        f"{random.choice(_THINGS)} {random.choice(_FAULTS)} in {random.choice(_PLACES)}",
        " ".join(random.sample(_SENTENCES, 2)),
        random.choice(_OWNERS),
        random.choice(("low", "normal", "normal", "high", "urgent")),
        "open" if is_open else "closed",
        random.sample(_LABELS, 2),
        _day(idle + random.randint(0, 40)),
        _day(idle),
    )


def _message(number: int) -> Message:
    """One in twenty is an invoice, and the others are about a ticket."""
    random = Random(-1 - number)
    about = _ticket(random.randrange(2000))
    sender, subject = f"{random.choice(_OWNERS)}@example.com", f"Re: {about.id} {about.title}"
    body = " ".join(random.choices(_SENTENCES, k=12))
    if number % 20 == 19:
        sender, subject = "billing@hosting.example", f"Invoice {20000 + number}"
        body = f"The amount due is ${random.randint(100, 9000)}. {body}"
    return Message(f"m{number}", _day(number // 10), sender, subject, random.random() < 0.05, body)


TICKETS, MESSAGES = list(map(_ticket, range(2000))), list(map(_message, range(1000)))
_changes: list[Json] = []


def _page(records: list[Any], limit: int, cursor: str) -> tuple[list[Any], str | None]:
    start = int(cursor.removeprefix("after-") or 0)
    end = start + limit
    return records[start:end], f"after-{end}" if end < len(records) else None


def list_tickets(
    status: Literal["open", "closed", "all"] = "all", limit: Limit = 20, cursor: Cursor = ""
) -> Tickets:
    """List the company's tickets, a page at a time."""
    return Tickets(*_page([t for t in TICKETS if status in ("all", t.status)], limit, cursor))


def get_ticket(id: str) -> Ticket:
    """Get one ticket by its id, such as T-1001."""
    return next(ticket for ticket in TICKETS if ticket.id == id)


def close_ticket(id: str) -> Ticket:
    """Close a ticket."""
    _changes.append({"closed": id})
    return msgspec.structs.replace(get_ticket(id), status="closed")


def add_comment(id: str, text: str) -> Ticket:
    """Add a comment to a ticket."""
    _changes.append({"commented": id, "text": text})
    return get_ticket(id)


def search_mail(query: str = "", limit: Limit = 20, cursor: Cursor = "") -> Headings:
    """Search your email by sender and subject, newest first. An empty query lists all of it."""
    found = [m for m in MESSAGES if query.lower() in f"{m.sender} {m.subject}".lower()]
    page, following = _page(found, limit, cursor)
    return Headings(msgspec.convert(msgspec.to_builtins(page), list[Heading]), following)


def read_mail(id: str) -> Message:
    """Read one email message, with its body."""
    return next(message for message in MESSAGES if message.id == id)


SERVICES: dict[str, list[Callable[..., Struct]]] = {
    "tickets": [list_tickets, get_ticket, close_ticket, add_comment],
    "mail": [search_mail, read_mail],
}
CHANGES = ("close_ticket", "add_comment")


def _definition(tool: Callable[..., Struct]) -> Json:
    types = get_type_hints(tool, include_extras=True)
    result = json.schema(types.pop("return"))
    required = [p.name for p in signature(tool).parameters.values() if p.default is p.empty]
    properties = {name: json.schema(kind) for name, kind in types.items()}
    return {
        "name": tool.__name__,
        "description": getdoc(tool),
        "inputSchema": {"type": "object", "properties": properties, "required": required},
        "outputSchema": result | {"type": "object"},
        "annotations": {
            "readOnlyHint": tool.__name__ not in CHANGES,
            "destructiveHint": False,
            "openWorldHint": False,
        },
    }


class Services(Server):
    """`/changes` gives the changes since it was last asked."""

    def __init__(self, bearer: str, revision: str, streamed: bool) -> None:
        super().__init__(bearer, revision, streamed)
        self.tools = {tool.__name__: tool for tools in SERVICES.values() for tool in tools}
        for name, tools in SERVICES.items():
            for method, result in self._fixed_results(list(map(_definition, tools))).items():
                self.results[f"/{name}/mcp".encode(), method] = json.encode(result)

    def respond(self, verb: bytes, path: bytes, authorization: bytes, body: bytes) -> bytes:
        if path != b"/changes":
            return super().respond(verb, path, authorization, body)
        made = json.encode(_changes)
        _changes.clear()
        return self._http(200, made)

    def _call(self, params: Json) -> bytes:
        result = self.tools[params["name"]](**params.get("arguments", {}))
        content = [{"type": "text", "text": json.encode(result).decode()}]
        return json.encode({"content": content, "structuredContent": result})


if __name__ == "__main__":
    uvloop.run(main(Services))
