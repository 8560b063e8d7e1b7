"""`/api`, and the connect links of apps."""

from functools import partial

from trunkline.api import Endpoint as RestEndpoint
from trunkline.apps import tickets
from trunkline.server.node import Node


def wire(node: Node) -> None:
    core = node.core
    node.doors["api"] = RestEndpoint(core, node.features, pages=node.doors[""])
    core.worker.every(600, "connect_links.sweep", partial(core.db.write, tickets.delete_expired))
