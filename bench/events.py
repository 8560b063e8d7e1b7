"""Events accepted a second on one core, and what 10,000 schedules cost while idle."""

import asyncio
import itertools
import json
import time
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from bench.installation import Installation
from bench.load import Connection, Operation, request_head
from bench.plan import Plan
from bench.processes import BenchError, Child
from bench.report import Row, Target
from bench.stage import staged
from bench.turns import Load, take_turns
from trunkline.automations import events, managing, webhooks
from trunkline.automations.schedules import Schedule
from trunkline.core import open_core
from trunkline.identity import Role, accounts
from trunkline.store import Tx

SCHEDULES, LISTENERS = 10_000, 10
CONNECTIONS = 64
BODY = json.dumps({"action": "opened", "ticket": {"text": "x" * 1000}}).encode()


def add_schedules(tx: Tx) -> None:
    month = (time.gmtime().tm_mon + 5) % 12 + 1  # none falls due during the run
    for number in range(SCHEDULES):
        if number % 100 == 0:
            person = accounts.add(tx, f"person{number}@example.com")
        schedule = Schedule(f"{number % 60} {number % 24} 1 {month} *", "Europe/Paris")
        managing.add(tx, person, managing.Draft(name="Report", prompt="Report", schedule=schedule))


def lift_the_rate_limit(tx: Tx) -> None:
    events.set_rate(tx, events.of_connector(tx, "few"), events.MOST_PER_MINUTE)


def add_listeners(tx: Tx, webhook: str) -> None:
    """There is no model, so each of their runs takes its events and fails at once."""
    webhooks.add(tx, webhook, [webhooks.EVENT_RECEIVED])
    for number in range(LISTENERS):
        person = accounts.add(tx, f"listener{number}@example.com", role=Role.ADMIN)
        managing.add(tx, person, managing.Draft(name="Listen", prompt="Report", on_event="few"))


async def write(installation: Installation, *changes: Callable[[Tx], None]) -> None:
    async with open_core(installation.where) as core:
        for change in changes:
            await core.db.write(change)


def idle_percent(child: Child, seconds: float) -> float:
    time.sleep(2)  # for the periodic jobs that run at start
    child.wait_until_idle()
    return float(child.process.cpu_percent(seconds))


def posting(child: Child, path: str) -> Load:
    head = request_head("POST", path, child.port, {"content-type": "application/json"})
    deliveries = itertools.count()

    async def workload(connection: Connection) -> Operation:
        async def post() -> None:
            reply = await connection.send(b"%b\r\nwebhook-id: %d" % (head, next(deliveries)), BODY)
            if reply.status != 200:
                raise BenchError(f"An event was answered with {reply.status}: {reply.body!r}")

        return post

    return Load(child, workload, CONNECTIONS)


def run(plan: Plan) -> Iterator[Row]:
    with staged() as stage, plan.installation(stage) as installation:
        hosts = {"internal_hosts": [stage.host_port]}
        installation.apply({"settings": hosts, "connectors": [stage.connector("few")]})
        path = urlsplit(installation.run("events", "url", "few")).path
        asyncio.run(write(installation, add_schedules, lift_the_rate_limit))
        with installation.serving() as child:
            idle = idle_percent(child, 10 * plan.seconds)
            yield Row(f"Idle CPU with {SCHEDULES:,} schedules", {}, Target("under", 1, "%"), idle)
            load = {"events": posting(child, path)}
            alone = take_turns(plan, load)["events"]
            webhook = f"http://{stage.host_port}/webhook"
            asyncio.run(write(installation, lambda tx: add_listeners(tx, webhook)))
            heard = take_turns(plan, load)["events"]
            child.process.kill()  # what was acknowledged must not depend on a clean stop
        if (stored := installation.count("events")) != (acknowledged := alone.calls + heard.calls):
            raise BenchError(f"{acknowledged} events were acknowledged, and {stored} stored.")
    target, title = Target("at least", 1000, ""), "Events a second"
    yield Row(title, {"CPU µs": alone.cpu_us}, target, alone.per_second)
    title += f", each starting {LISTENERS} tasks and a webhook"
    yield Row(title, {"CPU µs": heard.cpu_us}, target, heard.per_second)
