"""Serve `/mcp` to clients of revisions 2025-03-26 to 2026-07-28, with its OAuth server.

A request goes from `endpoint` to the handler of its method, in `tools` or `resources`. "Modern"
means revision 2026-07-28, which has no sessions, and "legacy" means the earlier ones.
"""

from trunkline.gateway.endpoint import Endpoint
from trunkline.gateway.notifications import Notifier

__all__ = ["Endpoint", "Notifier"]
