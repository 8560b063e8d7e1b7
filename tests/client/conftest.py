import asyncio
import inspect

import pytest

from tests.support.desk import Desk
from trunkline.client import AppClient, AsyncAppClient, PersonClient


class InThread:
    """Lets one test body drive a blocking client too, while this loop serves its requests."""

    def __init__(self, client):
        self.client = client

    def __getattr__(self, name):
        async def run(*args, **kwargs):
            result = await asyncio.to_thread(getattr(self.client, name), *args, **kwargs)
            assert not inspect.isawaitable(result)
            return InThread(result) if isinstance(result, PersonClient) else result

        return run


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture(autouse=True)
def quiet_pydantic_ai(monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")


@pytest.fixture
def form():
    return "async"


@pytest.fixture
async def private_desk(world, start_peer):
    desk = await start_peer(Desk({"secret": "all"}).serving())
    auth = {"kind": "shared", "bearer": "secret"}
    await world.connector("desk", desk.url, name="Desk", auth=auth, on=["write"], everyone=False)
    return desk


@pytest.fixture
async def app(base_url, app_key, private_desk, form):
    key = await app_key("Notes", "desk")
    client = (
        AsyncAppClient(base_url, key) if form == "async" else InThread(AppClient(base_url, key))
    )
    await client.put_person("ana", name="Ana")
    await client.put_person("ben")
    await client.set_access("desk", people=["ana"])
    yield client
    await client.close()


@pytest.fixture
async def ana(app):
    return await app.client_for("ana", "first")


@pytest.fixture
async def mail(world, base_url, mail_service):
    auth = {"kind": "oauth"}
    await world.connector("mail", mail_service.url, name="Mail", auth=auth)
    await world.tool("mail", "create_draft", enabled=True)
    return mail_service


@pytest.fixture
async def asking_ana(world, base_url, app_key, start_peer):
    """An app, and its person's client for a server whose tool asks a question."""
    from mcp.server.mcpserver import Context, MCPServer
    from pydantic import BaseModel

    from tests.support.mcp_servers import serve_mcp

    class Name(BaseModel):
        name: str

    server = MCPServer("door")

    @server.tool(annotations={"readOnlyHint": True})
    async def greet(context: Context) -> str:
        return f"Hello {(await context.elicit('Who is there?', Name)).data.name}"

    await world.connector("door", await start_peer(serve_mcp(server, legacy=True)))
    async with AsyncAppClient(base_url, await app_key("Asking", "door")) as app:
        await app.put_person("ana")
        await app.set_access("door", everyone=True)
        yield app, await app.client_for("ana", "first")
