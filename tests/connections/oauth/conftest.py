import pytest

from tests.support import sign_in
from tests.support.provider import CLIENT_ID, CLIENT_SECRET, Provider
from trunkline.calls.call import Answer
from trunkline.connections import connections
from trunkline.connectors import connectors


@pytest.fixture
async def start_provider():
    started = []

    async def start(kind=Provider, **switches):
        provider = kind()
        vars(provider).update(switches)
        started.append(await provider.start())
        return provider

    yield start
    for provider in started:
        await provider.stop()


class Scene:
    """One connector at one provider, and Ben, who connects to it."""

    entered = (("client_id", CLIENT_ID), ("client_secret", CLIENT_SECRET))

    def __init__(self, node, world, provider, ben):
        self.node, self.world, self.provider, self.ben = node, world, provider, ben
        self.db, self.id = node.core.db, "desk"

    async def add(self, *entered, **auth):
        auth = {"kind": "oauth", **dict(entered), **auth}
        return await self.world.connector(self.id, self.provider.url, auth=auth)

    async def connect(self, person=None, account=None, **start):
        who = person or self.ben
        return await sign_in.connect(self.node, who, self.id, self.provider, account, **start)

    async def call(self, tool="whoami", person=None, **arguments):
        """The text of an answer, or else the outcome."""
        outcome = await self.world.call(person or self.ben, f"{self.id}__{tool}", arguments)
        return outcome.result["content"][0]["text"] if isinstance(outcome, Answer) else outcome

    async def connections(self):
        return await self.db.read(connections.where)

    async def disconnect(self, connection):
        await self.db.write(connections.disconnect, connection.person_id, connection.id)
        await self.node.core.worker.drain()

    async def connector(self):
        return await self.db.read(connectors.get, self.id)


@pytest.fixture
def stage(node, world, start_provider):
    async def make(kind=Provider, **switches):
        return Scene(node, world, await start_provider(kind, **switches), await world.person("ben"))

    return make


@pytest.fixture
async def scene(stage):
    return await stage()


@pytest.fixture
async def connected(scene):
    await scene.add()
    scene.connection = await scene.connect()
    return scene
