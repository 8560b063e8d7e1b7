"""Runs the benchmarks in turn. Exits with 1 on a missed target, and 2 if one could not finish."""

import argparse
import gc
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from bench import (
    chat,
    cli,
    events,
    fairness,
    forms,
    gateway,
    oauth,
    openapi,
    pages,
    report,
    rest,
    routes,
    scripts,
    sdk,
    search,
    slow,
    startup,
)
from bench.plan import Plan
from bench.processes import OUTPUT, BenchError
from bench.report import Outcome, Row

Benchmark = Callable[[Plan], Iterable[Row]]
BENCHMARKS: dict[str, Benchmark] = {
    "gateway": gateway.headline,
    "postgres": gateway.on_postgres,
    "rules": gateway.with_rules,
    "slow": slow.run,
    "oauth": oauth.run,
    "tenfold": gateway.tenfold,
    "servers": gateway.other_servers,
    "openapi": openapi.run,
    "rest": rest.run,
    "sdk": sdk.run,
    "pages": pages.run,
    "forms": forms.run,
    "routes": routes.run,
    "startup": startup.run,
    "cli": cli.run,
    "search": search.run,
    "scripts": scripts.run,
    "chat": chat.run,
    "events": events.run,
    "fairness": fairness.run,
}


def parse(arguments: list[str]) -> tuple[list[str], Plan]:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)} (default: all)")
    add("--data", type=Path, metavar="FOLDER", help="real tools and labelled queries")
    add("--seconds", type=float, default=Plan.seconds, help="of a round (default: %(default)s)")
    add("--rounds", type=int, default=Plan.rounds, help="the median counts (default: %(default)s)")
    add("--postgres", action="store_true", help="in place of SQLite, for every benchmark")
    add("--alone", action="store_true", help="leave FastMCP out")
    add("--profile", type=Path, metavar="FILE", help="py-spy's stacks, or its flame graph if .svg")
    add("--load", action="append", choices=fairness.LOADS, metavar="NAME", help="of fairness")
    add("--size", action="append", type=int, choices=(1, 10), help="of fairness (default: both)")
    add("--database", action="append", choices=fairness.DATABASES, help="of fairness")
    options = vars(parser.parse_intermixed_args(arguments))
    names, plan = options.pop("names") or list(BENCHMARKS), Plan(**options)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}. Choose from {', '.join(BENCHMARKS)}")
    if plan.rounds < 1 or plan.seconds <= 0:
        parser.error("--rounds and --seconds must be above zero")
    if plan.data and not plan.data.is_dir():
        parser.error(f"{plan.data} is not a folder")
    return names, plan


def run_all(benchmarks: Mapping[str, Benchmark], plan: Plan, folder: Path) -> int:
    """One that fails keeps the rows it had, and does not stop the others."""
    outcomes: list[Outcome] = []
    for name, benchmark in benchmarks.items():
        outcomes.append(outcome := Outcome(name))
        started = time.monotonic()
        try:
            for row in benchmark(plan):
                outcome.rows.append(row)
                print(f"{name}: {report.line(row)}", file=sys.stderr)
        except KeyboardInterrupt:
            outcome.failure = "Interrupted, so the remaining benchmarks were not run."
            break
        except Exception as error:
            outcome.failure = str(error) if isinstance(error, BenchError) else repr(error)
            traceback.print_exc()
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
        report.save(outcomes, folder)
    report.save(outcomes, folder)
    report.show(outcomes)
    if any(outcome.failure for outcome in outcomes):
        return 2
    return int(any(row.verdict == "missed" for outcome in outcomes for row in outcome.rows))


def main() -> int:
    names, plan = parse(sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the children are ended.
    gc.freeze()  # Or the load would pause while the collector walks all that was imported.
    with ExitStack() as plan.closing:
        return run_all({name: BENCHMARKS[name] for name in names}, plan, OUTPUT)


if __name__ == "__main__":
    sys.exit(main())
