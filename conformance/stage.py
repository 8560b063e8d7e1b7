"""A new Trunkline for the suite to test, with one member."""

import asyncio
import re
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import httpx2

from conformance.fixture import Fixture
from tests.support.mcp_servers import serve_asgi, serve_mcp
from tests.support.oauth_client import OAuthClient
from tests.support.ports import free_port
from tests.support.world import World
from trunkline.identity import sessions
from trunkline.protocol import MODERN
from trunkline.server.node import open_node
from trunkline.settings import Environment

_MIGRATING = asyncio.Lock()  # Alembic works on one database at a time


@asynccontextmanager
async def new_node():
    with tempfile.TemporaryDirectory() as folder:
        environment = Environment(Path(folder), f"sqlite:///{folder}/trunkline.db")
        async with AsyncExitStack() as closing:
            async with _MIGRATING:
                node = await closing.enter_async_context(open_node(environment))
            world = World(node.core)
            yield node, world, await world.person()


@asynccontextmanager
async def gateway(revision):
    """Yields the address of `/mcp/<id>`, in front of a fixture server of the same era."""

    async def with_token(scope, receive, send):
        authorization = (b"authorization", f"Bearer {token}".encode())
        await node(scope | {"headers": [*scope["headers"], authorization]}, receive, send)

    async def read_again():
        """As an admin does when a server has changed its tools."""
        await node.core.linker.read_tools("fixture", None)

    async with (
        serve_mcp(Fixture(read_again).server, legacy=revision != MODERN) as fixture_url,
        new_node() as (node, world, person),
        serve_asgi(with_token, lifespan="off") as origin,
    ):
        token = await world.token(person)
        await world.settings(public_url=origin)
        await world.connector("fixture", fixture_url, accept_changes=True)
        yield origin + "/mcp/fixture"


@asynccontextmanager
async def authorization_server():
    """Yields the suite's arguments, and a person who consents when it prints the address."""
    async with (
        new_node() as (node, world, person),
        serve_asgi(node, lifespan="off") as origin,
        httpx2.AsyncClient(base_url=origin, trust_env=False, timeout=60) as browser,
    ):
        await world.settings(public_url=origin)
        client, port = OAuthClient(browser), free_port()
        await client.register(redirect_uris=[f"http://127.0.0.1:{port}/callback"])
        browser.cookies.set("trunkline_session", await world.db.write(sessions.start, person.id))

        async def consent(line):
            if line.startswith(origin + "/authorize?"):
                page = (await browser.get(line)).text
                headers = {"x-csrf-token": re.search(r'"csrf-token" content="(\w+)"', page)[1]}
                form = {"decision": "allow", "access": "changes"}
                await browser.post(line, data=form, headers=headers, follow_redirects=True)

        identity = ["--client-id", client.id, "--port", str(port), "--resource", origin + "/mcp"]
        yield ["--url", origin, *identity], consent
