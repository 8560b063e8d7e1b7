from functools import partial

import pytest


@pytest.fixture(params=["auto", "legacy"], ids=["modern", "legacy"])
def mode(request):
    return request.param


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
async def ben_token(world, ben):
    return await world.token(ben)


@pytest.fixture
def sdk(base_url, ben_token, mode):
    """`async with sdk() as client`, or `sdk("/mcp/desk")`, in each era."""
    from tests.support.mcp_clients import sdk_client

    def connect(path="/mcp", token=ben_token, **options):
        return sdk_client(base_url + path, token, mode, **options)

    return connect


@pytest.fixture
async def plain(base_url, ben_token):
    """`plain(revision=, capabilities=)` is Ben's client on plain HTTP."""
    import httpx2

    from tests.support.mcp_clients import PlainClient

    limits = httpx2.Limits(max_connections=None)
    async with httpx2.AsyncClient(timeout=60, verify=False, limits=limits) as http:
        yield partial(PlainClient, http, url=base_url + "/mcp", token=ben_token)


@pytest.fixture
async def other_node(environment, clock):
    """The `/mcp` address of a second node on the same database."""
    from tests.support.mcp_servers import serve_asgi
    from trunkline.server.node import open_node

    async with open_node(environment, clock) as node, serve_asgi(node, lifespan="off") as origin:
        yield origin + "/mcp"


@pytest.fixture
def start_library(start_peer, world):
    """Starts a `Library` and adds it as a connector for everyone."""
    from tests.gateway.library import Library
    from tests.support.mcp_servers import serve_mcp

    async def start(connector_id="library", *, legacy=False, **fields):
        library = Library(connector_id)
        url = await start_peer(serve_mcp(library.server, legacy=legacy))
        await world.connector(connector_id, url, name=connector_id.title(), **fields)
        return library

    return start
