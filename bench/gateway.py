"""Trunkline and FastMCP side by side, on one core each. Exits with 1 if a target is missed."""

import argparse
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import uvloop

from bench import report
from bench.installation import Installation, scratch_database
from bench.peer import fastmcp
from bench.processes import BenchError
from bench.profiling import profiling
from bench.scenarios import OURS, PEER, SCENARIOS, Contest
from bench.stage import Gateway, staged
from bench.tools import LEGACY, MODERN
from bench.workloads import Endpoint


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gateway", description=__doc__)
    add, revisions = parser.add_argument, [LEGACY, MODERN]
    add("--only", choices=["trunkline", "fastmcp", "direct"], help="direct: with no gateway")
    add("--scenario", choices=SCENARIOS, action="append", help="may be repeated (default: all)")
    add("--seconds", type=float, default=2, help="the length of a round (default: 2)")
    add("--rounds", type=int, default=3, help="the median round is reported (default: 3)")
    add("--client-revision", choices=revisions, help="default: the faster one for FastMCP")
    add("--server-revision", choices=revisions, default=LEGACY)
    add("--streamed", action="store_true", help="the server replies with event streams")
    add("--tls", action="store_true", help="between gateway and server")
    add("--database-url", help="a PostgreSQL server, on which a database is made and dropped")
    add("--profile", type=Path, metavar="FILE", help="py-spy's stacks, or its flame graph if .svg")
    options = parser.parse_args()
    if options.rounds < 1 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be above zero")
    if options.only == "direct" and options.tls:
        parser.error("the load generator does not speak TLS, so --only direct cannot use --tls")
    if options.database_url and not options.database_url.startswith("postgresql"):
        parser.error("--database-url must begin with postgresql://")
    return options


def run(options: argparse.Namespace, stack: ExitStack) -> list[report.Row]:
    scenarios = [SCENARIOS[name] for name in options.scenario or SCENARIOS]
    toolsets = {scenario.toolset for scenario in scenarios}
    revisions = [options.client_revision] if options.client_revision else [LEGACY, MODERN]
    stage = stack.enter_context(staged(options.server_revision, options.streamed, options.tls))

    gateways: dict[str, Gateway] = {}
    if options.only in (None, "trunkline"):
        url = options.database_url and stack.enter_context(scratch_database(options.database_url))
        installation = Installation(stage, url)
        gateways[OURS] = stack.enter_context(installation.gateway())
    if options.only in (None, "fastmcp"):
        gateways[PEER] = stack.enter_context(fastmcp(stage, toolsets))
    if options.only == "direct":
        revisions = [options.server_revision]
        gateways["No gateway"] = {
            name: (stage.server, Endpoint(f"/{name}/mcp", stage.bearer)) for name in toolsets
        }
    if options.profile:
        child, _ = next(iter(gateways.values()))[scenarios[0].toolset]
        stack.enter_context(profiling(child.process.pid, options.profile))

    contest = Contest(gateways, options.rounds, options.seconds)
    rows = [uvloop.run(contest.run(scenario, revisions)) for scenario in scenarios]
    rows.append(contest.memory())
    report.show(rows)

    if OURS in gateways:
        if (logged := installation.activity_rows()) != contest.our_calls:
            raise BenchError(f"{contest.our_calls:,} calls left {logged:,} activity rows.")
        print(f"Each of {logged:,} calls has its activity row.")
    settings = vars(options) | {"database_url": bool(options.database_url)}
    report.save("gateway", rows, options=settings, samples=contest.samples)
    return rows


def main() -> int:
    options = parse_options()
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
