"""The main job, against the real server in a process of its own."""

from sqlalchemy import MetaData, select

from tests.support.calls import call_tool
from trunkline.calls import inbox

MARKER = "marker-7f3a9c-never-stored"


def everything_stored(tx):
    tables = MetaData()
    tables.reflect(tx.connection)
    return repr([tx.all(select(table)) for table in tables.tables.values()])


async def test_a_call_after_another_process_removes_the_grant_is_refused(world, desk, processes):
    token, served = await world.token(await world.person()), await processes.serve()
    for _ in range(10):
        await world.grant("desk", everyone=True)
        assert not (await call_tool(served.url, token, "desk__whoami")).get("isError")
        await world.grant("desk")
        assert (await call_tool(served.url, token, "desk__whoami"))["_meta"][
            "trunkline/reason"
        ] == "no_access"
    assert len(desk.calls) == 10


async def test_no_argument_result_or_secret_reaches_the_database_or_the_log(
    world, start_desk, processes, tmp_path
):
    shared_key, personal_key = "shared-key-51d2e8", "personal-key-90be41"
    desk, ben = await start_desk({shared_key: "all", personal_key: "ben"}), await world.person()
    shared = {"kind": "shared", "bearer": shared_key}
    await world.connector("shared", desk.url, auth=shared, on=["write"])
    await world.connector("own", f"{desk.url}?key={shared_key}", auth={"kind": "token"})
    await world.core.linker.connect_token(ben.id, "own", personal_key)
    token, served = await world.token(ben), await processes.serve()

    for name in ("shared__echo", "own__echo"):
        assert (await call_tool(served.url, token, name, text=MARKER))["content"][0][
            "text"
        ] == MARKER
    await call_tool(served.url, token, "shared__echo", text=[MARKER])
    await call_tool(served.url, token, "shared__wipe", text=MARKER)
    waiting = await call_tool(served.url, token, "shared__write", text=MARKER)
    while_pending = await world.db.read(everything_stored)
    await world.db.write(inbox.approve, waiting["_meta"]["trunkline/approval"], ben.id)
    await call_tool(served.url, token, "shared__write", text=MARKER)
    assert desk.called("write") == [{"text": MARKER}]
    desk.tokens.clear()
    await call_tool(served.url, token, "shared__echo", text=MARKER)
    await served.kill()

    files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    seen = while_pending + await world.db.read(everything_stored) + files.decode("latin-1")
    assert "ben@example.com" in seen
    for secret in (MARKER, shared_key, personal_key, token.split("_", 2)[2]):
        assert secret not in seen
