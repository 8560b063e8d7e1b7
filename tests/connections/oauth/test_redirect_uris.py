"""Each custom connector's provider answers at a path of its own (RFC 9700, 4.4.2.2)."""

import pytest
from msgspec.structs import replace
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.provider import CLIENT_ID, CLIENT_SECRET, query_of
from tests.support.sign_in import BROWSER, begin
from trunkline.connections import CannotRegister, SignInFailed
from trunkline.connections.oauth import clients

SHARED = "/connectors/callback"
ENTERED = {"kind": "oauth", "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}


@pytest.fixture
def database_kind():
    return "sqlite"


async def uri_of(scene, connector_id="desk"):
    return query_of(await begin(scene.node, scene.ben, connector_id))["redirect_uri"]


async def test_entered_clients_get_one_uri_for_each_issuer(scene, world, start_provider):
    other = await start_provider()
    for name, provider in ("desk", scene.provider), ("same", scene.provider), ("other", other):
        await world.connector(name, provider.url, auth=ENTERED)
    desk, same, elsewhere = [await uri_of(scene, name) for name in ("desk", "same", "other")]
    assert desk == same != elsewhere
    assert f"{SHARED}/" in desk
    await world.settings(public_url="https://moved.example")
    assert await uri_of(scene) == f"https://moved.example{SHARED}" + desk.partition(SHARED)[2]


async def test_a_catalog_connector_at_another_host_gets_its_own_path(scene, world, open_page):
    await world.allow(scene.provider.url)
    ana = await world.person("ana", admin=True)
    page = await open_page(ana, "/admin/connectors/new/catalog/github")
    shown = page.locator("[data-redirect-uri] pre")
    assert (await shown.inner_text()).endswith(SHARED)
    await page.get_by_label("Server address").fill(scene.provider.url)
    await page.keyboard.press("Tab")
    await world.connector("desk", scene.provider.url, catalog="github", auth=ENTERED)
    uri = await uri_of(scene)
    assert f"{SHARED}/" in uri
    await expect(shown).to_have_text(uri)
    await page.get_by_text("Fixed headers").click()
    await screenshot(page, "redirect-uri-of-a-moved-entry")


@pytest.mark.parametrize("names_the_honest_issuer", [False, True])
async def test_one_providers_code_never_reaches_another(
    scene, world, start_provider, names_the_honest_issuer
):
    await scene.add(*scene.entered)
    other, endpoints = await start_provider(), {}
    if names_the_honest_issuer:
        other.resource_metadata["authorization_servers"] = [scene.provider.issuer]
        endpoints = {
            "authorization_endpoint": other.origin + other.authorize_path,
            "token_endpoint": other.origin + other.token_path,
        }
    await world.connector("other", other.url, auth=ENTERED | endpoints)
    state = query_of(await begin(scene.node, scene.ben, "other"))["state"]
    mixed_up = f"{await uri_of(scene)}?code=the-honest-providers&state={state}"
    with pytest.raises(SignInFailed):
        await scene.node.features.sign_in.finish(mixed_up, BROWSER, scene.ben.id)
    assert other.token_requests == []


async def test_an_earlier_connector_keeps_the_shared_uri_until_it_moves(
    scene, world, start_provider
):
    await scene.add(*scene.entered)
    stored = await scene.db.read(clients.own, "desk")
    await scene.db.write(clients.keep, "desk", replace(stored, own_path=False))
    assert (await uri_of(scene)).endswith(SHARED)
    await world.edit("desk", auth=ENTERED | {"client_secret": "a-new-secret"})
    assert (await uri_of(scene)).endswith(SHARED)
    await world.allow((other := await start_provider()).url)
    await world.edit("desk", url=other.url, auth=ENTERED)
    assert f"{SHARED}/" in await uri_of(scene)


async def test_a_metadata_document_gets_a_path_too_unless_it_had_none(scene, world):
    await world.settings(public_url="https://trunkline.example")
    scene.provider.metadata = {
        "client_id_metadata_document_supported": True,
        "authorization_response_iss_parameter_supported": True,
        "token_endpoint_auth_methods_supported": ["none"],
    }
    await scene.add()
    assert f"{SHARED}/" in await uri_of(scene)
    stored, shared = await scene.db.read(clients.own, "desk"), f"https://trunkline.example{SHARED}"
    await scene.db.write(clients.keep, "desk", replace(stored, redirect_uri=shared))
    assert await uri_of(scene) == shared


async def test_the_refusal_to_save_names_the_uri_to_register(stage):
    scene = await stage(register_path=None)
    with pytest.raises(CannotRegister) as refusal:
        await scene.add()
    await scene.add(*scene.entered)
    assert refusal.value.message.endswith(await uri_of(scene))


async def test_looking_it_up_reaches_no_further_than_saving(scene, world, http_as):
    await world.allow(scene.provider.url)
    ben, form = await http_as(scene.ben), {"url": scene.provider.url}
    assert (await ben.post("/connectors/redirect-uri", data=form)).status_code == 403
    await world.settings(custom_connectors="everyone")
    assert (await ben.post("/connectors/redirect-uri", data=form)).status_code == 422
    assert scene.provider.heard == []
    await scene.add()
    theirs = await ben.post("/connectors/redirect-uri", data=form | {"connector": "desk"})
    assert theirs.status_code in (403, 404)


async def test_the_forms_show_the_uri_that_sign_in_uses(scene, world, open_page, start_provider):
    other, ana = await start_provider(), await world.person("ana", admin=True)
    await world.allow(scene.provider.url, other.url)
    page = await open_page(ana, "/admin/connectors/new/custom")
    shown = page.locator("[data-redirect-uri] pre")
    await page.get_by_text("Enter a client ID and secret").click()
    await expect(shown).to_be_hidden()
    await page.get_by_label("Server address").fill(scene.provider.url)
    await page.keyboard.press("Tab")
    await expect(shown).to_be_visible()
    await assert_accessible(page)
    await screenshot(page, "redirect-uri")
    await scene.add(*scene.entered)
    await expect(shown).to_have_text(await uri_of(scene))

    page = await open_page(ana, "/admin/connectors/desk/settings")
    shown = page.locator("[data-redirect-uri] pre")
    await expect(shown).to_have_text(await uri_of(scene))
    await page.get_by_label("Server address").fill(other.url)
    await page.keyboard.press("Tab")
    await world.connector("other", other.url, auth=ENTERED)
    await expect(shown).to_have_text(await uri_of(scene, "other"))
