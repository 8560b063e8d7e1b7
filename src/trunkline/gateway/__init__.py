"""`/mcp`: Trunkline as an MCP server, for clients from 2025-03-26 to 2026-07-28."""

from trunkline.gateway.endpoint import Endpoint
from trunkline.gateway.notifications import Notifier

__all__ = ["Endpoint", "Notifier"]
