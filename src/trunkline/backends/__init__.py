"""Reach the services behind connectors, through the one `Backend` interface."""

from trunkline.backends.errors import (
    Denied,
    Interrupted,
    NeedsScope,
    NetworkFailed,
    Nonsense,
    RateLimited,
    Rejected,
    ServerFailed,
    ServerRefused,
    TimedOut,
    TooLarge,
    Unauthorized,
    UpstreamError,
)
from trunkline.backends.interface import (
    HTTP_SSE,
    IN_QUERY,
    OPENAPI,
    Backend,
    BackendRouter,
    Confirmation,
    Delivery,
    MayKeep,
    OnProgress,
    RequestOptions,
    ServerDescription,
    Target,
    ToolCall,
    always,
)
from trunkline.backends.mcp import McpBackend
from trunkline.egress import Egress

__all__ = [
    "HTTP_SSE",
    "IN_QUERY",
    "OPENAPI",
    "Backend",
    "Confirmation",
    "Delivery",
    "Denied",
    "Interrupted",
    "NeedsScope",
    "NetworkFailed",
    "Nonsense",
    "OnProgress",
    "RateLimited",
    "Rejected",
    "RequestOptions",
    "ServerDescription",
    "ServerFailed",
    "ServerRefused",
    "Target",
    "TimedOut",
    "TooLarge",
    "ToolCall",
    "Unauthorized",
    "UpstreamError",
    "create_backend",
]


def create_backend(egress: Egress, may_keep: MayKeep = always) -> Backend:
    """Return the backend for all connectors. Nothing else names an implementation."""

    def create_openapi() -> Backend:
        from trunkline.backends.openapi import OpenApiBackend

        return OpenApiBackend(egress)

    return BackendRouter(McpBackend(egress, may_keep), create_openapi)
