"""`/mcp`."""

from trunkline.app.node import Node
from trunkline.gateway import Endpoint


def wire(node: Node) -> None:
    node.doors["mcp"] = Endpoint(node.core)
