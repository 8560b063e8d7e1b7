"""The pages, which take every path that no other door has."""

import asyncio

from trunkline import web
from trunkline.server.node import Node
from trunkline.web import templating


def wire(node: Node) -> None:
    node.doors[""] = web.create(node.core, node.features)
    node.closing.callback(asyncio.create_task(templating.compile_ahead()).cancel)
