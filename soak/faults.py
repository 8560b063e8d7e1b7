"""What goes wrong during a run, beside the replies that the service stalls and cuts itself."""

import asyncio
import time
from functools import partial
from itertools import count, cycle

from soak.cluster import NODES, Cluster
from soak.company import REVOCABLE, insist
from soak.records import Disturbance, Revocation
from soak.traffic import Traffic

REVOKED_SECONDS = 3


async def crash_things(cluster: Cluster, traffic: Traffic, stop: asyncio.Event) -> None:
    """However short the run, each crashes once. The first node is spared, to watch its memory."""
    dice, seen = traffic.dice, traffic.records.disturbances
    crashes = ("node", "database", "server", "node")
    for number in count():
        await asyncio.sleep(dice.uniform(2, 8))
        if stop.is_set() and number >= len(set(crashes)):
            return
        kind = crashes[number % len(crashes)]
        if kind == "database":
            seen.append(Disturbance(time.time(), "database"))
            await asyncio.to_thread(cluster.postgres.stop, "immediate")
            await asyncio.sleep(dice.uniform(0, 2))
            await asyncio.to_thread(cluster.postgres.start)
        elif kind == "server":
            cluster.service.kill()
            seen.append(Disturbance(time.time(), "server"))
            await cluster.service.start()
        else:
            node = dice.choice(cluster.nodes[1:])
            node.kill()
            seen.append(Disturbance(time.time(), "node", node.unfinished_refreshes()))
            await node.start()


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
