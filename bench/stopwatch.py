"""Time single requests to a node, by the clock and by the node's CPU, and report the slowest."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from bench import report
from bench.processes import BUSY_SECONDS, OUTPUT, BenchError, Child

TARGET = report.Target("under", 150, " ms")
SLOWEST_SHOWN = 3
QUIET_SECONDS = 0.01


class Route(NamedTuple):
    method: str
    path: str
    handler: object  # several routes can share one

    def __str__(self) -> str:
        return f"{self.method} {self.path}"


class Times(NamedTuple):
    cpu_ms: float
    wall_ms: float


class Stopwatch:
    """Keeps the dearest use of each title in each round. The first round only fills caches."""

    def __init__(self, server: Child, routes: Iterable[Route] = ()) -> None:
        self._server, self._round, self._reached = server, 0, set[object]()
        self._routes = sorted(routes, key=lambda route: route.path.count("{"))
        self._times: dict[str, dict[int, Times]] = defaultdict(dict)

    def rounds(self, after_the_first: int) -> Iterator[int]:
        for self._round in range(1 + after_the_first):
            yield self._round

    def request(self, method: str, address: str) -> AbstractAsyncContextManager[None]:
        """Time a request under the name of its route."""
        for route in self._routes:
            pattern = re.sub(r"\{[^}]+\}", "[^/]+", route.path)
            if route.method == method and re.fullmatch(pattern, address.partition("?")[0]):
                self._reached.add(route.handler)
                return self.timing(str(route))
        raise BenchError(f"{method} {address} is not in the route table.")

    @asynccontextmanager
    async def timing(self, title: str) -> AsyncIterator[None]:
        await self._until_quiet()
        cpu, wall = self._server.own_cpu_seconds(), time.perf_counter()
        yield
        taken = Times(
            (self._server.own_cpu_seconds() - cpu) * 1000, (time.perf_counter() - wall) * 1000
        )
        self._times[title][self._round] = max(taken, self._times[title].get(self._round, taken))

    def check_nothing_is_missed(self, left_out: Collection[str] = ()) -> None:
        """Raise unless every route's handler was timed, other than those of the routes left out."""
        missed = {str(route) for route in self._routes if route.handler not in self._reached}
        if unexplained := sorted(missed - set(left_out)):
            raise BenchError(f"These routes were not timed: {', '.join(unexplained)}")
        if stale := sorted(set(left_out) - missed):
            raise BenchError(f"These routes are no longer left out: {', '.join(stale)}")

    def rows(self) -> Iterator[report.Row]:
        for title, by_round in self._times.items():
            first, *later = by_round.values()
            cpu, wall = map(median, zip(*later or [first], strict=True))
            yield report.Row(title, {"first ms": first.wall_ms, "CPU ms": cpu}, TARGET, wall)

    async def _until_quiet(self) -> None:
        """Wait out the background work of earlier requests, which would count against this one."""
        deadline = time.monotonic() + BUSY_SECONDS
        while time.monotonic() < deadline:
            before = self._server.own_cpu_seconds()
            await asyncio.sleep(QUIET_SECONDS)
            if (
                self._server.own_cpu_seconds() - before < QUIET_SECONDS / 10
                and not self._waits_for_a_core()
            ):
                return
        raise BenchError(f"Trunkline was still busy after {BUSY_SECONDS} s.")

    def _waits_for_a_core(self) -> bool:
        return self._server.process.status() == "running"


def summary(
    name: str, people: int, timed: Iterable[report.Row], megabytes: float
) -> Iterator[report.Row]:
    """Save every row in build/bench/NAME-PEOPLE.md. Yield the slowest, and any that missed."""
    rows = sorted(timed, key=lambda row: row.result or 0, reverse=True)
    report.save([report.Outcome(name, rows)], OUTPUT, f"{name}-{people}")
    judged, size = [row for row in rows if row.target], f"{people:,} people"
    cpu = [row.figures["CPU ms"] for row in judged]
    figures = {
        "median ms": median(row.result or 0 for row in judged),
        "median CPU ms": median(cpu),
        "most CPU ms": max(cpu),
        "MB": megabytes,
    }
    yield report.Row(f"{size}: the slowest of {len(judged)}", figures, TARGET, judged[0].result)
    for row in rows:
        if row in judged[:SLOWEST_SHOWN] or row.verdict != "met":
            yield replace(row, title=f"{size}: {row.title}")
