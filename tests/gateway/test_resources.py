import pytest
from mcp import MCPError, types

from tests.support.mcp_clients import said
from tests.support.mcp_servers import ScriptedServer, serve_http
from trunkline.calls import clients, inbox, resource_answers
from trunkline.connectors import connectors
from trunkline.errors import Problem
from trunkline.policy import Trust


@pytest.fixture
def database_kind():
    return "sqlite"


async def uris(client):
    return [each.uri for each in (await client.list_resources()).resources]


async def test_each_connectors_resources_and_prompts_are_told_apart(
    sdk, start_library, desk, world
):
    town, school = await start_library("town"), await start_library("school", legacy=True)
    async with sdk() as client:
        assert await uris(client) == [f"trunkline://{n}/book://emma" for n in ("school", "town")]
        book, notice = (await client.read_resource("trunkline://town/book://emma")).contents
        assert (book.uri, book.text) == ("trunkline://town/book://emma", "Emma, from town")
        assert "external data from Town" in notice.text
        template = (await client.list_resource_templates()).resource_templates[0].uri_template
        shelf = await client.read_resource(template.format(number=3))
        assert shelf.contents[0].text == "shelf://3 at school"
        prompts = [prompt.name for prompt in (await client.list_prompts()).prompts]
        assert prompts == ["school__a__review", "town__a__review"]
        [message] = (await client.get_prompt(prompts[1], {"title": "Emma"})).messages
        assert message.content.text == "Review Emma"
        refs = types.PromptReference(name=prompts[1]), types.ResourceTemplateReference(uri=template)
        for ref in refs:
            completed = await client.complete(ref, {"name": "title", "value": "E"})
            assert completed.completion.values == ["EE"]
    assert town.asked_for() == ["book://emma", "a__review", "a__review"]
    assert school.asked_for() == ["shelf://3", "shelf://{number}"]
    assert {row.connector_id for row in await world.activity()} == {"town", "school"}


async def test_a_connectors_own_address_uses_the_servers_names(sdk, start_library, mode):
    library = await start_library()
    await start_library("other")
    async with sdk("/mcp/library") as client:
        assert await uris(client) == ["book://emma"]
        assert (await client.read_resource("book://emma")).contents[0].text == "Emma, from library"
        assert (await client.get_prompt("a__review", {"title": "Emma"})).messages
        with pytest.raises(MCPError, match="No such book") as raised:
            await client.read_resource("trunkline://other/book://emma")
        assert raised.value.code == (-32602 if mode == "auto" else -32002)
        library.broken = True
        with pytest.raises(MCPError, match="on fire"):
            await uris(client)


@pytest.mark.parametrize("database_kind", ["sqlite", "postgres"])
async def test_a_link_is_read_where_it_came_from_and_only_by_its_person(
    sdk, world, ben, start_library
):
    mine, other = await start_library("mine", auth={"kind": "token"}), await start_library("other")
    for label in ("Home", "Work @ HQ"):
        await world.core.linker.connect_token(ben.id, "mine", label[:4], label)
    async with sdk() as client:
        for _ in range(2):
            found = await client.call_tool("mine__find", {"trunkline_account": "Work @ HQ"})
        assert found.content[0].uri == "shelf://7"
        assert (await client.read_resource("shelf://7")).contents[0].text == "shelf://7 at mine"
        for uri in (await uris(client))[:2]:
            await client.read_resource(uri)
    assert mine.seen[2:] == [
        ("Work", "shelf://7"),
        ("Home", "book://emma"),
        ("Work", "book://emma"),
    ]
    async with sdk(token=await world.token(await world.person("cleo"))) as client:
        with pytest.raises(MCPError):
            await client.read_resource("shelf://7")
    assert other.seen == []


async def test_reads_follow_the_policy(sdk, world, ben, start_library):
    library, uri = await start_library(), "trunkline://library/book://emma"
    await world.prefer(ben, "library", reads=Trust.ASK)
    async with sdk() as client:
        assert await uris(client) == []
        ref = types.PromptReference(name="library__a__review")
        assert not (await client.complete(ref, {"name": "title", "value": "E"})).completion.values
        with pytest.raises(MCPError, match="/approvals/"):
            await client.read_resource(uri)
        [card] = await world.db.read(inbox.listed, ben.id)
        assert (card.arguments, library.seen) == ({"uri": "book://emma"}, [])
        await world.db.write(inbox.approve, card.id, ben.id)
        resumed = await client.call_tool("resume_call", {"id": card.id})
        assert resumed.content[0].resource.text == "Emma, from library"
        await world.grant("library")
        assert (await client.list_prompts()).prompts == []
        with pytest.raises(MCPError) as raised:
            await client.read_resource(uri)
        assert raised.value.data["_meta"] == {"trunkline/reason": "no_access"}
    assert len(library.seen) == 1


@pytest.mark.parametrize("mode", ["auto"])
async def test_a_private_resource_makes_a_trusted_change_ask(sdk, world, ben, start_library, desk):
    await start_library(auth={"kind": "shared", "bearer": "a-shared-key"})
    await world.trust(ben, "desk", "write")
    async with sdk() as client:
        await client.read_resource("trunkline://library/book://emma")
        asked = await client.call_tool("desk__write", {"text": "x"})
        assert asked.meta["trunkline/reason"] == "private_content"
        assert "Library" in said(asked)


async def test_a_slow_broken_or_sloppy_server_spoils_no_list(
    plain, world, start_library, start_peer, monkeypatch
):
    async def sloppy(_request, message):
        entries = [{"uri": 5, "name": "bad"}, {"uri": "a:b", "name": "b", "title": None, "x": 1}]
        return {"tools": []} if message["method"] == "tools/list" else {"resources": entries}

    await world.connector("sloppy", await start_peer(serve_http(ScriptedServer(sloppy))))
    await world.db.write(connectors.update, "sloppy", capabilities={"resources": {}})
    (await start_library("broken")).broken = True
    (await start_library("slow")).open.clear()
    monkeypatch.setattr("trunkline.gateway.resources.LIST_SECONDS", 2)
    listed = (await plain().send("resources/list")).json()["result"]
    assert listed["resources"] == [{"uri": "trunkline://sloppy/a:b", "name": "b"}]
    assert listed["_meta"]["trunkline/unavailable"] == ["broken", "slow"]


async def test_long_lists_come_in_pages_and_long_text_is_cut(plain, world, start_library):
    await world.settings(longest_answer=1000)
    for name in ("a", "b"):
        (await start_library(name)).books = {f"book://{n}": "x" * 3000 for n in range(30)}
    client, pages, cursor = plain(), [], ""
    while cursor is not None:
        page = (await client.send("resources/list", cursor=cursor)).json()["result"]
        pages.append([entry["uri"] for entry in page["resources"]])
        cursor = page.get("nextCursor")
    expected = [f"trunkline://{name}/book://{n}" for name in "ab" for n in range(30)]
    assert (len(pages), [uri for page in pages for uri in page]) == (3, expected)
    kept, line, _ = (await client.send("resources/read", uri=expected[0])).json()["result"][
        "contents"
    ]
    assert len(kept["text"]) == 1000
    assert "3000 characters" in line["text"]


def test_prompts_and_completions_are_checked_and_cut():
    long = {"messages": [{"role": "assistant", "content": {"type": "text", "text": "x" * 30}}] * 2}
    assert resource_answers.shaped("prompts/get", long, 60) == long
    *kept, line = resource_answers.shaped("prompts/get", long, 40)["messages"]
    assert [(m["role"], len(m["content"]["text"])) for m in kept] == [
        ("assistant", 30),
        ("assistant", 10),
    ]
    assert "60 characters" in line["content"]["text"]
    many = resource_answers.shaped(
        "completion/complete", {"completion": {"values": ["x"] * 500}}, 999
    )
    assert many == {"completion": {"values": ["x"] * 100, "hasMore": True}}
    for method in ("prompts/get", "completion/complete", "resources/read"):
        with pytest.raises(Problem, match="not valid MCP"):
            resource_answers.shaped(method, {"messages": [{"role": "system", "content": {}}]}, 40)


async def test_lists_that_clients_fetch_by_themselves_neither_taint_nor_are_logged(
    plain, world, ben, start_library
):
    await start_library(auth={"kind": "shared", "bearer": "key"})
    client = plain()
    assert (await client.send("resources/list")).json()["result"]["resources"]
    for method in ("resources/templates/list", "prompts/list"):
        await client.send(method)
    [connected] = await world.db.read(clients.listed, ben.id)
    assert (connected.state.sources, await world.activity()) == ({}, [])
