import pytest

from tests.support.mcp_servers import ScriptedServer, serve_http
from trunkline.backends import Target
from trunkline.backends.mcp import McpBackend
from trunkline.egress import Egress, Reach


@pytest.fixture
async def make_upstream(start_peer):
    """Depends on `start_peer` so that sessions end before their servers do."""
    egress, made = Egress(), []

    def make(**limits):
        made.append(McpBackend(egress, **limits))
        return made[-1]

    yield make
    for upstream in made:
        await upstream.close()
    await egress.close()


@pytest.fixture
def upstream(make_upstream):
    return make_upstream()


@pytest.fixture
def aim():
    def aim(url, person="ana", connector="notes", headers=None, **options):
        return Target(connector, url, Reach.ANY, headers or {}, person, **options)

    return aim


@pytest.fixture
def scripted(start_peer, aim):
    async def scripted(script, connector="notes", **options):
        server = ScriptedServer(script, **options)
        return server, aim(await start_peer(serve_http(server)) + "/mcp", connector=connector)

    return scripted
