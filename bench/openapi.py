"""OpenAPI connectors: GitHub's document, and documents and calls beside FastMCP's converter.

Run as a program, it reads one document as a node would, and prints what that cost.
"""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack
from pathlib import Path
from secrets import token_urlsafe
from typing import Any

from bench.gateway import CALLS, OURS, PEER, RATE, Contest, Job
from bench.load import Connection, Operation
from bench.openapi_server import TEXT
from bench.peer import installed_python, peer_environment
from bench.plan import Plan
from bench.processes import BenchError, environment, listening, output_of
from bench.report import Row, Target
from bench.stage import Stage, staged
from bench.turns import Load
from bench.workloads import ANSWER, Client, Endpoint, request_ids
from tests.support.openapi_samples import GITHUB, examples
from trunkline import backends
from trunkline.backends.openapi.reading import Reader
from trunkline.backends.openapi_source import OpenApiSource, compressed
from trunkline.connectors.listings import well_formed
from trunkline.egress import Egress, Reach

TOOLSET = "api"


class RestStage(Stage):
    def url(self, toolset: str) -> str:
        return f"http://{self.host_port}"

    def connector(self, toolset: str) -> dict[str, Any]:
        return super().connector(toolset) | {"openapi": f"{self.url(toolset)}/openapi.json"}


class RestClient(Client):
    async def looking_up(self) -> Operation:
        """Every call has its own path, so none is helped by a cache of addresses."""
        await self._greet()
        head = self._head({"mcp-method": "tools/call", "mcp-name": "search"})

        async def call() -> None:
            query = f"order {next(request_ids)}"
            params = {"name": "search", "arguments": {"query": query, "limit": 5}}
            answer, response = await self._request(head, "tools/call", params, ANSWER)
            if answer.is_error or answer.structured_content != {"query": query, "text": TEXT}:
                raise BenchError(f"This is not this call's answer: {response.body[:500]!r}")

        return call


class RestContest(Contest):
    def _load(self, who: str, job: Job, revision: str) -> Load:
        child, endpoint = self.gateways[who][TOOLSET]

        def workload(connection: Connection) -> Awaitable[Operation]:
            return RestClient(connection, endpoint, revision).looking_up()

        return Load(child, workload, job.connections)


def run(plan: Plan) -> Iterator[Row]:
    if not GITHUB.exists():
        raise BenchError("The documents are missing. `make bench` installs them.")
    yield from _github()
    yield from _examples(plan)
    yield _calls(plan)


def _github() -> Iterator[Row]:
    cost = json.loads(output_of([sys.executable, "-m", "bench.openapi", GITHUB], environment()))
    figures = {"tools": cost["tools"], "seconds": cost["cpu"]}
    yield Row("CPU to convert GitHub's document", figures, Target("under", 3, " s"), cost["cpu"])
    peak = cost["megabytes"]
    yield Row("Its process's peak memory in MB", {OURS: peak}, Target("under", 300, " MB"), peak)
    yield Row("The event loop's longest wait meanwhile, in ms", {OURS: cost["wait"] * 1000})


def _examples(plan: Plan) -> Iterator[Row]:
    paths = examples()
    counts: dict[str, list[int | None]] = {OURS: [asyncio.run(_count_tools(p)) for p in paths]}
    if not plan.alone:
        command = [installed_python(), "-m", "bench.fastmcp_openapi", *paths]
        with staged() as stage:
            counts[PEER] = json.loads(output_of(command, peer_environment(stage, "unused")))
    handled = {who: len(paths) - each.count(None) for who, each in counts.items()}
    title, target = f"Documents converted, of {len(paths)}", Target("at least", len(paths), "")
    yield Row(title, dict(handled), target, handled[OURS])
    yield Row("Tools made of them", {who: sum(filter(None, each)) for who, each in counts.items()})


def _calls(plan: Plan) -> Row:
    with ExitStack() as stack:
        stage = RestStage(**vars(stack.enter_context(staged(server="openapi_server"))))
        installation = stack.enter_context(plan.installation(stage))
        gateways = {OURS: stack.enter_context(installation.gateway([TOOLSET]))}
        if not plan.alone:
            endpoint, python = Endpoint("/mcp", token_urlsafe()), str(installed_python())
            command = [python, "-m", "bench.fastmcp_openapi", "--url", stage.url(TOOLSET)]
            env = peer_environment(stage, endpoint.token)
            child = stack.enter_context(listening("fastmcp-openapi", command, env, stage.core))
            gateways[PEER] = {TOOLSET: (child, endpoint)}
        contest = RestContest(plan, installation, gateways)
        return contest.against_peer(RATE, CALLS, Target("at least", 5))


async def _count_tools(path: Path) -> int | None:
    source = OpenApiSource(upload=await asyncio.to_thread(compressed, path.read_bytes()))
    target = backends.Target("bench", "", Reach.PUBLIC, {}, "", openapi=source)
    try:
        conversion = await Reader(Egress()).read(target)
    except backends.UpstreamError:
        return None
    return len((await asyncio.to_thread(well_formed, conversion.tools))[0])


async def _cost(path: Path) -> dict[str, Any]:
    started, longest = time.process_time(), 0.0
    converting = asyncio.create_task(_count_tools(path))
    while not converting.done():
        before = time.monotonic()
        await asyncio.sleep(0.005)
        longest = max(longest, time.monotonic() - before)
    if not (tools := converting.result()):
        raise BenchError(f"{path.name} did not convert.")
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    cpu = time.process_time() - started
    return {"tools": tools, "cpu": cpu, "wait": longest, "megabytes": int(peak) * 1024 / 1e6}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(_cost(Path(sys.argv[1])))))
