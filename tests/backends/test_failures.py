"""Servers that are down, slow, oversized or talking nonsense."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web
from msgspec.structs import replace

from tests.support.mcp_servers import reply, serve_http, until
from tests.support.ports import free_port
from trunkline.backends import (
    NeedsScope,
    RequestOptions,
    ServerRefused,
    Unauthorized,
    UpstreamError,
)
from trunkline.backends.mcp import session
from trunkline.egress import Reach

STREAM = {"Content-Type": "text/event-stream"}
ZIPPED = {"Content-Encoding": "gzip"}


async def failure(upstream, target, repeatable=False):
    with pytest.raises(UpstreamError) as raised:
        await upstream.request(
            target, "tools/call", {"name": "save"}, RequestOptions(repeatable=repeatable)
        )
    return raised.value


def answering(status=200, body=b"", headers=None):
    async def script(request, message=None):
        if message and message["params"].get("name") == "fine":
            return {"fine": True}
        content = body() if callable(body) else body
        if message:
            content = content.replace(b"$ID", str(message["id"]).encode())
        return web.Response(status=status, body=content, headers=headers)

    return script


def bomb():
    return gzip.compress(b" " * 33 * 2**20, 1)


@pytest.mark.parametrize(
    ("script", "cause", "may_have_run"),
    [
        (answering(body=b"<html>"), "bad_answer", True),
        (answering(body=b'"\xff"'), "bad_answer", True),
        (answering(202), "bad_answer", True),
        (answering(204), "bad_answer", True),
        (answering(body=b"[1]"), "bad_answer", True),
        (answering(body=b"[" * 100_000), "too_large", True),
        (answering(body=b'{"id": 999, "result": {}}'), "bad_answer", True),
        (answering(body=b'{"id": $ID, "result": []}'), "bad_answer", True),
        (answering(body=b'{"id": $ID, "error": {"code": []}}'), "bad_answer", True),
        (answering(body=b"data: {\n\n", headers=STREAM), "bad_answer", True),
        (
            answering(body=b'data: {"method": [], "id": {}}\n\n', headers=STREAM),
            "disconnected",
            True,
        ),
        (answering(body=b"id: 1\n\n", headers=STREAM), "disconnected", True),
        (answering(body=b"not gzip", headers=ZIPPED), "disconnected", True),
        (answering(body=lambda: b" " * 33 * 2**20), "too_large", True),
        (answering(body=bomb, headers=ZIPPED), "too_large", True),
        (answering(body=bomb, headers=ZIPPED | STREAM), "too_large", True),
        (answering(500), "server_error", True),
        (answering(502, b'{"error": {"code": -32600}}'), "server_error", True),
        (
            answering(400, b'{"id": $ID, "error": {"code": 1, "message": "session id"}}'),
            "server_refused",
            True,
        ),
        (answering(400), "rejected", False),
        (answering(413), "rejected", False),
        (answering(408), "server_error", True),
        (answering(424), "server_error", True),
        (answering(499), "server_error", True),
        (answering(403), "forbidden", False),
        (answering(429, headers={"Retry-After": "7"}), "rate_limited", False),
        (answering(303, headers={"Location": "/mcp"}), "redirected", True),
        (answering(307, headers={"Location": "http://localhost:1/"}), "redirected", False),
    ],
)
async def test_a_bad_answer_fails_that_call_alone(upstream, scripted, script, cause, may_have_run):
    server, target = await scripted(script)
    error = await failure(upstream, target)
    assert (error.cause, error.may_have_run) == (cause, may_have_run)
    assert len(server.calls) == 1
    fine = await upstream.request(
        target, "tools/call", {"name": "fine"}, RequestOptions(repeatable=False)
    )
    assert fine == {"fine": True}


def rpc_error(code):
    return answering(400, b'{"id": $ID, "error": {"code": %d}}' % code)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (answering(301, headers={"Location": "/mcp/"}), "Add a /"),
        (answering(302, headers={"Location": "https://sso.test/s3cret"}), "to https://sso.test, "),
        (answering(302, headers={"Location": "/s3cret"}), "(HTTP 302). If it has moved"),
        (answering(413), "Send less"),
        (answering(421), "allowed hosts"),
        (answering(429, headers={"Retry-After": "1"}), "in 1 second."),
        (answering(body=b"[" * 129 + b"]" * 129), "more than 128 levels"),
        (rpc_error(-32020), "tools again"),
        (rpc_error(-32021), "sampling"),
    ],
)
async def test_a_refusal_says_what_to_do(upstream, scripted, script, words):
    _, target = await scripted(script)
    message = (await failure(upstream, target, RequestOptions(repeatable=True))).message
    assert words in message
    assert "s3cret" not in message


@pytest.mark.parametrize("script", [answering(502), answering(body=bomb, headers=ZIPPED)])
async def test_nobody_is_invited_to_repeat_a_change_that_may_have_run(upstream, scripted, script):
    _, target = await scripted(script)
    read, change = (
        await failure(upstream, target, RequestOptions(repeatable=True)),
        await failure(upstream, target),
    )
    assert read.message.removeprefix(change.message) in (" Try again later.", " Ask for less.")


async def test_a_server_that_is_down_or_blocked_has_run_nothing(upstream, aim, scripted):
    down = await failure(upstream, aim(f"http://127.0.0.1:{free_port()}/s3cret?key=s3cret"))
    assert (down.cause, down.may_have_run) == ("unreachable", False)
    assert "s3cret" not in down.message
    _, target = await scripted(answering())
    blocked = await failure(upstream, replace(target, reach=Reach.PUBLIC))
    assert (blocked.cause, blocked.may_have_run) == ("blocked", False)


@pytest.mark.parametrize("status", [200, 404])
async def test_a_web_page_is_not_taken_for_a_server(upstream, aim, start_peer, status):
    url = await start_peer(serve_http(answering(status, b"<html>")))
    with pytest.raises(UpstreamError, match="address") as raised:
        await upstream.describe(aim(url))
    assert not raised.value.may_have_run


async def test_a_change_whose_answer_is_lost_runs_once(upstream, scripted):
    async def commit_then_close(request, message):
        request.transport.abort()
        return web.Response()

    server, target = await scripted(commit_then_close)
    error = await failure(upstream, target)
    assert (error.cause, error.may_have_run, len(server.calls)) == ("disconnected", True, 1)


async def test_a_read_survives_a_kept_connection_that_has_died(upstream, scripted):
    async def drop_the_first(request, message):
        if len(server.calls) == 1:
            request.transport.abort()
        return {"read": True}

    server, target = await scripted(drop_the_first)
    assert await upstream.request(target, "tools/call", {}, RequestOptions(repeatable=True)) == {
        "read": True
    }
    assert len(server.calls) == 2


async def test_a_slow_call_times_out_and_is_cancelled_at_the_server(upstream, scripted):
    server, target = await scripted(lambda *_: asyncio.Future())
    await upstream.describe(target)
    error = await failure(upstream, replace(target, timeout=0.5))
    assert (error.cause, error.may_have_run) == ("timeout", True)
    await until(lambda: server.notices[-1]["method"] == "notifications/cancelled")
    assert server.notices[-1]["params"] == {"requestId": server.calls[0]["id"]}


async def test_each_call_has_its_own_time_limit(upstream, scripted):
    server, target = await scripted(lambda *_: asyncio.Future())
    await upstream.describe(target)
    patient = asyncio.create_task(failure(upstream, replace(target, timeout=60)))
    await until(lambda: server.calls)
    assert (await failure(upstream, replace(target, timeout=0.1))).cause == "timeout"
    assert (patient.done(), asyncio.current_task().cancelling()) == (False, 0)
    patient.cancel()
    with pytest.raises(asyncio.CancelledError):
        await patient


async def test_a_call_cancelled_as_its_time_runs_out_stays_cancelled():
    async def call():
        with session.TimeLimits().start(0):
            try:
                await asyncio.Future()
            finally:
                asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(call())


async def test_calls_to_a_stalled_server_share_a_session_and_hold_up_no_other(upstream, scripted):
    released = asyncio.Event()

    async def stall(request, message):
        await released.wait()
        return message["params"]

    slow_server, slow = await scripted(stall, "slow")
    _, fast = await scripted(answering(), "fast")
    numbered = [{"number": number} for number in range(200)]
    waiting = asyncio.gather(
        *(upstream.request(slow, "x", p, RequestOptions(repeatable=False)) for p in numbered)
    )
    await until(lambda: len(slow_server.calls) == len(numbered))
    assert await upstream.request(fast, "x", {"name": "fine"}, RequestOptions(repeatable=True)) == {
        "fine": True
    }
    released.set()
    assert await waiting == numbered
    assert slow_server.handshakes == 1


async def test_a_challenge_for_more_scope_is_told_from_one_for_a_sign_in(upstream, scripted):
    challenge = 'Bearer error="insufficient_scope", scope="mail.read mail.send"'
    _, target = await scripted(answering(401, headers={"WWW-Authenticate": "Bearer realm=x"}))
    assert isinstance(await failure(upstream, target), Unauthorized)
    _, target = await scripted(answering(403, headers={"WWW-Authenticate": challenge}))
    error = await failure(upstream, target)
    assert (type(error), error.scope) == (NeedsScope, "mail.read mail.send")


async def test_an_error_that_quotes_the_key_does_not_pass_it_on(upstream, scripted):
    error = {"code": 5, "message": "Bad key sk-0123456789", "data": {"keys": ["sk-0123456789"]}}
    _, target = await scripted(answering(body=json.dumps({"id": None, "error": error}).encode()))
    target = replace(target, headers={"Authorization": "Bearer sk-0123456789"})
    refused = await failure(upstream, target)
    assert isinstance(refused, ServerRefused)
    assert (refused.detail, refused.data) == ("Bad key [hidden]", {"keys": ["[hidden]"]})
    assert "sk-" not in f"{refused!r} {target!r}"


@pytest.mark.parametrize("quoted", ["sk%2F0123%2B456789", "sk\\/0123+456789"])
async def test_a_key_is_hidden_where_an_error_quotes_it_escaped(upstream, scripted, quoted):
    error = {"code": 5, "message": f"GET /search?key={quoted} failed"}
    _, target = await scripted(answering(body=json.dumps({"id": None, "error": error}).encode()))
    refused = await failure(upstream, replace(target, headers={"X-Key": "sk/0123+456789"}))
    assert refused.detail == "GET /search?key=[hidden] failed"


async def test_a_cut_stream_is_resumed_and_the_call_is_not_sent_again(upstream, scripted):
    async def resume(request):
        if request.headers["Last-Event-ID"] == "first":
            return web.Response(body=b"id: second\n\n", headers=STREAM)
        answer = json.dumps(reply(server.calls[0], {"resumed": True}))
        return web.Response(text=f"data: {answer}\n\n", headers=STREAM)

    cut = answering(body=b"id: first\nretry: 1\ndata:\n\n", headers=STREAM)
    server, target = await scripted(cut, on_get=resume)
    assert await upstream.request(target, "x", {}, RequestOptions(repeatable=False)) == {
        "resumed": True
    }
    assert len(server.calls) == 1

    server.on_get = answering(401)
    error = await failure(upstream, target)
    assert (error.cause, error.may_have_run) == ("disconnected", True)


async def test_a_server_that_sets_the_usual_retry_time_is_polled_until_it_answers(
    upstream, scripted, monkeypatch
):
    monkeypatch.setattr(session, "_DEFAULT_RETRY_MS", 50)
    polls = []

    async def resume(request):
        polls.append(request)
        answer = json.dumps(reply(server.calls[0], {})) if len(polls) > 5 else ""
        return web.Response(text=f"data: {answer}\n\n", headers=STREAM)

    cut = answering(body=b"id: 1\nretry: 50\n\n", headers=STREAM)
    server, target = await scripted(cut, on_get=resume)
    assert await upstream.request(target, "x", {}, RequestOptions(repeatable=False)) == {}


async def test_plain_words_in_a_stream_do_not_cost_the_answer(upstream, scripted):
    body = b'data: ping\n\ndata:\ndata:\n\ndata: {"id": $ID, "result": {"n": 1}}\n\n'
    _, target = await scripted(answering(body=body, headers=STREAM))
    assert await upstream.request(target, "x", {}, RequestOptions(repeatable=False)) == {"n": 1}


async def test_requests_never_go_to_an_endpoint_on_another_origin(upstream, aim, start_peer):
    seen = []

    async def elsewhere(request):
        seen.append(request)
        return web.Response()

    other = await start_peer(serve_http(elsewhere))

    async def older(request):
        if request.method != "GET":
            return web.Response(status=405)
        return web.Response(text=f"event: endpoint\ndata: {other}/post\n\n", headers=STREAM)

    error = await failure(upstream, aim(await start_peer(serve_http(older))))
    assert "another site" in error.message
    assert not seen


async def test_bytes_in_an_event_that_are_not_utf8_cost_only_themselves(upstream, scripted):
    body = b'data: {"id": $ID, "result": {"name": "caf\xe9 \xc3\xa9"}}\n\n'
    _, target = await scripted(answering(body=body, headers=STREAM))
    result = await upstream.request(
        target, "tools/call", {"name": "save"}, RequestOptions(repeatable=False)
    )
    assert result == {"name": "caf\N{REPLACEMENT CHARACTER} é"}


async def test_a_stream_whose_server_has_reset_its_id_is_not_resumed(upstream, scripted):
    resumed_from = []

    async def resume(request):
        resumed_from.append(request.headers["Last-Event-ID"])
        return web.Response(body=b"id:\n\n", headers=STREAM)

    _, target = await scripted(answering(body=b"id: 1\n\n", headers=STREAM), on_get=resume)
    assert (await failure(upstream, target)).cause == "disconnected"
    assert resumed_from == ["1"]


async def test_a_question_in_a_mode_that_was_not_declared_is_refused(upstream, scripted):
    body = b'data: {"id": "q", "method": "elicitation/create", "params": {"mode": "voice"}}\n\n'
    server, target = await scripted(answering(body=body, headers=STREAM))
    await failure(upstream, target)
    assert server.notices[-1]["error"]["code"] == -32602
