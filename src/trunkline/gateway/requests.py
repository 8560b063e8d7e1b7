"""Describe one JSON-RPC request, and the revision and capabilities of its client.

These are worked out from each request alone, so that any node can serve it.
"""

import secrets
from contextlib import suppress
from functools import partial
from itertools import product, starmap
from typing import Any, NamedTuple

from msgspec import Struct

from trunkline import protocol
from trunkline.backends import OnProgress
from trunkline.calls import CallerContext
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.gateway.exchange import Exchange
from trunkline.protocol import INVALID_PARAMS, MODERN, Json, RpcError, mcp_apps

LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26")
SUPPORTED = (MODERN, *LEGACY)
_STRUCTURE_ONLY_AGENTS = (b"codex", b"claude-code")


class Client(NamedTuple):
    revision: str
    forms: bool = False  # it declared form elicitation
    urls: bool = False  # it declared URL elicitation
    apps: bool = False  # it declared the MCP Apps extension

    def supports(self, elicitation: Json) -> bool:
        return self.urls if elicitation["mode"] == "url" else self.forms


ANY_CLIENT = Client(LEGACY[-1])  # for a notification, which gets no answer

# A legacy session id begins with what `initialize` declared. It is not a credential.
_SESSION_PREFIXES = {
    client: f"{client.revision}.{client.forms:d}{client.urls:d}{client.apps:d}."
    for client in starmap(Client, product(LEGACY, *[(False, True)] * 3))
}
_BY_PREFIX = {prefix.encode(): client for client, prefix in _SESSION_PREFIXES.items()}
_PREFIX_LENGTH = len(next(iter(_BY_PREFIX)))


class Request(Struct):
    core: Core
    context: CallerContext
    exchange: Exchange
    client: Client
    id: str | int
    method: str
    params: Json
    modern: bool  # whether the client's revision is `MODERN`
    in_batch: bool = False

    @property
    def connector(self) -> str | None:
        """The id in `/mcp/<connector id>`, where names are the server's own. None on `/mcp`."""
        return self.exchange.connector

    @property
    def can_stream(self) -> bool:
        return self.exchange.can_stream and not self.in_batch

    @property
    def shows_only_structure(self) -> bool:
        """Whether the client shows its model only `structuredContent`, when a result has it."""
        return self.exchange.headers.get(b"user-agent", b"").startswith(_STRUCTURE_ONLY_AGENTS)

    def text(self, name: str) -> str:
        if isinstance(value := self.params.get(name), str):
            return value
        raise RpcError(INVALID_PARAMS, f"params.{name} must be a string.")

    def object(self, name: str) -> Json:
        value = self.params.get(name)
        if value is None or isinstance(value, dict):
            return value or {}
        raise RpcError(INVALID_PARAMS, f"params.{name} must be an object.")

    def arguments(self) -> Json:
        """Return a tool call's arguments, which some clients send as JSON text."""
        if isinstance(text := self.params.get("arguments"), str):
            with suppress(Problem):
                if isinstance(parsed := protocol.decode_json(text.encode()), dict):
                    return parsed
        return self.object("arguments")

    def on_progress(self) -> OnProgress | None:
        """Return a callback that forwards progress, if the client asked for it and can stream."""
        token = self.object("_meta").get("progressToken") if "_meta" in self.params else None
        return None if token is None or not self.can_stream else partial(self._progress, token)

    def cacheable(self, result: Json) -> Json:
        """Mark a modern result as private and uncacheable, so that revocation is immediate."""
        return result | {"ttlMs": 0, "cacheScope": "private"} if self.modern else result

    def _progress(self, token: str | int, params: Json) -> None:
        self.exchange.send_event(
            {"method": "notifications/progress", "params": {"progressToken": token, **params}}
        )


def new_session_id(client: Client) -> bytes:
    return (_SESSION_PREFIXES[client] + secrets.token_hex(16)).encode()


def client_of(exchange: Exchange, method: str, params: Json) -> Client:
    """Read a client's revision and capabilities from its request, or else from its session id."""
    meta, revision = params.get("_meta"), exchange.header(b"mcp-protocol-version")
    if isinstance(meta, dict) and protocol.META_PROTOCOL_VERSION in meta:
        return _modern(exchange, method, params, meta)
    if method == "initialize":
        wanted = params.get("protocolVersion")
        return _declared(wanted if wanted in LEGACY else LEGACY[0], params.get("capabilities"))
    if revision == MODERN:
        raise _missing(protocol.META_PROTOCOL_VERSION)
    if revision is not None and revision not in LEGACY:
        raise _unsupported(revision)
    return _BY_PREFIX.get((exchange.session or b"")[:_PREFIX_LENGTH]) or Client(
        revision or LEGACY[-1]
    )


def check_header(exchange: Exchange, name: str, expected: object) -> None:
    if protocol.decode_header_value(exchange.header(name.lower().encode())) != expected:
        raise RpcError(protocol.HEADER_MISMATCH, f"The {name} header does not match the body.")


def _modern(exchange: Exchange, method: str, params: Json, meta: Json) -> Client:
    """Check that the `_meta` of a modern request is complete and that its headers match it."""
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
    declared = capabilities if isinstance(capabilities, dict) else {}
    modes, extensions = declared.get("elicitation"), declared.get("extensions")
    apps = isinstance(extensions, dict) and mcp_apps.EXTENSION in extensions
    if not isinstance(modes, dict) or revision < "2025-06-18":
        return Client(revision, apps=apps)
    # URL mode came with 2025-11-25, but Codex declares it on 2025-06-18.
    return Client(revision, "form" in modes or "url" not in modes, "url" in modes, apps)


def _missing(key: str) -> RpcError:
    return RpcError(protocol.INVALID_PARAMS, f"A {MODERN} request needs {key} in params._meta.")


def _unsupported(revision: object) -> RpcError:
    data = {"supported": SUPPORTED, "requested": revision}
    return RpcError(protocol.UNSUPPORTED_VERSION, "Unsupported protocol version", data)
