"""A proxy that could read people's credentials is accepted only from the server."""

import asyncio
import json

import pytest
import trustme

from tests.fixtures.web import text_of
from tests.support.rest import ok, refused
from trunkline import settings
from trunkline.connections import connections
from trunkline.connections.oauth import AuthorizationServer, Client, Grant
from trunkline.connectors import Credential
from trunkline.identity import provider

CA, OTHER_CA = (trustme.CA().cert_pem.bytes().decode().strip() for _ in range(2))
SECURE = "https://127.0.0.1"  # only ever stored: nothing is sent with these credentials


@pytest.fixture
async def proxy():
    """A listener that counts its visitors, and hangs up on them."""

    def visit(_reader, writer):
        server.visits += 1
        writer.close()

    async with await asyncio.start_server(visit, "127.0.0.1", 0) as server:
        server.visits, server.url = 0, f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield server


@pytest.fixture
async def rest(world, api, personal_key):
    return api(await personal_key(await world.person("ana", admin=True)))


@pytest.fixture(params=["page", "settings", "apply"])
async def change(request, world, http_as, rest):
    """Change settings as an admin, in each way but a command. Return whether it was accepted."""
    browser = await http_as(await world.person("ana"))

    async def send(**changes):
        before = await world.db.read(settings.chosen)
        if request.param == "page":
            answer = await browser.post("/admin/system", data=changes)
        elif request.param == "settings":
            answer = await rest.patch("/admin/settings", json=changes)
        else:
            file = {"text": json.dumps({"settings": changes})}
            answer = await rest.post("/admin/apply", json=file)
        if await world.db.read(settings.chosen) != before:
            return True
        if answer.status_code == 303:
            answer = await browser.get(answer.headers["location"])
        assert "trunkline apply" in (text_of(answer) if request.param == "page" else answer.text)
        return False

    return send


@pytest.fixture
async def server(start_desk):
    return await start_desk({"bens-token": "ben"})


@pytest.fixture
async def store_credential(world, server):
    """Connect Ben over plain http. Return a function that replaces what his connection holds."""
    await world.connector("desk", server.url, auth={"kind": "token"})
    ben = await world.person()
    connection = await world.core.linker.connect_token(ben.id, "desk", "bens-token", "default")

    def store(tx, credential):
        connections.update(tx, connection, secret=connections.seal(tx, connection.id, credential))

    return lambda credential: world.db.write(store, credential)


async def test_anything_goes_before_anyone_has_connected(change, proxy):
    assert await change(proxy=proxy.url, ca_certificates=CA)


async def test_a_proxy_and_a_ca_are_refused_in_any_order(world, change, proxy, store_credential):
    await store_credential(Credential(SECURE))
    assert not await change(proxy=proxy.url, ca_certificates=CA)
    assert await change(proxy=proxy.url)
    assert not await change(ca_certificates=CA)
    await world.settings(proxy=None)
    assert await change(ca_certificates=CA)
    assert not await change(proxy=proxy.url)


async def test_a_proxy_is_refused_while_a_credential_uses_plain_http(
    world, change, proxy, server, store_credential
):
    await world.settings(internal_hosts=[])  # it could be listed again afterwards
    assert not await change(proxy=proxy.url)

    issuer = AuthorizationServer(issuer=SECURE, token_endpoint=server.url)
    await store_credential(Grant(SECURE, client=Client(kind="dynamic", id="c", server=issuer)))
    assert not await change(proxy=proxy.url)

    await store_credential(Credential(SECURE))
    urls = dict.fromkeys(("issuer", "authorization_endpoint", "token_endpoint"), SECURE)
    endpoints = provider.Endpoints(**urls, jwks_uri=server.url)
    client = {"name": "", "client_id": "c", "client_secret": "s", "groups_claim": None}
    await world.db.write(provider.save, endpoints, domains=[], **client)
    assert not await change(proxy=proxy.url)


async def test_the_server_sets_both_and_admins_can_then_only_remove_them(
    world, change, proxy, store_credential, trunkline, tmp_path
):
    file = tmp_path / "setup.json"
    file.write_text(json.dumps({"settings": {"proxy": proxy.url, "ca_certificates": CA}}))
    await trunkline("apply", file)
    assert (await world.db.read(settings.read)).proxy == proxy.url

    assert not await change(ca_certificates=OTHER_CA)
    assert not await change(proxy=proxy.url.replace("//", "//ana:pw@"))
    assert await change(ca_certificates=CA, activity_days=7)
    assert await change(ca_certificates="")


async def test_a_dry_run_sends_nothing_through_a_refused_proxy(
    rest, proxy, server, store_credential
):
    connectors = [{"id": "second", "url": server.url}]
    text = json.dumps({"settings": {"proxy": proxy.url}, "connectors": connectors})
    error = await refused(422, rest.post("/admin/apply", json={"text": text, "dry_run": True}))
    assert "trunkline apply" in str(error)
    assert proxy.visits == 0
    assert (await ok(rest.get("/admin/settings")))["proxy"] is None


async def test_a_host_cannot_be_moved_back_behind_an_intercepting_proxy(
    world, change, proxy, store_credential
):
    await world.settings(proxy=proxy.url, ca_certificates=CA, proxy_bypass="mail.example")
    await store_credential(Credential(SECURE))
    assert not await change(proxy_bypass=["wiki.example"])
    await world.settings(proxy_bypass=None)
    assert await change(proxy_bypass=["wiki.example"])
