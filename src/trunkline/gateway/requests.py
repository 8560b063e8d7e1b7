"""One JSON-RPC request, with everything that its handler needs."""

from functools import partial

from msgspec import Struct

from trunkline.backends.mcp import OnProgress
from trunkline.calls import CallerContext
from trunkline.core import Core
from trunkline.gateway.clients import Client
from trunkline.gateway.exchange import Exchange
from trunkline.protocol import INVALID_PARAMS, MODERN, Json, RpcError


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
