"""Speaking MCP to a remote server, in every revision."""

from trunkline.backends.mcp.call import Confirmation, Delivery, OnProgress
from trunkline.backends.mcp.client import Upstream
from trunkline.backends.mcp.errors import (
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
from trunkline.backends.mcp.target import HTTP_SSE, ServerDescription, Target

__all__ = [
    "HTTP_SSE",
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
    "ServerDescription",
    "ServerFailed",
    "ServerRefused",
    "Target",
    "TimedOut",
    "TooLarge",
    "Unauthorized",
    "Upstream",
    "UpstreamError",
]
