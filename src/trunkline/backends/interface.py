"""The interface through which Trunkline reaches the service behind a connector.

Tools, results and errors have MCP's shapes, whatever the service itself speaks.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

import msgspec

from trunkline.backends.openapi_source import OpenApiSource
from trunkline.egress import Reach
from trunkline.protocol import Json

# A dialect is the MCP revision spoken over Streamable HTTP, or this for the older transport.
HTTP_SSE = "http+sse"
OPENAPI = "openapi"  # the dialect of a REST API
# In `Target.headers`, a name with this prefix is sent as a query parameter instead.
IN_QUERY = "?"
IDENTITY_HEADER = "Trunkline-Identity"

OnProgress = Callable[[Json], None]
OnElicitation = Callable[[Json], Awaitable[Json]]


class Target(msgspec.Struct, frozen=True):
    """Which server to call, and with whose credential."""

    connector_id: str
    url: str
    reach: Reach
    headers: Mapping[str, str]  # the credential
    session_key: str  # calls share a session on the server only if this is the same
    timeout: float = 120
    dialect: str | None = None
    openapi: OpenApiSource | None = None  # set for a REST API

    def __repr__(self) -> str:
        return f"Target({self.connector_id!r}, ...)"  # The headers and the URL may be secret.


# Tells whether a session that was opened for this target may still be kept alive.
MayKeep = Callable[[Target], Awaitable[bool]]


async def always(_target: Target) -> bool:
    return True


class ServerDescription(msgspec.Struct, frozen=True):
    dialect: str
    name: str = ""
    title: str = ""
    instructions: str = ""
    capabilities: Json = {}
    icons: list[Json] = []


class ToolCall(msgspec.Struct):
    definition: Json  # as an admin accepted it
    arguments: Json
    # A backend caches here what it derives from the definition. Both have the same lifetime.
    cache: dict[object, Any] = {}

    __repr__ = object.__repr__  # the arguments may be private


class Confirmation(msgspec.Struct, frozen=True):
    """A check to run before sending, if a token refresh or a handshake has delayed the request."""

    due: float  # on the monotonic clock
    check: Callable[[], Awaitable[None]]


class Delivery(msgspec.Struct):
    """Records whether a call may have reached its server.

    The transport sets `sent` as the request goes out. The backend then corrects `sent` from the
    response or the error, and sets `answered`.
    """

    sent: bool = False  # the latest request went out, and no refusal shows that it did not run
    answered: bool = False  # the server has returned a result, in this round or an earlier one

    @property
    def may_have_run(self) -> bool:
        return self.sent or self.answered

    def mark_sent(self) -> None:
        self.sent = True


class RequestOptions(msgspec.Struct):
    repeatable: bool  # false for a change, which is never sent again if it may have run
    delivery: Delivery = msgspec.field(default_factory=Delivery)
    time_spent: float = 0  # taken off the target's time limit
    confirm: Confirmation | None = None
    continuation: Json | None = None  # `inputResponses` and `requestState`, for a further round
    as_task: bool = False  # set by the MCP backend, to declare the tasks extension
    on_progress: OnProgress | None = None
    # The call's time limit is paused while this callback runs, so it needs its own timeout.
    on_elicitation: OnElicitation | None = None

    __repr__ = object.__repr__  # a person's responses may be private


class Backend(Protocol):
    """Reaches services. Every request ends within `target.timeout`, or raises `UpstreamError`."""

    async def describe(self, target: Target) -> ServerDescription:
        """Ask the service afresh for its name and capabilities."""

    async def list(self, target: Target, kind: str) -> list[Json]:
        """Return all of its `tools`, `prompts`, `resources` or `resourceTemplates`."""

    def call(self, target: Target, tool: ToolCall, options: RequestOptions) -> Awaitable[Json]:
        """Call a tool, and return the whole result."""

    async def read(
        self, target: Target, method: str, params: Json, options: RequestOptions
    ) -> Json:
        """Answer `resources/read`, `prompts/get` or `completion/complete`."""

    def may_elicit(self, connector_id: str) -> bool:
        """Tell whether this connector's service could send an elicitation in mid-call."""

    async def forget(self, connector_id: str, session_key: str | None = None) -> None:
        """Drop a connector's sessions, or only those of `session_key` (with any `#suffix`)."""

    async def close(self) -> None: ...


class BackendRouter:
    """A `Backend` that passes each request to the MCP or the OpenAPI one, as its target says."""

    def __init__(self, mcp: Backend, create_openapi: Callable[[], Backend]) -> None:
        self._mcp = mcp
        self._create_openapi = create_openapi
        self._openapi: Backend | None = None
        self._rest_apis: set[str] = set()  # connector ids

    def _for(self, target: Target) -> Backend:
        if target.openapi is None:
            self._rest_apis.discard(target.connector_id)
            return self._mcp
        self._rest_apis.add(target.connector_id)
        self._openapi = self._openapi or self._create_openapi()
        return self._openapi

    async def describe(self, target: Target) -> ServerDescription:
        return await self._for(target).describe(target)

    async def list(self, target: Target, kind: str) -> list[Json]:
        return await self._for(target).list(target, kind)

    def call(self, target: Target, tool: ToolCall, options: RequestOptions) -> Awaitable[Json]:
        return self._for(target).call(target, tool, options)

    async def read(
        self, target: Target, method: str, params: Json, options: RequestOptions
    ) -> Json:
        return await self._for(target).read(target, method, params, options)

    def may_elicit(self, connector_id: str) -> bool:
        return connector_id not in self._rest_apis and self._mcp.may_elicit(connector_id)

    async def forget(self, connector_id: str, session_key: str | None = None) -> None:
        self._rest_apis.discard(connector_id)
        await self._mcp.forget(connector_id, session_key)

    async def close(self) -> None:
        await self._mcp.close()
        if self._openapi:
            await self._openapi.close()
