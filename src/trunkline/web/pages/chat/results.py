"""What one tool call sent and got, fetched when the person opens it."""

import re
from typing import NamedTuple
from urllib.parse import unquote

import msgspec
from starlette.responses import Response

from trunkline.assistant import conversations, events, files, tool_calls
from trunkline.calls import Answer, Call, Failed, Outcome
from trunkline.errors import NotFound, Problem
from trunkline.protocol import Json, decode_json, encode_json
from trunkline.web import Page, member_router

router = member_router("/chat")

_AUDIO = re.compile(r"audio/[\w.+-]+")


class Part(NamedTuple):
    kind: str  # text, image, audio or file
    value: str
    name: str = ""


@router.get("/{chat_id}/calls/{key}")
async def result(page: Page, chat_id: str, key: str) -> Response:
    _, log = await page.db.read(conversations.since, chat_id, page.person.id)
    for request, step in events.requests(log):
        if request.key == key and step and step.outcome:
            call = tool_calls.call_of(request)
            arguments = call.arguments if isinstance(call, Call) else request.arguments
            sent = _indented(arguments) if arguments else None
            return page.render("chat/result.html", sent=sent, parts=_parts(step.outcome))
    raise NotFound("There is no such call in this chat.")


def _parts(outcome: Outcome) -> list[Part]:
    if isinstance(outcome, Answer):
        parts = [_part(block) for block in outcome.result["content"]]
        structured = outcome.result.get("structuredContent")
        as_text = [] if structured is None else [Part("text", _indented(structured))]
        return parts + [part for part in as_text if part not in parts]
    error = outcome.server_error if isinstance(outcome, Failed) else None
    return [Part("text", outcome.message), *([Part("text", _indented(error))] if error else [])]


def _part(block: Json) -> Part:
    if file := files.file_in(block):
        media_type, encoded = file
        if media_type in files.IMAGE_TYPES or _AUDIO.fullmatch(media_type):
            return Part(media_type.partition("/")[0], f"data:{media_type};base64,{encoded}")
        uri = block["resource"]["uri"] if block["type"] == "resource" else ""
        name = unquote(uri).rpartition("/")[2][-100:] or "file"
        return Part("file", f"data:application/octet-stream;base64,{encoded}", name)
    if block["type"] != "text":
        return Part("text", _indented(block))
    text = block["text"]
    try:
        return Part("text", _indented(decode_json(text.encode())) if text[:1] in "[{" else text)
    except Problem:
        return Part("text", text)


def _indented(value: object) -> str:
    return msgspec.json.format(encode_json(value), indent=2).decode()
