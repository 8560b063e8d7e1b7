"""The Python client: its import time, and calls a second through each of its two forms.

    python -m bench.sdk

Trunkline runs in a process of its own, and the tests' small MCP server in this one. Every call has
its own argument, which must come back. CPU time is that of the thread that makes the calls.
"""

import asyncio
import statistics
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path
from secrets import token_urlsafe
from tempfile import TemporaryDirectory

from tests.support.desk import Desk
from tests.support.processes import Processes
from tests.support.world import World
from trunkline.client import Answer, AsyncPersonClient, PersonClient
from trunkline.core import open_core
from trunkline.settings import Environment

TARGET_SECONDS = 0.3
CALLS, AT_ONCE = 400, 8
TIMED_IMPORT = """
from time import perf_counter, process_time
wall, cpu = perf_counter(), process_time()
import trunkline.client
print(perf_counter() - wall, process_time() - cpu)
"""


def import_seconds():
    runs = [subprocess.check_output([sys.executable, "-c", TIMED_IMPORT]).split() for _ in range(7)]
    return [statistics.median(map(float, column)) for column in zip(*runs, strict=True)]


def check(outcome, text):
    if not (isinstance(outcome, Answer) and outcome.result["content"][0]["text"] == text):
        raise RuntimeError(f"A call went wrong: {outcome}")


def blocking(url, token):
    with PersonClient(url, token) as person:
        for text in map(str, range(CALLS)):
            check(person.call("desk__echo", {"text": text}), text)


def awaiting(url, token, at_once):
    async def share(person, texts):
        for text in texts:
            check(await person.call("desk__echo", {"text": text}), text)

    async def everyone():
        texts = map(str, range(CALLS))
        async with AsyncPersonClient(url, token) as person:
            await asyncio.gather(*(share(person, texts) for _ in range(at_once)))

    asyncio.run(everyone())


def timed(calls, *arguments):
    wall, cpu = time.perf_counter(), time.thread_time()
    calls(*arguments)
    return CALLS / (time.perf_counter() - wall), (time.thread_time() - cpu) * 1000 / CALLS


async def show_rates():
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        environment = Environment(folder, f"sqlite:///{folder}/trunkline.db", token_urlsafe(32))
        world = World(await stack.enter_async_context(open_core(environment)))
        await world.connector("desk", (await stack.enter_async_context(Desk().serving())).url)
        await world.settings(calls_per_minute=100_000)
        token, processes = await world.token(await world.person()), Processes(environment)
        stack.push_async_callback(processes.stop_all)
        url = (await processes.serve()).url
        await asyncio.to_thread(blocking, url, token)  # warms both ends
        print("| Client | Calls a second | Client's CPU ms a call |\n|---|---|---|")
        for name, calls, *more in [
            ("blocking", blocking),
            ("async", awaiting, 1),
            (f"async, {AT_ONCE} at once", awaiting, AT_ONCE),
        ]:
            rate, cpu = await asyncio.to_thread(timed, calls, url, token, *more)
            print(f"| {name} | {rate:.0f} | {cpu:.2f} |", flush=True)


def main():
    wall, cpu = import_seconds()
    met = wall < TARGET_SECONDS
    verdict = f"Under {TARGET_SECONDS} s: {'met' if met else 'missed'}"
    print(f"import trunkline.client: {wall:.3f} s ({cpu:.3f} s of CPU), median of 7. {verdict}")
    asyncio.run(show_rates())
    return met


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
