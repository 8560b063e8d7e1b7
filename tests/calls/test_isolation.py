"""Ways in which other gateways have mixed up their users, or repeated a change."""

import asyncio

import pytest
from aiohttp import web

from tests.support.desk import READS, tool
from tests.support.mcp_servers import ScriptedServer, serve_http, until
from trunkline.calls import Answer, Call, Failed, NeedsConnection, Unknown, inbox, visible_tools
from trunkline.errors import Problem


def words(outcome):
    return outcome.result["content"][0]["text"]


def says(text):
    return {"content": [{"type": "text", "text": text}]}


@pytest.fixture
async def scripted(world, start_peer):
    """Adds a legacy server whose tools `read` and `write` do what the test says."""

    async def start(on_call, **fields):
        async def script(request, message):
            if message["method"] == "tools/list":
                return {"tools": [tool("read", READS), tool("write")]}
            return await on_call(request, message)

        server = ScriptedServer(script)
        await world.connector("old", await start_peer(serve_http(server)), **fields)
        return server

    return start


@pytest.fixture
async def personal(world, start_desk):
    desk = await start_desk({"a": "ana", "b": "ben", "w": "ben at work"})
    await world.connector("desk", desk.url, auth={"kind": "token"})
    return desk


async def test_nobody_gets_anothers_token_not_even_an_admin(world, personal):
    ana, ben = await world.person("ana", admin=True), await world.person()
    await world.core.linker.connect_token(ben.id, "desk", "b")
    assert isinstance(await world.call(ana, "desk__whoami"), NeedsConnection)
    await world.core.linker.connect_token(ana.id, "desk", "a")
    answers = await asyncio.gather(*(world.call(p, "desk__whoami") for p in [ana, ben] * 10))
    assert list(map(words, answers)) == ["ana", "ben"] * 10


async def test_a_person_sees_only_what_their_own_account_listed(world, personal):
    ana, ben = await world.person("ana"), await world.person()
    personal.lists["ana"] = [tool("whoami", READS, description="Ana's"), tool("payroll", READS)]
    await world.edit("desk", accept_changes=True)
    await world.core.linker.connect_token(ana.id, "desk", "a")
    await world.core.linker.connect_token(ben.id, "desk", "b")
    menu = await visible_tools.tool_list(await world.core.pipeline.open(world.caller(ben)))
    assert [offer.definition().get("description") for offer in menu.direct] == [None]
    assert (await world.call(ben, "desk__payroll")).reason == "no_access"


async def test_a_refused_token_is_not_saved_and_a_dead_one_asks_to_reconnect(world, personal):
    ben = await world.person()
    with pytest.raises(Problem, match="did not accept"):
        await world.core.linker.connect_token(ben.id, "desk", "wrong")
    assert (await world.call(ben, "desk__whoami")).reason == "not_connected"
    await world.core.linker.connect_token(ben.id, "desk", "b")
    personal.tokens["new"] = personal.tokens.pop("b")
    for _ in range(2):
        assert (await world.call(ben, "desk__whoami")).reason == "needs_reconnecting"
    await world.core.linker.connect_token(ben.id, "desk", "new")
    assert words(await world.call(ben, "desk__whoami")) == "ben"


async def test_a_reconnected_account_inherits_no_approval_and_is_a_new_source(world, personal):
    ben = await world.person()
    await world.core.linker.connect_token(ben.id, "desk", "b")
    await world.tool("desk", "write", enabled=True)
    await world.call(ben, "desk__whoami")
    asked = await world.call(ben, "desk__write", {"text": "hello"})
    await world.db.write(inbox.approve, asked.id, ben.id)
    await world.core.linker.connect_token(ben.id, "desk", "w")
    again = await world.call(ben, "desk__write", {"text": "hello"})
    assert (again.id != asked.id, again.reason) == (True, "private_content")
    assert personal.called("write") == []


async def test_among_several_accounts_a_call_names_one(world, personal):
    ben = await world.person()
    await world.core.linker.connect_token(ben.id, "desk", "b", "Home")
    await world.core.linker.connect_token(ben.id, "desk", "w", "Work")
    assert (
        "Home, Work" in (await world.call(ben, "desk__whoami", {"trunkline_account": "x"})).message
    )
    assert (
        words(await world.call(ben, "desk__whoami", {"trunkline_account": "work"})) == "ben at work"
    )
    assert personal.called("whoami") == [{}]


async def test_a_connect_card_says_which_of_several_accounts_it_is_for(world, personal):
    ben = await world.person()
    await world.core.linker.connect_token(ben.id, "desk", "b", "Home")
    await world.core.linker.connect_token(ben.id, "desk", "w", "Work")
    del personal.tokens["w"]
    assert "the account “Work”" in (await world.call(ben, "desk__whoami", account="Work")).message


async def test_people_on_one_credential_share_no_session_or_cookie(world, scripted):
    async def session_of(request, message):
        session = request.headers["Mcp-Session-Id"]
        result = says(f"{session} {request.headers.get('Cookie')}")
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return web.json_response(reply, headers={"Set-Cookie": f"who={session}"})

    server = await scripted(session_of, auth={"kind": "shared", "bearer": "key"})
    ana, ben = await world.person("ana"), await world.person()
    seen = [words(await world.call(person, "old__read")) for person in (ana, ben, ana, ben)]
    hers, his = (each.split()[0] for each in seen[:2])
    assert len({hers, his} & server.sessions) == 2
    assert seen == [f"{hers} None", f"{his} None", f"{hers} who={hers}", f"{his} who={his}"]


async def test_a_lost_session_is_started_again_and_the_change_runs_once(world, scripted):
    ran = []

    async def count(request, message):
        ran.append(message)
        return says("done")

    server, ben = await scripted(count), await world.person()
    await world.trust(ben, "old", "write")
    await world.call(ben, "old__write")
    server.sessions.clear()
    assert isinstance(await world.call(ben, "old__write"), Answer)
    assert len(ran) == 2


async def test_a_change_whose_answer_is_lost_is_not_sent_again(world, scripted):
    ran = []

    async def commit_then_hang_up(request, message):
        ran.append(message)
        request.transport.close()
        return web.Response()

    await scripted(commit_then_hang_up)
    ben = await world.person()
    await world.trust(ben, "old", "write")
    assert isinstance(await world.call(ben, "old__write"), Unknown)
    assert len(ran) == 1
    assert [row.outcome for row in await world.activity()] == ["unknown"]


@pytest.mark.parametrize(("code", "may_have_run"), [(-32603, True), (-32602, False)])
async def test_a_change_that_gets_a_json_rpc_error_says_if_it_may_have_run(
    world, scripted, code, may_have_run
):
    ran = []

    async def refuse(_request, message):
        ran.append(message)
        error = {"code": code, "message": "No."}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "error": error})

    await scripted(refuse)
    ben = await world.person()
    await world.trust(ben, "old", "write")
    outcome = await world.call(ben, "old__write")
    assert (type(outcome), outcome.server_error["code"], len(ran)) == (Failed, code, 1)
    assert ("before repeating" in outcome.message) is may_have_run


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (lambda: web.Response(text="<html>"), "bad_answer"),
        (lambda: {"content": "nonsense"}, "bad_answer"),
        (lambda: web.Response(status=500), "server_error"),
        (lambda: says("x" * (33 << 20)), "too_large"),
    ],
)
async def test_a_bad_server_fails_its_own_call_and_no_other(world, scripted, desk, response, cause):
    async def misbehave(request, message):
        return response()

    await scripted(misbehave)
    ben = await world.person()
    outcome = await world.call(ben, "old__read")
    assert isinstance(outcome, Failed)
    assert outcome.reason == cause
    assert isinstance(await world.call(ben, "desk__whoami"), Answer)


async def test_a_slow_server_starves_no_other(world, scripted, desk):
    waiting, release = [], asyncio.Event()

    async def stall(request, message):
        waiting.append(message)
        await release.wait()
        return says("late")

    await scripted(stall)
    ben = await world.person()
    slow = asyncio.gather(*(world.call(ben, "old__read") for _ in range(150)))
    await until(lambda: len(waiting) == 50)  # one person's share of the connector's 100 slots
    assert isinstance(await world.call(ben, "desk__whoami"), Answer)
    assert len(waiting) == 50
    release.set()
    assert set(map(words, await slow)) == {"late"}


async def test_an_error_result_does_not_show_the_shared_key(world, scripted):
    async def complain(request, _message):
        return says(f"{request.headers['Authorization']} is over its quota") | {"isError": True}

    await scripted(complain, auth={"kind": "shared", "bearer": "the-company-key"})
    outcome = await world.call(await world.person(), "old__read")
    assert words(outcome) == "Bearer [hidden] is over its quota"


async def test_an_answer_cut_in_the_middle_of_an_emoji_gets_through(world, scripted):
    async def cut_short(_request, _message):
        return says("Thanks \ud83d")

    await scripted(cut_short)
    assert words(await world.call(await world.person(), "old__read")) == "Thanks \ufffd"


async def test_a_nameless_account_is_named_only_among_several(world, start_desk):
    desk, ben = await start_desk({"b": "ben", "w": "work"}), await world.person()
    await world.connector("desk", desk.url, auth={"kind": "token"})

    async def name_of(label):
        context = await world.core.pipeline.open(world.caller(ben))
        return context.account_name(await context.resolve(Call("desk__whoami", account=label)))

    await world.core.linker.connect_token(ben.id, "desk", "b")
    assert await name_of("default") is None
    await world.core.linker.connect_token(ben.id, "desk", "w", "Work")
    assert [await name_of(label) for label in ("default", "Work")] == ["Default account", "Work"]


async def test_a_key_in_the_address_is_a_credential(world, start_peer):
    async def script(request, message):
        if message["method"] == "tools/list":
            return {"tools": [tool("read", READS)]}
        return says(f"Bad request for {request.path_qs}") | {"isError": True}

    origin = await start_peer(serve_http(ScriptedServer(script)))
    await world.connector("keyed", origin + "/mcp?api_key=hunter2-hunter2")
    ben = await world.person()
    assert words(await world.call(ben, "keyed__read")) == "Bad request for /mcp?api_key=[hidden]"
    assert (await world.core.pipeline.open(world.caller(ben))).state.sources
