"""What a client speaks and can show, known from each request alone so that any node will do."""

import secrets
from typing import Any, NamedTuple

from trunkline import protocol
from trunkline.gateway.exchange import Exchange
from trunkline.protocol import MODERN, Json, RpcError

LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26")
SUPPORTED = (MODERN, *LEGACY)


class Client(NamedTuple):
    revision: str
    forms: bool = False  # form elicitation
    urls: bool = False

    def can_show(self, question: Json) -> bool:
        return self.urls if question["mode"] == "url" else self.forms


ANY = Client(LEGACY[-1])  # for a notification, which gets no answer

# A legacy session id only carries what `initialize` declared. It proves nothing.
_SESSION_PREFIXES = {
    client: f"{client.revision}.{client.forms:d}{client.urls:d}."
    for revision in LEGACY
    for forms in (False, True)
    for client in (Client(revision, forms, False), Client(revision, forms, True))
}
_BY_PREFIX = {prefix.encode(): client for client, prefix in _SESSION_PREFIXES.items()}
_PREFIX_LENGTH = len(next(iter(_BY_PREFIX)))


def session_id(client: Client) -> bytes:
    return (_SESSION_PREFIXES[client] + secrets.token_hex(16)).encode()


def initializing(params: Json) -> Client:
    wanted = params.get("protocolVersion")
    return _declared(wanted if wanted in LEGACY else LEGACY[0], params.get("capabilities"))


def of_request(exchange: Exchange, method: str, params: Json) -> Client:
    meta, revision = params.get("_meta"), exchange.header(b"mcp-protocol-version")
    if isinstance(meta, dict) and protocol.META_PROTOCOL_VERSION in meta:
        return _modern(exchange, method, params, meta)
    if method == "initialize":
        return initializing(params)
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
