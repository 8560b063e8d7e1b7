"""One person's heaviest loads and an admin's largest actions, while a bystander makes reads."""

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path

from bench.fairness import by_admins, by_members, by_setup
from bench.fairness.scene import Scene
from bench.installation import Installation
from bench.plan import Plan
from bench.processes import BenchError, Child
from bench.report import Row, Target
from bench.stage import Stage, staged
from trunkline.server.node import open_node

Load = Callable[[Scene], Awaitable[None]]
LOADS: dict[str, Load] = {
    load.__name__: load for load in (*by_members.LOADS, *by_admins.LOADS, *by_setup.LOADS)
}
DATABASES = {"sqlite": 1, "postgres": 2}  # and how many nodes serve each
WAIT, MEMORY = Target("under", 0.25, " s"), Target("under", 600, " MB")


def run(plan: Plan) -> Iterator[Row]:
    """Each load has a new installation. One that fails does not stop the others."""
    databases, failures = plan.database or (["postgres"] if plan.postgres else DATABASES), []
    with staged(server="fairness.server") as stage:
        for database, size, name in product(databases, plan.size or (1, 10), plan.load or LOADS):
            title = f"{name}, {size}× on {database}"
            with ExitStack() as stack:
                on_database = replace(plan, postgres=database == "postgres")
                installation = stack.enter_context(on_database.installation(stage))
                starts = (installation.just_started() for _ in range(DATABASES[database]))
                nodes = list(map(stack.enter_context, starts))
                try:
                    scene = asyncio.run(measure(LOADS[name], installation, stage, nodes, size))
                except Exception as error:
                    failures.append(f"{title}: {error!r}")
                    print(failures[-1], file=sys.stderr)
                    continue
                peak = max(scene.command_megabytes, *map(_peak_megabytes, nodes))
            cpu = {"the node's CPU in one wait, s": scene.most_cpu}
            yield Row(f"{title}: longest wait", cpu, WAIT, scene.longest_wait)
            yield Row(f"{title}: peak memory", {}, MEMORY, peak)
    if failures:
        raise BenchError(" ".join(failures))


async def measure(
    load: Load, installation: Installation, stage: Stage, nodes: list[Child], size: int
) -> Scene:
    async with open_node(installation.where) as own:
        scene = Scene(installation, stage, own, nodes, size)
        async with scene.http:
            await scene.prepare()
            await load(scene)
    return scene


def _peak_megabytes(node: Child) -> float:
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6
