"""The Python client: its import time, and calls a second through each of its two forms."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count
from statistics import median

from bench.load import Sample
from bench.plan import Plan
from bench.processes import BenchError, environment, output_of
from bench.report import Row, Target
from bench.stage import staged
from bench.tools import ANSWERS
from bench.turns import growth
from trunkline.client import Answer, AsyncPersonClient, PersonClient

TOOL, AT_ONCE = "short_answer", 8
TIMED_IMPORT = """
from time import perf_counter, process_time
wall, cpu = perf_counter(), process_time()
import trunkline.client
print(perf_counter() - wall, process_time() - cpu)
"""


def run(plan: Plan) -> Iterator[Row]:
    runs = [output_of([sys.executable, "-c", TIMED_IMPORT], environment()) for _ in range(5)]
    wall, cpu = (median(map(float, column)) for column in zip(*map(str.split, runs), strict=True))
    yield Row("import trunkline.client", {"CPU s": cpu}, Target("under", 0.3, " s"), wall)

    with staged() as stage, plan.installation(stage) as scratch, scratch.gateway() as gateway:
        child, endpoint = gateway["few"]
        url, token = f"http://127.0.0.1:{child.port}", endpoint.token

        def blocking(queries: Iterator[str]) -> None:
            with PersonClient(url, token) as person:
                for query in queries:
                    check(person.call(f"few__{TOOL}", {"query": query}), query)

        def awaiting(at_once: int) -> Callable[[Iterator[str]], None]:
            return lambda queries: asyncio.run(together(url, token, queries, at_once))

        timed(blocking, plan.seconds / 2)  # warms both ends
        seconds = plan.seconds * plan.rounds
        singly = {"blocking": timed(blocking, seconds), "async": timed(awaiting(1), seconds)}
        rates = {name: sample.per_second for name, sample in singly.items()}
        cpu_us = {name: sample.cpu_us for name, sample in singly.items()}
        yield Row("Calls a second, one at a time (the client's CPU)", rates, cpu_us=cpu_us)
        crowds = {f"{n} at once": timed(awaiting(n), seconds) for n in (AT_ONCE, 10 * AT_ONCE)}
        yield growth("Calls a second, and the cost of one in a crowd (the client's CPU)", crowds)


async def together(url: str, token: str, queries: Iterator[str], at_once: int) -> None:
    async def share(person: AsyncPersonClient) -> None:
        for query in queries:
            check(await person.call(f"few__{TOOL}", {"query": query}), query)

    async with AsyncPersonClient(url, token) as person:
        await asyncio.gather(*(share(person) for _ in range(at_once)))


def check(outcome: object, query: str) -> None:
    text = outcome.result["content"][0]["text"] if isinstance(outcome, Answer) else None
    if text != query + ANSWERS[TOOL]:
        raise BenchError(f"A call went wrong: {outcome}")


def timed(calling: Callable[[Iterator[str]], None], seconds: float) -> Sample:
    calls, started, cpu = 0, 0.0, 0.0

    def queries() -> Iterator[str]:
        nonlocal calls, started, cpu
        started, cpu = time.perf_counter(), time.thread_time()  # the client is ready by now
        for calls in count(1):
            yield f"order {calls}"
            if time.perf_counter() - started > seconds:
                return

    calling(queries())
    took, cpu = time.perf_counter() - started, time.thread_time() - cpu
    return Sample(calls, calls / took, took / calls * 1e3, cpu / calls * 1e6)
