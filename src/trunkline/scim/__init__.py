"""Serve SCIM 2.0 (RFC 7643, RFC 7644) at `/scim/v2`, for the company's provider.

`scim2-server` parses, validates and patches. That is slow for a large group, so it runs on one
thread of its own and outside any transaction, and is imported only once a request is authenticated.
"""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from trunkline.core import Core
from trunkline.errors import Problem, Unavailable
from trunkline.identity import audit, scim_token
from trunkline.protocol.bodies import MEGABYTE, BodyTooLarge, lingering, read_body

LARGEST_BODY = 4 * MEGABYTE
MEDIA_TYPE = "application/scim+json"


class ScimEndpoint:
    """The ASGI app that authenticates a request, and hands it to `service`."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._thread = ThreadPoolExecutor(1, "scim")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._answer(Request(scope, receive))
        except BodyTooLarge as problem:
            response, send = _error(413, problem.message), lingering(receive, send)
        except Unavailable as problem:
            response = _error(503, problem.message)
        except Problem as problem:
            response = _error(400, problem.message)
        await response(scope, receive, send)

    async def close(self) -> None:
        await asyncio.to_thread(self._thread.shutdown, cancel_futures=True)

    async def _answer(self, request: Request) -> Response:
        core, loop = self._core, asyncio.get_running_loop()
        base_url = (await core.settings()).public_url + scim_token.PATH
        token = await scim_token.saved.cached(core.cache)
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if not (token and scheme.lower() == "bearer" and token.matches(secret.strip())):
            refusal = _error(401, "Send the token from `trunkline scim token` as a bearer token.")
            refusal.headers["WWW-Authenticate"] = 'Bearer realm="SCIM"'
            return refusal
        if not f"{request.scope['path']}/".startswith(f"{scim_token.PATH}/"):
            return _error(404, f"SCIM is served at {base_url}.")
        audit.actor.set(token.actor)
        body = await read_body(request.scope, request.receive, LARGEST_BODY)

        def serve() -> Response:
            from trunkline.scim import service

            status, document, headers = service.serve(core.db, loop, base_url, request, body)
            if document is None:
                return Response(status_code=status)
            return JSONResponse(document, status, headers, MEDIA_TYPE)

        return await loop.run_in_executor(self._thread, contextvars.copy_context().run, serve)


def _error(status: int, detail: str) -> Response:
    schemas = ["urn:ietf:params:scim:api:messages:2.0:Error"]
    error = {"schemas": schemas, "status": str(status), "detail": detail}
    return JSONResponse(error, status, media_type=MEDIA_TYPE)
