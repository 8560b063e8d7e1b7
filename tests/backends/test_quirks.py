"""Servers that bend the protocol in ways that people have met, and must work all the same."""

import asyncio
import json

import pytest
from aiohttp import web
from msgspec.structs import replace

from tests.support.mcp_servers import ScriptedServer, reply, serve_http, until
from trunkline.backends import RequestOptions, ToolCall, Unauthorized, UpstreamError, mcp
from trunkline.protocol import MISSING_CAPABILITY

OK = {"content": [{"type": "text", "text": "ok"}]}
JSON, STREAM = "application/json", "text/event-stream"


async def ok(request, message):
    return OK


def change(upstream, target):
    return upstream.call(target, ToolCall({"name": "t"}, {}), RequestOptions(repeatable=False))


def error(message, code, text, status=200, **data):
    body = {"jsonrpc": "2.0", "id": message.get("id"), "error": {"code": code, "message": text}}
    body["error"]["data"] = data
    return web.json_response(body, status=status)


@pytest.fixture
def bent(start_peer, aim):
    """A correct server behind `front(request, message)`, whose response, if any, is the answer."""

    async def start(front, script=ok, **options):
        server = ScriptedServer(script, **options)

        async def handle(request):
            answer = front(request, json.loads(await request.read() or "{}"))
            return await server(request) if answer is None else answer

        return server, aim(await start_peer(serve_http(handle)) + "/mcp")

    return start


@pytest.mark.parametrize(
    "lost",
    [
        lambda m: web.Response(status=401, text="Unauthorized: Session not found"),
        lambda m: web.Response(status=403, text="Invalid session"),
        lambda m: error(m, -32000, "no valid session", 400),
        lambda m: error(m, -32000, "Bad Request: No valid session ID provided", 400),
    ],
)
async def test_a_lost_session_is_replaced_however_the_server_says_it(upstream, bent, lost):
    def front(request, message):
        session = request.headers.get("Mcp-Session-Id")
        return lost(message) if session and session not in server.sessions else None

    server, target = await bent(front)
    await change(upstream, target)
    server.sessions.clear()
    assert await change(upstream, target) == OK
    assert (server.handshakes, len(server.calls)) == (2, 2)


@pytest.mark.parametrize(
    "refusal",
    [
        {"status": 401, "text": "Your session has expired"},
        {"status": 403, "headers": {"WWW-Authenticate": 'Bearer error="invalid_token"'}},
    ],
)
async def test_a_dead_token_is_still_known_for_one(upstream, scripted, refusal):
    async def refuse(request, message):
        return web.Response(**refusal)

    with pytest.raises(Unauthorized):
        await change(upstream, (await scripted(refuse))[1])


async def test_a_cookie_returns_only_within_its_own_session(upstream, start_peer, aim):
    replicas, heard = [ScriptedServer(ok), ScriptedServer(ok)], []

    async def balance(request):
        heard.append((request.headers["Who"], dict(request.cookies)))
        chosen = int(request.cookies.get("replica", len(heard) % 2))
        response = await replicas[chosen](request)
        if "replica" not in request.cookies:
            response.set_cookie("replica", str(chosen))
            response.set_cookie("owner", request.headers["Who"])
            response.set_cookie("elsewhere", "1", path="/other")
        return response

    url = await start_peer(serve_http(balance)) + "/mcp"
    for who in ("ana", "ben", "ana"):
        target = aim(url, who, headers={"Who": who, "Cookie": "fixed=1"})
        assert await change(upstream, target) == OK
    assert sum(replica.handshakes for replica in replicas) == 2
    assert all(cookies.get("owner", who) == who for who, cookies in heard)
    assert heard[-1][1].keys() == {"fixed", "replica", "owner"}


def has_modes(hello):
    return bool(hello["capabilities"].get("elicitation"))


def is_newer(hello):
    return hello["protocolVersion"] > "2025-06-18"


@pytest.mark.parametrize(
    ("objects", "refusal", "accepted"),
    [
        (has_modes, lambda m: error(m, -32603, "Unrecognized field"), "2025-06-18"),
        (has_modes, lambda m: web.Response(status=500), "2025-06-18"),
        (is_newer, lambda m: web.Response(status=400, text="Unsupported version"), "2025-06-18"),
        (is_newer, lambda m: error(m, -32602, "No", 400, supported=["2025-06-18"]), "2025-06-18"),
        (is_newer, lambda m: error(m, -32022, "No", supported=["2024-11-05"]), "2024-11-05"),
        (lambda hello: hello["capabilities"], lambda m: error(m, -32603, "No"), "2025-03-26"),
    ],
)
async def test_a_refused_handshake_is_tried_more_plainly(
    upstream, bent, objects, refusal, accepted
):
    def front(request, message):
        if message.get("method") == "initialize":
            server.revision = message["params"]["protocolVersion"]
            return refusal(message) if objects(message["params"]) else None
        return None

    server, target = await bent(front)
    assert (await upstream.describe(target)).dialect == accepted
    assert await change(upstream, target) == OK


@pytest.mark.parametrize(
    ("status", "text"),
    [(200, ""), (200, "{}"), (202, "Accepted"), (204, None), (400, ""), (500, "Oops"), (502, "")],
)
async def test_any_answer_to_the_initialized_notification_will_do(upstream, bent, status, text):
    def front(request, message):
        is_notice = message.get("method") == "notifications/initialized"
        return web.Response(status=status, text=text) if is_notice else None

    assert await change(upstream, (await bent(front))[1]) == OK


@pytest.mark.parametrize("status", [400, 404, 301])
async def test_a_get_stream_that_is_refused_or_loops_costs_no_call(upstream, scripted, status):
    async def on_get(request):
        return web.Response(status=status, headers={"Location": "/mcp"})

    assert await change(upstream, (await scripted(ok, on_get=on_get))[1]) == OK


async def test_a_redirect_that_adds_a_slash_is_followed(upstream, bent):
    def front(request, message):
        moved = web.Response(status=307, headers={"Location": "/mcp/"})
        return moved if request.path == "/mcp" else None

    assert await change(upstream, (await bent(front))[1]) == OK


async def test_a_redirect_to_an_inner_port_says_what_to_type(upstream, bent):
    def front(request, message):
        return web.Response(status=301, headers={"Location": "http://127.0.0.1:1/mcp/"})

    with pytest.raises(UpstreamError, match="Add a /"):
        await upstream.describe((await bent(front))[1])


async def test_a_web_page_is_not_taken_for_a_server(upstream, bent):
    _, target = await bent(lambda *_: web.Response(text="<html>", content_type="text/html"))
    with pytest.raises(UpstreamError) as raised:
        await upstream.describe(target)
    assert raised.value.cause == "bad_answer"


@pytest.mark.parametrize("kind", [JSON, STREAM])
@pytest.mark.parametrize(
    ("body", "value"),
    [
        (b'{"id":"%d","result":{"v":1}}', 1),
        (b'{"id":%d,"result":{"v":[NaN,-Infinity,"NaN"]}}', [None, None, "NaN"]),
        (b'\xef\xbb\xbf{"id":%d,"result":{"v":1}}', 1),
        (b'{"id":%d,"result":{"v":"caf\xe9"}}', "caf\ufffd"),
        (b'{"id":%d,"result":{"v":"a\tb\\ud83d"}}', "a\tb\ufffd"),
        (b'{"id":%d,"result":{"v":"a\\ud83d"}}', "a\ufffd"),
        (b'{"id":%d,"result":{"v":"a\xc2\x85\xe2\x80\xa8b"}}', "a\x85\u2028b"),
    ],
)
async def test_a_reply_that_is_nearly_right_is_delivered(upstream, scripted, kind, body, value):
    async def answer(request, message):
        data = body % message["id"]
        return web.Response(
            body=data if kind == JSON else b"data: %b\n\n" % data, content_type=kind
        )

    assert await change(upstream, (await scripted(answer))[1]) == {"v": value}


class Pinger:
    """Pings on each GET stream, and ends the session when a stream is closed on it."""

    def __init__(self, cuts=0):
        self.cuts, self.closed = cuts, 0

    async def __call__(self, request):
        stream = web.StreamResponse(headers={"Content-Type": STREAM})
        await stream.prepare(request)
        if self.cuts:
            self.cuts -= 1
            return stream
        try:
            while True:
                await stream.write(b'data: {"jsonrpc":"2.0","id":"p","method":"ping"}\n\n')
                await asyncio.sleep(0.02)
        finally:
            self.closed += 1


@pytest.mark.parametrize(("revision", "cuts"), [("2025-11-25", 0), ("2025-03-26", 1)])
async def test_a_pause_keeps_the_get_stream(upstream, scripted, monkeypatch, revision, cuts):
    monkeypatch.setattr(mcp, "_IDLE_STREAM_SECONDS", 0.01)
    server, target = await scripted(ok, revision=revision, on_get=(pinger := Pinger(cuts)))
    await change(upstream, target)
    await until(lambda: len(server.notices) > 10)
    await change(upstream, target)
    assert (pinger.closed, server.handshakes) == (0, 1)


async def test_idle_streams_are_limited_in_number(upstream, scripted, monkeypatch):
    monkeypatch.setattr(mcp, "_IDLE_STREAM_SECONDS", 0.01)
    monkeypatch.setattr(mcp, "MAX_IDLE_STREAMS", 1)
    _, target = await scripted(ok, on_get=(pinger := Pinger()))
    for person in "abc":
        await change(upstream, replace(target, session_key=person))
    await until(lambda: pinger.closed == 2)


TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}


@pytest.fixture
def task_server(bent):
    """A 2026-07-28 server with one tool, which needs the tasks extension."""

    async def start(*polls):
        heard, polls = [], list(polls)

        def front(request, message):
            heard.append(method := message["method"])
            declared = message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"]
            if method == "server/discover":
                result = {"supportedVersions": ["2026-07-28"]}
            elif not TASKS["extensions"].items() <= declared.get("extensions", {}).items():
                code = MISSING_CAPABILITY
                return error(message, code, "Tasks", 400, requiredCapabilities=TASKS)
            elif method == "tools/call":
                result = {"resultType": "task", "taskId": "t1", "status": "working"}
            else:
                assert request.headers["Mcp-Name"] == message["params"]["taskId"] == "t1"
                result = polls.pop(0) if polls else {}
            is_result = isinstance(result, dict)
            return web.json_response(reply(message, result)) if is_result else result

        return heard, (await bent(front))[1]

    return start


async def test_a_task_is_polled_to_its_result(upstream, task_server):
    working = {"status": "working", "pollIntervalMs": 1}
    heard, target = await task_server(working, {"status": "completed", "result": OK})
    assert await change(upstream, target) == OK
    assert heard[1:] == ["tools/call", "tools/call", "tasks/get", "tasks/get"]


@pytest.mark.parametrize(
    "poll",
    [
        lambda: web.Response(status=401),
        lambda: {"status": "input_required"},
        lambda: {"status": "failed", "error": {"code": -32602, "message": "No"}},
    ],
)
async def test_a_task_that_has_begun_is_never_reported_as_not_run(upstream, task_server, poll):
    heard, target = await task_server(poll())
    with pytest.raises(UpstreamError) as raised:
        await change(upstream, target)
    assert raised.value.may_have_run
    assert not isinstance(raised.value, Unauthorized)
    await until(lambda: heard[-1] == "tasks/cancel")
