"""Receive an event at `POST /events/<secret>`: check it, parse its body and commit it.

Events are committed in groups, together with the runs and deliveries that they trigger. Nothing
here logs, because the path is a secret.
"""

import codecs
import contextlib
from collections.abc import AsyncGenerator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import parse_qsl

import msgspec
from python_multipart.multipart import parse_options_header
from sqlalchemy import select
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from trunkline.automations import events, runs, senders, topics
from trunkline.automations.events import Content, Event, Inbox
from trunkline.automations.tables import inbox_rows
from trunkline.calls.limits import RateLimit
from trunkline.connectors import connectors
from trunkline.core import Core
from trunkline.errors import NotFound, Problem, Unavailable
from trunkline.identity import accounts
from trunkline.protocol import decode_json
from trunkline.protocol.bodies import BodyCutShort, BodyTooLarge, lingering, read_body
from trunkline.store import Grouped, Tx, new_id
from trunkline.vault import digest

LARGEST_BODY = 1024 * 1024
NO_SUCH_URL = "There is no such event URL. It may have been replaced."
REPLAYED = (
    "This signed post has come before, under another delivery id, and was not stored again. If it "
    "is a new event, put an id or a time in its body."
)


KIND_HEADERS = (
    "x-github-event",
    "x-gitlab-event",
    "x-shopify-topic",
    "linear-event",
    "x-event-key",
    "x-event-type",
)


class Post(NamedTuple):
    digest: str  # of the secret in the URL that was posted to
    event: Event


class Receipt(Enum):
    STORED = auto()  # now, or at an earlier try under the same delivery id
    REPLAYED = auto()  # the same signed post arrived under another delivery id
    URL_GONE = auto()


Intake = Grouped[Post, Receipt]


class EventEndpoint:
    def __init__(self, core: Core, intake: Intake) -> None:
        self._core, self._intake = core, intake
        self._rate = RateLimit()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._accept(Request(scope, receive))
        except BodyCutShort:
            return
        except NotFound:
            response = _refusal(404, NO_SUCH_URL)
        except senders.BadSignature as problem:
            response = _refusal(401, problem.message)
        except BodyTooLarge as problem:
            response = _refusal(413, problem.message)
            send = lingering(receive, send)
        except Unavailable as problem:
            response = _refusal(503, problem.message, {"Retry-After": "60"})
        except Problem as problem:
            response = _refusal(400, problem.message)
        await response(scope, receive, send)

    async def _accept(self, request: Request) -> Response:
        secret = request.scope["path"].removeprefix(f"/{events.PATH}/").removesuffix("/")
        inbox = await self._inbox(secret)
        if request.method != "POST":
            return _refusal(405, "Send events with POST.", {"Allow": "POST"})
        now = self._core.clock.now()
        if wait := self._rate.wait(inbox.id, inbox.per_minute, now):
            message = f"This URL takes {inbox.per_minute:,} events a minute."
            return _refusal(429, message, {"Retry-After": str(wait)})
        headers = dict(request.headers.items())
        body = await read_body(request.scope, request.receive, LARGEST_BODY)
        signed = inbox.signature and senders.verify(inbox.signature, headers, body, now)
        if response := senders.challenge_response(request.query_params, headers, body):
            return response
        delivery_id = senders.delivery_id(headers, body) or signed
        event = Event(
            id=digest(f"{inbox.id}/{delivery_id}")[:32] if delivery_id else new_id(),
            inbox_id=inbox.id,
            connector_id=inbox.connector_id,
            person_id=inbox.person_id,
            received_at=self._core.clock.now(),
            size=len(body),
            content=await _read_content(headers, body),
            signed_digest=None if signed is None else digest(f"{inbox.id}/{signed}"),
        )
        receipt = await self._intake.submit(Post(inbox.digest, event))
        if receipt is Receipt.URL_GONE:
            raise NotFound(NO_SUCH_URL)
        if receipt is Receipt.REPLAYED:
            return _refusal(409, REPLAYED)
        return JSONResponse({"id": event.id})  # not 202, which Linear counts as a failure

    async def _inbox(self, secret: str) -> Inbox:
        settings, cache = await self._core.settings(), self._core.cache
        inbox = (await events.cached_inboxes(cache)).get(digest(secret))
        connector = (await connectors.cached(cache)).get(inbox.connector_id) if inbox else None
        if inbox is None or connector is None:
            raise NotFound(NO_SUCH_URL)
        owner = await accounts.cached(cache, inbox.person_id) if inbox.person_id else None
        if owner and not connector.granted_to(owner):
            raise NotFound(NO_SUCH_URL)
        if not (settings.connectors_enabled and connector.enabled):
            # Answer 503, so that a sender which retries does not lose the event.
            raise Unavailable("This connector is switched off. Send the event again later.")
        return inbox


def commit(tx: Tx, posts: Sequence[Post]) -> list[Receipt]:
    """Store the new events among these posts, and return what became of each post."""
    used = inbox_rows.c.digest.in_({post.digest for post in posts})
    live = set(tx.scalars(select(inbox_rows.c.digest).where(used)))
    posted = [post.event for post in posts if post.digest in live]
    if new := events.add(tx, posted):
        runs.trigger_on_events(tx, new)
        topics.events_received(tx, new)
    left_out = {event.id for event in posted} - {event.id for event in new}
    replayed = left_out - events.stored_ids(tx, left_out)

    def receipt(post: Post) -> Receipt:
        if post.digest not in live:
            return Receipt.URL_GONE
        return Receipt.REPLAYED if post.event.id in replayed else Receipt.STORED

    return [receipt(post) for post in posts]


def _refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status, headers)


async def _read_content(headers: Mapping[str, str], body: bytes) -> Content:
    """Parse a body as JSON, a form or text, according to its Content-Type."""
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise Problem("Send the body without compression.")
    media_type, options = parse_options_header(headers.get("content-type", "").lower())
    kind = next((headers[name] for name in KIND_HEADERS if headers.get(name)), None)
    if media_type == b"multipart/form-data":
        return Content("form", _as_json(await _parts(headers, body)), kind)
    charset = options.get(b"charset", b"utf-8").decode("latin-1")
    try:
        if codecs.lookup(charset).name in ("punycode", "idna"):  # slow, host-name codecs
            raise LookupError
        text = body.removeprefix(codecs.BOM_UTF8).decode(charset)
        text.encode()
    except (LookupError, ValueError):
        raise Problem(
            "The body is not text in the charset of its Content-Type, or UTF-8."
        ) from None
    if media_type.endswith((b"/json", b"+json")) and text:
        return Content("json", _valid_json(text), kind)
    if media_type != b"application/x-www-form-urlencoded":
        return Content("text", text, kind)
    with contextlib.suppress(Problem):  # `curl -d` labels even JSON as a form
        return Content("json", _valid_json(text), kind)
    fields = parse_qsl(text, keep_blank_values=True, encoding=charset)
    return Content("form", _as_json(fields), kind)


def _valid_json(text: str) -> str:
    try:
        decode_json(text.encode())
    except Problem:
        raise Problem("The body is not valid JSON, or is nested more than 128 deep.") from None
    return text


async def _parts(headers: Mapping[str, str], body: bytes) -> list[tuple[str, str]]:
    async def stream() -> AsyncGenerator[bytes]:
        yield body

    try:
        form = await MultiPartParser(Headers(headers), stream()).parse()
    except (MultiPartException, ValueError):
        raise Problem("The body is not a valid multipart form.") from None
    await form.close()
    return [
        (name, value if isinstance(value, str) else f"(a file: {value.filename})")
        for name, value in form.multi_items()
    ]


def _as_json(fields: list[tuple[str, str]]) -> str:
    values: dict[str, list[str]] = {}
    for name, value in fields:
        values.setdefault(name, []).append(value)
    flat = {name: given[0] if len(given) == 1 else given for name, given in values.items()}
    return msgspec.json.encode(flat).decode()
