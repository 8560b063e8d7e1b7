"""A served node with its peers on loopback, and a clock that stands still."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2

from tests.support.world import World
from trunkline import settings
from trunkline.clock import Clock
from trunkline.server.http_server import Server
from trunkline.server.node import open_node
from trunkline.server.serving import bind, url_of
from trunkline.settings import Environment

SAMPLE_KEY = "the-key-of-the-samples-which-guards-nothing"
PASSWORD = "a sample pass phrase"


class StillClock(Clock):
    def __init__(self, at):
        self.at = at

    def now(self):
        return self.at


class Stage(World):
    """`facts` takes what a reader cannot learn from the database: ids, and secrets kept hashed."""

    def __init__(self, node, url, closing):
        super().__init__(node.core)
        self.node, self.url, self.facts = node, url, {}
        self.start, self._closing = closing.enter_async_context, closing

    def http(self, **options):
        options.setdefault("timeout", 120)  # the default of 5 seconds is short on a busy machine
        return self.start(httpx2.AsyncClient(base_url=self.url, trust_env=False, **options))

    def leave_running(self, work):
        task = asyncio.create_task(work)
        self._closing.callback(task.cancel)
        return task


@asynccontextmanager
async def open_stage(folder):
    environment = Environment(folder, f"sqlite:///{folder}/trunkline.db", SAMPLE_KEY)
    clock = StillClock(float(int(time.time())))
    async with open_node(environment, clock) as node, AsyncExitStack() as closing:
        listener = closing.enter_context(bind("127.0.0.1", 0))
        listener.listen()
        await node.core.db.write(settings.note_served_url, url_of(listener))
        server = Server(node)
        server.config.timeout_graceful_shutdown = 0.2
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield Stage(node, url_of(listener), closing)
        finally:
            await node.core.worker.stop(grace=0)
            server.should_exit = True
            await serving
