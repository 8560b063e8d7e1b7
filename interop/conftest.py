"""A new Trunkline for each check, and the guard that nothing can reach beyond loopback."""

import fcntl
import shutil
import socket
import struct

import pytest
from playwright.async_api import async_playwright, expect

from conformance.stage import new_node
from interop.person import Person
from tests.support.mcp_servers import serve_asgi
from trunkline.identity import sessions

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def pytest_sessionstart():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("These run only in a network namespace of their own. Use `make interop`.", 1)
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@pytest.fixture
async def trunkline():
    """A `World`, with the `url` of its `/mcp`, and one `member` who has a `bearer` token."""
    async with new_node() as (node, world, member), serve_asgi(node, lifespan="off") as origin:
        await world.settings(public_url=origin)
        world.node, world.origin, world.url = node, origin, origin + "/mcp"
        world.member, world.bearer = member, await world.token(member)
        yield world


@pytest.fixture(scope="session")
async def chromium():
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        await browser.close()


@pytest.fixture
async def person(trunkline, chromium):
    """The member, signed in to Trunkline in a new browser profile."""
    session = await trunkline.db.write(sessions.start, trunkline.member.id)
    async with await chromium.new_context() as profile:
        cookie = {"name": "trunkline_session", "value": session, "url": trunkline.origin}
        await profile.add_cookies([cookie])
        yield Person(await profile.new_page())
