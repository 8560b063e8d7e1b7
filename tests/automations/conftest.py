import asyncio

import pytest

from tests.support.mcp_servers import until
from trunkline.automations import runner
from trunkline.channels import links
from trunkline.identity.chat_links import Account
from trunkline.policy import Surface


@pytest.fixture
async def ben(world):
    return await world.person()


@pytest.fixture
def just_past_the_hour(clock):
    clock.advance(3600 - clock.now() % 3600 + 1)


@pytest.fixture
def later(core, clock):
    async def advance(hours=0):
        clock.advance(hours * 3600)
        await core.worker.drain()

    return advance


@pytest.fixture
async def messages(core, ben):
    """What is sent to Ben's linked chat."""
    sent = []

    async def note(job):
        sent.append(job.secret)

    await core.db.write(links.add, Surface.TELEGRAM, ben.id, Account("1", "Ben"))
    core.worker.handle(runner.MESSAGE, note)
    return sent


@pytest.fixture
def hold_a_run(core, model):
    """Starts the run that is due, and returns what lets its model answer."""

    async def hold():
        gate, asked = asyncio.Event(), len(model.requests)
        model.will([gate, "Held."])
        draining = asyncio.create_task(core.worker.drain())
        await until(lambda: len(model.requests) > asked)
        return gate, draining

    return hold
