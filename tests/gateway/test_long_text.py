"""A long text reaches a client as its server encoded it, unless something must change it."""

import json

import pytest
from aiohttp import web

from tests.support.desk import READS, tool
from tests.support.mcp_clients import sdk_client
from tests.support.mcp_servers import ScriptedServer, reply, serve_http
from trunkline import protocol

TEXT = 'Grüße, "Zoë" \\ 😀\n' * (protocol.LONG_TEXT // 10)


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
def relayed(world, base_url, start_peer, mode):
    """Return what the official client gets when a server answers with this block."""

    async def relayed(block, ensure_ascii=False, tamper=lambda body: body):
        async def script(_request, message):
            if message["method"] != "tools/call":
                return {"tools": [tool("read", READS)]}
            body = json.dumps(reply(message, {"content": [block]}), ensure_ascii=ensure_ascii)
            return web.Response(body=tamper(body.encode()), content_type="application/json")

        await world.connector("desk", await start_peer(serve_http(ScriptedServer(script))))
        token = await world.token(await world.person())
        async with sdk_client(f"{base_url}/mcp", token, mode) as client:
            return (await client.call_tool("desk__read", {})).content[0]

    return relayed


@pytest.mark.parametrize("ensure_ascii", [False, True])
async def test_it_arrives_whole(relayed, ensure_ascii):
    block = await relayed({"type": "text", "text": TEXT, "_meta": {"page": 1}}, ensure_ascii)
    assert (block.text, block.meta) == (TEXT, {"page": 1})


async def test_it_is_still_cut(relayed, world):
    await world.settings(longest_answer=5000)
    block = await relayed({"type": "text", "text": TEXT})
    assert block.text.startswith(TEXT[:4000])
    assert len(block.text) < 5500


@pytest.mark.parametrize("broken", [rb"\ud83d", b"\xff"], ids=["lone surrogate", "not UTF-8"])
async def test_a_broken_character_is_still_replaced(relayed, broken):
    block = await relayed(
        {"type": "text", "text": TEXT + "@"}, tamper=lambda body: body.replace(b"@", broken)
    )
    assert block.text == TEXT + "\ufffd"


async def test_of_two_text_fields_the_client_gets_the_one_that_was_measured(relayed):
    longer = b'"text": "%b", "type"' % (b"x" * 101_000)
    block = await relayed(
        {"type": "text", "text": TEXT}, tamper=lambda body: body.replace(b'"type"', longer)
    )
    assert block.text == TEXT
