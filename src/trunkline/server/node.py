"""One running Trunkline: the core, the doors in front of it, and its background work."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from starlette.types import ASGIApp, Receive, Scope, Send

from trunkline.core import Core
from trunkline.features import Features


@dataclass
class Node:
    core: Core
    features: Features
    closing: AsyncExitStack
    doors: dict[str, ASGIApp] = field(default_factory=dict)  # by first path segment; "" is the rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        segment = scope["path"][1:].partition("/")[0]
        await (self.doors.get(segment) or self.doors[""])(scope, receive, send)
