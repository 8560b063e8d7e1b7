"""Activity rows are written exactly once, wherever the connection to PostgreSQL breaks."""

import asyncio
from contextlib import closing, suppress

import psycopg
import pytest
from sqlalchemy import Column, MetaData, Table, Text, make_url, select

from tests.fixtures.database import SECRET_KEY
from trunkline.store import Appender, Database
from trunkline.vault import Vault

notes = Table("notes", MetaData(), Column("text", Text))


@pytest.fixture
def database_kind(postgres):
    return "postgres"


class Relay:
    """Relays bytes to PostgreSQL, and can hang up in place of the next request or reply."""

    def __init__(self, port):
        self.port, self.drops, self.clients = port, None, []

    async def serve(self, reader, writer):
        self.clients.append(writer)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.port)
        await asyncio.gather(
            self.pump(reader, to_server, "request"), self.pump(from_server, writer, "reply")
        )

    async def pump(self, reader, writer, kind):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(65536):
                if self.drops == kind:
                    self.drops = None
                    return
                writer.write(data)


@pytest.fixture
def relay(postgres):
    return Relay(postgres.port)


@pytest.fixture
async def appender(db, database_url, relay, clock):
    notes.create(db.engine)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
        url = make_url(database_url).set(port=server.sockets[0].getsockname()[1])
        with closing(Database(str(url), Vault([SECRET_KEY]), clock)) as relayed:
            made = Appender(relayed, notes, ["text"])
            await made.submit(("before",))
            yield made
            await made.close()


async def written(db):
    return sorted(await db.read(lambda tx: tx.scalars(select(notes))))


@pytest.mark.parametrize("lost", ["request", "reply"])
async def test_a_batch_is_written_once_whatever_was_lost(db, appender, relay, lost):
    relay.drops = lost
    await asyncio.gather(appender.submit(("same",)), appender.submit(("same",)))
    assert len(relay.clients) == 2
    await appender.submit(("same",))
    assert await written(db) == ["before", "same", "same", "same"]


async def test_a_batch_is_written_once_though_its_first_try_is_still_running(
    db, database_url, appender, relay
):
    async def until_blocked(count):
        query = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'notes'::regclass"
        while blocker.execute(query).fetchone()[0] < count:
            await asyncio.sleep(0.01)

    with psycopg.connect(database_url) as blocker:
        blocker.execute("LOCK notes")
        done = appender.submit(("slow",))
        await until_blocked(1)
        relay.clients[0].close()
        await until_blocked(2)
    await done
    await db.write(lambda tx: tx.connection.exec_driver_sql("LOCK notes"))  # both have ended
    assert await written(db) == ["before", "slow"]
