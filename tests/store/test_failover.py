"""A failover or a restore undoes commits. Nothing that a node remembers of them may outlive it."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import func, select

from tests.fixtures.database import SECRET_KEY
from tests.support.postgres import Postgres
from trunkline.errors import Unavailable
from trunkline.identity import accounts, tokens
from trunkline.store import Cache, Database, database, jobs, migrations
from trunkline.store.tables import revision_stamps
from trunkline.vault import Vault


class Failover:
    """A PostgreSQL primary and its streaming standby, behind one address with two hosts."""

    def __init__(self, primary, standby):
        self.primary, self.standby = primary, standby
        hosts = "&".join(f"host=127.0.0.1:{server.port}" for server in (primary, standby))
        self.url = f"postgresql://trunkline@/postgres?{hosts}"

    async def keep_only_this_far(self):
        written = ask(self.primary, "SELECT pg_current_wal_lsn()")
        while not ask(self.standby, f"SELECT pg_last_wal_replay_lsn() >= '{written}'"):
            await asyncio.sleep(0.02)
        self.standby.stop()

    def lose_primary(self):
        self.primary.stop("immediate")
        self.standby.start()

    def go_back(self):
        self.lose_primary()
        self.standby.promote()


class Restore:
    """A SQLite file that is restored in place, so that no connection to it even breaks."""

    def __init__(self, path, copy):
        self.path, self.copy, self.url = path, copy, f"sqlite:///{path}"

    async def keep_only_this_far(self):
        with closing(sqlite3.connect(self.path)) as live:
            live.backup(self.copy)

    def go_back(self):
        with closing(sqlite3.connect(self.path)) as live:
            self.copy.backup(live)


def ask(server, query):
    with psycopg.connect(server.url()) as connection:
        return connection.execute(query).fetchone()[0]


@pytest.fixture
def history(database_kind, migrated_sqlite, tmp_path):
    if database_kind == "sqlite":
        with closing(sqlite3.connect(":memory:")) as copy:
            yield Restore(shutil.copy(migrated_sqlite, tmp_path / "trunkline.db"), copy)
    else:
        with Postgres() as primary, Postgres(standby_of=primary) as standby:
            yield Failover(primary, standby)


@pytest.fixture
async def db(history, clock):
    with closing(Database(history.url, Vault([SECRET_KEY]), clock)) as database:
        await database.write(migrations.prepare)
        yield database


@pytest.fixture
async def ben(db):
    return await db.write(accounts.add, "ben@example.com")


async def new_token(db, person):
    return await db.write(tokens.create, person.id, "Laptop")


async def caller_of(cache, token):
    await cache.refresh()
    return await tokens.authenticate(cache, token, 0)


async def change_something_else(db, times=1):
    for _ in range(times):
        await db.write(lambda tx: tx.touch("something else"))


@pytest.mark.parametrize("later_changes", [0, 1, 5], ids=["behind", "level", "ahead"])
async def test_a_revocation_holds_wherever_the_counter_stands_when_a_node_next_looks(
    history, db, cache, ben, later_changes
):
    token = await new_token(db, ben)
    await history.keep_only_this_far()
    await change_something_else(db, 2)
    caller = await caller_of(cache, token)
    history.go_back()
    assert await db.write(tokens.revoke, ben.id, caller.client_id)
    await change_something_else(db, later_changes)
    assert await caller_of(cache, token) is None


async def test_a_lost_change_is_forgotten_though_no_refresh_had_seen_it(history, db, cache, ben):
    await history.keep_only_this_far()
    await cache.refresh()
    await db.write(accounts.update, ben.id, name="Lost")
    assert (await accounts.cached(cache, ben.id)).name == "Lost"
    before = cache.revision
    history.go_back()
    await cache.refresh()
    assert (await accounts.cached(cache, ben.id)).name == ben.name
    assert cache.revision != before


@pytest.mark.parametrize("database_kind", ["postgres"])
async def test_a_token_that_a_failover_lost_stops_working(history, db, cache, ben):
    """Nobody could revoke it any more, and making it changed no revision."""
    await history.keep_only_this_far()
    token = await new_token(db, ben)
    assert await caller_of(cache, token)
    history.go_back()
    assert await caller_of(cache, token) is None


async def test_a_lost_claim_does_not_hold_a_job_that_is_claimed_again(history, db):
    await db.write(jobs.enqueue, "note")
    await history.keep_only_this_far()
    [lost] = await db.write(jobs.claim, "note", 1)
    history.go_back()
    [again] = await db.write(jobs.claim, "note", 1)
    assert [await db.read(jobs.is_held, job) for job in (lost, again)] == [False, True]


@pytest.mark.parametrize("database_kind", ["postgres"])
async def test_a_standby_is_not_believed_before_it_is_promoted(history, db, cache, ben):
    token = await new_token(db, ben)
    await history.keep_only_this_far()
    caller = await caller_of(cache, token)
    await db.write(tokens.revoke, ben.id, caller.client_id)
    history.lose_primary()
    with pytest.raises(Unavailable):
        await caller_of(cache, token)


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_old_stamps_go_and_a_node_that_slept_through_them_misses_nothing(
    db, cache, ben, monkeypatch
):
    monkeypatch.setattr(database, "STAMPS_KEPT", 3)
    token, awake, loads = await new_token(db, ben), Cache(db), []
    caller = await caller_of(cache, token)
    await db.write(tokens.revoke, ben.id, caller.client_id)

    def load(_tx):
        loads.append(1)

    for _ in range(20):
        await change_something_else(db)
        await awake.refresh()
        await awake.get("untouched", load)
    await awake.close()
    assert len(loads) == 1
    assert await db.read(lambda tx: tx.scalar(select(func.count(revision_stamps.c.number)))) <= 6
    assert await caller_of(cache, token) is None
