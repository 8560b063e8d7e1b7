"""Twelve jobs, each with a direct and a scripted solution, and the answer that both must reach.

A direct solution makes the fewest turns that the services allow. Its Python stands for what a model
would work out from the results, at no cost in tokens.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date
from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec

from bench.scripts import services
from bench.scripts.conversation import Conversation
from bench.scripts.services import Json

TICKETS: list[Json] = msgspec.to_builtins(services.TICKETS)
MESSAGES: list[Json] = msgspec.to_builtins(services.MESSAGES)
OPEN = [ticket for ticket in TICKETS if ticket["status"] == "open"]
CLOSED = [ticket for ticket in TICKETS if ticket["status"] == "closed"]
INVOICES = [message for message in MESSAGES if message["subject"].startswith("Invoice")]
COMMENT = {"id": "T-1200", "text": "A technician comes on Monday."}

_PAGES = """\
async def pages(name, key, **arguments):
    records, cursor = [], ""
    while cursor is not None:
        page = await call(name, {**arguments, "limit": 100, "cursor": cursor})
        records += page[key]
        cursor = page["next"]
    return records
"""


class Job(NamedTuple):
    request: str
    queries: Sequence[str]
    direct: Callable[[Conversation], Any]
    script: str
    answer: Any
    changes: Sequence[Json] = ()


def _tickets(model: Conversation, status: str = "all") -> list[Json]:
    return model.pages("tickets__list_tickets", "tickets", status=status)


def _mail(model: Conversation, query: str = "") -> list[Json]:
    return model.pages("mail__search_mail", "messages", query=query)


def _count(records: list[Json], field: str) -> Json:
    return dict(Counter(record[field] for record in records))


def _labels(tickets: list[Json]) -> Json:
    return dict(Counter(label for ticket in tickets for label in ticket["labels"]))


def _days_to_close(tickets: list[Json]) -> Json:
    days: Counter[str] = Counter()
    for each in tickets:
        took = date.fromisoformat(each["updated"]) - date.fromisoformat(each["opened"])
        days[each["priority"]] += took.days
    return {key: round(days[key] / count, 1) for key, count in _count(tickets, "priority").items()}


def _months(tickets: list[Json]) -> Json:
    return dict(Counter(ticket["opened"][:7] for ticket in tickets))


def _awaited(tickets: list[Json], messages: list[Json]) -> list[str]:
    named = {message["subject"].split()[1] for message in messages if message["unread"]}
    return [ticket["id"] for ticket in tickets if ticket["id"] in named]


def _join(model: Conversation) -> list[str]:
    start = len(model.added)
    tickets = _tickets(model, "open")
    middle = len(model.added)
    messages = _mail(model)
    # A model can page through both lists in the same turns.
    both = zip_longest(model.added[start:middle], model.added[middle:], fillvalue="")
    model.added[start:] = map("".join, both)
    return _awaited(tickets, messages)


def _stale(tickets: list[Json]) -> list[str]:
    return [ticket["id"] for ticket in tickets if ticket["updated"] < "2026-04-01"]


def _close_stale(model: Conversation) -> Json:
    stale = [{"id": each} for each in _stale(_tickets(model, "open"))]
    return {"closed": len(model.calls("tickets__close_ticket", stale))}


def _total(invoices: list[Json]) -> int:
    return sum(int(each["body"].split("$")[1].split(".")[0]) for each in invoices)


def _add_invoices(model: Conversation) -> int:
    found = [{"id": each["id"]} for each in _mail(model, "invoice")]
    return _total(model.calls("mail__read_mail", found))


def _newest(model: Conversation, query: str) -> Any:
    return model.call("mail__search_mail", query=query, limit=1)["messages"][0]


def _owner_of_newest(model: Conversation) -> list[str]:
    about = _newest(model, "Re:")["subject"].split()[1]
    return [model.call("tickets__get_ticket", id=about)["owner"]]


LARGE = [
    Job(
        "Count the 2,000 tickets by owner",
        ["list tickets"],
        lambda model: _count(_tickets(model), "owner"),
        _PAGES
        + """from collections import Counter
dict(Counter([t["owner"] for t in await pages("tickets__list_tickets", "tickets")]))""",
        _count(TICKETS, "owner"),
    ),
    Job(
        "Count the tickets opened in each month",
        ["list tickets"],
        lambda model: _months(_tickets(model)),
        _PAGES
        + """from collections import Counter
dict(Counter([t["opened"][:7] for t in await pages("tickets__list_tickets", "tickets")]))""",
        _months(TICKETS),
    ),
    Job(
        "Count the labels of the 800 open tickets",
        ["list tickets"],
        lambda model: _labels(_tickets(model, "open")),
        _PAGES
        + """from collections import Counter
tickets = await pages("tickets__list_tickets", "tickets", status="open")
dict(Counter([label for t in tickets for label in t["labels"]]))""",
        _labels(OPEN),
    ),
    Job(
        "Average the days to close 1,200 tickets, by priority",
        ["list tickets"],
        lambda model: _days_to_close(_tickets(model, "closed")),
        _PAGES
        + """from datetime import date
days = {}
for t in await pages("tickets__list_tickets", "tickets", status="closed"):
    took = date.fromisoformat(t["updated"]) - date.fromisoformat(t["opened"])
    days.setdefault(t["priority"], []).append(took.days)
{priority: round(sum(d) / len(d), 1) for priority, d in days.items()}""",
        _days_to_close(CLOSED),
    ),
    Job(
        "Count 1,000 messages by sender",
        ["search mail"],
        lambda model: _count(_mail(model), "sender"),
        _PAGES
        + """from collections import Counter
dict(Counter([m["sender"] for m in await pages("mail__search_mail", "messages")]))""",
        _count(MESSAGES, "sender"),
    ),
    Job(
        "Find the open tickets that unread mail is about",
        ["list tickets", "search mail"],
        _join,
        _PAGES
        + """mail = await pages("mail__search_mail", "messages")
named = {m["subject"].split()[1] for m in mail if m["unread"]}
tickets = await pages("tickets__list_tickets", "tickets", status="open")
[t["id"] for t in tickets if t["id"] in named]""",
        _awaited(OPEN, MESSAGES),
    ),
    Job(
        "Close the 30 tickets untouched since March",
        ["list tickets", "close ticket"],
        _close_stale,
        _PAGES
        + """tickets = await pages("tickets__list_tickets", "tickets", status="open")
stale = [t["id"] for t in tickets if t["updated"] < "2026-04-01"]
await asyncio.gather(*[call("tickets__close_ticket", {"id": each}) for each in stale])
{"closed": len(stale)}""",
        {"closed": 30},
        [{"closed": each} for each in _stale(OPEN)],
    ),
    Job(
        "Add up the 50 invoices in my mail",
        ["search mail", "read message"],
        _add_invoices,
        """found = await call("mail__search_mail", {"query": "invoice", "limit": 100})
reads = [call("mail__read_mail", {"id": m["id"]}) for m in found["messages"]]
sum([int(m["body"].split("$")[1].split(".")[0]) for m in await asyncio.gather(*reads)])""",
        _total(INVOICES),
    ),
]

SMALL = [
    Job(
        "Show ticket T-1200",
        ["get ticket"],
        lambda model: model.call("tickets__get_ticket", id="T-1200"),
        'await call("tickets__get_ticket", {"id": "T-1200"})',
        TICKETS[200],
    ),
    Job(
        "Comment on a ticket",
        ["add comment"],
        lambda model: model.call("tickets__add_comment", **COMMENT),
        f'await call("tickets__add_comment", {COMMENT})',
        TICKETS[200],
        [{"commented": COMMENT["id"], "text": COMMENT["text"]}],
    ),
    Job(
        "Read the latest invoice",
        ["search mail", "read message"],
        lambda model: model.call("mail__read_mail", id=_newest(model, "invoice")["id"]),
        """found = await call("mail__search_mail", {"query": "invoice", "limit": 1})
await call("mail__read_mail", {"id": found["messages"][0]["id"]})""",
        INVOICES[0],
    ),
    Job(
        "Say who owns the ticket in the latest reply",
        ["search mail", "get ticket"],
        _owner_of_newest,
        """found = await call("mail__search_mail", {"query": "Re:", "limit": 1})
about = found["messages"][0]["subject"].split()[1]
[(await call("tickets__get_ticket", {"id": about}))["owner"]]""",
        [ticket["owner"] for ticket in TICKETS if ticket["id"] in MESSAGES[0]["subject"]],
    ),
]
