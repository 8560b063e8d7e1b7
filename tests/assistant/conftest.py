import pytest

from trunkline.assistant import conversations, events
from trunkline.calls import inbox


class Chat:
    """One person's conversation, driven as the page drives it."""

    def __init__(self, node, person):
        self.core, self.chats, self.person = node.core, node.features.assistant.chats, person
        self.id = None

    async def start(self, text, *chips, workspace=None, read_only=False):
        caller = conversations.chat_caller(self.person.id, self.id, workspace, read_only)
        self.id = await self.chats.send(caller, text, chips)

    async def say(self, text, *chips, **mode):
        await self.start(text, *chips, **mode)
        await self.chats.drain()

    async def do(self, action):
        await getattr(self.chats, action)(self.id, self.person.id)
        await self.chats.drain()

    async def time_passes(self, seconds=1):
        """Lets the background job look, with no page open."""
        self.core.clock.advance(seconds)
        await self.core.worker.drain()
        await self.chats.drain()

    async def row(self):
        return await self.core.db.read(conversations.get, self.id, self.person.id)

    async def turn(self):
        return events.last_turn(await self.core.db.read(conversations.log, self.id))

    async def ending(self):
        return (await self.turn())[-1].text

    async def outcomes(self):
        return [step.outcome for _, step in events.requests(await self.turn())]

    async def inbox(self):
        return await self.core.db.read(inbox.listed, self.person.id)

    async def decide(self, decision, *answers):
        (card,) = await self.inbox()
        await self.core.db.write(decision, card.id, self.person.id, *answers)


@pytest.fixture
async def chat(node, world):
    return Chat(node, await world.person())


@pytest.fixture
async def other_node(environment, clock):
    from trunkline.server.node import open_node

    async with open_node(environment, clock) as opened:
        yield opened
