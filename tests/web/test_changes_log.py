"""Admin › Logs › Admin log says what happened, whether on a page, through REST or by command."""

import pytest

from tests.fixtures.browser import screenshot
from tests.fixtures.web import text_of
from tests.support.oauth_client import OAuthClient
from trunkline import apps
from trunkline.automations import webhooks
from trunkline.calls import clients
from trunkline.identity import audit, tokens
from trunkline.policy import Surface

BEN = "ben@example.com"


@pytest.fixture
async def admin(http_as, world):
    return await http_as(await world.person("ana", admin=True))


@pytest.fixture
def news(core):
    """`await news()` gives the entries since it was last called, oldest first."""
    seen = set()

    async def read():
        fresh = [each for each in await core.db.read(audit.recent) if each.id not in seen]
        seen.update(each.id for each in fresh)
        return [(each.action, each.subject, each.detail) for each in reversed(fresh)]

    return read


async def test_settings_are_logged_with_their_values_but_no_secret(admin, news):
    await news()
    form = {"switch": "connectors_enabled", "activity_days": "400"}
    await admin.post("/admin/system", data=form | {"proxy": "http://ana:secret@127.0.0.1:1"})
    [(_, _, detail)] = await news()
    assert detail == "activity_days: 90 → 400; connectors_enabled: on → off; proxy: set"
    assert detail in text_of(await admin.get("/admin/changes"))


async def test_a_webhook_that_is_turned_off_says_so_once(admin, world, news, base_url):
    await world.allow(base_url)
    hook = await world.db.write(webhooks.add, base_url, ["event.received"], "Pager")
    await news()
    form = {"name": "Pager", "topics": "event.received"}
    for _ in range(2):
        await admin.post(f"/admin/webhooks/{hook.id}", data=form)
    assert await news() == [("turned off the webhook", "Pager", "")]
    await admin.post(f"/admin/webhooks/{hook.id}", data=form | {"url": f"{base_url}/secret"})
    assert await news() == [("changed the webhook", "Pager", "target: replaced")]


async def test_an_app_says_which_connector_it_lost(admin, world, desk, news):
    app = await world.db.write(apps.add, "Shop", [], ["desk"])
    await news()
    await admin.post(f"/admin/apps/{app.id}", data={"name": "Shop"})
    assert await news() == [("changed the app", app.id, "connectors: removed desk")]


@pytest.mark.parametrize("way", ["page", "rest", "command"])
async def test_a_token_is_logged_once_when_made_and_once_when_revoked(
    way, world, news, http_as, api, personal_key, trunkline
):
    ben = await world.person()
    browser, script = await http_as(ben), api(await personal_key(ben))
    await news()
    if way == "page":
        form = {"name": "Cursor", "surface": "agent", "days": "7"}
        await browser.post("/settings/clients/tokens", data=form)
    elif way == "rest":
        await script.post("/me/tokens", json={"name": "Cursor"})
    else:
        await trunkline("token", "create", BEN, "--name", "Cursor")
    assert await news() == [("made a token for", BEN, "Cursor")]

    [client] = await world.db.read(clients.listed, ben.id)
    if way == "page":
        await browser.post(f"/settings/clients/{client.caller.client_id}/revoke")
    elif way == "rest":
        await script.delete(f"/me/clients/{client.caller.client_id}")
    else:
        await trunkline("token", "revoke", BEN, "Cursor")
    assert await news() == [("revoked a token of", BEN, "Cursor")]


async def test_tokens_that_end_with_their_key_are_logged(world, news, api, personal_key):
    ben = await world.person()
    await api(await personal_key(ben)).post("/me/tokens", json={"name": "Cursor"})
    [key] = await world.db.read(tokens.list_keys, person_id=ben.id)
    await news()
    await world.db.write(tokens.revoke_key, key.id, person_id=ben.id)
    assert await news() == [
        ("revoked a token of", BEN, "Cursor"),
        ("revoked an API key of", BEN, "Script"),
    ]


@pytest.mark.parametrize("by", ["person", "client"])
async def test_a_client_that_signs_in_is_logged_but_not_its_refreshes(by, world, news, http_as):
    ben = await world.person()
    browser, client = await http_as(ben), OAuthClient(await http_as(None))
    await client.register()
    await news()
    issued = (await client.exchange(await client.code(browser))).json()
    again = await client.post(
        "token", grant_type="refresh_token", refresh_token=issued["refresh_token"]
    )
    assert await news() == [("let a client act for", BEN, "Editor")]
    if by == "person":
        [listed] = await world.db.read(clients.listed, ben.id)
        await browser.post(f"/settings/clients/{listed.caller.client_id}/revoke")
    else:
        await client.post("revoke", token=again.json()["refresh_token"])
    assert await news() == [("revoked a client of", BEN, "Editor")]


async def test_a_connector_that_is_turned_off_says_so(admin, desk, news):
    await news()
    for enabled in "001":
        await admin.post("/admin/connectors/desk/enabled", data={"enabled": enabled})
    assert await news() == [
        ("turned off the connector", "desk", ""),
        ("turned on the connector", "desk", ""),
    ]


async def test_a_connectors_edit_gives_its_values(world, desk, news, open_page):
    await world.edit("desk", open_web=True, surfaces=frozenset({Surface.CHAT, Surface.AGENT}))
    await news()
    await world.edit("desk", open_web=False, timeout=30.0, surfaces=frozenset({Surface.AGENT}))
    [(_, _, detail)] = await news()
    assert detail == "open_web: on → off; surfaces: removed chat; timeout: 120 → 30"
    page = await open_page(await world.person("ana", admin=True), "/admin/changes")
    await screenshot(page, "changes-log")
    assert detail in await page.inner_text("main")


async def test_what_ends_with_a_person_or_an_app_is_counted(admin, world, news, personal_key):
    ben = await world.person()
    await world.token(ben, "One"), await world.token(ben, "Two"), await personal_key(ben)
    app, _ = await world.db.write(apps.add_with_key, "Shop")
    await news()
    await admin.post(f"/admin/people/{ben.id}/active", data={"active": "0"})
    await admin.post(f"/admin/apps/{app.id}/delete")
    assert await news() == [
        ("deactivated", BEN, "revoked 2 clients and 1 API key"),
        ("deleted the app", app.id, "revoked 1 key"),
    ]
