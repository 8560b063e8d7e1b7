"""The limits on a script, and each person's share of the workers that run scripts."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

from trunkline.errors import Problem
from trunkline.fairness import Pool

LONGEST_CODE = 50_000
MOST_CALLS = 500
CALLS_AT_ONCE = 8
COMPUTE_SECONDS = 10
RUN_SECONDS = 300  # between two pauses; after that, no further call is started
MOST_MEMORY = 128 << 20
MOST_ARGUMENT_CHARACTERS = 10 << 20  # of the calls that are gathered together
MOST_RESULT_CHARACTERS = 32 << 20  # of the calls that are gathered together
LARGEST_ANSWER = 16 << 20  # in memory, before it becomes text and is cut
MOST_PRINTED = 256 << 10
MOST_PAUSED = 10  # for one person
MOST_STORED = 16 << 20
MOST_WORKERS, WORKERS_A_PERSON = 16, 2
MOST_COMPUTING = 3  # the other scripts wait for their calls, or for their turn
WAIT_SECONDS = 30


class ScriptError(Problem):
    """Ends a script. The message may quote what the script has read, so it is external data."""


class Result(NamedTuple):
    """What `call` gives the script: JSON text, or the message of the error that it raises."""

    text: str
    failed: bool = False


class Holding:
    """Tracks the memory that a script's concurrent calls take from its person's share.

    A script fails instead of waiting for more, since scripts that each held some could deadlock.
    """

    def __init__(self, pool: Pool, person_id: str) -> None:
        self._pool, self._person_id, self._size = pool, person_id, 0
        self.is_exceeded = False

    def add(self, size: int) -> None:
        if self._pool.try_take(self._person_id, size):
            self._size += size
        else:
            self.is_exceeded = True

    def release(self) -> None:
        self._pool.give_back(self._person_id, self._size)
        self._size = 0


class Shares:
    """Gives each person's scripts at most two workers, and half of the free memory for calls."""

    def __init__(self) -> None:
        self.memory = Pool(2 * MOST_RESULT_CHARACTERS)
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
