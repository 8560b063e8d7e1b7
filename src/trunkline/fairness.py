"""Share a node's bounded resources among people, so that nobody's load stalls or exhausts it.

`Pool` bounds one resource, such as a connector's slots. `Usage` says whom the current task works
for, and which memory it holds. The code that uses a resource finds it in `current_usage`, so it
need not be passed down.
"""

import asyncio
from collections import deque
from contextvars import ContextVar
from time import monotonic

from msgspec import Struct

from trunkline.errors import Unavailable

MEGABYTE = 1 << 20
FREE_REQUEST, FREE_ANSWER = 16 << 10, 128 << 10  # anything smaller is not counted
MEDIUM_ANSWER = 2 * MEGABYTE
REQUEST_WAIT_SECONDS = 30
MOST_WAITING_REQUESTS = 100  # for one person
BYTES_A_VALUE = 20  # what a parsed JSON value adds, on the scale of the request pool
PACED_REQUEST = 256 << 10
PACED_BYTES_A_SECOND = 60 * MEGABYTE  # for one person; about a third of what a core can handle


class Busy(Unavailable):
    def __init__(self) -> None:
        super().__init__(
            "Too many large requests are under way, so this one was not carried out. "
            "Send it again when earlier ones have finished."
        )


class Pool:
    """A bounded resource, of which each owner may take at most as much as is still free.

    So one owner gets half, the next half of the rest, and a newcomer nearly always finds room.
    Whatever is given back goes first to the waiting owner who holds least.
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
            if queue:  # it goes to the back, so that equals take turns
                self.waiting[owner] = queue
            return True
        return False


class Memory:
    """A node's budget for requests and answers, in bytes as sent. Each takes about three in memory.

    A call takes from the pools in this order, and takes all that it may need from each at once.
    So no two calls can wait for each other.
    """

    def __init__(self) -> None:
        self.requests = Pool(40 * MEGABYTE)
        self.answers = Pool(32 * MEGABYTE)
        self.large_answers = Pool(64 * MEGABYTE)
        self.next_turns: dict[str, float] = {}  # when each person's next large request may start


class Usage(Struct, eq=False):
    """The memory that one request or call holds for its person, until `release`."""

    memory: Memory
    person_id: str
    held: dict[Pool, int] = {}
    ended: bool = False  # a task that outlives the request inherits this, and must hold nothing
    reading: asyncio.Lock | None = None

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

    async def take_turn(self, body: bytes) -> None:
        """Space out one person's large requests, each by about three times the CPU it will take.

        Parsing and encoding cannot be interrupted, in a thread either. Several in a row would keep
        everyone else's calls waiting for their sum.
        """
        if len(body) <= PACED_REQUEST:
            return
        now = monotonic()
        turns = {who: at for who, at in self.memory.next_turns.items() if at > now}
        start = turns.get(self.person_id, now)
        turns[self.person_id] = start + (len(body) + _weight_of_values(body)) / PACED_BYTES_A_SECOND
        self.memory.next_turns = turns
        await asyncio.sleep(start - now)

    def weigh_request(self, body: bytes) -> None:
        """Correct the charge for a body that has arrived. Many small values cost far more."""
        pool = self.memory.requests
        # Commas inside text count too, so the charge is capped to leave room for other people.
        weight = len(body) + min(_weight_of_values(body), pool.size // 3)
        admitted = self.held.get(pool, 0)
        others = pool.held.get(self.person_id, 0) - admitted
        if others and weight > 2 * admitted and others + weight > pool.free + admitted:
            raise Busy
        self._settle(pool, weight)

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

    def release(self) -> None:
        self.ended = True
        for pool in list(self.held):
            self._settle(pool, 0)

    async def _take(self, pool: Pool, amount: int) -> None:
        await pool.take(self.person_id, amount)
        self.held[pool] = self.held.get(pool, 0) + amount
        if self.ended:
            self.release()

    def _settle(self, pool: Pool, amount: int) -> None:
        pool.give_back(self.person_id, self.held.pop(pool, 0) - amount)
        if amount:
            self.held[pool] = amount


def _weight_of_values(body: bytes) -> int:
    return BYTES_A_VALUE * body.count(b",")


current_usage: ContextVar[Usage | None] = ContextVar("current_usage", default=None)
