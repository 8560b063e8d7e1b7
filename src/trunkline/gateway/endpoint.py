"""The ASGI app behind `/mcp`: admits a request, reads its JSON-RPC, and answers."""

import asyncio
import logging
from typing import Any
from urllib.parse import quote, urlsplit

from msgspec.structs import replace
from starlette.types import Receive, Scope, Send

from trunkline import protocol
from trunkline.broker import Toolbox
from trunkline.core import Core
from trunkline.errors import Problem, Unavailable
from trunkline.gateway import clients, methods, waiting
from trunkline.gateway.exchange import Exchange, HttpError
from trunkline.gateway.in_flight import InFlight
from trunkline.gateway.requests import Request
from trunkline.protocol import Json, RpcError

log = logging.getLogger(__name__)

LARGEST_BATCH = 100
SMALL_BODY = 5  # digits of Content-Length
LOOPBACK = ("localhost", "127.0.0.1", "::1")
Reply = tuple[int, Any]  # an HTTP status, and a JSON-RPC message if there is one
ACCEPTED: Reply = (202, None)
_MODERN_STATUS = {protocol.METHOD_NOT_FOUND: 404, protocol.INTERNAL_ERROR: 200}


class Endpoint:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._in_flight = InFlight()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        connector = scope["path"][len("/mcp/") :].rstrip("/").lower() or None
        try:
            await exchange.reply(*await self._respond(scope["method"], exchange, connector))
        except HttpError as error:
            refusal = _error(None, RpcError(protocol.INVALID_REQUEST, error.message))
            await exchange.reply(error.status, refusal, error.headers)
        except Unavailable as problem:
            refusal = _error(None, RpcError(protocol.INTERNAL_ERROR, problem.message))
            await exchange.reply(503, refusal, [(b"retry-after", b"5")])

    async def _respond(self, method: str, exchange: Exchange, connector: str | None) -> Reply:
        if method != "POST":
            await self._admit(exchange, connector)
            raise HttpError(405, "Send MCP messages here by POST.", [(b"allow", b"POST")])
        if len(exchange.headers.get(b"content-length", b"unstated")) > SMALL_BODY:
            await self._admit(exchange, connector)  # a stranger gets no room for a large body
        body = await exchange.body()
        # After the body, so that holding a request half-sent does not outlast a revocation.
        toolbox = await self._admit(exchange, connector)
        try:
            message = protocol.decode_json(body)
        except Problem as problem:
            return 400, _error(None, RpcError(protocol.PARSE_ERROR, problem.message))
        if isinstance(message, list):
            return await self._batch(exchange, toolbox, connector, message)
        return await self._handle(exchange, toolbox, connector, message)

    async def _admit(self, exchange: Exchange, connector: str | None) -> Toolbox:
        scheme, _, token = (exchange.header(b"authorization") or "").partition(" ")
        broker = self._core.broker
        toolbox = await broker.authenticate(token.strip()) if scheme.lower() == "bearer" else None
        system = toolbox.settings if toolbox else await self._core.settings()
        origin = exchange.header(b"origin")
        if origin is not None and not _is_own(origin, system.public_url):
            raise HttpError(403, "Requests from other sites' pages are refused.")
        if toolbox is None or toolbox.caller.only_connector not in (None, connector):
            raise _unauthorized(system.public_url, connector, had_token=bool(token))
        if connector:
            toolbox.caller = replace(toolbox.caller, only_connector=connector)
        return toolbox

    async def _batch(
        self, exchange: Exchange, toolbox: Toolbox, connector: str | None, messages: list[Any]
    ) -> Reply:
        if exchange.header(b"mcp-protocol-version") not in (None, "2025-03-26"):
            raise HttpError(400, "Only revision 2025-03-26 has batches.")
        if not 0 < len(messages) <= LARGEST_BATCH:
            raise HttpError(400, f"A batch holds from 1 to {LARGEST_BATCH} messages.")
        handled = [self._handle(exchange, toolbox, connector, one, True) for one in messages]
        replies = [reply for _, reply in await asyncio.gather(*handled) if reply]
        return (200, replies) if replies else ACCEPTED

    async def _handle(
        self,
        exchange: Exchange,
        toolbox: Toolbox,
        connector: str | None,
        message: Any,
        in_batch: bool = False,
    ) -> Reply:
        if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
            return 400, _error(
                None, RpcError(protocol.INVALID_REQUEST, "This is not JSON-RPC 2.0.")
            )
        method, request_id = message.get("method"), message.get("id", "")
        params = {} if message.get("params") is None else message["params"]
        if method is None and ("result" in message or "error" in message):
            await waiting.take_reply(self._core, toolbox, message)
            return ACCEPTED
        if (
            type(request_id) not in (str, int)
            or type(method) is not str
            or type(params) is not dict
        ):
            problem = (
                "A request needs a method, an id of text or a whole number, and object params."
            )
            return 400, _error(None, RpcError(protocol.INVALID_REQUEST, problem))
        try:
            is_notice = "id" not in message
            client = clients.ANY if is_notice else clients.of_request(exchange, method, params)
        except RpcError as error:
            return 400, _error(request_id, error)
        request = Request(
            self._core, toolbox, exchange, client, request_id, method, params, connector, in_batch
        )
        if not is_notice:
            return await self._answer(request)
        if method == "notifications/cancelled":
            self._in_flight.cancel(request, params.get("requestId"))
        return ACCEPTED

    async def _answer(self, request: Request) -> Reply:
        running = self._in_flight.add(request)
        try:
            result = await methods.dispatch(request)
            return 200, {"jsonrpc": "2.0", "id": request.id, "result": result}
        except RpcError as error:
            status = _MODERN_STATUS.get(error.code, 400) if request.modern else 200
            return status, _error(request.id, error)
        except asyncio.CancelledError:
            if not running.cancelled:
                raise
            running.task.uncancel()
            return 200, _error(request.id, RpcError(protocol.INTERNAL_ERROR, "It was cancelled."))
        except Unavailable as problem:
            return 503, _error(request.id, RpcError(protocol.INTERNAL_ERROR, problem.message))
        except Exception:
            log.exception("An MCP request failed")
            failure = RpcError(protocol.INTERNAL_ERROR, "Trunkline had an error of its own.")
            return 500, _error(request.id, failure)
        finally:
            self._in_flight.remove(running)


def _error(request_id: str | int | None, error: RpcError) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": error.to_json()}


def _is_own(origin: str, public_url: str) -> bool:
    """A page that reached this node by rebinding a name of its own has that name as its origin."""
    try:
        hosts = urlsplit(origin).hostname, urlsplit(public_url).hostname
    except ValueError:
        return False
    return origin == public_url or all(host in LOOPBACK for host in hosts)


def _unauthorized(public_url: str, connector: str | None, *, had_token: bool) -> HttpError:
    path = f"/mcp/{quote(connector, safe='')}" if connector else "/mcp"
    challenge = (
        f'Bearer resource_metadata="{public_url}/.well-known/oauth-protected-resource{path}"'
    )
    message = "Sign in, or send a token from Settings › MCP clients as `Authorization: Bearer`."
    if had_token:
        challenge += ', error="invalid_token"'
        message = "The token is wrong, expired, revoked, or for another address. " + message
    return HttpError(401, message, [(b"www-authenticate", challenge.encode())])
