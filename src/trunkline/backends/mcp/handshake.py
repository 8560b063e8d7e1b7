"""Declare Trunkline's client capabilities, and retry with fewer if a server refuses them.

A server should ignore capabilities that it does not know, and answer an unknown revision with its
own. Many refuse the whole `initialize` instead.
"""

from collections.abc import Awaitable, Callable
from importlib.metadata import version

from trunkline import protocol
from trunkline.backends import errors
from trunkline.protocol import LEGACY_REVISIONS, MODERN, Json, mcp_apps, of_type

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
CAPABILITIES: Json = {"elicitation": {"form": {}, "url": {}}, "extensions": mcp_apps.DECLARED}
_PLAIN_INFO = {"name": "trunkline", "version": version("trunkline")}
_INFO = _PLAIN_INFO | {"title": "Trunkline"}
MODERN_META: Json = {
    protocol.META_PROTOCOL_VERSION: MODERN,
    protocol.META_CLIENT_CAPABILITIES: CAPABILITIES,
    protocol.META_CLIENT_INFO: _INFO,
}
TASK_META: Json = MODERN_META | {
    protocol.META_CLIENT_CAPABILITIES: CAPABILITIES
    | {"extensions": mcp_apps.DECLARED | {TASKS_EXTENSION: {}}}
}
# The `initialize` parameters to try, in order. Each imitates a client one revision older.
_OFFERS: tuple[Json, ...] = (
    {"capabilities": CAPABILITIES, "clientInfo": _INFO},
    {"capabilities": {"elicitation": {}}, "clientInfo": _PLAIN_INFO},
    {"capabilities": {}, "clientInfo": _PLAIN_INFO},
    {"capabilities": {}, "clientInfo": _PLAIN_INFO},
)


async def negotiate(initialize: Callable[[Json], Awaitable[Json]]) -> Json:
    """Send `initialize`, with an older revision and fewer capabilities after each refusal.

    If every attempt is refused, raise the first refusal.
    """
    revisions, refusals = list(LEGACY_REVISIONS), []
    for offer in _OFFERS:
        try:
            return await initialize({"protocolVersion": revisions[0], **offer})
        except errors.UpstreamError as error:
            if not _may_object_to_the_offer(error):
                raise
            refusals.append(error)
            data = error.data if isinstance(error, errors.ServerRefused) else None
            if supported := of_type(list, of_type(dict, data).get("supported")):
                revisions = [each for each in LEGACY_REVISIONS if each in supported]
                if not revisions:
                    raise
            else:
                revisions = revisions[1:] or revisions
    raise refusals[0]


def _may_object_to_the_offer(error: errors.UpstreamError) -> bool:
    if isinstance(error, errors.ServerRefused):
        return error.code != protocol.METHOD_NOT_FOUND
    is_http = isinstance(error, errors.Rejected | errors.ServerFailed)
    return is_http and getattr(error, "status", None) in (400, 422, 500)
