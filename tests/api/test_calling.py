"""An assistant's token: menus, calls, Trunkline's own tools, and prompts."""

import asyncio

import pytest

from tests.gateway.library import Library
from tests.support import scripted_model
from tests.support.desk import READS, tool
from tests.support.mcp_servers import serve_mcp
from tests.support.rest import app_token, call, ok, refused
from trunkline.calls import inbox
from trunkline.errors import Problem
from trunkline.identity import tokens
from trunkline.policy import Surface


@pytest.fixture
async def ben(world, desk):
    odd = {"type": "object", "properties": {"$filter": {"type": "string"}}, "required": ["$filter"]}
    desk.tools.append(tool("find", READS, odd))
    await world.core.linker.read_tools("desk", None)
    await world.tool("desk", "find", enabled=True)
    await world.tool("desk", "write", enabled=True)
    return await world.person()


@pytest.fixture
async def agent(api, world, ben):
    return api(await world.token(ben))


async def test_an_answer_comes_with_its_result_and_fenced_text(agent, world):
    answer = await call(agent, "desk__echo", {"text": "hello\0"})
    assert (answer["type"], answer["connector"]) == ("answer", "desk")
    assert answer["result"]["content"][0]["text"] == "hello\0"
    assert "<external-data" in answer["text"]
    assert [(row.tool, row.surface) for row in await world.activity()] == [("echo", "agent")]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("desk__wipe", "destructive"),
        ("no\0such", "no_access"),
        ("desk__echo", "invalid_arguments"),
        ("call_tool", "invalid_arguments"),
        ("search_tools", "invalid_arguments"),
    ],
)
async def test_a_refusal_carries_its_reason(agent, name, reason):
    outcome = await call(agent, name)
    assert (outcome["type"], outcome["reason"]) == ("refused", reason)


async def test_the_model_is_not_told_that_a_call_which_the_server_had_was_not_made(
    agent, world, ben, clock, start_peer
):
    library = Library("library")
    await world.connector("library", await start_peer(serve_mcp(library.server, legacy=True)))
    await world.trust(ben, "library", "reserve")
    asking = await call(agent, "library__reserve")
    assert (asking["type"], asking["text"]) == ("needs_input", asking["message"])
    clock.advance(301)
    expired = await ok(agent.post(f"/calls/{asking['id']}/resume"))
    assert (expired["type"], expired["reason"]) == ("refused", "approval_expired")
    assert "already had the call" in expired["text"]


async def test_a_renamed_property_reaches_the_server_under_its_own_name(agent, desk):
    openai = (await ok(agent.post("/tools", json={"format": "openai"})))["tools"]
    anthropic = (await ok(agent.post("/tools", json={"format": "anthropic"})))["tools"]
    schemas = {each["function"]["name"]: each["function"]["parameters"] for each in openai}
    assert schemas == {each["name"]: each["input_schema"] for each in anthropic}
    assert schemas["desk__find"]["required"] == ["filter"]
    await call(agent, "desk__find", {"filter": "open"}, format="openai")
    assert desk.called("find") == [{"$filter": "open"}]


@pytest.mark.parametrize("form", ["mcp", "anthropic"])
async def test_many_tools_are_searched_unless_mentioned(agent, world, form):
    await world.settings(tool_search_above=1)
    menu = await ok(agent.post("/tools", json={"format": form}))
    assert [each["name"] for each in menu["tools"]] == ["search_tools", "call_tool"]
    named = await ok(agent.post("/tools", json={"format": form, "message": "Ask @desk"}))
    assert named["mentioned"] == ["desk"]
    assert named["tools"][0]["name"].startswith("desk__")

    found = await ok(agent.post("/tools/search", json={"query": "repeats text", "limit": 1}))
    assert [each["name"] for each in found["tools"]] == ["desk__echo"]
    searched = await call(agent, "search_tools", {"query": "repeats text", "limit": 1})
    assert searched["result"]["structuredContent"] == found
    assert searched["text"].startswith("desk__echo({text: str})")
    several = await ok(agent.post("/tools/search", json={"queries": ["desk__echo", "whoami"]}))
    assert [each["tool"] for each in several["tools"]] == ["echo", "whoami"]
    assert (await agent.post("/tools/search", json={})).json()["error"]["field"] == "query"
    inner = await call(agent, "call_tool", {"name": "desk__echo", "arguments": {"text": "hi"}})
    assert inner["type"] == "answer"


async def test_a_change_waits_for_the_person_and_is_made_once(agent, core, ben, desk):
    waiting = await call(agent, "desk__write", {"text": "note"})
    resume = f"/calls/{waiting['id']}/resume"
    await refused(403, agent.post(f"/approvals/{waiting['id']}/approve"))
    assert (await ok(agent.post(resume)))["type"] == "needs_approval"
    await core.db.write(inbox.approve, waiting["id"], ben.id)
    assert (await ok(agent.post(resume)))["type"] == "answer"
    assert (await ok(agent.post(resume)))["type"] == "refused"
    assert desk.called("write") == [{"text": "note"}]


async def test_a_token_revoked_while_it_waits_makes_no_call(agent, core, ben, desk, monkeypatch):
    waiting = await call(agent, "desk__write", {"text": "note"})
    is_waiting, wait = asyncio.Event(), core.pipeline.wait_for_decision
    monkeypatch.setattr(core.pipeline, "wait_for_decision", lambda *a: is_waiting.set() or wait(*a))
    resumed = asyncio.create_task(agent.post(f"/calls/{waiting['id']}/resume", json={"wait": 50}))
    await is_waiting.wait()
    (token,) = await core.db.read(tokens.personal, ben.id)
    await core.db.write(tokens.revoke, ben.id, token.caller.client_id)
    with pytest.raises(Problem):
        await core.db.write(inbox.approve, waiting["id"], ben.id)
    await refused(401, resumed)
    assert desk.called("write") == []


async def test_a_prompt_only_reads_and_runs_on_the_notebook_surface(api, world, ben, model, desk):
    await world.trust(ben, "desk", "write")
    model.will(
        scripted_model.call("desk__echo", text="hi"),
        scripted_model.call("desk__write", text="no"),
        "**Done.**",
    )
    client = api(await world.token(ben, surface=Surface.NOTEBOOK))
    reply = await ok(client.post("/prompts", json={"prompt": "Say hi"}))
    assert reply["text"] == "**Done.**"
    assert [made["outcome"].get("reason") for made in reply["calls"]] == [None, "read_only"]
    assert {row.surface for row in await world.activity()} == {"notebook"}


async def test_a_prompt_takes_no_token_of_another_surface(agent, model):
    error = await refused(403, agent.post("/prompts", json={"prompt": "Say hi"}))
    assert error["reason"] == "wrong_surface"
    assert model.requests == []


async def test_private_content_read_by_a_prompt_taints_an_apps_conversation(
    api, world, app_key, start_desk, model
):
    mail = await start_desk(tokens={"secret": "company"})
    await world.connector("mail", mail.url, auth={"kind": "shared", "bearer": "secret"})
    host = api(await app_key("Notes", "mail"))
    await ok(host.put("/app/people/u1"))
    await ok(host.put("/app/connectors/mail/access", json={"everyone": True}))
    notebook, chat = (
        api(await app_token(host, "u1", surface="notebook")),
        api(await app_token(host, "u1")),
    )
    model.will(scripted_model.call("mail__whoami"), "Read.")
    assert not (await ok(chat.get("/write-check")))["must_ask"]
    await ok(notebook.post("/prompts", json={"prompt": "Read my mail"}))
    assert (await ok(chat.get("/write-check")))["must_ask"]


@pytest.mark.parametrize(
    ("content", "status", "field"),
    [
        (b"{", 400, None),
        (b'{"name": "a", "arguments": {"a": %b}}' % (b"[" * 200 + b"]" * 200), 400, None),
        (b'{"name": 1}', 422, "name"),
        (b'{"name": "a", "surface": "chat"}', 422, "surface"),
    ],
    ids=["cut off", "too deep", "wrong type", "unknown field"],
)
async def test_a_bad_body_is_refused_with_its_cause(agent, content, status, field):
    assert (await refused(status, agent.post("/calls", content=content)))["field"] == field


async def test_a_body_past_the_limit_is_refused_unread(base_url, world, ben, monkeypatch):
    monkeypatch.setattr("trunkline.protocol.bodies.LINGER_SECONDS", 0.1)
    host, port = base_url.removeprefix("http://").split(":")
    reader, writer = await asyncio.open_connection(host, port)
    head = (
        f"Host: x\r\nAuthorization: Bearer {await world.token(ben)}\r\nContent-Length: {11 << 20}"
    )
    writer.write(f"POST /api/v1/calls HTTP/1.1\r\n{head}\r\n\r\n".encode())
    assert b"at most 10 MB" in await reader.read()
    writer.close()


async def test_head_is_served_wherever_get_is(agent, base_url):
    for address in ("/write-check", base_url + "/api/openapi.json"):
        got, head = await agent.get(address), await agent.head(address)
        assert (head.status_code, head.content) == (200, b"")
        assert head.headers["content-length"] == str(len(got.content))
    assert (await agent.post("/write-check")).headers["allow"] == "GET, HEAD"
