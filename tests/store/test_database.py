import asyncio
import uuid
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from trunkline.errors import Problem, Unavailable
from trunkline.identity import accounts
from trunkline.identity.tables import people
from trunkline.store import Cache, Database, Tx, all_tables, metadata, migrations
from trunkline.vault import Vault, generate_key


async def test_the_migrations_build_exactly_the_declared_tables(db):
    assert all_tables()
    with db.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


async def test_nodes_that_start_together_migrate_once(database_kind, request, tmp_path, clock):
    url = f"sqlite:///{tmp_path}/new.db"
    if database_kind == "postgres":
        server, name = request.getfixturevalue("postgres"), f"new_{uuid.uuid4().hex}"
        server.execute(f"CREATE DATABASE {name}")
        url = server.url(name)
    vault = Vault([generate_key()])
    nodes = [Database(url, vault, clock) for _ in range(3)]
    await asyncio.gather(*(node.write(migrations.prepare) for node in nodes))
    assert await nodes[0].read(lambda tx: tx.scalar(text("SELECT count(*) FROM key_check"))) == 1
    for node in nodes:
        node.close()


async def test_a_database_from_a_newer_release_is_left_alone(db):
    await db.write(lambda tx: tx.execute(text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(Problem, match="newer Trunkline"):
        await db.write(migrations.prepare)


async def test_a_change_that_raises_commits_nothing(db):
    def add_twice(tx):
        accounts.add(tx, "ana@example.com")
        accounts.add(tx, "ana@example.com")

    with pytest.raises(Problem):
        await db.write(add_twice)
    assert await db.read(accounts.where) == []


@pytest.mark.parametrize("url", ["mysql://host/name", "nonsense", "sqlite://", "postgresql://h:x/"])
def test_a_bad_address_says_what_is_expected(url, clock):
    with pytest.raises(Problem, match="must look like"):
        Database(url, Vault([generate_key()]), clock)


async def test_the_cache_keeps_a_scope_until_it_is_touched(db, cache):
    loads = []

    def load(tx, name):
        loads.append(name)
        return len(loads)

    await cache.refresh()
    assert await asyncio.gather(cache.get("a", load, "a"), cache.get("a", load, "a")) == [1, 1]
    assert await cache.get("b", load, "b") == 2
    await db.write(lambda tx: tx.touch("a"))
    await cache.refresh()
    assert [await cache.get("a", load, "a"), await cache.get("b", load, "b")] == [3, 2]


async def test_no_change_is_missed_among_concurrent_writers(db, cache):
    people = [await db.write(accounts.add, f"p{n}@example.com") for n in range(8)]

    async def rename_and_look(person):
        for name in map(str, range(10)):
            await db.write(accounts.update, person.id, name=name)
            await cache.refresh()
            assert (await accounts.cached(cache, person.id)).name == name

    await asyncio.gather(*map(rename_and_look, people))


@pytest.mark.usefixtures("postgres")
async def test_a_database_that_is_away_refuses_and_then_recovers(clock):
    from tests.support.postgres import Postgres

    with Postgres() as server:
        db = Database(server.url(), Vault([generate_key()]), clock)
        await db.write(migrations.prepare)
        cache = Cache(db)
        await cache.refresh()
        server.stop()
        for use in (cache.refresh, lambda: db.read(accounts.where)):
            with pytest.raises(Unavailable):
                await use()
        server.start()
        await cache.refresh()
        assert await db.read(accounts.where) == []
        await cache.close()
        db.close()


@pytest.mark.parametrize("count", [3, 300])
async def test_many_rows_are_stored_as_a_few_are(db, count):
    names = ['é "x" \\ 🙂', "123", "[1]", "null", ""]
    rows = [
        {"id": str(n), "name": names[n % 5], "role": "member", "active": n % 2 == 0}
        | {"created_at": n + 0.25, "email": None}
        for n in range(count)
    ]
    await db.write(Tx.insert, people, rows)
    await db.write(Tx.set_each, people.c.name, {"0": "007", "2": names[0]})
    rows[0]["name"], rows[2]["name"] = "007", names[0]
    stored = await db.read(Tx.all, select(*people.c[tuple(rows[0])]).order_by("created_at"))
    assert [row._asdict() for row in stored] == rows


async def test_a_change_to_many_scopes_drops_each_from_the_cache(db):
    cache, scopes, changed = Cache(db), [f"scope {n}" for n in range(300)], []
    await cache.refresh()
    cache.observers.append(changed.extend)
    for _ in range(2):
        await db.write(Tx.touch, *scopes)
        await cache.refresh()
    await cache.close()
    assert sorted(filter(None, changed)) == sorted(scopes * 2)


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_a_nul_cuts_no_text_among_many_rows(db):
    usual = {"role": "member", "active": True, "created_at": 0}
    rows = [{"id": str(n), "name": f"before\0after {n}", **usual} for n in range(300)]
    await db.write(Tx.insert, people, rows)
    assert set(await db.read(Tx.scalars, select(people.c.name))) == {row["name"] for row in rows}


async def test_the_cache_drops_the_scopes_that_were_used_least_recently(db, cache, monkeypatch):
    monkeypatch.setattr("trunkline.store.cache.MOST_WEIGHT", 100)
    monkeypatch.setattr("trunkline.store.cache.ENTRY_WEIGHT", 10)
    weights, loads = {"a": 30, "b": 30, "c": 30, "huge": 500}, []

    def load(tx, scope):
        loads.append(scope)
        return SimpleNamespace(weight=weights.get(scope, 0))

    async def loaded_for(*scopes):
        loads.clear()
        for scope in scopes:
            await cache.get(scope, load, scope)
        return loads

    await cache.refresh()
    assert await loaded_for("a", "b", "a", "c") == ["a", "b", "c"]
    assert await loaded_for("a", "c", "b") == ["b"]
    await db.write(Tx.touch, "b")
    await cache.refresh()
    assert await loaded_for("a", "c") == ["a"]  # it has taken the room that the change freed
    assert await loaded_for("huge", "huge") == ["huge"]
    assert await loaded_for(*"0123456789", *"0123456789", "x", "0") == [*"0123456789", "x", "0"]


async def test_a_change_to_very_many_scopes_drops_the_whole_cache(db, cache, monkeypatch):
    monkeypatch.setattr("trunkline.store.database.MOST_SCOPES", 2)
    loads, changed = [], []

    def load(tx):
        loads.append(tx)
        return len(loads)

    await cache.refresh()
    cache.observers.append(changed.extend)
    assert await cache.get("a", load) == 1
    await db.write(Tx.touch, "a", "b", "c")
    await cache.refresh()
    assert (await cache.get("a", load), list(filter(None, changed))) == (2, ["*"])
