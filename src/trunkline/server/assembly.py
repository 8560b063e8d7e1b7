"""Builds a node: the core, the features on it, then their doors and background work."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from trunkline.clock import Clock
from trunkline.core import open_core
from trunkline.features import Features
from trunkline.server.node import Node
from trunkline.server.wiring import (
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
from trunkline.settings import Environment

WIRING = (
    chores.wire,
    oauth.wire,
    assistant.wire,
    automations.wire,
    channels.wire,
    gateway.wire,
    authorization.wire,
    operations.wire,
    web.wire,
    api.wire,  # after the pages, to which it passes /api/docs
)


@asynccontextmanager
async def open_node(environment: Environment, clock: Clock | None = None) -> AsyncIterator[Node]:
    """Background work begins with `node.core.worker.start()`."""
    async with open_core(environment, clock) as core, AsyncExitStack() as closing:
        node = Node(core, Features.on(core), closing)
        for part in WIRING:
            part(node)
        closing.push_async_callback(core.worker.stop)
        yield node
