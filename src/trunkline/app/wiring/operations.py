"""What a load balancer asks."""

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from trunkline.app.node import Node
from trunkline.errors import Unavailable


def wire(node: Node) -> None:
    async def health(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await node.core.cache.refresh()
            response = JSONResponse({"status": "ready"})
        except Unavailable:
            response = JSONResponse({"status": "the database is away"}, 503)
        await response(scope, receive, send)

    node.doors["healthz"] = health
