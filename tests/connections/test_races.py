"""Two writers at once. On SQLite they take turns anyway."""

import asyncio
import threading

import pytest
from sqlalchemy import text

from tests.support.mcp_servers import until
from trunkline.connections import connections
from trunkline.connections.connections import slot_for
from trunkline.connectors import Credential, listings

WAITING = text(
    "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


@pytest.fixture
def database_kind(postgres):
    return "postgres"


@pytest.fixture
async def desk(world, start_desk):
    desk = await start_desk({"b": "ben"})
    await world.connector("desk", desk.url, auth={"kind": "token"})
    return desk


async def overlap(db, first, second):
    """`first(pause)` stops at `pause`, in its transaction, until `second` is done or waits."""
    paused, may_go_on = threading.Event(), threading.Event()

    def pause(_tx):
        paused.set()
        may_go_on.wait(30)

    running = [asyncio.create_task(first(pause))]
    await until(paused.is_set)
    running.append(asyncio.create_task(second))
    while not (running[1].done() or await db.read(lambda tx: tx.first(WAITING))):
        pass
    may_go_on.set()
    await asyncio.gather(*running)


async def test_a_connection_made_while_the_host_changes_is_dropped(world, desk, start_desk):
    ben, elsewhere = await world.person(), await start_desk({})
    await world.allow(elsewhere.url)
    slot = await world.db.read(slot_for, ben.id, "desk")
    credential = Credential(slot.connector.origin, token="b")
    await overlap(
        world.db,
        lambda pause: world.core.linker.connect(slot, credential, then=pause),
        world.edit("desk", url=elsewhere.url),
    )
    assert await world.db.read(connections.of_person, ben.id) == {}


async def test_disconnecting_while_the_tools_are_read_is_no_deadlock(world, desk):
    ben = await world.person()
    connection = await world.core.linker.connect_token(ben.id, "desk", "b")

    def read(tx, pause):
        listing = listings.record(tx, "desk", desk.tools, connection.listing)
        assert listing == connection.listing
        pause(tx)
        connections.update(tx, connection, listing=listing)

    await overlap(
        world.db,
        lambda pause: world.db.write(read, pause),
        world.db.write(connections.disconnect, ben.id, connection.id),
    )
    assert await world.db.read(connections.of_person, ben.id) == {}
