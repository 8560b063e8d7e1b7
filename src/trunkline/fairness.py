"""Share a node's bounded resources among people, so that nobody's load stalls or exhausts it.

`Pool` bounds one resource, such as a connector's slots. `Usage` says whom the current task works
for, and which memory it holds. The code that uses a resource finds it in `current_usage`, so it
need not be passed down. The processor is shared too: a long step that cannot be interrupted waits
for its `take_turn`, and long work in Python goes `in_thread`.
"""

import asyncio
import gc
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, ParamSpec, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec import Struct

from trunkline.errors import Unavailable

T = TypeVar("T")
P = ParamSpec("P")

MEGABYTE = 1 << 20
FREE_REQUEST, FREE_ANSWER = 16 << 10, 128 << 10  # sizes up to these are not charged to a pool
REQUEST_MEMORY = 40 * MEGABYTE
MEDIUM_ANSWER = 2 * MEGABYTE
REQUEST_WAIT_SECONDS = 30
MOST_WAITING_REQUESTS = 100  # for one person
BYTES_A_VALUE = 20  # what a parsed JSON value adds, on the scale of the request pool
TURN_SECONDS = 0.01
LONGEST_REST = 0.04
LONGEST_QUERY_TURN = 0.25


class Busy(Unavailable):
    def __init__(self) -> None:
        super().__init__(
            "Too many large requests are under way, so this one was not carried out. "
            "Send it again when earlier ones have finished."
        )


class Pool:
    """A bounded resource, shared so that an owner may take only up to about half of what is left.

    The first owner can get half, the next owner half of the rest, and a newcomer nearly always
    finds room. Whatever is given back goes first to the waiting owner who holds least.
    """

    def __init__(self, size: int) -> None:
        self.size = self.free = size
        self.held: dict[str, int] = {}
        self.waiting: dict[str, deque[tuple[int, asyncio.Future[None]]]] = {}

    def try_take(self, owner: str, amount: int = 1) -> bool:
        if owner in self.waiting or not self._has_room(owner, amount):
            return False
        self.charge(owner, amount)
        return True

    async def take(self, owner: str, amount: int = 1) -> None:
        if self.try_take(owner, amount):
            return
        granted = asyncio.get_running_loop().create_future()
        self.waiting.setdefault(owner, deque()).append((amount, granted))
        try:
            await granted
        except asyncio.CancelledError:
            self.give_back(owner, 0 if granted.cancelled() else amount)
            raise

    def charge(self, owner: str, amount: int) -> None:
        """Count an amount against its owner, whether or not there is room for it."""
        self.free -= amount
        if held := self.held.pop(owner, 0) + amount:
            self.held[owner] = held

    def give_back(self, owner: str, amount: int = 1) -> None:
        self.charge(owner, -amount)
        while self.waiting and self._grant_one():
            pass

    def _has_room(self, owner: str, amount: int) -> bool:
        return self.held.get(owner, 0) + amount <= self.free

    def _grant_one(self) -> bool:
        for owner in sorted(self.waiting, key=lambda each: self.held.get(each, 0)):
            amount, granted = self.waiting[owner][0]
            if not granted.cancelled():
                if not self._has_room(owner, amount):
                    continue
                self.charge(owner, amount)
                granted.set_result(None)
            queue = self.waiting.pop(owner)
            queue.popleft()
            if queue:  # move the owner to the back, so that owners who hold the same take turns
                self.waiting[owner] = queue
            return True
        return False


class Memory:
    """A node's memory budget for request and response bodies, counted in bytes on the wire.

    Each such byte takes about three in memory. To prevent deadlock, a call takes from the pools in
    the order below, and takes all that it may need from each pool at once.
    """

    def __init__(self) -> None:
        self.requests = Pool(REQUEST_MEMORY)
        self.answers = Pool(32 * MEGABYTE)
        self.large_answers = Pool(64 * MEGABYTE)
        # Admits one response at a time that has very many small values, which can take twenty times
        # its size once parsed.
        self.dense_answers = Pool(1)


class Usage(Struct, eq=False):
    """The memory that one request or call holds for its person, until `release`."""

    memory: Memory
    person_id: str
    held: dict[Pool, int] = {}
    # A task that outlives the request inherits this `Usage`. Once it has ended, whatever that task
    # takes is released at once.
    ended: bool = False
    reading: asyncio.Lock | None = None
    dense: ExitStack | None = None  # open while a dense answer is held

    async def admit_request(self, size: int) -> None:
        """Wait for room to read a request's body. Raises `Busy` rather than wait for long."""
        pool = self.memory.requests
        if len(pool.waiting.get(self.person_id, ())) >= MOST_WAITING_REQUESTS:
            raise Busy
        try:
            async with asyncio.timeout(REQUEST_WAIT_SECONDS):
                await self._take(pool, min(size, pool.size))
        except TimeoutError:
            raise Busy from None

    def weigh_request(self, body: bytes) -> None:
        """Correct the charge for a body that has arrived. Many small values cost far more."""
        pool, charge = self.memory.requests, weight(body)
        admitted = self.held.get(pool, 0)
        others = pool.held.get(self.person_id, 0) - admitted
        if charge > 2 * admitted and others + charge > pool.free + admitted:
            raise Busy
        self._settle(pool, charge)

    async def admit_answer(self, known: int, most: int) -> None:
        """Wait for room for an answer of at least `known` bytes, and at most `most`."""
        medium, large = self.memory.answers, self.memory.large_answers
        self.reading = self.reading or asyncio.Lock()  # one request may read several answers
        async with self.reading:
            if large in self.held:
                return
            if known > MEDIUM_ANSWER:
                await self._take(large, min(most, large.size))
                self._settle(medium, 0)
            elif medium not in self.held:
                await self._take(medium, min(most, MEDIUM_ANSWER))

    async def admit_dense_answer(self) -> None:
        """Wait for room to parse a large answer that has turned out to hold very many values."""
        if self.reading and self.memory.large_answers in self.held:
            async with self.reading:
                if self.memory.dense_answers not in self.held:
                    await self._take(self.memory.dense_answers, 1)
                    if not self.ended:
                        self.dense = ExitStack()
                        self.dense.enter_context(bulk_work())

    def release(self) -> None:
        self.ended = True
        for pool in list(self.held):
            self._settle(pool, 0)
        if self.dense:
            self.dense.close()

    async def _take(self, pool: Pool, amount: int) -> None:
        await pool.take(self.person_id, amount)
        self.held[pool] = self.held.get(pool, 0) + amount
        if self.ended:
            self.release()

    def _settle(self, pool: Pool, amount: int) -> None:
        pool.give_back(self.person_id, self.held.pop(pool, 0) - amount)
        if amount:
            self.held[pool] = amount


current_usage: ContextVar[Usage | None] = ContextVar("current_usage", default=None)


class Turn(NamedTuple):
    began: float

    def is_over(self) -> bool:
        return perf_counter() > self.began + TURN_SECONDS


class _Processor:
    """One event loop's time for long steps, and its threads for long work."""

    def __init__(self) -> None:
        self.turns = Pool(1)
        self.threads: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by owner
        self._unrested = 0.0

    def end_turn(self, owner: str, turn: Turn) -> None:
        self._unrested += perf_counter() - turn.began
        if self._unrested < 2 * TURN_SECONDS:
            self.turns.give_back(owner)
            return
        # Idle before the next turn, so that calls delayed by this step can finish first.
        rest = LONGEST_REST if self._unrested > LONGEST_REST else self._unrested / 4
        self._unrested = 0
        asyncio.get_running_loop().call_later(rest, self.turns.give_back, owner)


_processors: WeakKeyDictionary[asyncio.AbstractEventLoop, _Processor] = WeakKeyDictionary()


def _processor_and_owner() -> tuple[_Processor, str]:
    loop, usage = asyncio.get_running_loop(), current_usage.get()
    processor = _processors.get(loop) or _processors.setdefault(loop, _Processor())
    return processor, usage.person_id if usage else ""


async def take_turn() -> Turn:
    """Wait for a turn to hold the event loop. The turn lasts until the caller next suspends.

    A call needs several passes of the loop, so it would wait for every long step in each of them.
    Long steps therefore run one at a time, people take turns, and the loop rests in between for
    long enough that an ordinary call gets all the way through.
    """
    processor, owner = _processor_and_owner()
    await processor.turns.take(owner)
    turn = Turn(perf_counter())
    asyncio.get_running_loop().call_soon(processor.end_turn, owner, turn)
    return turn


@asynccontextmanager
async def in_turn() -> AsyncIterator[None]:
    """Hold a turn during a query whose thread hogs the GIL, as by decrypting megabytes.

    A query may also wait for a lock, or for an unreachable database. Every page and every large
    answer needs a turn, so the turn is released after `LONGEST_QUERY_TURN` in any case.
    """
    processor, owner = _processor_and_owner()
    await processor.turns.take(owner)
    with ExitStack() as turn:
        turn.callback(processor.end_turn, owner, Turn(perf_counter()))
        turn.callback(asyncio.get_running_loop().call_later(LONGEST_QUERY_TURN, turn.close).cancel)
        yield


async def in_thread(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run long work in a thread, one at a time for each person.

    This helps only if the work is in Python: a long call into C keeps the interpreter's lock.
    """
    processor, owner = _processor_and_owner()
    thread = processor.threads.setdefault(owner, asyncio.Lock())
    await thread.acquire()
    running = asyncio.get_running_loop().run_in_executor(
        None, copy_context().run, partial(work, *args, **kwargs)
    )
    # Release the lock only when the thread ends, even if the caller is cancelled earlier.
    running.add_done_callback(lambda _: thread.release())
    return await asyncio.shield(running)


_thresholds: list[tuple[int, int, int]] = []  # the GC thresholds to restore after each `bulk_work`


@contextmanager
def bulk_work() -> Iterator[None]:
    """Limit garbage collection to the youngest generation, for work that holds many objects.

    A full collection would stop every thread while it traverses them all.
    """
    # Run an overdue collection now, or continuous bulk work would postpone it for ever.
    if gc.get_count()[1] > gc.get_threshold()[1]:
        gc.collect(1)
    _thresholds.append(gc.get_threshold())
    gc.set_threshold(_thresholds[0][0], 1 << 30)
    try:
        yield
    finally:
        gc.set_threshold(*_thresholds.pop())


def weight(encoded: bytes) -> int:
    """Estimate the memory charge for encoded JSON: its size, plus an amount for each value."""
    # Commas inside text count too, so the charge is capped to leave room for other people.
    return len(encoded) + min(BYTES_A_VALUE * encoded.count(b","), REQUEST_MEMORY // 3)


def is_large(value: Any) -> bool:
    """Tell whether parsed JSON is too large to examine without a turn or a thread."""
    room, unread = FREE_REQUEST, [value]
    for each in unread:
        if (kind := type(each)) is str:
            room -= len(each)
        elif kind is dict or kind is list:
            if (room := room - BYTES_A_VALUE * len(each)) < 0:
                break
            unread += each
            if kind is dict:
                unread += each.values()
    return room < 0
