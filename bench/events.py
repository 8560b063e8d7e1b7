"""Events accepted a second on one core, and what 10,000 schedules cost while idle."""

import argparse
import asyncio
import itertools
import json
import socket
import statistics
import sys
import time
from contextlib import nullcontext
from urllib.parse import urlsplit

import sqlalchemy as sa
import uvloop
from aiohttp import web

from bench import report
from bench.installation import Installation, scratch_database
from bench.load import Connection, Operation, Sample, measure, request_head
from bench.processes import BenchError, Child
from bench.report import Row, Target
from bench.stage import staged
from bench.tools import LEGACY
from trunkline.automations.events import inboxes
from trunkline.automations.tasks import managing
from trunkline.automations.tasks.schedules import Schedule
from trunkline.automations.webhooks import endpoints
from trunkline.core import open_core
from trunkline.people import Role, accounts
from trunkline.settings import Environment
from trunkline.store import Tx

SCHEDULES = 10_000
CONNECTIONS = 64
FOLLOWED = """SELECT (SELECT count(ended_at) FROM task_runs),
    (SELECT count(*) FROM webhook_deliveries WHERE state = 'delivered')"""
BODY = json.dumps({"action": "opened", "ticket": {"text": "x" * 1000}}).encode()


def add_schedules(tx: Tx) -> None:
    month = (time.gmtime().tm_mon + 5) % 12 + 1  # none falls due during the run
    for number in range(SCHEDULES):
        if number % 100 == 0:
            person = accounts.add(tx, f"person{number}@example.com")
        schedule = Schedule(f"{number % 60} {number % 24} 1 {month} *", "Europe/Paris")
        managing.add(tx, person, managing.Draft(name="Report", prompt="Report", schedule=schedule))


def lift_the_rate_limit(tx: Tx) -> None:
    inboxes.set_rate(tx, inboxes.of_connector(tx, "few"), inboxes.MOST_PER_MINUTE)


def add_listeners(tx: Tx, count: int) -> None:
    """There is no model, so their runs fail at once, and as often as the worker can start them."""
    for number in range(count):
        person = accounts.add(tx, f"listener{number}@example.com", role=Role.ADMIN)
        managing.add(tx, person, managing.Draft(name="Listen", prompt="Report", on_event="few"))


async def prepare(installation: Installation, listeners: int, webhook: str | None) -> None:
    folder = installation.stage.folder / "trunkline"
    async with open_core(Environment(folder, installation.database_url, None)) as core:
        await core.db.write(add_schedules)
        await core.db.write(add_listeners, listeners)
        await core.db.write(lift_the_rate_limit)
        if webhook:
            await core.db.write(endpoints.add, webhook, [endpoints.EVENT_RECEIVED])


def idle_percent(child: Child, seconds: float) -> float:
    time.sleep(5)  # for the chores that run at start
    before = child.cpu_seconds()
    time.sleep(seconds)
    return (child.cpu_seconds() - before) / seconds * 100


async def receive_webhook(request: web.BaseRequest) -> web.Response:
    await request.read()
    return web.Response()


async def post_events(
    child: Child, path: str, receiver: socket.socket, rounds: int, seconds: float
) -> list[Sample]:
    head = request_head("POST", path, child.port, {"content-type": "application/json"})
    deliveries = itertools.count()

    async def workload(connection: Connection) -> Operation:
        async def post() -> None:
            reply = await connection.send(b"%b\r\nwebhook-id: %d" % (head, next(deliveries)), BODY)
            if reply.status != 202:
                raise BenchError(f"An event was answered with {reply.status}: {reply.body!r}")

        return post

    receiving = web.ServerRunner(web.Server(receive_webhook))
    await receiving.setup()
    await web.SockSite(receiving, receiver).start()
    try:
        return [await measure(child, workload, CONNECTIONS, seconds) for _ in range(rounds)]
    finally:
        await receiving.cleanup()


def run(installation: Installation, options: argparse.Namespace) -> list[Row]:
    stage = installation.stage
    auth = {"kind": "shared", "bearer": stage.bearer}
    connector = {"id": "few", "url": stage.url("few"), "auth": auth}
    receiver = socket.create_server(("127.0.0.1", 0))
    receiver_at = f"127.0.0.1:{receiver.getsockname()[1]}"
    installation.apply(
        {"settings": {"internal_hosts": [stage.host_port, receiver_at]}, "connectors": [connector]}
    )
    path = urlsplit(installation.run("events", "url", "few")).path
    with installation.serving() as child:
        empty = idle_percent(child, options.idle)
    webhook = f"http://{receiver_at}" if options.webhook else None
    asyncio.run(prepare(installation, options.listeners, webhook))
    with installation.serving() as child:
        full = idle_percent(child, options.idle)
        samples = uvloop.run(post_events(child, path, receiver, options.rounds, options.seconds))
        child.process.kill()  # what was acknowledged must not depend on a clean stop
    with sa.create_engine(installation.database_url, poolclass=sa.NullPool).connect() as database:
        stored = database.execute(sa.text("SELECT count(*) FROM events")).scalar_one()
        runs, delivered = database.execute(sa.text(FOLLOWED)).one()
    print(f"Meanwhile {runs} runs ended, and {delivered} of {stored} events reached a webhook.")
    if stored != (acknowledged := sum(sample.calls for sample in samples)):
        raise BenchError(f"{acknowledged} events were acknowledged, and {stored} stored.")
    rate = statistics.median(sample.per_second for sample in samples)
    cpu = {"trunkline": statistics.median(sample.cpu_us for sample in samples)}
    return [
        Row("Events a second", {"trunkline": rate}, Target("at least", 1000, ""), rate, cpu),
        Row("Idle CPU %, no schedules", {"trunkline": empty}, Target("under", 1, "%"), empty),
        Row("Idle CPU %, 10,000 schedules", {"trunkline": full}, Target("under", 1, "%"), full),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="of each round")
    parser.add_argument("--idle", type=float, default=30, help="seconds of each idle measurement")
    parser.add_argument("--listeners", type=int, default=0, help="tasks that get every event")
    parser.add_argument("--webhook", action="store_true", help="one that gets every event")
    parser.add_argument("--postgres", metavar="URL", help="a server to make a scratch database on")
    options = parser.parse_args()
    database = scratch_database(options.postgres) if options.postgres else nullcontext()
    try:
        with staged(LEGACY) as stage, database as database_url:
            rows = run(Installation(stage, database_url), options)
    except BenchError as error:
        print(error, file=sys.stderr)
        return 2
    report.show(rows)
    report.save("events", rows)
    return int(any(row.verdict == "missed" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
