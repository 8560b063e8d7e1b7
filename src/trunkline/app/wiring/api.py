"""`/api`, and the connect links of apps."""

from functools import partial

from starlette.types import Receive, Scope, Send

from trunkline.api import Endpoint
from trunkline.app.node import Node
from trunkline.apps import tickets
from trunkline.apps.connect_links import ConnectLinks


def wire(node: Node) -> None:
    core = node.core

    async def pages(scope: Scope, receive: Receive, send: Send) -> None:
        await node.doors[""](scope, receive, send)  # they are wired later

    node.parts["connect_links"] = ConnectLinks(core, node.parts["sign_in"])
    node.doors["api"] = Endpoint(core, node.parts, pages)
    core.worker.every(600, "connect_links.sweep", partial(core.db.write, tickets.delete_expired))
