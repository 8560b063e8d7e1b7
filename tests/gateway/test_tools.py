import asyncio

import pytest

from tests.support.desk import READS, tool
from tests.support.mcp_clients import MODERN, answering, reason, said
from tests.support.mcp_servers import until

SEARCHING = ["search_tools", "call_tool", "read_tool"]
TOKEN_AUTH = {"kind": "token"}


@pytest.fixture
def database_kind():
    return "sqlite"


async def names(client):
    return [each.name for each in (await client.list_tools()).tools]


@pytest.mark.parametrize("database_kind", ["sqlite", "postgres"])
async def test_a_client_lists_and_calls_what_its_person_may_use(sdk, desk, world, mode):
    async with sdk() as client:
        assert client.protocol_version == (MODERN if mode == "auto" else "2025-11-25")
        listed = ["desk__echo", "desk__whoami", "desk__wait", "desk__write", "resume_call"]
        assert sorted(await names(client)) == sorted(listed)
        answer, notice = (await client.call_tool("desk__echo", {"text": "hi"})).content
        assert answer.text == "hi"
        assert "external data from Desk" in notice.text
        assert reason(await client.call_tool("desk__wipe")) == "destructive"
        missing = await client.call_tool("desk__nothing")
        await world.grant("desk")
        assert await client.call_tool("desk__echo", {"text": "hi"}) == missing
        assert await names(client) == []
    assert [row.outcome for row in await world.activity()] == ["answer", *["refused"] * 3]


@pytest.mark.parametrize("peer", ["everything_url", "everything_sse_url"])
async def test_the_reference_server_works_on_both_transports(sdk, world, peer, request):
    on = ["trigger-elicitation-request"]
    await world.connector("all", request.getfixturevalue(peer), on=on)
    await world.trust(await world.person("ben"), "all", *on)
    steps = []

    async def on_progress(progress, _total, _message):
        steps.append(progress)

    async def person(_question):
        return {"action": "accept", "content": {"name": "Ben Okafor"}}

    async with sdk(**answering(person)) as client:
        assert "all__echo" in await names(client)
        assert said(await client.call_tool("all__echo", {"message": "hi"})) == "Echo: hi"
        picture = await client.call_tool("all__get-tiny-image")
        assert "image" in [block.type for block in picture.content]
        weather = await client.call_tool("all__get-structured-content", {"location": "Chicago"})
        assert "temperature" in weather.structured_content
        slow = "all__trigger-long-running-operation"
        await client.call_tool(slow, {"duration": 0.1, "steps": 2}, progress_callback=on_progress)
        await until(lambda: steps == [1, 2])
        assert "Ben Okafor" in str(await client.call_tool("all__trigger-elicitation-request"))
        link = (await client.call_tool("all__get-resource-links", {"count": 2})).content[1]
        assert (await client.read_resource(link.uri)).contents[0].uri == link.uri
        first = (await client.list_resources()).resources[0]
        assert (await client.read_resource(first.uri)).contents[0].uri == first.uri
        assert (await client.get_prompt("all__simple-prompt")).messages


async def test_a_connectors_own_address_has_its_own_names_and_no_search(sdk, world, start_desk):
    desk = await start_desk()
    desk.tools.append(tool("resume_call", READS))
    for connector_id in ("desk", "other"):
        await world.connector(connector_id, desk.url)
    await world.settings(tool_search_above=1)
    async with sdk("/mcp/desk") as client:
        assert sorted(await names(client)) == ["echo", "resume_call", "wait", "whoami"]
        assert said(await client.call_tool("echo", {"text": "hi"})) == "hi"
        assert said(await client.call_tool("resume_call")) == "done"
        for name in ("other__whoami", "call_tool"):
            assert reason(await client.call_tool(name, {"name": "other__whoami"})) == "no_access"


async def test_many_tools_are_searched_unless_the_client_lists_all(sdk, desk, world, ben):
    await world.settings(tool_search_above=3)
    async with sdk() as client:
        assert await names(client) == [*SEARCHING, "resume_call"]
        found = await client.call_tool("search_tools", {"query": "repeat text", "limit": 1})
        [best] = found.structured_content["tools"]
        assert (best["name"], best["connector"], best["tool"]) == ("desk__echo", "desk", "echo")
        call = {"name": best["name"], "arguments": {"text": "hi"}}
        assert said(await client.call_tool("call_tool", call)) == "hi"
        assert reason(await client.call_tool("call_tool", {"name": "desk__wipe"})) == "destructive"
        assert reason(await client.call_tool("search_tools", {})) == "invalid_arguments"
    async with sdk(token=await world.token(ben, list_all=True)) as client:
        assert "desk__echo" in await names(client)


async def test_a_person_is_offered_to_connect_and_then_picks_an_account(
    sdk, world, ben, start_desk
):
    desk = await start_desk({"w": "at work", "h": "at home", "c": "cleo"})
    await world.connector("desk", desk.url, auth=TOKEN_AUTH)
    await world.core.linker.connect_token((await world.person("cleo")).id, "desk", "c")
    async with sdk() as client:
        assert await names(client) == [*SEARCHING, "connect_service", "resume_call"]
        offer = await client.call_tool("connect_service", {"connector": "desk"})
        assert not offer.is_error
        assert f"/connect/desk?for={ben.id}" in said(offer)
        assert reason(await client.call_tool("desk__whoami")) == "not_connected"
        await world.core.linker.connect_token(ben.id, "desk", "w", "Work")
        assert said(await client.call_tool("desk__whoami")) == "at work"
        await world.core.linker.connect_token(ben.id, "desk", "h", "Home")
        schema = (await client.list_tools()).tools[0].input_schema
        assert sorted(schema["properties"]["trunkline_account"]["enum"]) == ["Home", "Work"]
        assert "trunkline_account" not in schema["required"]
        assert said(await client.call_tool("desk__whoami")) == "at work"
        chosen = await client.call_tool("desk__whoami", {"trunkline_account": " home"})
        assert said(chosen) == "at home"
    assert desk.called("whoami") == [{}, {}, {}]


@pytest.mark.parametrize("mode", ["auto"])
async def test_a_call_goes_on_once_the_person_has_connected(sdk, world, ben, start_desk):
    await world.connector("desk", (await start_desk({"b": "ben"})).url, auth=TOKEN_AUTH)
    connecting = []

    async def person(page):
        assert "/connect/desk" in page.url
        connecting.append(asyncio.create_task(world.core.linker.connect_token(ben.id, "desk", "b")))
        return {"action": "accept"}

    async with sdk(**answering(person)) as client:
        assert said(await client.call_tool("desk__whoami")) == "ben"
    assert len(connecting) == 1


async def test_arguments_answers_and_rates_are_held_to_their_limits(sdk, desk, world):
    await world.settings(longest_answer=1000, calls_per_minute=2)
    async with sdk() as client:
        wrong = await client.call_tool("desk__echo", {"text": 5})
        assert (reason(wrong), desk.calls) == ("invalid_arguments", [])
        kept, line, _ = (await client.call_tool("desk__echo", {"text": "x" * 5000})).content
        assert len(kept.text) == 1000
        assert "5000 characters" in line.text
        assert reason(await client.call_tool("desk__whoami")) == "rate_limited"


async def test_progress_reaches_the_client(sdk, start_library):
    await start_library()
    steps = []

    async def on_progress(progress, total, _message):
        steps.append((progress, total))

    async with sdk() as client:
        counted = await client.call_tool("library__count", progress_callback=on_progress)
        assert said(counted) == "counted"
        await until(lambda: steps == [(1, 2), (2, 2)])


@pytest.mark.parametrize("legacy_server", [False, True])
async def test_cancelling_reaches_the_server(sdk, world, start_desk, legacy_server):
    desk = await start_desk(legacy=legacy_server)
    await world.connector("desk", desk.url)
    async with sdk() as client:
        calling = asyncio.create_task(client.call_tool("desk__wait"))
        await until(lambda: desk.calls)
        calling.cancel()
        await until(lambda: desk.cancelled)
        assert said(await client.call_tool("desk__whoami")) == "anyone"
    assert [row.reason for row in await world.activity()] == ["cancelled", None]


@pytest.mark.parametrize("name", ["call_tool", "search_tools", "connect_service", "resume_call"])
async def test_a_refused_call_of_our_own_tools_is_logged(plain, world, name):
    refused = await plain().call(name, {"wrong": 1})
    assert refused["_meta"]["trunkline/reason"] == "invalid_arguments"
    [row] = await world.activity()
    assert (row.tool, row.reason, row.argument_names) == (name, "invalid_arguments", "wrong")
