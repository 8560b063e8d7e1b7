"""What goes wrong during a run, beside the replies that the service stalls and cuts itself."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from itertools import count, cycle

from soak.checks import NOTICE_SECONDS
from soak.cluster import NODES, Cluster, Program
from soak.company import REVOCABLE, insist
from soak.records import Disturbance, Revocation
from soak.traffic import Traffic

REVOKED_SECONDS = FULL_SECONDS = 3


async def crash_things(cluster: Cluster, traffic: Traffic, stop: asyncio.Event) -> None:
    """However short the run, each crashes once. The first node is spared, to watch its memory."""
    dice, seen = traffic.dice, traffic.records.disturbances
    crashes = ("node", "database", "server", "disk", "failover", "node")
    for number in count():
        await asyncio.sleep(dice.uniform(2, 8))
        if stop.is_set() and number >= len(set(crashes)):
            return
        kind = crashes[number % len(crashes)]
        if kind == "database":
            seen.append(Disturbance(time.time(), "database"))
            await asyncio.to_thread(cluster.postgres.primary.stop, "immediate")
            await asyncio.sleep(dice.uniform(0, 2))
            await asyncio.to_thread(cluster.postgres.primary.start)
        elif kind == "failover":
            await asyncio.to_thread(cluster.postgres.fail_over)
            seen.append(Disturbance(time.time(), "failover"))
        elif kind == "disk":
            seen.append(await fill_disk(cluster, traffic))
        elif kind == "server":
            cluster.service.kill()
            seen.append(Disturbance(time.time(), "server"))
            await cluster.service.start()
        else:
            node = dice.choice(cluster.nodes[1:])
            node.kill()
            seen.append(Disturbance(time.time(), "node", node.unfinished_refreshes()))
            await node.start()


async def fill_disk(cluster: Cluster, traffic: Traffic) -> Disturbance:
    async def says_so(node: Program) -> None:
        while True:
            async with traffic.company.http.get(f"{node.url}/healthz") as reply:
                if reply.status == 503:
                    return
            await asyncio.sleep(0.1)

    await asyncio.to_thread(cluster.postgres.set_disk, full=True)
    full = Disturbance(time.time(), "disk")
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*map(says_so, cluster.nodes)), 2 * NOTICE_SECONDS)
        full.noticed = time.time()
    await asyncio.sleep(FULL_SECONDS)
    full.ended = time.time()
    await asyncio.to_thread(cluster.postgres.set_disk, full=False)
    return full


async def revoke_people(traffic: Traffic, stop: asyncio.Event) -> None:
    """The moment that a revocation has committed, that person calls every node."""
    company, kinds = traffic.company, cycle(REVOCABLE)
    while not stop.is_set():
        member, kind = traffic.dice.choice(company.members), next(kinds)
        async with member.managed:
            await insist(partial(company.revoke, member, kind))
            committed = time.time()
            await asyncio.gather(traffic.read(member, NODES), asyncio.sleep(REVOKED_SECONDS))
            revocation = Revocation(member.email, kind, committed, lifted=time.time())
            traffic.records.revocations.append(revocation)
            await insist(partial(company.restore, member, kind))
