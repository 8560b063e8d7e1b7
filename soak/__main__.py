"""Three nodes behind nginx, under load and under faults. Exits with 1 if a promise is broken."""

import argparse
import asyncio
import logging
import random
import signal
import sys
from collections import Counter
from pathlib import Path

import aiohttp
import msgspec

from bench.processes import ROOT, BenchError
from soak import checks, faults
from soak.cluster import Cluster, prepared
from soak.company import Company
from soak.records import Records
from soak.service import read_journal
from soak.traffic import Traffic
from trunkline.server.node import open_node

REQUEST_SECONDS = 15
MOST_SHOWN = 10


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m soak", description=__doc__)
    add = parser.add_argument
    add("--seconds", type=int, default=300, help="how long the faults go on (default: 300)")
    add("--people", type=int, default=200, help="default: 200")
    add("--seed", type=int, default=1, help="for the choice of calls and faults")
    add("--output", type=Path, default=ROOT / "build" / "soak", help="for logs and records")
    options = parser.parse_args()
    if not (10 <= options.seconds <= 86400 and 2 <= options.people <= 400):
        parser.error("--seconds goes from 10 to 86400, and --people from 2 to 400")
    return options


async def run(cluster: Cluster, options: argparse.Namespace) -> Records:
    records = Records()
    http = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(REQUEST_SECONDS),
    )
    async with http, open_node(cluster.environment) as node:
        tell(f"Connecting {options.people} people")
        await cluster.service.start()
        company = Company(node, http)
        await company.found(options.people, cluster.nginx.url, cluster.service.url)
        cluster.postgres.install_disk()
        await asyncio.gather(*(program.start() for program in (*cluster.nodes, cluster.nginx)))
        traffic = Traffic(company, cluster.nginx.url, records, random.Random(options.seed))
        if await unserved(traffic):
            raise BenchError(f"Calls fail before any fault. See the logs in {options.output}.")
        try:
            await disturb(cluster, traffic, options.seconds)
        except* BenchError as errors:
            raise errors.exceptions[0] from None
        tell("The faults have stopped. Everyone calls once more")
        records.unserved = await unserved(traffic)
        records.activity = await company.activity()
    cluster.service.kill()
    records.journal = read_journal(cluster.journal)
    return records


async def unserved(traffic: Traffic) -> list[str]:
    members = traffic.company.members
    served = await asyncio.gather(*map(traffic.is_served, members))
    return [
        member.email for member, is_served in zip(members, served, strict=True) if not is_served
    ]


async def disturb(cluster: Cluster, traffic: Traffic, seconds: int) -> None:
    time_is_up, stop, records = asyncio.Event(), asyncio.Event(), traffic.records
    async with asyncio.TaskGroup() as tasks:
        for member in traffic.company.members:
            tasks.create_task(traffic.work(member, stop))
        tasks.create_task(faults.revoke_people(traffic, stop))
        crashing = tasks.create_task(faults.crash_things(cluster, traffic, time_is_up))
        for second in range(seconds):
            if second % 30 == 0:
                tell(f"{second} of {seconds} s: {len(records.calls):,} calls")
            await asyncio.sleep(1)
            for node in cluster.nodes:
                node.check_alive()
            records.megabytes.append(cluster.nodes[0].megabytes())
        time_is_up.set()
        await crashing
        stop.set()


def report(records: Records) -> bool:
    """Returns whether every promise was kept."""
    for name, count in checks.tally(records).items():
        print(f"{count:>9,} {name}")
    reasons = Counter(reason for call in records.calls for reason in call.reasons)
    print("\nOther replies:", ", ".join(f"{n:,} {word}" for word, n in reasons.most_common()))
    print("Memory of one node: {:.0f} MB early, {:.0f} MB late".format(*checks.memory(records)))
    print(f"Connections lost: {len(records.losses)}")
    for loss in records.losses:
        print(f"  {loss.person}: {checks.explain(loss, records) or 'unexplained'}")
    print()
    broken = {promise: list(check(records)) for promise, check in checks.CHECKS.items()}
    for promise, cases in broken.items():
        print(f"FAILED  {promise} ({len(cases):,})" if cases else f"ok      {promise}")
        for case in cases[:MOST_SHOWN]:
            print(f"          {case}")
    return not any(broken.values())


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> int:
    options = parse_options()
    options.output.mkdir(parents=True, exist_ok=True)
    logging.basicConfig(filename=options.output / "admin.log", filemode="w")
    # Either signal cancels the run, so that what it started is ended. A shell may ignore SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with prepared(options.output) as cluster:
            records = asyncio.run(run(cluster, options))
    except BenchError as error:
        tell(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    (options.output / "records.json").write_bytes(msgspec.json.encode(records))
    return 0 if report(records) else 1


if __name__ == "__main__":
    sys.exit(main())
