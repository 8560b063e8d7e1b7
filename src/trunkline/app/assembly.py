"""Builds a node: the core first, then each feature."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from trunkline.app.node import Node
from trunkline.app.wiring import (
    api,
    assistant,
    authorization,
    automations,
    channels,
    chores,
    gateway,
    oauth,
    operations,
    web,
)
from trunkline.clock import Clock
from trunkline.core import open_core
from trunkline.settings import Environment

# Each may build on the parts of those before it.
FEATURES = (
    chores,
    oauth,
    assistant,
    automations,
    channels,
    gateway,
    authorization,
    api,
    operations,
    web,
)


@asynccontextmanager
async def open_node(environment: Environment, clock: Clock | None = None) -> AsyncIterator[Node]:
    """Background work begins with `node.core.worker.start()`."""
    async with open_core(environment, clock) as core, AsyncExitStack() as closing:
        node = Node(core, closing)
        for feature in FEATURES:
            feature.wire(node)
        closing.push_async_callback(core.worker.stop)
        yield node
