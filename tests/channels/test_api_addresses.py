"""The environment can point a channel at another address for its API."""

import dataclasses

import pytest

from tests.support.chat_apps import FakeTelegram, FakeWhatsApp
from trunkline.channels import managing
from trunkline.errors import Problem
from trunkline.settings import Environment


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.mark.parametrize("kind", [FakeTelegram, FakeWhatsApp])
async def test_a_channel_is_set_up_at_the_address_in_its_variable(
    node, world, clock, base_url, start_peer, monkeypatch, kind
):
    app = await start_peer(kind(clock, base_url).serving())
    monkeypatch.setenv(f"TRUNKLINE_{kind.surface.upper()}_API_URL", f" {app.url}/ ")
    core = dataclasses.replace(node.core, environment=Environment.from_process())
    channel = type(node.features.channels[kind.surface])(core)
    assert channel.api == app.url

    await world.allow(app.url)
    await world.settings(public_url="https://trunkline.example.com")
    await managing.set_up(channel, app.entered)
    assert await channel.saved()


def test_a_bad_address_is_refused_by_its_variables_name(monkeypatch):
    monkeypatch.setenv("TRUNKLINE_TELEGRAM_API_URL", "ftp://bots.example")
    with pytest.raises(Problem, match="TRUNKLINE_TELEGRAM_API_URL"):
        Environment.from_process()
