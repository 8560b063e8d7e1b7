"""The limits on a script, and each person's share of the workers that run scripts."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

from trunkline.errors import Problem

LONGEST_CODE = 50_000
MOST_CALLS = 500
CALLS_AT_ONCE = 8
COMPUTE_SECONDS = 10
RUN_SECONDS = 300  # between two pauses; after that, no further call is started
MOST_MEMORY = 128 << 20
MOST_RESULT_CHARACTERS = 32 << 20  # of the calls that are gathered together
MOST_PRINTED = 256 << 10
MOST_PAUSED = 10  # for one person
MOST_STORED = 16 << 20
MOST_WORKERS, WORKERS_A_PERSON = 16, 2
WAIT_SECONDS = 30


class ScriptError(Problem):
    """Ends a script. The message may quote what the script has read, so it is external data."""


class Result(NamedTuple):
    """What `call` gives the script: JSON text, or the message of the error that it raises."""

    text: str
    failed: bool = False


class Shares:
    """Admits scripts to the workers, so that nobody can occupy more than two."""

    def __init__(self) -> None:
        self._all = asyncio.Semaphore(MOST_WORKERS)
        self._own: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, person_id: str) -> AsyncIterator[bool]:
        """Wait for a worker, and yield whether one came free in time."""
        own = self._own.setdefault(person_id, asyncio.Semaphore(WORKERS_A_PERSON))
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    await held.enter_async_context(own)
                    await held.enter_async_context(self._all)
                admitted = True
            except TimeoutError:
                admitted = False
            yield admitted
