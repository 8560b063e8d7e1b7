"""MERGED (rewrite this docstring)

The ASGI app behind `/api`: finds the route, admits the credential, and answers in JSON.
A request's body and query as the arguments of its handler.
"""

import logging
import re
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from trunkline.api import openapi, routes, schemas
from trunkline.api.authentication import Audience, authenticate
from trunkline.api.routing import Route
from trunkline.api.schemas import ApiError, JsonResponse, shown
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.features import Features
from trunkline.protocol import decode_json
from trunkline.protocol.bodies import BodyCutShort, BodyTooLarge, is_small, lingering, read_body

_NULL = re.compile(rb"(?<!\\)(?:\\\\)*+\\u0000")
_PLACE = re.compile(r"at `\$\.(.+)`$")
_NAMED = re.compile(r"field `(.+?)`")


async def body_of(scope: Scope, receive: Receive, largest: int) -> bytes:
    try:
        return await read_body(scope, receive, largest)
    except BodyTooLarge as problem:
        raise ApiError(413, problem.message, headers={"Connection": "close"}) from None
    except BodyCutShort as problem:
        raise ApiError(400, problem.message) from None


def _arguments(route: Route, path: dict[str, str], query: bytes, body: bytes) -> dict[str, Any]:
    given = {name: _converted(path[name], kind) for name, kind in route.passed.items()}
    if query or route.singles or route.groups:
        if b"%00" in query:
            raise ApiError(400, "Remove the null character from the query.")
        # A blank is kept: `person=` names nobody, and must not pass as a check that was left out.
        pairs = parse_qsl(query.decode("latin-1"), keep_blank_values=True)
        asked = _converted(dict(pairs), route.query)
        given |= {name: getattr(asked, name) for name in route.singles}
        given |= {name: shown(group, asked) for name, group in route.groups.items()}
    if route.body:
        # PostgreSQL stores no null character. A tool's arguments are only passed on.
        if route.audience is not Audience.ASSISTANT and _NULL.search(body):
            raise Problem("Remove the null character from the body.")
        try:
            decoded = decode_json(body or b"{}")
        except Problem as problem:
            raise ApiError(400, problem.message) from None
        given["body"] = _converted(decoded, route.body, strict=True)
    return given


def _converted(value: Any, shape: Any, *, strict: bool = False) -> Any:
    try:
        return msgspec.convert(value, shape, strict=strict)
    except msgspec.ValidationError as error:
        message = str(error)[:500]
        parts = [found[1] for found in (_PLACE.search(message), _NAMED.search(message)) if found]
        raise Problem(message + ".", field=".".join(parts) or None) from None


log = logging.getLogger(__name__)

PAGES = ("/api", "/api/docs")
HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Endpoint:
    def __init__(self, core: Core, features: Features, pages: ASGIApp) -> None:
        self._core, self._features, self._pages = core, features, pages

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in PAGES:
            return await self._pages(scope, receive, send)
        try:
            response = _success(await self._answer(scope, receive))
        except Problem as problem:
            response = schemas.error_response(problem)
        except Exception:
            log.exception("An API request failed")
            response = schemas.error_response(ApiError(500, "Trunkline had an error of its own."))
        response.raw_headers += HEADERS
        if response.status_code == 413:
            send = lingering(receive, send)
        return await response(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive) -> object:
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
                await authenticate(*who)  # a stranger gets no room for a large body
            body = await body_of(scope, receive, route.largest_body)
        # After the body, so that holding a request half-sent does not outlast a revocation.
        by = await authenticate(*who)
        return await route.handler(by, **_arguments(route, path, scope["query_string"], body))


def _success(answer: object) -> Response:
    if answer is None:
        return Response(status_code=204)
    return answer if isinstance(answer, Response) else JsonResponse(answer)
