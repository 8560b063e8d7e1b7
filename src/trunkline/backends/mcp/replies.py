"""Read what an MCP server sends back: messages, event streams and HTTP refusals.

Each becomes a result, or an error that says whether the request may have run.
"""

import asyncio
import json
import re
from codecs import BOM_UTF8
from collections.abc import AsyncIterator
from contextlib import suppress
from math import inf
from typing import Any
from urllib.parse import urlsplit

from trunkline import protocol
from trunkline.backends import errors
from trunkline.backends.interface import IDENTITY_HEADER, ServerDescription, Target
from trunkline.egress import MAX_ANSWER_BYTES, Response, origin, resolve_link, retry_after
from trunkline.errors import Problem
from trunkline.fairness import FREE_ANSWER
from trunkline.protocol import (
    Json,
    SseEvent,
    SseParser,
    decode_in_turns,
    decode_json,
    encode_json,
    of_type,
)
from trunkline.protocol.large_json import PastLimit

_ERROR_BODY_BYTES = 256 * 1024
_ABOUT_SESSION = re.compile(
    r"session.?id|(unknown|invalid|expired|no valid) session|not initiali[sz]ed"
    r"|session (not found|(has )?expired|(has been )?terminated)",
    re.IGNORECASE,
)
# Matches a transport's complete "no session" message. Use `fullmatch`, so that a tool's longer
# error about some unrelated session does not count.
_NO_SESSION = re.compile(
    r"(bad request: |unauthorized: )?((no valid|unknown|invalid( or missing)?) session( id)?"
    r"( provided)?|session not found|server not initiali[sz]ed)\.?",
    re.IGNORECASE,
)
_ABOUT_DIALECT = re.compile(r"protocol.?version|_meta", re.IGNORECASE)

_OF_ANOTHER_DIALECT = (400, 404, 405, 406, 415)
# Advice for the HTTP statuses which show that the request did not run. Other statuses, such as 408,
# 424 or 499, can come from a proxy whose server failed in mid-call.
_ADVICE = {
    status: advice
    for statuses, advice in {
        _OF_ANOTHER_DIALECT: "Check the address: an MCP server's often ends in /mcp or /sse.",
        (402,): "Check the account's plan and billing at the provider.",
        (410,): "The provider has retired this address. Enter its new one.",
        (413, 414, 431): "The request is too large for it. Send less.",
        (421,): "It does not answer to this host name. Add the name to its allowed hosts.",
        (422, 426, 451): "Check that the address is that of an MCP server.",
    }.items()
    for status in statuses
}


def description_from(dialect: str, result: Json, server_info: Any) -> ServerDescription:
    info = of_type(dict, server_info)
    return ServerDescription(
        dialect,
        name=of_type(str, info.get("name")),
        title=of_type(str, info.get("title")),
        instructions=of_type(str, result.get("instructions")),
        capabilities=of_type(dict, result.get("capabilities")),
        icons=[icon for icon in of_type(list, info.get("icons")) if isinstance(icon, dict)],
    )


async def messages_in(data: bytes) -> list[Json]:
    try:
        needs_repair = False
        try:
            value = await decode_in_turns(data)
            if protocol.LONG_TEXT < len(data) <= FREE_ANSWER:
                protocol.keep_encoded_text(value, data)
                # Yield, so that long responses that arrived together are parsed back to back.
                # Parsing evicts the interpreter from the CPU caches, so interleaving it with other
                # work costs 6% of throughput.
                await asyncio.sleep(0)
        except PastLimit:
            raise
        except Problem:
            # Repair outside this block, once the traceback has released the partly parsed value.
            needs_repair = True
        if needs_repair:
            value = await decode_in_turns(data, _repaired)
    except PastLimit as limit:
        raise errors.TooLarge(f"{limit.message} Ask the server for less.") from None
    except Problem:
        raise errors.Nonsense("sent something that is not JSON") from None
    if isinstance(value, dict):
        return [value]
    if isinstance(value, list) and all(isinstance(message, dict) for message in value):
        return value  # A batch, as 2025-03-26 allows.
    raise errors.Nonsense("sent JSON that is not an MCP message")


def _repaired(data: bytes) -> bytes:
    """Rewrite nearly valid JSON: a byte-order mark, NaN, raw control characters or stray bytes."""
    text = data.decode("utf-8-sig", "replace")
    try:
        return json.dumps(json.loads(text, strict=False, parse_constant=lambda _: None)).encode()
    except (ValueError, RecursionError):
        return data


def number_in(echoed: Any) -> int:
    """Return the request id or progress token that a server echoes, perhaps as text, or else 0."""
    if isinstance(echoed, str) and re.fullmatch("[0-9]{1,18}", echoed):
        return int(echoed)
    return echoed if isinstance(echoed, int) else 0


def answers(message: Json, request_id: int) -> bool:
    """Tell whether a message answers this request. An error without an id counts."""
    if "method" in message:
        return False
    found = message.get("id")
    return found == request_id or (
        "error" in message if found is None else found == str(request_id)
    )


def without_identity(message: Json, target: Target) -> Json:
    """Redact any identity token that a message quotes, since it lets a caller bypass Trunkline.

    Tokens are found by their JOSE header, so an earlier one or another person's is hidden too.
    """
    token = target.headers.get(IDENTITY_HEADER)
    if token is None:
        return message
    header, text = token.partition(".")[0].encode(), encode_json(message)
    if header not in text:
        return message
    hidden: Json = decode_json(re.sub(header + rb"(\.[\w-]+){2}", b"[hidden]", text))
    return hidden


def result_of(message: Json, target: Target) -> Json:
    message = without_identity(message, target)
    result = message.get("result")
    if isinstance(result, dict) and not message.get("error"):
        return _redacted(errors.secrets_of(target), result) if result.get("isError") else result
    raise rpc_error(message, target) or errors.Nonsense("sent neither a result nor an error")


def rpc_error(message: Json, target: Target) -> errors.ServerRefused | None:
    error = message.get("error")
    if not isinstance(error, dict) or not isinstance(code := error.get("code"), int):
        return None
    secrets = errors.secrets_of(target)
    detail = _redacted(secrets, of_type(str, error.get("message")))
    return errors.ServerRefused(code, detail, _redacted(secrets, error.get("data")))


def _redacted(secrets: list[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _redacted(secrets, inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [_redacted(secrets, inner) for inner in value]
    return errors.redact(value, secrets) if isinstance(value, str) else value


def is_event_stream(response: Response) -> bool:
    return response.headers.get("Content-Type", "").lower().startswith("text/event-stream")


async def stream_events(response: Response) -> AsyncIterator[SseEvent]:
    """Yield the events of a stream that outlives calls. The size limit is for each event."""
    parser = SseParser()
    while chunk := await response.read_chunk(inf):
        events = parser.feed(chunk)
        if max(parser.pending, 0, *(len(event.data) for event in events)) > MAX_ANSWER_BYTES:
            raise errors.TooLarge(
                f"The server's answer is over {MAX_ANSWER_BYTES >> 20} MB. Ask for less."
            )
        for event in events:
            yield event


async def messages_of(event: SseEvent) -> list[Json]:
    """Return an event's JSON-RPC messages, skipping plain-text greetings and keep-alives."""
    is_json = event.data.lstrip().startswith((b"{", b"[", BOM_UTF8))
    return await messages_in(event.data) if event.type == b"message" and is_json else []


async def refusal(response: Response, target: Target, *, in_session: bool) -> errors.UpstreamError:
    """Return the error that an HTTP status of 300 or more amounts to."""
    status = response.status
    if status < 400:
        return errors.Redirected(status, _advice_on_redirect(response, target.url))
    error = _refusal_by_headers(response)
    # Without a challenge, a 401 or 403 may be about the session and not the credential.
    doubtful = in_session and status in (401, 403) and "WWW-Authenticate" not in response.headers
    if error and not doubtful:
        return error
    body, message = b"", {}
    with suppress(Problem):
        body = await response.read(_ERROR_BODY_BYTES)
        message = of_type(dict, decode_json(body.removeprefix(BOM_UTF8)))
    refused = rpc_error(message, target)
    text = refused.detail if refused else body.decode(errors="replace")
    if error:
        return errors.SessionLost(status) if _ABOUT_SESSION.search(text) else error
    if in_session and status == 400 and _NO_SESSION.fullmatch(text):
        return errors.SessionLost(status)
    # An error that carries the request's id comes from the handler, which may have begun its work.
    handled = refused is not None and bool(number_in(message.get("id")))
    if status >= 500:
        failure = refused if refused and handled else errors.ServerFailed(status)
        failure.may_have_run = True
        return failure
    if refused and handled and refused.may_have_run and status != 404:
        return refused
    if in_session and (
        (status == 404 and not handled) or (status in (400, 404) and _ABOUT_SESSION.search(text))
    ):
        return errors.SessionLost(status)
    if refused and (handled or refused.code == protocol.UNSUPPORTED_VERSION):
        return refused
    if status not in _ADVICE:
        return errors.ServerFailed(status)
    kind = errors.Misunderstood if status in _OF_ANOTHER_DIALECT else errors.Rejected
    return kind(f"The server turned the request away (HTTP {status}). {_ADVICE[status]}", status)


def _refusal_by_headers(response: Response) -> errors.UpstreamError | None:
    status, headers = response.status, response.headers
    if status == 401 or (status in (400, 403) and "invalid_token" in errors.challenge_of(response)):
        return errors.Unauthorized()
    if status == 403:
        return errors.scope_demand(response) or errors.Denied()
    if status == 407:
        return errors.Rejected("The proxy did not accept its user name and password.", status)
    if status == 429:
        return errors.RateLimited(retry_after(headers))
    return None


def _advice_on_redirect(response: Response, url: str) -> str:
    """Say how to fix the address. Name an origin at most, since a path may hold a key."""
    with suppress(Problem):
        moved = resolve_link(response.url, response.headers.get("Location", ""))
        # A server behind a TLS proxy often names itself with http:// in such a redirect.
        # It may give its inner port too.
        old, new = (f"{part.hostname}{part.path}" for part in map(urlsplit, (url, moved)))
        if new == old + "/":
            return "Add a / to the end of the address's path."
        if old == new + "/":
            return "Take the / off the end of the address's path."
        if origin(moved) != origin(url):
            return (
                f"It leads to {origin(moved)}, where credentials do not follow. "
                "If it has moved, enter its new address."
            )
    return "If it has moved, enter its new address."


def suggests_another_dialect(error: errors.UpstreamError) -> bool:
    if isinstance(error, errors.ServerRefused):
        return error.code == protocol.UNSUPPORTED_VERSION or (
            not error.may_have_run and bool(_ABOUT_DIALECT.search(error.detail))
        )
    return isinstance(error, errors.Misunderstood)
