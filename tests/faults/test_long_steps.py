"""Work on large values goes in short steps, takes turns, and gives the same result as in one."""

import asyncio
import json
import threading
from asyncio import Task

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import types
from mcp.server import MCPServer

from tests.support.calls import call_tool
from tests.support.desk import READS, tool
from tests.support.mcp_servers import ScriptedServer, serve_http, serve_mcp, until
from trunkline import fairness, protocol
from trunkline.backends.mcp import replies
from trunkline.calls import Answer, NeedsApproval, pending
from trunkline.errors import Problem
from trunkline.fairness import MEGABYTE, Memory, Pool, Usage, current_usage
from trunkline.policy import addresses
from trunkline.protocol import large_json

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
TEXT = st.text('[]{}",:\\aé', max_size=4)
VALUES = st.recursive(
    st.none() | st.integers(-9, 2**70) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=20,
)


def parsed(data, slice_bytes=None):
    """Return the value as text, which shows the order of keys too, or None if it is refused."""
    with pytest.MonkeyPatch.context() as patch:
        if slice_bytes:
            patch.setattr(large_json, "SLICE", slice_bytes)
            patch.setattr(large_json, "VALUES_A_PIECE", 1)
        try:
            return repr(protocol.decode_json(data))
        except Problem:
            return None


@seeded
@given(VALUES, st.integers(1, 12), st.sampled_from([None, 1]))
def test_json_parsed_in_pieces_is_the_same_value(value, slice_bytes, indent):
    assert parsed(json.dumps(value, indent=indent).encode(), slice_bytes) == repr(value)


@seeded
@given(
    VALUES,
    st.integers(1, 6),
    st.integers(0, 200),
    st.sampled_from([b"", *b'[ ] { } , " : \\'.split()]),
)
def test_damaged_json_is_refused_in_pieces_only_if_it_is_whole(value, slice_bytes, at, byte):
    data = json.dumps([value, value]).encode()
    data = data[: at % len(data)] + byte + data[at % len(data) + 1 :]
    assert parsed(data, slice_bytes) == parsed(data)


@pytest.mark.parametrize(
    "data",
    [
        b'{"a":[1,2],"b":[3,4],"a":[5,[6,7],8],"c":{"a":1,"b":2,"a":{"x":1,"y":2}}}',
        b'{"a":{"b":[1,2],"c":[],"b":[3,4]},"z":{"b":[0]},"a":{"b":[5,6]}}',
        rb'["\ud83d",1,"\ud83d\ude00"]',
        *(b"1,2", b"[1],[2]", b"[1,]", b"[,1]", b'{"a",1}', b"[1,2", b"[1,2}", b"]],1"),
        *(b"[0," * depth + b"1" + b",2]" * depth for depth in (128, 129)),
    ],
    ids=lambda data: data[:24].decode(),
)
def test_repeated_keys_and_odd_texts_parse_alike_wherever_they_are_cut(data):
    assert {parsed(data, size) for size in (1, 2, 3, 5, 8, 13, 21, 34)} == {parsed(data)}


@seeded
@given(VALUES, st.integers(1, 3), st.integers(0, 12))
def test_json_encoded_in_pieces_is_the_same_text(value, members, weight):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_json, "_MEMBERS_A_PIECE", members)
        patch.setattr(large_json, "_WEIGHT_OF_A_PIECE", weight)
        assert large_json.encode_in_pieces(value) == protocol.encode_json(value)


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_an_answer_of_very_many_values_is_encoded_in_pieces_and_arrives_whole(
    world, base_url, start_peer, monkeypatch, trunkline, http_as
):
    series = {"days": [[1.5] * 1000] * 200}
    meta = {"series": series, "ui": {"resourceUri": "ui://chart"}}
    link = {"type": "resource_link", "uri": "a:b", "name": "b", "icons": [{}] * 1000}

    async def script(_request, message):
        if message["method"] != "tools/call":
            return {"tools": [tool("read", READS)]}
        blocks = [{"type": "text", "text": "ok", "_meta": meta}, link]
        return {"content": blocks, "structuredContent": series, "_meta": meta}

    await world.connector("desk", await start_peer(serve_http(ScriptedServer(script))))
    await world.settings(scripts=True)
    token, encode, sizes = await world.token(await world.person()), large_json.encode, []
    monkeypatch.setattr(large_json, "encode", lambda v: sizes.append(len(e := encode(v))) or e)
    result = await call_tool(base_url, token, "desk__read")
    assert result["_meta"]["series"] == result["content"][0]["_meta"]["series"] == series
    assert result["_meta"]["ui"]["resourceUri"].endswith("chart")
    size = len(protocol.encode_json(series) + protocol.encode_json(link)) + 2
    assert f"{size} characters" in result["content"][-2]["text"]
    assert max(sizes) < 300_000 < 2_400_000 < sum(sizes)
    code = 'sum([sum(day) for day in (await call("desk__read"))["days"]])'
    summed = await call_tool(base_url, token, "run_script", code=code)
    assert summed["content"][0]["text"] == "300000.0"
    printed = await trunkline("call", "ben@example.com", "desk__read", "--json")
    assert printed.json["result"]["_meta"]["series"] == series
    admin = await http_as(await world.person("ana", admin=True))
    assert "icons" in (await admin.post("/admin/connectors/desk/tools/try?name=read")).text


async def test_others_run_while_a_dense_text_is_parsed(monkeypatch):
    monkeypatch.setattr(fairness, "TURN_SECONDS", 0)
    sizes, parse, passes = [], protocol._decode_whole, 0
    monkeypatch.setattr(protocol, "_decode_whole", lambda d: sizes.append(len(d)) or parse(d))
    value = {"rows": [[1.5, "a,b"]] * 100_000}
    parsing = asyncio.create_task(protocol.decode_in_turns(json.dumps(value).encode()))
    while not parsing.done():
        await asyncio.sleep(0)
        passes += 1
    assert parsing.result() == value
    assert max(sizes) < 2 * large_json.SLICE
    assert passes > len(sizes) > 9


async def test_a_large_answer_that_is_nearly_json_is_repaired_a_piece_at_a_time(monkeypatch):
    sizes, repair = [], replies._repaired
    monkeypatch.setattr(replies, "_repaired", lambda d: sizes.append(len(d)) or repair(d))
    data = b'\xef\xbb\xbf{"rows": [%b0]}' % (b'[NaN, "a\tb\xff"], ' * 100_000)
    assert await replies.messages_in(data) == [{"rows": [*[[None, "a\tb\ufffd"]] * 100_000, 0]}]
    assert max(sizes) < 2 * large_json.SLICE


def test_a_long_text_that_repeats_the_structured_content_is_recognised():
    rows = [{"id": n} for n in range(150_000)]
    for structured in ({"rows": rows}, {"result": rows}):
        as_text = protocol.encode_json(structured).decode()
        for said, repeats in [(structured, True), (rows, True), (rows[1:], False)]:
            blocks = [{"type": "text", "text": json.dumps(said)}]
            assert protocol.repeats(blocks, structured, as_text) is repeats


def as_person(who, work):
    async def run():
        current_usage.set(Usage(Memory(), who))
        return await work()

    return asyncio.create_task(run())


async def test_people_take_turns_and_the_loop_runs_in_between():
    order = []

    async def step():
        await fairness.take_turn()
        order.append(current_usage.get().person_id)
        asyncio.get_running_loop().call_soon(order.append, "loop")

    steps = [as_person(who, step) for who in ("ana", "ana", "ana", "ana", "ben")]
    await asyncio.sleep(0)
    steps[2].cancel()
    await asyncio.wait(steps)
    assert order == ["ana", "loop", "ana", "loop", "ben", "loop", "ana", "loop"]


async def test_one_persons_long_work_leaves_a_thread_for_another():
    release, begun = threading.Event(), []
    slow = [
        as_person("ana", lambda: fairness.in_thread(lambda: begun.append(1) or release.wait(10)))
        for _ in range(3)
    ]
    assert await as_person("ben", lambda: fairness.in_thread(int, "7")) == 7
    assert len(begun) <= 1
    release.set()
    assert await asyncio.gather(*slow) == [True] * 3


@pytest.mark.parametrize(
    ("value", "large"),
    [
        ({"to": ["ana@example.com"], "n": 1}, False),
        ({"a": [{"text": "x" * 20_000}]}, True),
        ({"x" * 20_000: 1}, True),
        ({"a": [0] * 1000}, True),
    ],
)
def test_text_keys_and_many_values_all_make_arguments_large(value, large):
    assert fairness.is_large(value) is large


@pytest.mark.parametrize("before", range(15_975, 16_005, 3))
def test_an_address_is_found_whole_wherever_it_stands_in_a_long_text(before):
    text = " " * before + "eve@evil.example https://evil.example/a" + " " * 5000
    found = addresses.addresses_in_change({"body": text})
    assert [each.text for each in found] == ["eve@evil.example", "https://evil.example/a"]


@pytest.mark.parametrize("host", ["example.com" + "_" * 2000, "a" * 988 + ".example.com"])
def test_a_host_that_is_too_long_to_read_is_outside(host):
    found = addresses.addresses_in_change({"body": f"https://{host}@evil.example"})
    perimeter = addresses.Perimeter(frozenset({"example.com", "evil.example"}), frozenset())
    assert perimeter.outside(found)


async def test_a_large_stored_call_counts_against_its_persons_memory(core, world, start_desk):
    desk = await start_desk({"key": "everyone"})
    await world.connector("desk", desk.url, auth={"kind": "shared", "bearer": "key"})
    await world.tool("desk", "write", enabled=True)
    ana = await world.person()
    asked = await world.call(world.caller(ana), "desk__write", {"text": "x" * MEGABYTE})
    assert isinstance(asked, NeedsApproval)
    current_usage.set(Usage(core.memory, ana.id))
    assert (await pending.watch(core.db, asked.id, ana.id, pending.is_decided, 0)).body is None
    assert not core.memory.requests.held
    async with pending.room_for(core.db, id=asked.id):
        row = await core.db.read(pending.find, asked.id, ana.id)
    assert len(row.body.call.arguments["text"]) == MEGABYTE < core.memory.requests.held[ana.id]


async def test_one_answer_of_very_many_values_is_in_memory_at_a_time(monkeypatch):
    monkeypatch.setattr(protocol, "_PIECES_OF_A_DENSE_TEXT", 2)
    memory, data = Memory(), json.dumps([0] * 400_000).encode()
    ana, ben = Usage(memory, "ana"), Usage(memory, "ben")

    async def parse(usage):
        current_usage.set(usage)
        await usage.admit_answer(3 * MEGABYTE, 3 * MEGABYTE)
        return len(await protocol.decode_in_turns(data))

    assert await asyncio.create_task(parse(ana)) == 400_000
    second = asyncio.create_task(parse(ben))
    await until(lambda: "ben" in memory.dense_answers.waiting)
    ana.release()
    assert await second == 400_000


async def test_a_second_persons_request_of_very_many_values_is_refused_while_it_cannot_fit():
    memory, body = Memory(), b"{}," * 3 * MEGABYTE
    ana, ben = Usage(memory, "ana"), Usage(memory, "ben")
    for usage in (ana, ben):
        await usage.admit_request(len(body))
    ana.weigh_request(body)
    with pytest.raises(fairness.Busy):
        ben.weigh_request(body)
    ana.release()
    ben.weigh_request(body)


async def test_a_query_that_the_database_holds_up_does_not_keep_the_turn():
    database_is_back = asyncio.Event()

    async def stuck():
        async with fairness.in_turn():
            await database_is_back.wait()

    ana = as_person("ana", stuck)
    try:
        await asyncio.wait_for(as_person("ben", fairness.take_turn), 10)
    finally:
        database_is_back.set()
    await ana
    turns = fairness._processor_and_owner()[0].turns
    await until(lambda: turns.free >= 1)
    await asyncio.sleep(2 * fairness.LONGEST_REST)
    assert (turns.free, turns.held) == (1, {})


async def test_answers_on_a_shared_stream_wait_for_memory(core, world, start_peer):
    image = types.ImageContent(mime_type="image/png", data="QUFB" * MEGABYTE)
    camera = MCPServer("cam")

    @camera.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    async def shot():
        return image

    url = await start_peer(serve_mcp(camera, http_sse=True))
    await world.connector("cam", url)
    ana, large = await world.person(), Pool(10 * MEGABYTE)
    core.memory.large_answers = large

    async def unread(usage):  # as a reply holds its memory until the client has read it
        current_usage.set(usage)
        return await world.call(ana, "cam__shot")

    usages = [Usage(core.memory, ana.id) for _ in range(4)]
    calls = {asyncio.create_task(unread(usage)): usage for usage in usages}
    await until(
        lambda: (large.waiting and any(map(Task.done, calls))) or all(map(Task.done, calls))
    )
    assert sum(map(Task.done, calls)) == len(large.waiting[ana.id]) == 1

    [given_up] = (call for call, usage in calls.items() if usage.reading and not call.done())
    given_up.cancel()
    del calls[given_up]
    while calls:
        for call in (await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED))[0]:
            assert isinstance(call.result(), Answer)
            calls.pop(call).release()
    assert large.free == large.size
