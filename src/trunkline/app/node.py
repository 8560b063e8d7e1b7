"""One running Trunkline: the core, the doors in front of it, and its background work."""

import asyncio
import importlib
import importlib.util
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from trunkline.clock import Clock
from trunkline.core import Core, open_core
from trunkline.settings import Environment

FEATURES = (
    "chores",
    "oauth",
    "admin",
    "assistant",
    "automations",
    "channels",
    "gateway",
    "authorization",
    "api",
    "operations",
    "web",
)


@dataclass
class Node:
    core: Core
    closing: AsyncExitStack
    parts: dict[str, Any] = field(default_factory=dict)  # what later features and pages build on
    doors: dict[str, ASGIApp] = field(default_factory=dict)  # by first path segment; "" is the rest
    stopping: asyncio.Event = field(default_factory=asyncio.Event)  # open streams end on this

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        segment = scope["path"][1:].partition("/")[0]
        await (self.doors.get(segment) or self.doors[""])(scope, receive, send)


@asynccontextmanager
async def open_node(environment: Environment, clock: Clock | None = None) -> AsyncIterator[Node]:
    """Background work begins with `node.core.worker.start()`."""
    async with open_core(environment, clock) as core, AsyncExitStack() as closing:
        node = Node(core, closing)
        for feature in FEATURES:
            if importlib.util.find_spec(name := f"trunkline.app.wiring.{feature}"):
                importlib.import_module(name).wire(node)
        closing.push_async_callback(core.worker.stop)
        yield node
