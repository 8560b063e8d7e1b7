"""A label that is blank, or reads like another, never costs a person an account."""

import pytest

from trunkline.connections import connections
from trunkline.errors import Problem

BLANKS = ["   ", "\t", "\u00a0", "\u200b", " \ufeff "]


@pytest.fixture
async def first(world, start_desk):
    desk, ben = await start_desk({"first": "ben", "second": "other"}), await world.person()
    await world.connector("notes", desk.url, auth={"kind": "token"})
    return await world.core.linker.connect_token(ben.id, "notes", "first", "Café work")


async def held(world):
    return [connection.id for connection in await world.db.read(connections.where)]


async def test_a_blank_label_is_refused_and_replaces_nothing(world, first):
    for blank in BLANKS:
        with pytest.raises(Problem) as refusal:
            await world.core.linker.connect_token(first.person_id, "notes", "second", blank)
        assert refusal.value.field == "label"
        with pytest.raises(Problem):
            await world.db.write(connections.rename, first.person_id, first.id, blank)
    assert await held(world) == [first.id]


async def test_add_another_replaces_nothing_unasked(world, first, http_as):
    ben = await http_as(await world.person())

    async def add(label, **more):
        return await ben.post("/connect/notes", data={"label": label, "token": "second", **more})

    assert (await add("   ")).status_code == 422
    for blank in ("", *BLANKS):
        assert (await add(blank, another="1")).status_code == 422
    for alike in ("Café work", " CAFÉ  work", "Cafe\u0301 work", "Café work\u200b"):
        warning = await ben.get((await add(alike, another="1")).headers["location"])
        assert "replaces that sign-in" in warning.text
    assert await held(world) == [first.id]
    await add("Home", another="1")
    assert len(await held(world)) == 2


async def test_labels_that_read_alike_are_one_label(world, first):
    ben = await world.person()
    second = await world.core.linker.connect_token(ben.id, "notes", "second", "Home")
    with pytest.raises(Problem, match="Another", check=lambda problem: problem.field == "label"):
        await world.db.write(connections.rename, ben.id, second.id, "Café\u200b work")
    answer = await world.call(ben, "notes__whoami", account="cafe\u0301  work")
    assert answer.result["content"][0]["text"] == "ben"
