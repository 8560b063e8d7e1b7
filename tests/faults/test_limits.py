"""Each limit, against a real server that has no room to hold what it should have refused."""

import asyncio
import gzip
import io
import re
import resource
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import aiohttp
import psutil
import pytest
from aiohttp import web

from tests.support.desk import READS, tool
from tests.support.mcp_servers import ScriptedServer, serve_http
from tests.support.processes import COMMAND
from trunkline.automations import events
from trunkline.identity import sessions

MB = 2**20
HEADROOM = 256 * MB
GIGABYTE_ZIPPED = gzip.compress(b" " * MB) * 1024


def doubling(levels):
    """Small, but checked naively it takes 2 ** levels steps."""
    steps = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    definitions = steps | {f"d{levels}": {"type": "integer"}}
    return {"type": "object", "properties": {"value": {"$ref": "#/$defs/d0"}}, "$defs": definitions}


def one_property(**schema):
    return {"type": "object", "properties": {"value": schema}}


COSTLY = {
    "doubling": doubling(60),
    "backtracking": one_property(type="string", pattern="^(a+)+$"),
    "looking_ahead": one_property(type="integer", pattern="^(?=(a+)+$)"),
    "endless": one_property(type="integer", allOf=[{"$ref": "#/properties/value"}]),
}


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def server(world, start_peer):
    """The connector `odd`, whose `answer` tool answers with `server.answer(request, id)`."""

    async def script(request, message):
        if message["method"] == "tools/list":
            return {"tools": scripted.tools}
        if message["params"]["name"] == "answer":
            return await scripted.answer(request, message["id"])
        return {"content": [{"type": "text", "text": "fine"}]}

    scripted = ScriptedServer(script)
    scripted.tools = [tool(name, READS, COSTLY.get(name)) for name in ("answer", "ping", *COSTLY)]
    scripted.url = await start_peer(serve_http(scripted))
    await world.connector("odd", scripted.url)
    return scripted


@pytest.fixture
async def capped(endpoint, server):
    assert (await endpoint.call("odd__ping")).text == "fine"
    cap = psutil.Process(endpoint.pid).memory_info().data + HEADROOM
    resource.prlimit(endpoint.pid, resource.RLIMIT_DATA, (cap, cap))
    yield endpoint
    assert (await endpoint.call("odd__ping")).text == "fine"
    assert "MemoryError" not in endpoint.log.read_text()


def answering(content, *, streamed=False, **headers):
    async def answer(_request, request_id):
        body = b'{"jsonrpc":"2.0","id":%d,"result":{"content":[],"structuredContent":{"v":%b}}}'
        body %= (request_id, content)
        if streamed:
            return web.Response(body=b"data: %b\n\n" % body, content_type="text/event-stream")
        return web.Response(body=body, content_type="application/json", headers=headers)

    return answer


def flooding(content_type, start, piece):
    async def answer(request, _id):
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        await response.write(start)
        for _ in range(1024):
            await response.write(piece * (MB // len(piece)))
        return response

    return answer


async def zipped(_request, _id):
    headers = {"Content-Encoding": "gzip"}
    return web.Response(body=GIGABYTE_ZIPPED, content_type="application/json", headers=headers)


async def status_line(endpoint, path, length, cookie=""):
    """Announces a body and sends none, so the reply shows that none was waited for."""
    reader, writer = await asyncio.open_connection(*endpoint.url.removeprefix("http://").split(":"))
    writer.write(
        f"POST {path} HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {endpoint.token}\r\n"
        f"cookie: {cookie}\r\ncontent-type: application/x-www-form-urlencoded\r\n"
        f"content-length: {length}\r\n\r\n".encode()
    )
    try:
        return await asyncio.wait_for(reader.readline(), 60)
    finally:
        writer.close()


def status_after_sending(endpoint, path, length):
    """As a client does that writes its whole body before it reads."""
    headers = {"authorization": f"Bearer {endpoint.token}", "connection": "close"}
    with closing(HTTPConnection(endpoint.url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("POST", path, b" " * length, headers)
        return connection.getresponse().status


async def unannounced(size):
    for _ in range(size // MB):
        yield b" " * MB
    yield b" " * (size % MB)


async def test_answers_past_a_limit_are_refused(capped, server):
    tiny = b"[%b[]]" % (b"[],{}," * (31 * MB // 6))
    answers = {
        "endless JSON": (flooding("application/json", b'{"result":"', b"a"), "32 MB"),
        "endless event": (flooding("text/event-stream", b"data: ", b"a"), "32 MB"),
        "compressed": (zipped, "32 MB"),
        "tiny containers": (answering(tiny), "objects and arrays"),
        "tiny containers in a stream": (answering(tiny, streamed=True), "objects and arrays"),
        "nested": (answering(b"[" * 129 + b"]" * 129), "nested"),
        "long number": (answering(b"9" * 641), "number in the JSON is too large"),
        "nested without end": (answering(b"[" * MB), "nested"),
    }
    for name, (server.answer, words) in answers.items():
        reply = await capped.call("odd__answer")
        assert reply.reason in ("too_large", "bad_answer"), (name, reply)
        assert words in reply.text, name
    server.answer = answering(b'"%b"' % (b'[{\\"' * (31 * MB // 4)))  # brackets in text are free
    assert (await capped.call("odd__answer")).reason is None


async def test_requests_past_a_limit_are_refused(capped, world):
    inbox = await world.db.write(lambda tx: events.new_url(tx, events.of_connector(tx, "odd")))
    event = inbox[inbox.index("/events/") :]
    for path, limit in (("/mcp", 10 * MB), (event, MB)):
        assert b" 413 " in await status_line(capped, path, limit + 1)
        assert await asyncio.to_thread(status_after_sending, capped, path, 11 * MB) == 413
        status, text = await capped.post(path, unannounced(limit + 1))
        assert (status, f"{limit // MB} MB" in text) == (413, True)
    assert (await capped.post(event, b'"%b"' % (b"a" * (MB - 2))))[0] == 200
    bodies = {
        b"[" * 129 + b"]" * 129: "128 levels",
        b"[" * MB: "128 levels",
        b"[%b]" % (b"9" * 641): "number in the JSON is too large",
        b"[%b[]]" % (b"[]," * 3 * MB): "objects and arrays",
    }
    for body, words in bodies.items():
        status, text = await capped.post("/mcp", io.BytesIO(body))
        assert (status, words in text) == (400, True), text
    bomb = io.BytesIO(GIGABYTE_ZIPPED)
    assert (await capped.post("/mcp", bomb, **{"content-encoding": "gzip"}))[0] == 400

    session = await world.db.write(sessions.start, (await world.person("ana", admin=True)).id)
    page, cookie = "/admin/connectors/import", f"trunkline_session={session}"
    assert b" 413 " in await status_line(capped, "/admin/connectors/import", 1024 * MB, cookie)
    async with capped.http.get(capped.url + page, headers={"cookie": cookie}) as shown:
        hidden = re.findall(r'name="(_\w+)" value="([^"]*)"', await shown.text())
    form = aiohttp.FormData(dict(hidden))
    form.add_field("file", io.BytesIO(b" " * (20 * MB + 1)), filename="mcp.json")
    async with capped.http.post(capped.url + page, data=form, headers={"cookie": cookie}) as sent:
        assert "larger than 20 MB" in await sent.text()


async def test_costly_schemas_and_slow_servers_end_in_a_refusal(capped, server, world):
    for name in COSTLY:
        reply = await capped.call(f"odd__{name}", value="a" * 100_000 + "!")
        # A schema that is too costly to check whole is left to the server.
        assert reply.reason == "invalid_arguments" or (name, reply.text) == ("doubling", "fine")

    server.answer = lambda *_: asyncio.Event().wait()
    await world.edit("odd", timeout=1)
    assert (await capped.call("odd__answer")).reason == "timeout"
    await world.edit("odd", timeout=120)


async def test_commands_refuse_huge_files_and_tool_lists(processes, server, tmp_path):
    async def refusal(*arguments):
        command = ["prlimit", f"--data={2 * HEADROOM}", COMMAND, *arguments]
        options = {"env": processes.variables, "capture_output": True, "text": True, "timeout": 120}
        done = await asyncio.to_thread(subprocess.run, command, **options)
        assert done.returncode == 1
        return done.stderr

    with (huge := tmp_path / "huge.yaml").open("wb") as sparse:
        sparse.truncate(4096 * MB)
    for command in ("apply", "import"):
        assert "larger than 20 MB" in await refusal(command, huge)

    aliases = [f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60)]
    (setup := tmp_path / "setup.yaml").write_text("\n".join(["a0: &a0 [x]", *aliases]))
    assert "Aliases make" in await refusal("apply", setup)

    server.tools = [tool(f"tool{n}", READS) for n in range(5001)]
    setup.write_text(f"connectors: [{{id: many, url: '{server.url}'}}]")
    assert "more than 5,000 tools" in await refusal("apply", setup)
