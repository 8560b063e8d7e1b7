"""Calls per person over the last sixty seconds, counted in each process."""

from collections import deque

WINDOW = 60


class _Recent:
    __slots__ = ("counts", "seconds", "total")

    def __init__(self) -> None:
        self.seconds: deque[int] = deque()
        self.counts: deque[int] = deque()
        self.total = 0


class RateLimit:
    def __init__(self) -> None:
        self._recent: dict[str, _Recent] = {}
        self._swept_at = 0

    def wait(self, key: str, per_minute: int, now: float) -> int:
        """Counts a call and returns 0, or returns the seconds until there is room for one."""
        second = int(now)
        if second - self._swept_at > WINDOW:
            self._sweep(second)
        recent = self._recent.get(key) or self._recent.setdefault(key, _Recent())
        seconds, counts = recent.seconds, recent.counts
        while seconds and seconds[0] <= second - WINDOW:
            seconds.popleft()
            recent.total -= counts.popleft()
        if recent.total >= per_minute:
            return seconds[0] + WINDOW - second
        if seconds and seconds[-1] == second:
            counts[-1] += 1
        else:
            seconds.append(second)
            counts.append(1)
        recent.total += 1
        return 0

    def _sweep(self, second: int) -> None:
        self._swept_at = second
        self._recent = {k: r for k, r in self._recent.items() if r.seconds[-1] > second - WINDOW}
