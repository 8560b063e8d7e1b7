"""`/mcp`."""

from functools import partial

from trunkline.clock import HOUR
from trunkline.gateway import Endpoint, Notices, places
from trunkline.server.node import Node


def wire(node: Node) -> None:
    core = node.core
    notices = Notices(core)
    node.closing.push_async_callback(notices.close)
    node.doors["mcp"] = Endpoint(core, notices)
    core.worker.every(HOUR, "links.sweep", partial(core.db.write, places.forget_old_links))
