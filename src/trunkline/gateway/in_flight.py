"""Requests under way on this node, so that a client can cancel its own."""

import asyncio
from collections.abc import Hashable
from typing import Any

from trunkline.gateway.requests import Request

WATCH_AFTER = 0.2


class Running:
    __slots__ = ("cancelled", "request", "task", "watcher")

    def __init__(self, request: Request, task: asyncio.Task[Any]) -> None:
        self.request, self.task = request, task
        self.cancelled = False
        self.watcher: asyncio.Task[None] | None = None

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            self.task.cancel()


class InFlight:
    def __init__(self) -> None:
        self._running: set[Running] = set()
        self._sweep: asyncio.TimerHandle | None = None

    def add(self, request: Request) -> Running:
        task = asyncio.current_task()
        assert task is not None
        self._running.add(running := Running(request, task))
        if self._sweep is None and request.modern:
            self._sweep = task.get_loop().call_later(WATCH_AFTER, self._watch_the_slow)
        return running

    def remove(self, running: Running) -> None:
        self._running.discard(running)
        if running.watcher:
            running.watcher.cancel()

    def cancel(self, notice: Request, request_id: object) -> None:
        """A legacy client cancels by notification."""
        for running in self._running:
            if running.request.id == request_id and _sender(running.request) == _sender(notice):
                running.cancel()

    def _watch_the_slow(self) -> None:
        # A modern client cancels by hanging up. Watching for that takes a task, which the many
        # calls that are over within a moment are spared.
        self._sweep = None
        for running in self._running:
            if running.watcher is None and running.request.modern:
                running.watcher = asyncio.create_task(_cancel_on_hang_up(running))


async def _cancel_on_hang_up(running: Running) -> None:
    await running.request.exchange.disconnected()
    running.cancel()


def _sender(request: Request) -> Hashable:
    caller = request.toolbox.caller
    return caller.person_id, caller.context, request.exchange.session
