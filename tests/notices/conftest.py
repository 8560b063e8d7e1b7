import pytest

from tests.support.smtp import MailServer


@pytest.fixture
async def smtp(start_peer, world):
    return await (await start_peer(MailServer().serving())).set_up(world)


@pytest.fixture
def delivered(node, core, clock, smtp):
    """`await delivered(seconds)` lets that time pass, and returns the mail that arrived."""

    async def advance(seconds=0):
        await core.worker.drain()
        clock.advance(seconds)
        await core.worker.drain()
        return smtp.take()

    return advance
