"""Seconds that each command takes, from start to exit, for a company and one ten times its size."""

import asyncio
import json
import resource
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

import msgspec
from sqlalchemy import select

from bench.company import Company
from bench.company.connectors import BIG
from bench.installation import TRUNKLINE, Installation
from bench.plan import Plan
from bench.processes import BenchError
from bench.report import NO_DEARER, Row
from bench.stage import Stage, staged
from trunkline.activity.tables import activity
from trunkline.audit_stream import records
from trunkline.core import open_core

MEMBER = "p1@example.com"
WHOLE_COMPANY = ("export", "backup", "apply")
AUDITED_CALLS = 10_000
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
        ("activity", [], "short_answer"),
    ]:
        runs = [timed(filled, [*name.split(), *arguments], expected) for _ in range(plan.rounds)]
        wall, cpu = map(median, zip(*runs, strict=True))
        yield name, (wall, cpu)
    for name, arguments, expected in _once_each(company):
        yield name, timed(filled, [*name.split(), *arguments], expected)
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


def _once_each(company: Company) -> Iterator[tuple[str, list[str], str]]:
    """Yield commands that undo each other, with their arguments and some of what they print."""
    installation, owner = company.installation, ["--owner", MEMBER]
    yield "service-accounts add", ["nightly", *owner], "Added"
    yield "service-accounts list", [], "nightly"
    yield "service-accounts delete", ["nightly", "--yes"], "deleted"
    yield "clients register", ["Copilot", "--redirect-uri", "https://copilot.invalid/"], ""
    yield "clients list", ["--of", MEMBER], "Bench"
    [client] = json.loads(installation.run("clients", "list", "--json"))
    yield "clients remove", [client["id"]], "removed"
    yield "scim token", [], "/scim/v2"
    yield "scim off", [], "off"
    yield "unlock", [MEMBER], "/invitation/"
    yield "key rotate-signing", [], ""
    yield "why", [MEMBER, f"{BIG}__tool_0"], "ask"
    yield "connectors list", [], BIG
    cursor = installation.folder / "cursor.json"
    cursor.write_bytes(msgspec.json.encode(asyncio.run(_audit_cursor(installation))))
    yield "audit read", ["--cursor-file", str(cursor)], "service-0"


async def _audit_cursor(installation: Installation) -> records.Cursor:
    """Return the cursor of a reader that is `AUDITED_CALLS` behind."""
    behind = select(*activity.c["id", "at"]).order_by(activity.c.id.desc()).offset(AUDITED_CALLS)
    async with open_core(installation.where) as core:
        position = records.Position(*await core.db.read(lambda tx: tx.first(behind.limit(1))))
        return await core.db.read(records.end) | {"calls": position}


def timed(installation: Installation, arguments: list[str], expected: str) -> Times:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, cpu_before = time.perf_counter(), cpu()
    done = subprocess.run(
        [TRUNKLINE, *arguments],
        env=installation.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    taken = time.perf_counter() - started, cpu() - cpu_before
    if done.returncode or not done.stdout or expected not in done.stdout:
        raise BenchError(f"`trunkline {arguments[0]}` printed {done.stdout[:200]!r}")
    return taken
