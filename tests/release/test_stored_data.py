"""What any release has stored opens today: each sample, and one made by the code as it stands."""

import base64
import gzip
import json
import uuid
from contextlib import closing

import msgspec
import pytest
from sqlalchemy import select

from tests.release import fill, sealed_values
from tests.release.reading import Reader
from tests.release.stage import StillClock
from tests.support.scripted_model import ScriptedModel
from trunkline.assistant import conversations, model_choice
from trunkline.egress import Egress, Unreachable
from trunkline.operations import backup, rotation
from trunkline.server.node import open_node
from trunkline.settings import Environment
from trunkline.store import Database, all_tables
from trunkline.store.tables import jobs
from trunkline.vault import Vault, generate_key

RELEASES = sorted(path.stem for path in fill.SAMPLES.glob("*.jsonl"))


def quietly(_progress):
    pass


@pytest.fixture(scope="module", params=[*RELEASES, "today"])
async def sample(request, tmp_path_factory):
    if request.param in RELEASES:
        return fill.SAMPLES / f"{request.param}.jsonl"
    await fill.fill(path := tmp_path_factory.mktemp("sample") / "today.jsonl")
    return path


@pytest.fixture
def facts(sample):
    return json.loads(sample.with_suffix(".json").read_text())


@pytest.fixture
async def model(start_peer, monkeypatch):
    """The only server within reach: the ports that a sample names may be anyone's by now."""
    scripted, route = await start_peer(ScriptedModel().serving()), Egress._route

    def only_the_model(egress, url, reach):
        if not url.startswith(scripted.url + "/"):
            raise Unreachable("The servers that a sample names are gone.")
        return route(egress, url, reach)

    monkeypatch.setattr(Egress, "_route", only_the_model)
    return scripted


@pytest.fixture
def restored(sample, facts, model, database_kind, request, tmp_path):
    """`restored(key)` opens a node on the sample, at the time when that was made."""
    url = f"sqlite:///{tmp_path}/restored.db"
    if database_kind == "postgres":
        server, name = request.getfixturevalue("postgres"), f"restored_{uuid.uuid4().hex}"
        server.execute(f"CREATE DATABASE {name}")
        url = server.url(name)
    (file := tmp_path / "backup").write_bytes(gzip.compress(sample.read_bytes()))
    clock = StillClock(facts["at"])
    with closing(Database(url, Vault([facts["key"]]), clock)) as db:
        backup.restore(db, file, quietly)
    return lambda key: open_node(Environment(tmp_path, url, key), clock)


def test_the_first_release_has_its_sample():
    assert "0.1.0" in RELEASES


async def test_a_gap_in_a_sample_is_named(core):
    gaps = await core.db.read(fill.missing, core.worker)
    wanted = {"a row in tasks", "a value in tasks.prompt", "jobs.kind = task.run"}
    assert set(gaps) >= wanted | {"settings.name = model", "approvals.state = denied"}


async def test_a_sample_is_read_and_its_work_goes_on(restored, facts, model, caplog):
    async with restored(facts["key"]) as node:
        core, chats = node.core, node.features.assistant.chats
        await core.db.read(sealed_values.open_all)
        await (reader := Reader(node, facts)).read_everything()

        await core.db.write(model_choice.save, model.choice())
        core.clock.at += 61  # past the leases of the node that made the sample
        await core.worker.drain()
        await chats.drain()
        due = select(jobs.c.kind).where(jobs.c.due_at <= core.clock.at)
        assert await core.db.read(lambda tx: tx.scalars(due)) == []
        assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []

        caller = conversations.chat_caller(reader.ben.id, facts["chats"]["answered"], None)
        await chats.send(caller, "And now?")
        await chats.drain()
        assert model.requests[-1].texts("user") == ["Who am I?", "And now?"]
        assert model.rejected == []


async def test_after_a_rotation_the_new_key_alone_reads_it_all(restored, facts, monkeypatch):
    monkeypatch.setattr(rotation, "PAUSE_SECONDS", 0)  # no other process is waiting to write
    new = generate_key()
    async with restored(f"{new},{facts['key']}") as node:
        before = await node.core.db.read(sealed_values.open_all)
        holding = await node.core.db.read(sealed_under, facts["key"], before)
        assert holding == {name for name, _ in before}
        assert (await rotation.rotate(node.core, quietly)).values == len(before)
    async with restored(new) as node:
        assert await node.core.db.read(sealed_values.open_all) == before
        assert await node.core.db.read(sealed_under, facts["key"], before) == set()
        await Reader(node, facts).read_everything()


def sealed_under(tx, key, opened):
    """The columns that hold a value sealed with this key: as it is, in JSON, or in another."""
    key_id = bytes.fromhex(Vault([key]).key_ids[0])
    marks = (b'"' + base64.b64encode(key_id)[:5], b'"' + key_id.hex().encode())
    columns = [column for table in all_tables() for column in table.columns]
    values = [(str(column), value) for column in columns for value in tx.scalars(select(column))]
    values += [(name, value) for (name, _), value in opened.items()]
    return {name for name, value in values if any(m in msgspec.json.encode(value) for m in marks)}
