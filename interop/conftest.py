"""A new Trunkline for each check, and the guard that nothing can reach beyond loopback."""

import asyncio
import fcntl
import socket
import struct

import pytest

from conformance.stage import new_node
from tests.support.mcp_servers import serve_asgi

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def pytest_sessionstart():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("These run only in a network namespace of their own. Use `make interop`.", 1)
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@pytest.fixture
async def trunkline():
    """A `World`, with the `url` of its `/mcp`, and one `member` who has a `bearer` token."""

    async def watched(scope, receive, send):
        async def noting(message):
            await send(message)
            if scope["path"] == "/oauth/token" and message.get("status") == 200:
                world.has_issued_a_token.set()

        await node(scope, receive, noting)

    async with new_node() as (node, world, person), serve_asgi(watched, lifespan="off") as origin:
        world.has_issued_a_token = asyncio.Event()
        await world.settings(public_url=origin)
        world.url, world.member = origin + "/mcp", person
        world.bearer = await world.token(person)
        yield world
