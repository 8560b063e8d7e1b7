"""MERGED (rewrite this docstring)

The servers behind connectors.
Speaking MCP to a remote server, in every revision.
"""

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
    Confirmation,
    Delivery,
    OnProgress,
    ServerDescription,
    Target,
)
from trunkline.backends.mcp import Backend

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
    "ServerDescription",
    "ServerFailed",
    "ServerRefused",
    "Target",
    "TimedOut",
    "TooLarge",
    "Unauthorized",
    "UpstreamError",
]
