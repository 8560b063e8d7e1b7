"""One running Trunkline: the core, the doors in front of it, and its background work."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from trunkline.core import Core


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
