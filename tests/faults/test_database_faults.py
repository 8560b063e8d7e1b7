import asyncio
import resource

import pytest
from sqlalchemy import make_url

WORDS = "cannot use its database"


@pytest.fixture
async def working(endpoint, desk, world):
    await world.trust(await world.person("ben"), "desk", "write")
    assert (await endpoint.call("desk__echo", text="before")).text == "before"


async def refuses_clearly(endpoint, desk):
    for tool in ("desk__echo", "desk__write") * 3:
        reply = await endpoint.call(tool, text="during")
        assert reply.reason in ("unavailable", "HTTP 503"), reply
        assert WORDS in reply.text
    assert desk.called("write") == []  # a change that cannot be recorded is not sent
    assert "The database cannot be used" in endpoint.log.read_text()


async def has_recovered(endpoint, desk, world):
    for tool in ("desk__echo", "desk__write"):
        assert await endpoint.call(tool, text="after") == (None, "after", None)
    assert await endpoint.health() == 200
    answered = [row.tool for row in await world.activity() if row.outcome == "answer"]
    assert answered == ["echo", "echo", "write"]
    assert desk.called("write") == [{"text": "after"}]


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_a_full_disk_refuses_calls_until_there_is_room(
    endpoint, desk, world, working, tmp_path
):
    # No file may grow past the present end of the write-ahead log. The server's own log is shorter.
    room = (tmp_path / "trunkline.db-wal").stat().st_size
    before = resource.prlimit(endpoint.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(endpoint.pid, resource.RLIMIT_FSIZE, (room, before[1]))
    await refuses_clearly(endpoint, desk)
    resource.prlimit(endpoint.pid, resource.RLIMIT_FSIZE, before)
    await has_recovered(endpoint, desk, world)


@pytest.mark.parametrize("database_kind", ["postgres"])
async def test_a_database_that_is_away_refuses_calls_until_it_is_back(
    endpoint, desk, world, working, postgres, database_url
):
    name = make_url(database_url).database
    others = f"SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname='{name}'"
    for statement in (f"ALTER DATABASE {name} ALLOW_CONNECTIONS false", others):
        await asyncio.to_thread(postgres.execute, statement)
    await refuses_clearly(endpoint, desk)
    assert await endpoint.health() == 503
    assert desk.called("echo") == [{"text": "before"}]
    postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    await has_recovered(endpoint, desk, world)
