"""The ASGI app behind `/mcp`: admits a request, reads its JSON-RPC, and answers."""

import asyncio
import logging
from typing import Any

from starlette.types import Receive, Scope, Send

from trunkline import protocol
from trunkline.calls import CallerContext
from trunkline.core import Core
from trunkline.errors import Problem, Unavailable
from trunkline.gateway import clients, responses
from trunkline.gateway.admission import admit
from trunkline.gateway.asking import PageToOpen
from trunkline.gateway.exchange import Exchange, HttpError
from trunkline.gateway.in_flight import InFlight
from trunkline.gateway.methods import Methods
from trunkline.gateway.notices import Notices
from trunkline.gateway.requests import Request
from trunkline.gateway.sessions import Sessions, only_post
from trunkline.protocol import Json, RpcError
from trunkline.protocol.bodies import is_small

log = logging.getLogger(__name__)

LARGEST_BATCH = 100
Reply = tuple[int, Any]  # an HTTP status, and a JSON-RPC message if there is one
ACCEPTED: Reply = (202, None)
_RETRY_SOON = [(b"retry-after", b"5")]
_MODERN_STATUS = {protocol.METHOD_NOT_FOUND: 404, protocol.INTERNAL_ERROR: 200}


class Endpoint:
    def __init__(self, core: Core, notices: Notices) -> None:
        self._core = core
        self._notices = notices
        self._methods = Methods(notices)
        self._sessions = Sessions(notices)
        self._in_flight = InFlight(core.db)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        connector = scope["path"][len("/mcp/") :].rstrip("/").lower() or None
        try:
            await exchange.reply(*await self._respond(scope["method"], exchange, connector))
        except HttpError as error:
            await exchange.reply(error.status, _invalid(None, error.message), error.headers)
        except Unavailable as problem:
            refusal = _error(None, RpcError(protocol.INTERNAL_ERROR, problem.message))
            await exchange.reply(503, refusal, _RETRY_SOON)

    async def _respond(self, method: str, exchange: Exchange, connector: str | None) -> Reply:
        if method != "POST":
            return await self._without_body(method, exchange, connector)
        if not is_small(exchange.scope):
            await admit(self._core, exchange, connector)  # a stranger gets no room for a large body
        body = await exchange.body()
        # After the body, so that holding a request half-sent does not outlast a revocation.
        context = await admit(self._core, exchange, connector)
        try:
            message = protocol.decode_json(body)
        except Problem as problem:
            return 400, _error(None, RpcError(protocol.PARSE_ERROR, problem.message))
        if isinstance(message, list):
            return await self._batch(exchange, context, connector, message)
        return await self._handle(exchange, context, connector, message)

    async def _without_body(self, method: str, exchange: Exchange, connector: str | None) -> Reply:
        context = await admit(self._core, exchange, connector)
        self._sessions.check(exchange, context)
        if method == "GET":
            await self._sessions.listen(exchange, context)
        elif method == "DELETE":
            self._sessions.end(exchange, context)
        else:
            raise only_post()
        return 200, None

    async def _batch(
        self, exchange: Exchange, context: CallerContext, connector: str | None, messages: list[Any]
    ) -> Reply:
        if exchange.header(b"mcp-protocol-version") not in (None, "2025-03-26"):
            raise HttpError(400, "Only revision 2025-03-26 has batches.")
        if not 0 < len(messages) <= LARGEST_BATCH:
            raise HttpError(400, f"A batch holds from 1 to {LARGEST_BATCH} messages.")
        handled = [self._handle(exchange, context, connector, one, True) for one in messages]
        replies = [reply for _, reply in await asyncio.gather(*handled) if reply]
        return (200, replies) if replies else ACCEPTED

    async def _handle(
        self,
        exchange: Exchange,
        context: CallerContext,
        connector: str | None,
        message: Any,
        in_batch: bool = False,
    ) -> Reply:
        if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
            return 400, _invalid(None, "This is not JSON-RPC 2.0.")
        method, request_id = message.get("method"), message.get("id", "")
        params = {} if message.get("params") is None else message["params"]
        if method is None and ("result" in message or "error" in message):
            await responses.take_reply(self._core, context, message)
            return ACCEPTED
        if (
            type(request_id) not in (str, int)
            or type(method) is not str
            or type(params) is not dict
        ):
            needs = "a method, an id of text or a whole number, and object params"
            return 400, _invalid(None, f"A request needs {needs}.")
        try:
            is_notice = "id" not in message
            client = clients.ANY if is_notice else clients.of_request(exchange, method, params)
        except RpcError as error:
            return 400, _error(request_id, error)
        if b"mcp-session-id" in exchange.headers and method != "initialize":
            self._sessions.check(exchange, context)
        request = Request(
            self._core, context, exchange, client, request_id, method, params, connector, in_batch
        )
        if not is_notice:
            return await self._answer(request)
        if method == "notifications/cancelled":
            await self._in_flight.cancel(request, params.get("requestId"))
        return ACCEPTED

    async def _answer(self, request: Request) -> Reply:
        running = self._in_flight.add(request)
        try:
            result = await self._methods.dispatch(request)
            return 200, {"jsonrpc": "2.0", "id": request.id, "result": result}
        except RpcError as error:
            if isinstance(error, PageToOpen):
                self._notices.follow(request, error)
            status = _MODERN_STATUS.get(error.code, 400) if request.modern else 200
            return status, _error(request.id, error)
        except asyncio.CancelledError:
            if not running.cancelled:
                raise
            running.task.uncancel()
            if request.can_stream:  # a stream, unlike JSON, can end without a response
                request.exchange.keep_alive()
                return 200, None
            return 200, _error(request.id, RpcError(protocol.INTERNAL_ERROR, "It was cancelled."))
        except Unavailable as problem:
            request.exchange.reply_headers = _RETRY_SOON
            return 503, _error(request.id, RpcError(protocol.INTERNAL_ERROR, problem.message))
        except Problem as problem:
            refusal = RpcError(protocol.INVALID_PARAMS, problem.message)
            return 400 if request.modern else 200, _error(request.id, refusal)
        except HttpError as error:
            if not (request.exchange.is_streaming or request.in_batch):
                raise
            # Too late for a status, and a client would wait for ever on an error with no id.
            return 200, _invalid(request.id, error.message)
        except Exception:
            log.exception("An MCP request failed")
            failure = RpcError(protocol.INTERNAL_ERROR, "Trunkline had an error of its own.")
            return 500, _error(request.id, failure)
        finally:
            self._in_flight.remove(running)


def _invalid(request_id: str | int | None, why: str) -> Json:
    return _error(request_id, RpcError(protocol.INVALID_REQUEST, why))


def _error(request_id: str | int | None, error: RpcError) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": error.to_json()}
