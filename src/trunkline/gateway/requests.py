"""MERGED (rewrite this docstring)

What a client speaks and can show, known from each request alone so that any node will do.
One JSON-RPC request, with everything that its handler needs.
"""

import secrets
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct

from trunkline import protocol
from trunkline.backends import OnProgress
from trunkline.calls import CallerContext
from trunkline.core import Core
from trunkline.gateway.exchange import Exchange
from trunkline.protocol import INVALID_PARAMS, MODERN, Json, RpcError

LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26")
SUPPORTED = (MODERN, *LEGACY)


class Client(NamedTuple):
    revision: str
    forms: bool = False  # form elicitation
    urls: bool = False

    def can_show(self, question: Json) -> bool:
        return self.urls if question["mode"] == "url" else self.forms


ANY_CLIENT = Client(LEGACY[-1])  # for a notification, which gets no answer

# A legacy session id only carries what `initialize` declared. It proves nothing.
_SESSION_PREFIXES = {
    client: f"{client.revision}.{client.forms:d}{client.urls:d}."
    for revision in LEGACY
    for forms in (False, True)
    for client in (Client(revision, forms, False), Client(revision, forms, True))
}
_BY_PREFIX = {prefix.encode(): client for client, prefix in _SESSION_PREFIXES.items()}
_PREFIX_LENGTH = len(next(iter(_BY_PREFIX)))


def new_session_id(client: Client) -> bytes:
    return (_SESSION_PREFIXES[client] + secrets.token_hex(16)).encode()


def _initializing(params: Json) -> Client:
    wanted = params.get("protocolVersion")
    return _declared(wanted if wanted in LEGACY else LEGACY[0], params.get("capabilities"))


def client_of(exchange: Exchange, method: str, params: Json) -> Client:
    meta, revision = params.get("_meta"), exchange.header(b"mcp-protocol-version")
    if isinstance(meta, dict) and protocol.META_PROTOCOL_VERSION in meta:
        return _modern(exchange, method, params, meta)
    if method == "initialize":
        return _initializing(params)
    if revision == MODERN:
        raise _missing(protocol.META_PROTOCOL_VERSION)
    if revision is not None and revision not in LEGACY:
        raise _unsupported(revision)
    session = exchange.headers.get(b"mcp-session-id", b"")
    return _BY_PREFIX.get(session[:_PREFIX_LENGTH]) or Client(revision or LEGACY[-1])


def check_header(exchange: Exchange, name: str, expected: object) -> None:
    if protocol.decode_header_value(exchange.header(name.lower().encode())) != expected:
        raise RpcError(protocol.HEADER_MISMATCH, f"The {name} header does not match the body.")


def _modern(exchange: Exchange, method: str, params: Json, meta: Json) -> Client:
    revision = meta[protocol.META_PROTOCOL_VERSION]
    capabilities = meta.get(protocol.META_CLIENT_CAPABILITIES)
    if not isinstance(capabilities, dict):
        raise _missing(protocol.META_CLIENT_CAPABILITIES)
    check_header(exchange, "MCP-Protocol-Version", revision)
    if revision != MODERN:
        raise _unsupported(revision)
    check_header(exchange, "Mcp-Method", method)
    if named_by := protocol.NAMED_BY.get(method):
        check_header(exchange, "Mcp-Name", params.get(named_by))
    return _declared(MODERN, capabilities)


def _declared(revision: str, capabilities: Any) -> Client:
    modes = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    if not isinstance(modes, dict) or revision < "2025-06-18":
        return Client(revision)
    urls = "url" in modes and revision >= "2025-11-25"
    return Client(revision, "form" in modes or "url" not in modes, urls)


def _missing(key: str) -> RpcError:
    return RpcError(protocol.INVALID_PARAMS, f"A {MODERN} request needs {key} in params._meta.")


def _unsupported(revision: object) -> RpcError:
    data = {"supported": SUPPORTED, "requested": revision}
    return RpcError(protocol.UNSUPPORTED_VERSION, "Unsupported protocol version", data)


class Request(Struct):
    core: Core
    context: CallerContext
    exchange: Exchange
    client: Client
    id: str | int
    method: str
    params: Json
    connector: str | None  # set on `/mcp/<connector id>`, where names are the server's own
    in_batch: bool = False

    @property
    def modern(self) -> bool:
        return self.client.revision == MODERN

    @property
    def can_stream(self) -> bool:
        return self.exchange.can_stream and not self.in_batch

    def text(self, name: str) -> str:
        if isinstance(value := self.params.get(name), str):
            return value
        raise RpcError(INVALID_PARAMS, f"params.{name} must be a string.")

    def object(self, name: str) -> Json:
        value = self.params.get(name)
        if value is None or isinstance(value, dict):
            return value or {}
        raise RpcError(INVALID_PARAMS, f"params.{name} must be an object.")

    def on_progress(self) -> OnProgress | None:
        token = self.object("_meta").get("progressToken") if "_meta" in self.params else None
        return None if token is None or not self.can_stream else partial(self._progress, token)

    def cacheable(self, result: Json) -> Json:
        """Every list depends on who asks, and a revocation must show at once."""
        return result | {"ttlMs": 0, "cacheScope": "private"} if self.modern else result

    def _progress(self, token: str | int, params: Json) -> None:
        self.exchange.tell(
            {"method": "notifications/progress", "params": {"progressToken": token, **params}}
        )
