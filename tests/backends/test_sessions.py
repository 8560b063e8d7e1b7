"""Whose session a call uses, how sessions end, and what servers ask during a call."""

import asyncio
import json

import pytest
from aiohttp import web
from msgspec.structs import replace

from tests.support.mcp_servers import reply, serve_http, until
from trunkline.backends import RequestOptions, UpstreamError
from trunkline.protocol import LEGACY_REVISIONS, META_CLIENT_CAPABILITIES, MODERN, sse_event

QUESTION = {"id": "q", "method": "elicitation/create", "params": {"message": "Sure?"}}


async def headers_seen(request, message):
    return {name.lower(): value for name, value in request.headers.items()}


async def session_of(upstream, target):
    return (await upstream.request(target, "x", {}, RequestOptions(repeatable=False)))[
        "mcp-session-id"
    ]


async def open_stream(request):
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await stream.prepare(request)
    return stream


async def emit(stream, message):
    await stream.write(sse_event(json.dumps(message).encode()))


def answers_to(server):
    return {notice["id"]: notice for notice in server.notices if "id" in notice}


@pytest.mark.parametrize("revision", LEGACY_REVISIONS)
async def test_the_revision_that_a_server_chooses_is_spoken(upstream, scripted, revision):
    _, target = await scripted(headers_seen, revision=revision)
    assert (await upstream.describe(target)).dialect == revision
    seen = await upstream.request(target, "x", {}, RequestOptions(repeatable=True))
    assert seen["mcp-protocol-version"] == revision


async def test_people_on_one_credential_never_share_a_session(upstream, scripted):
    _, ana = await scripted(headers_seen)
    ben, elsewhere = replace(ana, session_key="ben"), replace(ana, connector_id="other")
    found = [await session_of(upstream, target) for target in (ana, ben, elsewhere, ana)]
    assert found == ["session-1", "session-2", "session-3", "session-1"]


async def test_each_call_carries_its_own_credential_and_it_replaces_no_header(upstream, scripted):
    _, target = await scripted(headers_seen)
    for token in ("old", "new"):
        headers = {"Authorization": token, "mcp-session-id": "theirs", "content-type": "text/x"}
        seen = await upstream.request(
            replace(target, headers=headers), "x", {}, RequestOptions(repeatable=True)
        )
        assert (seen["authorization"], seen["mcp-session-id"]) == (token, "session-1")
        assert seen["content-type"] == "application/json"


@pytest.mark.parametrize("refusal", [(404, ""), (400, "Bad Request: No valid session ID provided")])
async def test_calls_that_find_their_session_gone_share_one_new_one(upstream, scripted, refusal):
    server, target = await scripted(headers_seen)
    await session_of(upstream, target)
    server.lost_session = refusal
    server.sessions.clear()
    found = await asyncio.gather(*(session_of(upstream, target) for _ in range(10)))
    assert (set(found), len(server.calls)) == ({"session-2"}, 11)


async def test_a_session_is_started_again_only_once(upstream, scripted):
    async def forgetful(request, message):
        return web.Response(status=404)

    server, target = await scripted(forgetful)
    with pytest.raises(UpstreamError) as raised:
        await session_of(upstream, target)
    assert (raised.value.cause, server.handshakes) == ("session_lost", 2)


async def test_any_404_ends_the_session_though_a_change_is_not_sent_again(upstream, scripted):
    async def gone(request, message):
        if request.headers["Mcp-Session-Id"] != "session-1":
            return await headers_seen(request, message)
        error = {"id": message["id"], "error": {"code": -32001, "message": "Gone"}}
        return web.json_response(error, status=404)

    server, target = await scripted(gone)
    with pytest.raises(UpstreamError):
        await session_of(upstream, target)
    assert len(server.calls) == 1
    assert await session_of(upstream, target) == "session-2"


async def test_sessions_are_ended_when_forgotten_or_too_many(make_upstream, scripted):
    upstream = make_upstream(max_sessions=3)
    server, target = await scripted(headers_seen)
    for person in ("ana", "ben", "cho", "ana", "dev"):
        await session_of(upstream, replace(target, session_key=person))
    await until(lambda: server.deleted == ["session-2"])
    await upstream.forget("notes", "cho")
    await until(lambda: server.deleted == ["session-2", "session-3"])
    await upstream.forget("notes")
    await until(lambda: len(server.deleted) == 4)


async def test_an_idle_session_is_ended(make_upstream, scripted):
    server, target = await scripted(headers_seen)
    await session_of(make_upstream(idle_seconds=0.01), target)
    await until(lambda: server.deleted == ["session-1"])


async def test_ping_is_answered_and_sampling_and_roots_are_refused(upstream, scripted):
    async def demanding(request, message):
        stream = await open_stream(request)
        for method in ("ping", "sampling/createMessage", "roots/list"):
            await emit(stream, {"id": method, "method": method})
        await emit(stream, reply(message, {}))
        return stream

    server, target = await scripted(demanding)
    await upstream.request(target, "x", {}, RequestOptions(repeatable=False))
    answers = answers_to(server)
    assert answers.pop("ping")["result"] == {}
    assert [answer["error"]["code"] for answer in answers.values()] == [-32601, -32601]


@pytest.mark.parametrize("on_own_stream", [False, True])
async def test_a_question_stops_the_clock(make_upstream, scripted, on_own_stream):
    upstream, own_streams = make_upstream(), []

    async def listen(request):
        own_streams.append(await open_stream(request))
        await asyncio.Future()

    async def asking(request, message):
        if message["method"] == "other":
            return {}
        stream = await open_stream(request)
        await until(lambda: own_streams)
        await emit(own_streams[0] if on_own_stream else stream, QUESTION)
        await until(lambda: answers_to(server))
        await emit(stream, reply(message, answers_to(server)["q"]["result"]))
        return stream

    async def slow_person(params):
        await upstream.request(target, "other", {}, RequestOptions(repeatable=True))
        await asyncio.sleep(hurried.timeout)
        return {"action": "accept"}

    server, target = await scripted(asking, on_get=listen)
    await upstream.describe(target)
    hurried = replace(target, timeout=1.5)
    result = await upstream.request(
        hurried, "x", {}, RequestOptions(repeatable=False, on_elicitation=slow_person)
    )
    assert result == {"action": "accept"}


async def test_a_modern_server_gets_its_envelope_and_its_result_is_whole(upstream, aim, start_peer):
    interim = {"resultType": "input_required", "requestState": "s", "unheardOf": 1}
    received = []

    async def modern(request):
        received.append((request.headers, message := await request.json()))
        return web.json_response(reply(message, interim))

    target = aim(await start_peer(serve_http(modern)), dialect=MODERN)
    params = {"name": "größe", "requestState": "r", "_meta": {"trace": "t"}}
    assert (
        await upstream.request(target, "tools/call", params, RequestOptions(repeatable=False))
        == interim
    )
    [(headers, message)] = received
    assert headers["Mcp-Name"] == "=?base64?Z3LDtsOfZQ==?="
    meta = message["params"]["_meta"]
    assert meta[META_CLIENT_CAPABILITIES] == {
        "elicitation": {"form": {}, "url": {}},
        "extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}},
    }
    assert (meta["trace"], message["params"]["requestState"]) == ("t", "r")
    assert params["_meta"] == {"trace": "t"}
