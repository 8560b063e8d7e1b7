"""`POST /events/<secret>`, as a plain ASGI app. Nothing here logs, because the path is a secret."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from trunkline.automations.events import content, inboxes, signatures
from trunkline.automations.events.inboxes import Inbox
from trunkline.automations.events.intake import Intake, Post, Receipt
from trunkline.automations.events.records import Event
from trunkline.calls.limits import RateLimit
from trunkline.connectors import registry as connectors
from trunkline.core import Core
from trunkline.errors import NotFound, Problem, Unavailable
from trunkline.identity import accounts
from trunkline.protocol.bodies import BodyCutShort, BodyTooLarge, lingering, read_body
from trunkline.store import new_id
from trunkline.vault import digest

LARGEST_BODY = 1024 * 1024
NO_SUCH_URL = "There is no such event URL. It may have been replaced."
REPLAYED = (
    "This signed post has come before, under another delivery id, and was not stored again. If it "
    "is a new event, put an id or a time in its body."
)


class EventDoor:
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
        except signatures.BadSignature as problem:
            response = _refusal(401, problem.message)
        except BodyTooLarge as problem:
            response = _refusal(413, problem.message, {"Connection": "close"})
            send = lingering(receive, send)
        except Unavailable as problem:
            response = _refusal(503, problem.message, {"Retry-After": "60"})
        except Problem as problem:
            response = _refusal(400, problem.message)
        await response(scope, receive, send)

    async def _accept(self, request: Request) -> Response:
        secret = request.scope["path"].removeprefix(f"/{inboxes.DOOR}/").removesuffix("/")
        inbox = await self._inbox(secret)
        if request.method != "POST":
            return _refusal(405, "Send events with POST.", {"Allow": "POST"})
        if wait := self._rate.wait(inbox.id, inbox.per_minute, self._core.clock.now()):
            message = f"This URL takes {inbox.per_minute:,} events a minute."
            return _refusal(429, message, {"Retry-After": str(wait)})
        headers = dict(request.headers.items())
        body = await read_body(request.scope, request.receive, LARGEST_BODY)
        signed = inbox.signature and signatures.verify(inbox.signature, headers, body)
        delivery_id = content.delivery_id(headers) or signed
        event = Event(
            id=digest(f"{inbox.id}/{delivery_id}")[:32] if delivery_id else new_id(),
            inbox_id=inbox.id,
            connector_id=inbox.connector_id,
            person_id=inbox.person_id,
            received_at=self._core.clock.now(),
            size=len(body),
            content=await content.read(headers, body),
            signed_digest=None if signed is None else digest(f"{inbox.id}/{signed}"),
        )
        receipt = await self._intake.submit(Post(inbox.digest, event))
        if receipt is Receipt.URL_GONE:
            raise NotFound(NO_SUCH_URL)
        if receipt is Receipt.REPLAYED:
            return _refusal(409, REPLAYED)
        return JSONResponse({"id": event.id}, 202)

    async def _inbox(self, secret: str) -> Inbox:
        settings, cache = await self._core.settings(), self._core.cache
        inbox = (await inboxes.cached(cache)).get(digest(secret))
        connector = (await connectors.cached(cache)).get(inbox.connector_id) if inbox else None
        if inbox is None or connector is None:
            raise NotFound(NO_SUCH_URL)
        owner = await accounts.cached(cache, inbox.person_id) if inbox.person_id else None
        if owner and not connector.granted_to(owner):
            raise NotFound(NO_SUCH_URL)
        if not (settings.connectors_enabled and connector.enabled):
            # Not acknowledged, so a sender that retries loses nothing.
            raise Unavailable("This connector is switched off. Send the event again later.")
        return inbox


def _refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status, headers)
