import gzip
import os
import uuid
from contextlib import closing
from itertools import pairwise

import pytest
from sqlalchemy import select

from tests.support.world import World
from trunkline.automations import events
from trunkline.calls import Answer, inbox
from trunkline.core import open_core
from trunkline.errors import Problem
from trunkline.identity import accounts, sessions
from trunkline.operations import backup
from trunkline.settings import Environment
from trunkline.store import Database, all_tables
from trunkline.vault import Vault, WrongKey, generate_key


def quietly(_progress):
    pass


@pytest.fixture(params=["sqlite", "postgres"], ids="to {}".format)
def empty_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/restored.db"
    server, name = request.getfixturevalue("postgres"), f"restored_{uuid.uuid4().hex}"
    server.execute(f"CREATE DATABASE {name}")
    return server.url(name)


@pytest.fixture
async def file(core, world, start_desk, tmp_path):
    desk, ben = await start_desk({"b": "ben"}), await world.person()
    await world.connector("desk", desk.url, auth={"kind": "token"}, on=["write"])
    await core.linker.connect_token(ben.id, "desk", "b")
    await world.call(ben, "desk__whoami")
    await world.call(ben, "desk__write", {"text": "waits"})
    backup.write(core.db, tmp_path / "backup", quietly)
    return tmp_path / "backup"


def contents(tx):
    # That table only lets a running node find out whether an interrupted commit went through.
    tables = [table for table in all_tables() if table.name != "appended_batches"]
    return {table.name: sorted(map(repr, tx.all(select(table)))) for table in tables}


async def test_a_restored_database_is_the_same_and_works(core, file, empty_url):
    with closing(Database(empty_url, core.vault, core.clock)) as target:
        backup.restore(target, file, quietly)
        assert await target.read(contents) == await core.db.read(contents)
    environment = Environment(file.parent, empty_url, core.environment.secret_key)
    async with open_core(environment) as restored:
        world = World(restored)
        assert isinstance(await world.call(await world.person(), "desk__whoami"), Answer)
        assert len(await world.activity()) == 3


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_a_cut_file_or_a_wrong_key_restores_nothing(core, file, empty_url):
    whole = gzip.decompress(file.read_bytes())
    broken = file.with_name("broken")
    with closing(Database(empty_url, core.vault, core.clock)) as target:
        for content in (
            file.read_bytes()[:-20],
            gzip.compress(whole[: whole.rindex(b"{")]),
            b"",
            b"x",
        ):
            broken.write_bytes(content)
            with pytest.raises(Problem, match="not a whole backup"):
                backup.restore(target, broken, quietly)
        stranger = Database(empty_url, Vault([generate_key()]), core.clock)
        with closing(stranger), pytest.raises(WrongKey, match="another secret key"):
            backup.restore(stranger, file, quietly)
        assert backup.restore(target, file, quietly)


async def test_a_backup_reaches_the_disk_as_it_is_written(core, file, monkeypatch):
    sizes = [0]
    monkeypatch.setattr(os, "fsync", lambda descriptor: sizes.append(os.fstat(descriptor).st_size))
    monkeypatch.setattr(backup, "SYNC_EVERY", 100_000)
    monkeypatch.setattr(backup, "BATCH", 1)
    for number in range(20):
        arguments = {"text": f"{number}" + "x" * 50_000}
        await World(core).call(await World(core).person(), "desk__write", arguments)
    backup.write(core.db, larger := file.with_name("larger"), quietly)
    assert sizes[-1] == larger.stat().st_size > 1_000_000
    assert max(after - before for before, after in pairwise(sizes)) < 200_000


async def test_nothing_is_ever_overwritten(core, file):
    with pytest.raises(Problem, match="exists already"):
        backup.write(core.db, file, quietly)
    with pytest.raises(Problem, match="in use"):
        backup.restore(core.db, file, quietly)


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_the_commands_move_back_up_and_restore(core, file, processes, empty_url, tmp_path):
    await processes.run("move", empty_url)
    await processes.run("backup", tmp_path / "again", TRUNKLINE_DATABASE_URL=empty_url)
    third = f"sqlite:///{tmp_path}/third.db"
    await processes.run(
        "restore", tmp_path / "again", "--keep-access", TRUNKLINE_DATABASE_URL=third
    )
    with closing(Database(third, core.vault, core.clock)) as restored:
        assert await restored.read(accounts.where) == await core.db.read(accounts.where)


@pytest.mark.parametrize("database_kind", ["sqlite"])
@pytest.mark.parametrize("flags", [("--keep-access",), ("--end-access",)])
async def test_a_restore_can_end_what_may_have_been_revoked_since(
    core, world, desk, processes, empty_url, tmp_path, flags
):
    ben, ends = await world.person(), "--end-access" in flags
    token, session = await world.token(ben), await core.db.write(sessions.start, ben.id)
    await core.db.write(lambda tx: events.new_url(tx, events.of_connector(tx, "desk")))
    await core.cache.refresh()
    urls = (await events.cached_inboxes(core.cache)).keys()
    card = await world.call(ben, "desk__write", {"text": "once"})
    await core.db.write(inbox.approve, card.id, ben.id)
    backup.write(core.db, tmp_path / "backup", quietly)
    assert isinstance(await world.call(ben, "desk__write", {"text": "once"}), Answer)

    await processes.run("restore", tmp_path / "backup", *flags, TRUNKLINE_DATABASE_URL=empty_url)
    async with open_core(Environment(tmp_path, empty_url, core.environment.secret_key)) as restored:
        again = await World(restored).call(ben, "desk__write", {"text": "once"})
        assert again.reason == ("connector_off" if ends else "ask_first")
        assert (await restored.pipeline.authenticate(token) is None) is ends
        assert await sessions.person_of(restored.cache, session, restored.clock.now()) is None
        assert ((await events.cached_inboxes(restored.cache)).keys() == urls) is not ends


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_a_script_must_say_what_a_restore_does_to_access(
    core, file, trunkline, tmp_path, monkeypatch
):
    target = tmp_path / "target.db"
    monkeypatch.setenv("TRUNKLINE_DATABASE_URL", f"sqlite:///{target}")
    refused = await trunkline("restore", file, stdin="y\n", code=1)
    assert "--end-access" in refused.err
    assert "--keep-access" in refused.err
    assert not target.exists()
    await trunkline("restore", file, "--end-access")
    assert target.exists()
