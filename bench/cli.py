"""Seconds that each command takes, from start to exit, for a company and one ten times its size."""

import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from bench.company import Company
from bench.installation import Installation
from bench.plan import Plan
from bench.processes import BenchError
from bench.report import NO_DEARER, Row
from bench.stage import Stage, staged

MEMBER = "p1@example.com"
WHOLE_COMPANY = ("export", "backup", "apply")
Times = tuple[float, float]  # seconds on the clock, and of CPU


def run(plan: Plan) -> Iterator[Row]:
    times: dict[str, dict[str, Times]] = defaultdict(dict)
    companies = list(plan.companies())
    with staged() as stage:
        for company in companies:
            for command, taken in commands(plan, stage, company):
                times[command][f"{company.people:,} people"] = taken
    for command, by_size in times.items():
        usual, larger = (wall for wall, _ in by_size.values())
        figures = {size: wall for size, (wall, _) in by_size.items()}
        figures |= {f"CPU, {size}": cpu for size, (_, cpu) in by_size.items()}
        work, unit = (10, "per person") if command in WHOLE_COMPANY else (1, "at the larger size")
        title = f"Seconds for `{command}`, and its cost {unit}"
        yield Row(title, figures, NO_DEARER, larger / usual / work)


def commands(plan: Plan, stage: Stage, company: Company) -> Iterator[tuple[str, Times]]:
    filled, last = company.installation, f"p{company.people - 1}@example.com"
    connector = stage.connector("few") | {"access": {"everyone": True}}
    setup = {"settings": {"internal_hosts": [stage.host_port]}, "connectors": [connector]}
    filled.apply(setup)
    for name, arguments, expected in [
        ("--help", [], "serve"),
        ("key generate", [], ""),
        ("token create", [MEMBER], ""),
        ("call", [MEMBER, "few__short_answer", "query=ping "], "refunded"),
        ("activity", [], "service-0"),
    ]:
        runs = [timed(filled, [*name.split(), *arguments], expected) for _ in range(plan.rounds)]
        wall, cpu = map(median, zip(*runs, strict=True))
        yield name, (wall, cpu)
    # These take long enough for one run to tell.
    yield "export", timed(filled, ["export"], last)
    yield "backup", timed(filled, ["backup", str(filled.folder / "backup")], "Wrote")
    people = [
        {"email": f"p{n}@example.com", "groups": [f"team-{n % 20}"]} for n in range(company.people)
    ]
    people.append({"email": "admin@example.com", "role": "admin"})
    with plan.installation() as empty:
        yield "apply", timed(empty, ["apply", empty.setup_file(setup | {"people": people})], "")
        if empty.count("people") != len(people):
            raise BenchError("`trunkline apply` did not add everybody.")


def timed(installation: Installation, arguments: list[str], expected: str) -> Times:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, cpu_before = time.perf_counter(), cpu()
    output = installation.run(*arguments)
    taken = time.perf_counter() - started, cpu() - cpu_before
    if not output or expected not in output:
        raise BenchError(f"`trunkline {arguments[0]}` printed {output[:200]!r}")
    return taken
