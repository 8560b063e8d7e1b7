"""Limit how many calls a person may make in a minute, and a connector may have at once."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable
from time import monotonic, perf_counter

from trunkline.backends.errors import TimedOut
from trunkline.calls.call import Cause, Failed, Stop
from trunkline.connectors import Connector
from trunkline.errors import Unavailable
from trunkline.fairness import Pool, current_usage
from trunkline.store.health import Health

CALLS_PER_CONNECTOR = 100
WINDOW = 60
# Other nodes' calls are counted only once this process has used 1/BUSY_SHARE of a key's limit.
BUSY_SHARE = 20
ROWS_COUNTED_A_SECOND = 10_000


class _Recent:
    __slots__ = ("counts", "elsewhere", "looking", "next_look", "seconds", "total")

    def __init__(self) -> None:
        self.seconds: list[int] = []
        self.counts: list[int] = []
        self.total = 0
        self.elsewhere = 0
        self.next_look = 0.0
        self.looking: asyncio.Task[None] | None = None


class RateLimit:
    """Counts the calls for each key over the last sixty seconds.

    Each process counts its own calls in memory. For a busy key it also adds the other nodes' calls,
    which it reads in the background, about a second late.
    """

    def __init__(self, count_since: Callable[[str, float], Awaitable[int]] | None = None) -> None:
        self._count_since = count_since
        self._recent: dict[str, _Recent] = {}
        self._swept_at = 0
        self._latest = self._set_back = 0.0

    def wait(self, key: str, per_minute: int, now: float) -> int:
        """Count a call and return 0, or return the seconds until there is room for one."""
        if now < self._latest - 1:  # the clock was set back, so offset it to keep time monotonic
            self._set_back += self._latest - now
        self._latest, since, now = now, now - WINDOW, now + self._set_back
        second = int(now)
        if second - self._swept_at > WINDOW:
            self._sweep(second)
        recent = self._recent.get(key) or self._recent.setdefault(key, _Recent())
        seconds, counts = recent.seconds, recent.counts
        while seconds and seconds[0] <= second - WINDOW:
            seconds.pop(0)
            recent.total -= counts.pop(0)
        if now >= recent.next_look and self._count_since:
            if now > recent.next_look + 1:
                recent.elsewhere = 0  # the count from other nodes is stale
            if recent.elsewhere or recent.total * BUSY_SHARE >= per_minute:
                recent.next_look = now + max(1, recent.total / ROWS_COUNTED_A_SECOND)
                everywhere = self._count_since(key, since)
                recent.looking = asyncio.create_task(_learn(recent, recent.total, everywhere))
        if recent.total + recent.elsewhere >= per_minute:
            return seconds[0] + WINDOW - second if seconds else 1
        if seconds and seconds[-1] == second:
            counts[-1] += 1
        else:
            seconds.append(second)
            counts.append(1)
        recent.total += 1
        return 0

    def _sweep(self, second: int) -> None:
        self._swept_at = second
        self._recent = {
            key: recent
            for key, recent in self._recent.items()
            if recent.seconds and recent.seconds[-1] > second - WINDOW
        }


async def _learn(recent: _Recent, here: int, everywhere: Awaitable[int]) -> None:
    with contextlib.suppress(Unavailable):
        recent.elsewhere = max(await everywhere - here, 0)


class Slot:
    """One of a connector's slots, held while a call is at its server."""

    __slots__ = ("_person_id", "_pool", "waited")

    def __init__(self, pool: Pool, person_id: str, waited: float) -> None:
        self._pool: Pool | None = pool
        self._person_id = person_id
        self.waited = waited  # in seconds, and exactly 0 if a slot was free

    def release(self) -> None:
        if self._pool:
            self._pool.give_back(self._person_id)
            self._pool = None

    def __enter__(self) -> "Slot":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Slots:
    """Bounds the calls that each connector has under way on this node, with a share per person."""

    def __init__(self, health: Health | None = None) -> None:
        self._health = health
        self._by_connector: defaultdict[str, Pool] = defaultdict(lambda: Pool(CALLS_PER_CONNECTOR))

    async def take(self, connector: Connector) -> Slot:
        """Wait for a slot, for at most the connector's time limit.

        Raises `Unavailable` while writes fail, since the call could not be recorded.
        """
        pool, health, queued_at = self._by_connector[connector.id], self._health, perf_counter()
        person_id = usage.person_id if (usage := current_usage.get()) else ""
        is_free = pool.try_take(person_id)
        if not is_free:
            await self._queue(pool, connector, person_id)
        if health and (health.in_doubt or monotonic() > health.stalls_at):
            is_free = False
            try:
                await health.confirm()
            except BaseException:
                pool.give_back(person_id)
                raise
        return Slot(pool, person_id, 0 if is_free else perf_counter() - queued_at)

    async def _queue(self, pool: Pool, connector: Connector, person_id: str) -> None:
        try:
            async with asyncio.timeout(connector.timeout):
                await pool.take(person_id)
        except TimeoutError:
            message = TimedOut(connector.timeout, sent=False).message
            raise Stop(Failed(Cause.TIMEOUT, f"{connector.name}: {message}")) from None
