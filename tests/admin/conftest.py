import pytest


@pytest.fixture
async def ana(world):
    return await world.person("ana", admin=True)


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
async def admin(http_as, ana):
    return await http_as(ana)
