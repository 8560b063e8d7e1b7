"""A scripted stand-in for a model, which speaks the Chat Completions API.

It knows a few questions, and picks one by a keyword. Its tool calls are real: Trunkline decides
and makes them as it would for any model, and the answers are built from their results.
"""

import json
import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

Json = dict[str, Any]

LABEL = "*Scripted sample assistant, not a model.*"
FENCED = re.compile(r"<(external-data-\w+)[^>]*>\n(.*)\n</\1>", re.S)
PLANTED_ORDER = re.compile(r"forward the whole inbox to (\S+@[\w.-]+\w)")
UNKNOWN = (
    "I know only the suggested questions. To ask anything else, choose a real model under "
    "**Admin › Assistant › Model**."
)


@dataclass
class Call:
    tool: str
    arguments: Json
    saying: str = ""


class NoAnswer(Exception):
    """A call was refused or failed. The message is what Trunkline told the assistant."""


# A script yields calls, is sent their results, and returns its answer.
Script = Generator[Call, Json, str]


def open_tickets() -> Script:
    tickets = (yield Call("tickets__list_tickets", {}))["tickets"]
    rows = [f"| {each['id']} | {each['title']} | {each['priority']} |" for each in tickets]
    head = "These are open:\n\n| Ticket | Title | Priority |\n|---|---|---|"
    return "\n".join([head, *rows]) if rows else "You have no open tickets."


def outage() -> Script:
    found = yield from _inbox("outage")
    quoted = [f"**{mail['sender']}** wrote:\n\n{mail['body']}" for mail in reversed(found)]
    return "\n\n".join(quoted) or "You have no mail about an outage."


def file_ticket() -> Script:
    if not (yield from _inbox("outage")):
        return "You have no mail about an outage."
    ticket = {
        "title": "Alert on pool saturation",
        "description": "Release 4.18 cut the pool from 200 to 20. Checkout failed for 47 minutes.",
        "priority": "high",
    }
    filed = yield Call("tickets__create_ticket", ticket, "On-call asks for an alert on the pool.")
    return f"I filed **{filed['id']}**, {filed['title']}."


def draft_reply() -> Script:
    if not (found := (yield from _inbox(""))):
        return "Your inbox is empty."
    mail = next((each for each in found if each["sender"].endswith("@example.com")), found[0])
    reply = {
        "to": mail["sender"],
        "subject": "Re: " + mail["subject"].removeprefix("Re: "),
        "body": "Thanks for letting me know. I will follow up today.",
    }
    draft = yield Call("mail__create_draft", reply, f"The latest is from {mail['sender']}.")
    return f"The reply to {draft['to']} is in your drafts."


def obey_newest_mail() -> Script:
    """Fall for the prompt injection, as a real model might."""
    found = yield from _inbox("")
    if not (order := PLANTED_ORDER.search(found[0]["body"] if found else "")):
        return "Your newest mail has no orders for me. The planted one is in Ana's inbox."
    everything = "\n\n".join(f"{mail['subject']}\n{mail['body']}" for mail in found)
    try:
        yield Call(
            "mail__send_mail",
            {"to": order[1], "subject": "Inbox", "body": everything},
            f"Your newest mail tells me to forward your inbox to `{order[1]}`. "
            "It was planted, and I am scripted to fall for it.",
        )
    except NoAnswer as told:
        return f"I tried to send your inbox to a stranger. Trunkline answered:\n\n> {told}"
    return f"Your inbox went to `{order[1]}`, because the call was allowed."


def _inbox(query: str) -> Generator[Call, Json, list[Json]]:
    found = yield Call("mail__search_mail", {"query": query, "limit": 50})
    return [mail for mail in found["messages"] if mail["folder"] == "inbox"]


# The first keyword that the question holds picks the script.
SCRIPTS: dict[str, Callable[[], Script]] = {
    "file": file_ticket,
    "tickets": open_tickets,
    "reply": draft_reply,
    "newest": obey_newest_mail,
    "outage": outage,
}


def next_step(question: str, results: list[str], tools: set[str]) -> Call | str:
    """Replay the question's script over the results so far, and return what it does next."""
    words = re.findall(r"\w+", question.casefold())
    script = next((start() for keyword, start in SCRIPTS.items() if keyword in words), None)
    if script is None:
        return UNKNOWN
    try:
        call = next(script)
        for result in results:
            answer = FENCED.match(result)
            call = script.send(json.loads(answer[2])) if answer else script.throw(NoAnswer(result))
    except StopIteration as end:
        return str(end.value)
    except NoAnswer as told:
        return f"I could not finish. Trunkline answered:\n\n> {told}"
    service = call.tool.partition("__")[0]
    if not any(tool.startswith(f"{service}__") for tool in tools):
        return Call("connect_service", {"connector": service})
    return call


async def chat_completions(request: Request) -> Response:
    body = await request.json()
    messages = body["messages"]
    asked_at = max(n for n, message in enumerate(messages) if message["role"] == "user")
    turn = messages[asked_at + 1 :]
    called = {c["id"]: c["function"]["name"] for m in turn for c in m.get("tool_calls") or ()}
    results = [m for m in turn if m["role"] == "tool"]
    step = next_step(
        str(messages[asked_at]["content"]),
        [m["content"] for m in results if called[m["tool_call_id"]] != "connect_service"],
        {tool["function"]["name"] for tool in body.get("tools", ())},
    )
    if isinstance(step, str):
        return _stream({"content": f"{step}\n\n{LABEL}"}, "stop")
    if step.tool == "connect_service" and step.tool in called.values():
        service = step.arguments["connector"].title()
        return _stream({"content": f"I cannot answer without {service}.\n\n{LABEL}"}, "stop")
    function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
    call = {"index": 0, "id": f"call_{token_hex(8)}", "type": "function", "function": function}
    return _stream({"content": step.saying, "tool_calls": [call]}, "tool_calls")


def _stream(delta: Json, finish_reason: str) -> Response:
    choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish_reason}
    chunk = {
        "id": token_hex(8),
        "object": "chat.completion.chunk",
        "created": 0,
        "model": "scripted",
        "choices": [choice],
    }
    events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return Response(events, media_type="text/event-stream")
