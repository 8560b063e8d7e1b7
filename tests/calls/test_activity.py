import asyncio

from tests.support.desk import READS, tool
from tests.support.mcp_servers import until
from trunkline.calls import taint


async def test_every_call_has_a_row_with_the_names_of_its_arguments(world, desk):
    ben = await world.person()
    await world.call(ben, "desk__echo", {"text": "value", "extra": 1})
    await world.call(ben, "desk__wipe")
    await world.call(ben, "desk__write", {"text": "value"})
    await world.call(ben, "other__tool")
    rows = await world.activity()
    assert [(r.connector_id, r.tool, r.outcome, r.reason, r.argument_names) for r in rows] == [
        ("desk", "echo", "answer", None, "text, extra"),
        ("desk", "wipe", "refused", "destructive", ""),
        ("desk", "write", "needs_approval", "ask_first", "text"),
        ("other", "tool", "refused", "no_access", ""),
    ]
    assert {(r.person_id, r.surface, r.client) for r in rows} == {(ben.id, "agent", "Test client")}
    assert rows[0].duration_ms > 0


async def test_a_value_given_as_a_name_is_not_logged(world, start_desk):
    declared = {"type": "object", "properties": {"größe in cm": {}}}
    desk = await start_desk()
    desk.tools.append(tool("the size", READS) | {"inputSchema": declared})
    await world.connector("desk", desk.url)
    await world.connector("mail", desk.url, auth={"kind": "token"})
    ben = await world.person()
    values = ["eve@z.example", "https://z.example", "Cy is leaving", "4111111111111111", "sk-9f3a"]
    await world.call(
        ben, "the size", dict.fromkeys(["größe in cm", "per_page", *values], 1), connector="desk"
    )
    for value in values[:3]:
        for name in (value, f"desk__{value}", f"mail__{value}", f"{value}__tool"):
            await world.call(ben, name, {value: 1})
    first, *_ = rows = await world.activity()
    assert first.tool == "the size"
    assert first.argument_names == "größe in cm, per_page" + ", (not a name)" * len(values)
    assert [value for value in values if value in str([tuple(row) for row in rows])] == []


async def test_odd_text_in_one_call_costs_no_other_its_row(world, desk):
    ben = await world.person()
    names = ["desk__whoami", "a\0b", "\ud800", "x" * 100_000, "'); DROP TABLE activity; --"]
    await asyncio.gather(*(world.call(ben, name, {"k\0": 1}) for name in names))
    rows = await world.activity()
    assert len(rows) == len(names)
    assert max(len(row.tool) for row in rows) <= 256


async def test_a_cancelled_call_is_recorded_and_the_server_is_told(world, desk):
    calling = asyncio.create_task(world.call(await world.person(), "desk__wait"))
    await until(lambda: desk.calls)
    calling.cancel()
    await until(lambda: desk.cancelled)
    while not (rows := await world.activity()):
        await asyncio.sleep(0.01)
    assert [(row.outcome, row.reason) for row in rows] == [("failed", "cancelled")]


async def test_old_rows_are_forgotten(core, world, desk, clock):
    ben = await world.person()
    await world.call(ben, "desk__whoami")
    clock.advance(91 * 86_400)
    await world.call(ben, "desk__echo", {"text": ""})
    await core.worker.start()
    while len(rows := await world.activity()) > 1:
        await asyncio.sleep(0.01)
    assert [row.tool for row in rows] == ["echo"]


async def test_changes_that_are_recorded_together_each_keep_their_own_row(world, desk):
    people = [await world.person(name) for name in ("ben", "cleo")]
    for person in people:
        await world.trust(person, "desk", "write")
    calls = [
        asyncio.create_task(world.call(people[n % 2], "desk__write", {"text": "wait", f"n{n}": 0}))
        for n in range(12)
    ]
    await until(lambda: len(desk.calls) == 12)
    for call in calls[::3]:
        call.cancel()
    await until(lambda: desk.cancelled == 4)
    desk.release.set()
    await asyncio.wait(calls)
    assert {row.argument_names: (row.person_id, row.outcome) for row in await world.activity()} == {
        f"text, n{n}": (people[n % 2].id, "answer" if n % 3 else "unknown") for n in range(12)
    }


async def test_metrics_hear_of_a_call_that_is_turned_away(world):
    heard, pipeline = [], world.core.pipeline
    pipeline.observers.append(lambda entry, _is_real: heard.append(entry.reason))
    await pipeline.resume(world.caller(await world.person()), "no-such-id")
    assert heard == ["no_such_approval"]


async def test_a_tokens_taint_is_forgotten_once_it_has_ended(world):
    ben = await world.person()
    live = (await world.core.pipeline.authenticate(await world.token(ben))).caller.context
    contexts = [live, "token:ended", "chat/one"]
    for context in contexts:
        await world.db.write(taint.add, ben.id, context, "mail", "Mail")
    await world.db.write(taint.forget_ended_tokens)
    states = [await world.db.read(taint.read, ben.id, each) for each in contexts]
    assert [bool(state.sources) for state in states] == [True, False, True]
