"""The proxy and the private CA apply to every kind of request, from the first one after saving."""

from types import SimpleNamespace

import pytest
from aiohttp import web
from msgspec.structs import replace

from tests.support.chat_apps import FakeTelegram, FakeWhatsApp
from tests.support.inspecting_proxy import inspecting_proxy, secured
from tests.support.mcp_servers import serve_http
from tests.support.provider import Provider
from tests.support.sign_in import connect
from trunkline.assistant.model import Model
from trunkline.automations import deliveries, webhooks
from trunkline.calls import Answer
from trunkline.channels import managing
from trunkline.connections import connections
from trunkline.connectors import icons
from trunkline.identity import oidc


@pytest.fixture(autouse=True)
async def company(start_peer, world):
    await world.settings(**await start_peer(inspecting_proxy()))


async def test_a_connector_from_sign_in_to_revocation(node, core, world):
    async def icon(_):
        return web.Response(body=b"icon", content_type="image/png")

    def sign_in(address, account):
        return provider.sign_in(address.replace("https://", "http://", 1), account)

    provider, ben = await Provider().start(), await world.person()
    provider.before["/favicon.ico"] = icon
    provider.origin = provider.issuer = secured(provider.origin)
    provider.url = secured(provider.url)
    try:
        await world.connector("mail", provider.url, auth={"kind": "oauth"})
        await connect(node, ben, "mail", SimpleNamespace(sign_in=sign_in))
        provider.expire_access_tokens()
        assert isinstance(await world.call(ben, "mail__whoami"), Answer)
        await core.db.write(connections.end, connections.connections.c.person_id == ben.id)
        await core.worker.drain()
    finally:
        await provider.stop()
    assert (len(provider.refreshes), provider.live(ben.email)) == (1, [])
    assert (await core.db.read(icons.read, "mail")).image == b"icon"


@pytest.mark.parametrize("api", ["compatible", "openai", "anthropic", "gemini"])
async def test_a_model(core, model, api):
    choice = model.choice(api)
    await Model(core).test(replace(choice, address=secured(choice.address)))
    assert len(model.requests) == 1


async def test_the_sign_in_provider(core, start_peer):
    async def document(_):
        names = ("issuer", "authorization_endpoint", "token_endpoint", "jwks_uri")
        return web.json_response(dict.fromkeys(names, issuer))

    issuer = secured(await start_peer(serve_http(document)))
    await core.settings()  # As every page does.
    assert (await oidc.discover(core.egress, issuer)).issuer == issuer


async def test_a_webhook(core, receiver):
    webhook = await core.db.write(webhooks.add, secured(receiver.url), ["event.received"])
    await deliveries.send_test(core, webhook)
    assert len(receiver.posts) == 1


@pytest.mark.parametrize("kind", [FakeTelegram, FakeWhatsApp])
async def test_a_chat_app(node, world, clock, base_url, start_peer, kind):
    app = await start_peer(kind(clock, base_url).serving())
    channel = node.features.channels[kind.surface]
    channel.api = secured(app.url)
    await world.allow(app.url)
    await world.settings(public_url="https://trunkline.example.com")
    await managing.set_up(channel, app.entered)
    await app.says(app.stranger, "Hello")
    await node.core.worker.drain()
    assert len(app.take()) == 1
