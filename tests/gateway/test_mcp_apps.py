"""MCP Apps pass through whole, on `/mcp` and on a connector's own address."""

import pytest
from mcp import types
from mcp.server import Server

from tests.support.desk import READS, tool
from tests.support.mcp_servers import serve_mcp
from trunkline.protocol import mcp_apps

URI = "ui://clock/page.html"
PAGE = {
    "uri": URI,
    "mimeType": "text/html;profile=mcp-app",
    "text": "<p>" * 70_000,
    "_meta": {"ui": {"csp": {"connectDomains": ["https://time.example"]}}},
}
NAMES_PAGE = {"ui": {"resourceUri": URI}, "ui/resourceUri": URI}
HOST = {"extensions": mcp_apps.DECLARED}
TOOLS = [
    tool("show", READS, _meta=NAMES_PAGE),
    tool("tick", READS, _meta={"ui": {"visibility": ["app"]}}),
    tool("set"),
    tool("explain", READS, _meta={"ui": {"visibility": ["model"]}}),
]


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def clock_url(start_peer, world):
    async def list_tools(context, _params):
        declared = context.session.client_capabilities.extensions
        assert declared == mcp_apps.DECLARED
        return types.ListToolsResult.model_validate({"tools": TOOLS})

    async def call_tool(_context, params):
        content = [{"type": "text", "text": params.name}]
        return types.CallToolResult.model_validate({"content": content, "_meta": NAMES_PAGE})

    async def list_resources(_context, _params):
        entry = {"name": "page", "uri": URI, "_meta": PAGE["_meta"]}
        return types.ListResourcesResult.model_validate({"resources": [entry]})

    async def read_resource(_context, params):
        part = PAGE if params.uri == URI else PAGE | {"uri": params.uri, "mimeType": "text/plain"}
        return types.ReadResourceResult.model_validate({"contents": [part]})

    server = Server(
        "clock",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_read_resource=read_resource,
    )
    url = await start_peer(serve_mcp(server))
    await world.connector("time", url, on=["set"])
    return url


async def result_of(client, method, **params):
    return (await client.send(method, **params)).json()["result"]


async def listed(client):
    return {each["name"]: each for each in (await result_of(client, "tools/list"))["tools"]}


@pytest.mark.parametrize(
    ("path", "prefix", "uri"),
    [("/mcp", "time__", "ui://time/clock/page.html"), ("/mcp/time", "", URI)],
)
async def test_a_host_gets_the_whole_app(plain, clock_url, base_url, path, prefix, uri):
    host = plain(url=base_url + path, revision="2025-11-25", capabilities=HOST)
    assert (await host.initialize())["capabilities"]["extensions"] == mcp_apps.DECLARED
    tools, named = await listed(host), {"ui": {"resourceUri": uri}, "ui/resourceUri": uri}
    assert tools[prefix + "show"]["_meta"] == named
    assert tools[prefix + "tick"]["_meta"] == TOOLS[1]["_meta"]
    assert (await host.call(prefix + "show"))["_meta"] == named
    assert (await result_of(host, "resources/read", uri=uri))["contents"] == [PAGE | {"uri": uri}]
    [entry] = (await result_of(host, "resources/list"))["resources"]
    assert (entry["uri"], entry["_meta"]) == (uri, PAGE["_meta"])
    assert (await host.call("tick"))["content"][0]["text"] == "tick"
    assert (await host.call("set"))["_meta"]["trunkline/reason"] == "ask_first"


async def test_what_is_not_a_page_is_cut_and_marked(plain, clock_url):
    contents = (await result_of(plain(), "resources/read", uri="ui://time/notes"))["contents"]
    assert (len(contents[0]["text"]), len(contents)) == (100_000, 3)


async def test_models_are_not_shown_an_apps_own_tools(plain, clock_url, world):
    assert "time__tick" not in await listed(plain())
    found = await plain().call("search_tools", {"query": "tick", "limit": 50})
    assert "tick" not in [each["tool"] for each in found["structuredContent"]["tools"]]
    await world.settings(tool_search_above=0)
    theirs = {name for name in await listed(plain(capabilities=HOST)) if "__" in name}
    assert theirs == {"time__show", "time__tick"}


async def test_a_bare_name_is_never_guessed(plain, clock_url, desk, world, ben):
    async def is_refused(name):
        return (await plain().call(name))["_meta"].get("trunkline/reason") == "no_access"

    assert await is_refused("whoami")  # its server has no App
    assert await is_refused("explain")
    await world.connector("twin", clock_url)
    assert await is_refused("tick")
    await world.grant("twin")
    assert not await is_refused("tick")
