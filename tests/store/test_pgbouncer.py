"""A node behind a real PgBouncer in transaction mode, with fewer backends than it has clients."""

import asyncio
import os
import shutil
import subprocess
import time
import uuid

import psycopg
import pytest

from tests.support.ports import free_port
from trunkline.calls import Answer
from trunkline.store.database import open_engine

CONFIGURATION = """
[databases]
* = host=127.0.0.1 port={postgres} user=trunkline
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""


@pytest.fixture
def database_url(postgres):
    name, port = f"test_{uuid.uuid4().hex}", free_port()
    postgres.execute(f"CREATE DATABASE {name}")  # empty, so the migrations go through the pooler
    file = postgres.folder / f"{name}.ini"
    file.write_text(CONFIGURATION.format(postgres=postgres.port, port=port))
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "The tests need PgBouncer: apt-get install pgbouncer"
    url = f"postgresql://trunkline@127.0.0.1:{port}/{name}"
    with subprocess.Popen([program, "-q", file], user=postgres.user) as pooler:
        try:
            wait_for(url, pooler)
            yield url
        finally:
            pooler.kill()
    postgres.execute(f"DROP DATABASE {name} WITH (FORCE)")


def wait_for(url, pooler):
    for _ in range(600):
        try:
            return psycopg.connect(url).close()
        except psycopg.OperationalError:
            assert pooler.poll() is None
            time.sleep(0.1)
    raise TimeoutError


async def test_writes_and_calls_work_past_the_drivers_threshold_for_preparing(world, desk):
    people = await asyncio.gather(*(world.person(f"p{n}") for n in range(20)))
    for person in people:
        assert isinstance(await world.call(person, "desk__whoami"), Answer)
    assert len(desk.called("whoami")) == len(people)


def test_only_a_direct_connection_prepares_statements(postgres, database_url):
    for url, prepares in ((postgres.url(), True), (database_url, False)):
        engine = open_engine(url)
        with engine.connect() as connection:
            assert (connection.connection.prepare_threshold is not None) == prepares
        engine.dispose()
