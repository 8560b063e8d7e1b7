"""Many people on an OAuth connector, against one shared credential."""

from collections.abc import Iterator
from itertools import cycle
from urllib.parse import urlencode

import uvloop

from bench.installation import CALLS_PER_MINUTE, Installation
from bench.load import Connection, Operation, Workload, measure
from bench.plan import Plan
from bench.report import MEMORY, Row, Target
from bench.stage import Stage, staged
from bench.tools import MODERN
from bench.turns import CONNECTIONS, Load, ratio, take_turns
from bench.workloads import Client, Endpoint
from tests.support import sign_in
from tests.support.provider import query_of
from tests.support.world import World
from trunkline.server.node import open_node

PEOPLE = 1000
OAUTH, SHARED, SHARED_BY_ONE = "OAuth", "shared", "shared, 1 person"
TARGET = Target("at least", 0.85)

Callers = list[tuple[str, Endpoint]]  # each with the name that the provider knows


class Consent:
    """Stands in for the provider's page, where a person says yes."""

    async def sign_in(self, address: str, account: str) -> str:
        asked = query_of(address)
        return f"{asked['redirect_uri']}?{urlencode({'code': account, 'state': asked['state']})}"


async def populate(installation: Installation, stage: Stage) -> dict[str, Callers]:
    provider, tokens = f"http://{stage.host_port}", {}
    async with open_node(installation.where) as node:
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
        for number in range(PEOPLE):
            person = await world.person(name := f"person{number}")
            await sign_in.connect(node, person, "personal", Consent(), name)
            tokens[name] = await world.token(person)

    def through(connector: str) -> Callers:
        return [(name, Endpoint("/mcp", token, f"{connector}__")) for name, token in tokens.items()]

    everyone = through("shared")
    return {OAUTH: through("personal"), SHARED: everyone, SHARED_BY_ONE: everyone[:1]}


def in_turn(callers: Callers, warming_up: bool = False) -> Workload:
    """Each connection has its share of the people, who take turns on it."""
    numbers = cycle(range(CONNECTIONS))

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

    return workload


def run(plan: Plan) -> Iterator[Row]:
    with staged(server="oauth_server") as stage, plan.installation(stage) as installation:
        groups = uvloop.run(populate(installation, stage))
        with installation.serving() as child:
            for callers in groups.values():  # a call marks private content, and the next reloads it
                uvloop.run(measure(child, in_turn(callers, warming_up=True), CONNECTIONS, 0))
            samples = take_turns(plan, {n: Load(child, in_turn(c)) for n, c in groups.items()})
            megabytes = child.megabytes()
    for other in (SHARED, SHARED_BY_ONE):
        pair = {name: samples[name] for name in (OAUTH, other)}
        yield ratio(f"Calls a second, {PEOPLE:,} people", pair, TARGET)
    yield Row("Memory afterwards", {}, MEMORY, megabytes)
