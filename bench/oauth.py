"""Many people on an OAuth connector, against one shared credential. Exits with 1 on a miss."""

import argparse
import signal
import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from secrets import token_urlsafe
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import uvloop

from bench import report
from bench.installation import CALLS_PER_MINUTE, Installation, scratch_database
from bench.load import Connection, Operation, Sample, measure
from bench.processes import BenchError, Child, environment, listening, split_cores
from bench.profiling import profiling
from bench.scenarios import WARM_UP_SECONDS
from bench.stage import Stage
from bench.tools import MODERN
from bench.workloads import Client, Endpoint
from tests.support import sign_in
from tests.support.provider import query_of
from tests.support.world import World
from trunkline.app.node import open_node
from trunkline.settings import Environment

CONNECTIONS = 32
OAUTH, SHARED, SHARED_BY_ONE = "OAuth", "Shared", "Shared, 1 person"
TARGET = report.Target("at least", 0.85)

Callers = list[tuple[str, Endpoint]]  # each with the name that the provider knows


class Consent:
    """Stands in for the provider's page, where a person says yes."""

    async def sign_in(self, address: str, account: str) -> str:
        asked = query_of(address)
        return f"{asked['redirect_uri']}?{urlencode({'code': account, 'state': asked['state']})}"


async def populate(installation: Installation, size: int) -> dict[str, Callers]:
    stage, data = installation.stage, Path(installation.env["TRUNKLINE_DATA_DIR"])
    provider, tokens = f"http://{stage.host_port}", {}
    async with open_node(Environment(data, installation.database_url, None)) as node:
        world = World(node.core)
        await world.settings(calls_per_minute=CALLS_PER_MINUTE, public_url="http://127.0.0.1")
        await world.person("admin", admin=True)
        shared = {"kind": "shared", "bearer": stage.bearer}
        oauth = {
            "kind": "oauth",
            "client_id": "bench",
            "authorization_endpoint": f"{provider}/authorize",
            "token_endpoint": f"{provider}/token",
        }
        await world.connector("shared", stage.url("few"), auth=shared)
        await world.connector("personal", stage.url("personal"), auth=oauth)
        for number in range(size):
            if number % 200 == 0:
                print(f"Connected {number:,} of {size:,} people", file=sys.stderr)
            person = await world.person(name := f"person{number}")
            await sign_in.connect(node, person, "personal", Consent(), name)
            tokens[name] = await world.token(person)

    def through(connector: str) -> Callers:
        return [(name, Endpoint("/mcp", token, f"{connector}__")) for name, token in tokens.items()]

    everyone = through("shared")
    return {OAUTH: through("personal"), SHARED: everyone, SHARED_BY_ONE: everyone[:1]}


async def sample(
    child: Child, callers: Callers, seconds: float, warming_up: bool = False
) -> Sample:
    """Each connection has its share of the people, who take turns on it."""
    numbers = iter(range(CONNECTIONS))

    async def workload(connection: Connection) -> Operation:
        share = callers[next(numbers) % len(callers) :: CONNECTIONS]
        calls = [
            await Client(connection, endpoint, MODERN).calling("short_answer", name)
            for name, endpoint in share
        ]
        for call in calls * 2 if warming_up else ():
            await call()
        turns: Iterator[Operation] = cycle(calls)
        return lambda: next(turns)()

    return await measure(child, workload, CONNECTIONS, seconds)


def run(options: argparse.Namespace, stack: ExitStack) -> list[report.Row]:
    core, bearer = split_cores(), token_urlsafe()
    env = environment(BENCH_BEARER=bearer)
    folder = Path(stack.enter_context(TemporaryDirectory(prefix="trunkline-bench-")))
    command = [sys.executable, "-m", "bench.oauth_server"]
    server = stack.enter_context(listening("oauth-server", command, env))
    url = options.database_url and stack.enter_context(scratch_database(options.database_url))
    installation = Installation(Stage(folder, core, server, bearer, None, env), url)
    groups = uvloop.run(populate(installation, options.people))
    child = stack.enter_context(installation.serving())

    for callers in groups.values():  # a first call marks private content, and a second reloads it
        uvloop.run(sample(child, callers, WARM_UP_SECONDS, warming_up=True))
    if options.profile:
        stack.enter_context(profiling(child.process.pid, options.profile))
    samples: dict[str, list[Sample]] = {name: [] for name in groups}
    for number in range(options.rounds):
        for name in list(groups)[:: -1 if number % 2 else 1]:
            samples[name].append(uvloop.run(sample(child, groups[name], options.seconds)))
    rates = {name: statistics.median(s.per_second for s in samples[name]) for name in groups}
    cpu = {name: statistics.median(s.cpu_us for s in samples[name]) for name in groups}
    rows = [
        report.Row("Calls per second", rates, TARGET, rates[OAUTH] / rates[SHARED], cpu),
        report.Row("Against 1 person", rates, TARGET, rates[OAUTH] / rates[SHARED_BY_ONE]),
    ]
    report.show(rows)
    print(f"Memory after the run: {child.megabytes():.0f} MB")
    report.save("oauth", rows, people=options.people, samples=samples)
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.oauth", description=__doc__)
    add = parser.add_argument
    add("--people", type=int, default=1000, help="default: 1000")
    add("--seconds", type=float, default=2, help="the length of a round (default: 2)")
    add("--rounds", type=int, default=5, help="the median round is reported (default: 5)")
    add("--database-url", help="a PostgreSQL server, on which a database is made and dropped")
    add("--profile", type=Path, metavar="FILE", help="py-spy's stacks, or its flame graph if .svg")
    options = parser.parse_args()
    if min(options.people, options.seconds, options.rounds) <= 0:
        parser.error("--people, --seconds and --rounds must be above zero")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the children are ended.
    try:
        with ExitStack() as stack:
            rows = run(options, stack)
    except BenchError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return int(any(row.verdict == "missed" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
