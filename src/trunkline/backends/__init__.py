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
    Backend,
    Confirmation,
    Delivery,
    OnProgress,
    RequestOptions,
    ServerDescription,
    Target,
    ToolCall,
)
from trunkline.backends.mcp import McpBackend
from trunkline.egress import Egress

__all__ = [
    "HTTP_SSE",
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


def create_backend(egress: Egress) -> Backend:
    """Return the backend for all connectors. Nothing else names an implementation."""
    return McpBackend(egress)
