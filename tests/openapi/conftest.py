import pytest

from tests.support.gitea import running_gitea
from tests.support.rest_api import RestApi


@pytest.fixture
async def shop(start_peer):
    return await start_peer(RestApi().serving())


@pytest.fixture
async def ana(world):
    return await world.person("ana", admin=True)


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
def add_shop(world, shop):
    return lambda **fields: world.connector("shop", shop.url, openapi=shop.address, **fields)


@pytest.fixture
def gitea():
    with running_gitea() as running:
        yield running
