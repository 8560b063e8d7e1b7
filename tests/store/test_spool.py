"""A long transaction on SQLite holds up no read, and each read still gets exactly one row."""

import asyncio
import sqlite3
import threading
from contextlib import asynccontextmanager, closing

import pytest
from sqlalchemy import Column, MetaData, Table, Text, select

from tests.support.mcp_servers import until
from trunkline.calls import Answer
from trunkline.store import Appender, batching, spool

notes = Table("notes", MetaData(), Column("text", Text))


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture(autouse=True)
def impatient(patient_appender, monkeypatch):
    monkeypatch.setattr(batching, "SPOOL_AFTER_SECONDS", 0.01)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "trunkline.db-spool"


@asynccontextmanager
async def locked_by_a_command(db):
    with closing(sqlite3.connect(db.engine.url.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@asynccontextmanager
async def locked_by_this_node(db):
    began, go = threading.Event(), threading.Event()
    writing = asyncio.create_task(db.write(lambda tx: began.set() or go.wait(60)))
    await until(began.is_set)
    try:
        yield
    finally:
        go.set()
        await writing


async def written(db):
    return await db.read(lambda tx: tx.scalars(select(notes)))


@pytest.mark.parametrize("locked", [locked_by_a_command, locked_by_this_node])
async def test_reads_are_answered_during_a_long_transaction(world, start_desk, folder, locked):
    await world.connector("desk", (await start_desk()).url)
    ben = await world.person()
    await world.call(ben, "desk__echo", {"text": "first"})
    async with locked(world.db):
        for _ in range(3):
            assert isinstance(await world.call(ben, "desk__echo", {"text": "hi"}), Answer)
        assert len(list(folder.iterdir())) >= 3
    await until(lambda: not any(folder.iterdir()))
    assert [(row.tool, row.outcome) for row in await world.activity()] == [("echo", "answer")] * 4


async def test_more_batches_than_one_transaction_moves_keep_their_order(db, folder, monkeypatch):
    monkeypatch.setattr(spool, "MOVED_AT_ONCE", 2)
    notes.create(db.engine)
    appender, texts = Appender(db, notes, ["text"]), [f"é {number}" for number in range(7)]
    async with locked_by_this_node(db):
        for text in texts:
            await appender.submit((text,))
    await until(lambda: not any(folder.iterdir()))
    await appender.close()
    assert await written(db) == texts


@pytest.mark.parametrize("killed", ["before moving", "before deleting the files"])
async def test_the_next_process_moves_what_a_killed_one_left(db, folder, killed):
    notes.create(db.engine)
    left = spool.Spool(db, "INSERT INTO notes SELECT value ->> 0 FROM json_each(?)")
    for batch in ('[["one"], ["two"]]', "", '[["three"]]'):  # a power cut has emptied the second
        left.add(batch)
    if killed == "before deleting the files":
        await db.write(left._move_some)
    assert len(list(folder.iterdir())) == 3
    both = [Appender(db, notes, ["text"]) for _ in range(2)]
    await until(lambda: not any(folder.iterdir()))
    for appender in both:
        await appender.close()
    assert await written(db) == ["one", "two", "three"]
