import asyncio

import pytest

from tests.fixtures.database import SECRET_KEY
from tests.support.calls import call_tool
from trunkline.calls import inbox
from trunkline.errors import Problem
from trunkline.operations import nodes, rotation
from trunkline.vault import generate_key


@pytest.fixture
async def token(world, start_desk):
    desk, ben = await start_desk({"b": "ben"}), await world.person()
    await world.connector("desk", desk.url, auth={"kind": "token"}, on=["write"])
    await world.core.linker.connect_token(ben.id, "desk", "b")
    return await world.token(ben)


async def test_a_key_file_is_rotated_with_no_call_failing(world, token, processes, environment):
    environment.key_file.write_text(SECRET_KEY)
    processes.variables["TRUNKLINE_SECRET_KEY"] = ""
    ben, served = await world.person(), await processes.serve()
    waiting = await call_tool(served.url, token, "desk__write", text="before")
    await world.db.write(inbox.approve, waiting["_meta"]["trunkline/approval"], ben.id)

    rotating = asyncio.create_task(processes.run("key", "rotate"))
    while not rotating.done():
        assert (await call_tool(served.url, token, "desk__whoami"))["content"][0]["text"] == "ben"
        await asyncio.wait([rotating], timeout=0.2)
    assert "sealed with the new key" in await rotating
    assert SECRET_KEY not in environment.key_file.read_text()
    assert SECRET_KEY in environment.key_file.with_name("retired.keys").read_text()

    await served.kill()
    restarted = await processes.serve()
    assert not (await call_tool(restarted.url, token, "desk__write", text="before")).get("isError")


async def test_nothing_is_sealed_with_a_key_that_a_node_lacks(core, token):
    with pytest.raises(Problem, match="OLD,NEW"):
        await rotation.rotate(core, print)
    async with nodes.announced(core, "http://127.0.0.1:1"):
        core.vault.adopt([generate_key(), SECRET_KEY])
        with pytest.raises(Problem, match="has not taken up"):
            await rotation.rotate(core, print, patience=0)
    assert (await rotation.rotate(core, print)).values > 0
    assert (await rotation.rotate(core, print)).values == 0
