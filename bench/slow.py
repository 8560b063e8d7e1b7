"""Calls to a fast server, with and without 2,000 of the same person's waiting on a slow one."""

import asyncio
import signal
from collections.abc import Iterator
from dataclasses import replace

import uvloop

from bench.load import Connection, Operation, Sample, measure
from bench.plan import Plan
from bench.processes import BenchError, Child
from bench.report import NO_DEARER, Row
from bench.stage import Stage, staged
from bench.tools import MODERN
from bench.turns import Load, ratio, take_turns
from bench.workloads import Client, Endpoint

WAITING = 2000


def run(plan: Plan) -> Iterator[Row]:
    with (
        staged() as stage,
        stage.holding_calls() as slow,
        plan.installation(stage) as installation,
        installation.gateway() as gateway,
    ):
        hosts = {"internal_hosts": [stage.host_port, slow.host_port]}
        connector = slow.connector("few") | {"id": "slow", "access": {"everyone": True}}
        installation.apply({"settings": hosts, "connectors": [connector]})
        yield from uvloop.run(compare(plan, *gateway["few"], slow))


async def compare(plan: Plan, child: Child, endpoint: Endpoint, slow: Stage) -> list[Row]:
    sent, answered, all_sent = 0, 0, asyncio.Event()

    async def fast_calls() -> Sample:
        load = Load(child, lambda c: Client(c, endpoint, MODERN).calling("short_answer"), 1)
        return (await asyncio.to_thread(take_turns, plan, {"fast": load}))["fast"]

    async def one_slow_call(connection: Connection) -> Operation:
        client = Client(connection, replace(endpoint, tool_prefix="slow__"), MODERN)
        call = await client.calling("short_answer")

        async def counted() -> None:
            nonlocal sent, answered
            if (sent := sent + 1) == WAITING:
                all_sent.set()
            await call()
            answered += 1

        return counted

    without = await fast_calls()
    async with asyncio.TaskGroup() as group:
        group.create_task(measure(child, one_slow_call, WAITING, seconds=0))
        await all_sent.wait()
        await asyncio.to_thread(child.wait_until_idle)
        beside, megabytes = await fast_calls(), child.megabytes()
        if answered:
            raise BenchError(f"{answered} calls to the slow server did not wait.")
        slow.server.process.send_signal(signal.SIGUSR1)
    samples = {f"with {WAITING:,} waiting": beside, "with none": without}
    return [
        ratio("Median latency of a fast call in ms", samples, NO_DEARER, "median_ms"),
        Row("Memory meanwhile in MB", {"Trunkline": megabytes}),
    ]
