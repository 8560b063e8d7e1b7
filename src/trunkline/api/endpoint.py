"""Serve `/api` as an ASGI app: find the route, authenticate, parse the input, and respond."""

import logging
import re
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from trunkline.api import openapi, routes
from trunkline.api.authentication import (
    AsApp,
    AsAssistant,
    AsPerson,
    Audience,
    Requester,
    authenticate,
)
from trunkline.api.routing import Route
from trunkline.api.schemas import ApiError, JsonResponse, error_response, shown
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.fairness import FREE_REQUEST, Busy, Usage, current_usage, take_turn
from trunkline.features import Features
from trunkline.protocol import decode_in_turns
from trunkline.protocol.bodies import (
    PIECE,
    BodyCutShort,
    BodyTooLarge,
    is_small,
    lingering,
    make_room,
    paced,
    read_body,
)

log = logging.getLogger(__name__)

PAGES = ("/api", "/api/docs")
HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_NULL = re.compile(rb"(?<!\\)(?:\\\\)*+\\u0000")
_ERROR_PATH = re.compile(r"at `\$\.(.+)`$")
_ERROR_FIELD = re.compile(r"field `(.+?)`")


class Endpoint:
    def __init__(self, core: Core, features: Features, pages: ASGIApp) -> None:
        self._core, self._features, self._pages = core, features, pages

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in PAGES:
            return await self._pages(scope, receive, send)
        current_usage.set(usage := Usage(self._core.memory, ""))
        try:
            return await self._respond(scope, receive, send, usage)
        finally:
            usage.release()

    async def _respond(self, scope: Scope, receive: Receive, send: Send, usage: Usage) -> None:
        try:
            response = _success(await self._answer(scope, receive, usage))
        except Busy as problem:
            response = error_response(problem)
            send = send if usage.held or is_small(scope) else lingering(receive, send)
        except BodyTooLarge as problem:
            response = error_response(ApiError(413, problem.message))
            send = lingering(receive, send)
        except BodyCutShort as problem:
            response = error_response(ApiError(400, problem.message))
        except Problem as problem:
            response = error_response(problem)
        except Exception:
            log.exception("An API request failed")
            response = error_response(ApiError(500, "Trunkline had an error of its own."))
        response.raw_headers += HEADERS
        is_large = len(getattr(response, "body", b"")) > PIECE
        await response(scope, receive, paced(send) if is_large else send)

    async def _answer(self, scope: Scope, receive: Receive, usage: Usage) -> object:
        # RFC 9110, 9.3.2: HEAD is GET without the content, which the server leaves out.
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        if (method, scope["path"]) == ("GET", openapi.PATH):
            return openapi.document()
        route, path = routes.find_route(method, scope["raw_path"])
        request = Request(scope, receive)
        who = (self._core, self._features, route.audience, request, path.get("person", ""))
        body = b""
        if route.body:
            if not is_small(scope):
                # Authenticate first, so that an anonymous request cannot reserve memory.
                usage.person_id = _owner(await authenticate(*who))
                await make_room(scope, usage, route.largest_body)
            body = await read_body(scope, receive, route.largest_body)
        # Authenticate after the body arrives, so that a slow upload cannot outlast a revocation.
        by = await authenticate(*who)
        usage.person_id = usage.person_id or _owner(by)
        if is_large := len(body) > FREE_REQUEST:
            await take_turn()
            usage.weigh_request(body)
        given = _arguments(route, path, scope["query_string"])
        if route.body:
            given["body"] = _converted(await _parsed(route, body), route.body, strict=True)
            del body
        if is_large:
            # Authenticate again: the token may have been revoked while a large body was parsed.
            by = await authenticate(*who)
        answer = await route.handler(by, **given)
        if usage.held:  # encoding a large response blocks the event loop
            await take_turn()
        return answer


def _owner(by: Requester) -> str:
    """Return the id of the person, or else the app, that the request's memory is charged to."""
    if isinstance(by, AsAssistant):
        return by.context.person.id
    return by.person.id if isinstance(by, AsPerson) else by.app.id if isinstance(by, AsApp) else ""


def _success(answer: object) -> Response:
    if answer is None:
        return Response(status_code=204)
    return answer if isinstance(answer, Response) else JsonResponse(answer)


def _arguments(route: Route, path: dict[str, str], query: bytes) -> dict[str, Any]:
    """Parse the path and the query into the keyword arguments of the route's handler."""
    given = {name: _converted(path[name], kind) for name, kind in route.passed.items()}
    if query or route.singles or route.groups:
        if b"%00" in query:
            raise ApiError(400, "Remove the null character from the query.")
        # Keep blank values: dropping an empty `person=` would skip the ownership check.
        pairs = parse_qsl(query.decode("latin-1"), keep_blank_values=True)
        asked = _converted(dict(pairs), route.query)
        given |= {name: getattr(asked, name) for name in route.singles}
        given |= {name: shown(group, asked) for name, group in route.groups.items()}
    return given


async def _parsed(route: Route, body: bytes) -> Any:
    # PostgreSQL cannot store a null character. An assistant's requests are exempt, because a tool's
    # arguments are only passed on to its server.
    if route.audience is not Audience.ASSISTANT and b"\\u0000" in body and _NULL.search(body):
        raise Problem("Remove the null character from the body.")
    try:
        return await decode_in_turns(body or b"{}")
    except Problem as problem:
        raise ApiError(400, problem.message) from None


def _converted(value: Any, shape: Any, *, strict: bool = False) -> Any:
    """Convert input to a type, or raise a problem that names the field at fault."""
    try:
        return msgspec.convert(value, shape, strict=strict)
    except msgspec.ValidationError as error:
        message = str(error)[:500]
        parts = [
            found[1]
            for found in (_ERROR_PATH.search(message), _ERROR_FIELD.search(message))
            if found
        ]
        raise Problem(message + ".", field=".".join(parts) or None) from None
