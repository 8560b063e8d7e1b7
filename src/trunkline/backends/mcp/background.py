"""Work that no caller waits for: open streams, answers to questions, and parting notices."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from trunkline.errors import Problem

log = logging.getLogger(__name__)

_PARTING_SECONDS = 2


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Problem | TimeoutError):
            log.error("Background work for a server failed with %s", type(error).__name__)

    async def close(self) -> None:
        if self._tasks:
            _, late = await asyncio.wait(self._tasks, timeout=_PARTING_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
