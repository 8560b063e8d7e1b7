"""A benchmark is worth only as much as its checks, so each is made to fail here."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
import mcp
import psutil
import pytest
from mcp.client.streamable_http import streamable_http_client

from bench.load import measure
from bench.processes import BenchError, Child
from bench.report import Row, Target
from bench.server import Requests, Server
from bench.tools import ANSWERS, LEGACY, MODERN
from bench.workloads import Client, Endpoint


@asynccontextmanager
async def serving(respond):
    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: Requests(respond), "127.0.0.1") as listener:
        yield Child(psutil.Process(), listener.sockets[0].getsockname()[1], 0)


def calling(revision=LEGACY, token="key"):
    endpoint = Endpoint("/few/mcp", token)
    return lambda connection: Client(connection, endpoint, revision).calling("long_answer")


def listing(revision=LEGACY):
    endpoint = Endpoint("/many/mcp", "key")
    return lambda connection: Client(connection, endpoint, revision).listing("many")


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_the_server_satisfies_the_official_client_and_the_load(revision, streamed):
    async with (
        serving(Server("key", revision, streamed).respond) as server,
        httpx2.AsyncClient(headers={"Authorization": "Bearer key"}) as http,
    ):
        url = f"http://127.0.0.1:{server.port}/few/mcp"
        async with mcp.Client(streamable_http_client(url, http_client=http)) as client:
            assert client.protocol_version == revision
            answer = await client.call_tool("short_answer", {"query": '"x"'})
            assert answer.content[0].text == '"x"' + ANSWERS["short_answer"]
        assert (await measure(server, calling(revision), connections=3, seconds=0)).calls == 3
        assert (await measure(server, listing(revision), connections=1, seconds=0)).calls == 1


@pytest.mark.parametrize(
    ("workload", "right", "wrong", "complaint"),
    [
        (calling(), b'"text":"order', b'"text":"other', "not this call's answer"),
        (calling(), b'"isError":false', b'"isError":true ', "not this call's answer"),
        (calling(), b'"result"', b'"answer"', "missing required field"),
        (calling(), b"200 OK", b"500 No", "expected status 200"),
        (calling(token="another"), b"", b"", "HTTP 401"),
        (listing(), b"rank_sales_orders", b"rank_sales_others", "1 tools are missing"),
        (listing(), b'"maximum":100', b'"maximum":999', "1000 tools are missing or altered"),
    ],
)
async def test_a_wrong_reply_ends_the_run(workload, right, wrong, complaint):
    respond = Server("key", LEGACY, streamed=False).respond
    async with serving(lambda *request: respond(*request).replace(right, wrong)) as server:
        with pytest.raises(BenchError, match=complaint):
            await measure(server, workload, connections=1, seconds=0)


@pytest.mark.parametrize(
    ("side", "verdicts"),
    [
        ("at least", ["missed", "met", "met"]),
        ("at most", ["met", "met", "missed"]),
        ("under", ["met", "missed", "missed"]),
    ],
)
def test_a_target_is_judged_on_the_right_side_of_its_bound(side, verdicts):
    assert [Row("", {}, Target(side, 6), result).verdict for result in (5.9, 6, 6.1)] == verdicts
