"""Everything that names a chat app follows the registry, and each app starts off."""

import pytest

from trunkline.api import openapi
from trunkline.channels import CHANNELS
from trunkline.policy import ATTENDED, DEFAULT_SURFACES, Surface
from trunkline.web import templating


@pytest.fixture
def database_kind():
    return "sqlite"


def test_the_surfaces_that_start_off_are_the_channels():
    assert {channel.surface for channel in CHANNELS} == set(Surface) - DEFAULT_SURFACES
    assert ATTENDED <= DEFAULT_SURFACES


@pytest.mark.parametrize("channel", CHANNELS)
async def test_rest_lists_a_channel_and_takes_its_fields(channel, world, api, personal_key):
    client = api(await personal_key(await world.person("ana", admin=True)))
    listed = (await client.get("/admin/channels")).json()["items"]
    assert channel.surface in [each["id"] for each in listed]
    schemas = openapi.document()["components"]["schemas"]
    assert channel.fields.keys() <= schemas["ChannelSetup"]["properties"].keys()


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_channels_page_asks_for_each_of_its_fields(channel):
    jinja = templating.environment()
    source, _, _ = jinja.loader.get_source(jinja, f"{channel.surface}/setup.html")
    assert [field for field in channel.fields if f'("{field}"' not in source] == []


def test_the_pages_label_every_surface():
    offered = templating.environment().get_template("connectors/parts.html").module.SURFACES
    assert [(value, label) for value, label, _ in offered] == [(s, s.label) for s in Surface]
