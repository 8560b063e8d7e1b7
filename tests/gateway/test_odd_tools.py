"""One tool with a field of the wrong type must not cost a client its whole list."""

import pytest

from tests.support.desk import READS, tool
from tests.support.mcp_clients import sdk_client
from tests.support.mcp_servers import ScriptedServer, serve_http

ODD_FIELDS = [
    {"description": ["a"], "title": 7, "_meta": "a"},
    {"description": None, "title": None, "outputSchema": None, "icons": None, "_meta": None},
    {"outputSchema": "text", "icons": {"src": "a"}},
    {"icons": ["a"]},
    {"icons": [{"src": "https://example.com/a.png", "sizes": "48x48"}]},
    {"icons": [{"src": "https://example.com/a.png", "theme": "blue"}]},
    {"annotations": READS | {"title": 7, "idempotentHint": "sometimes", "openWorldHint": None}},
    {"inputSchema": {"properties": [], "required": True, "$schema": 7}},
    {"inputSchema": {"properties": {"a": "string", "b": {}}, "required": ["b", 7]}},
    {"outputSchema": {"type": "object", "properties": {"a": None}, "required": "a"}},
]


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_takes_the_whole_list(world, base_url, start_peer, mode):
    async def script(_request, _message):
        tools = [tool(f"odd{n}", READS) | fields for n, fields in enumerate(ODD_FIELDS)]
        return {"tools": [*tools, tool("unlabelled") | {"annotations": "read-only"}]}

    url = await start_peer(serve_http(ScriptedServer(script)))
    await world.connector("old", url, on=["unlabelled"])
    token = await world.token(await world.person())
    async with sdk_client(f"{base_url}/mcp", token, mode) as client:
        listed = {each.name: each for each in (await client.list_tools()).tools}
    assert sum(name.startswith("old__") for name in listed) == len(ODD_FIELDS) + 1
    assert listed["old__odd6"].annotations.read_only_hint
    assert listed["old__odd8"].input_schema["properties"].keys() == {"a", "b"}
