"""Which MCP clients may sign in, and an admin's view of what acts for a person."""

import pytest
import yaml

from tests.fixtures.web import text_of
from tests.support.oauth_client import CALLBACK, OAuthClient
from trunkline.gateway import client_governance
from trunkline.gateway.oauth_validation import OAuthError

DOCUMENT = "https://claude.ai/oauth/client.json"


@pytest.fixture
async def ben(world):
    return await world.person()


@pytest.fixture
async def editor(http_as):
    return OAuthClient(await http_as(None))


@pytest.fixture
async def admin(world, api, personal_key):
    return api(await personal_key(await world.person("ana", admin=True)))


@pytest.mark.parametrize(
    ("typed", "client_id", "redirect_uri", "is_allowed"),
    [
        (" HTTPS://Claude.ai/ ", "abc", "https://claude.ai/back", True),
        ("claude.ai", "abc", "https://claude.ai.example.com/back", False),
        ("claude.ai", "abc", CALLBACK, False),
        ("claude.ai", DOCUMENT, CALLBACK, True),
        (DOCUMENT, DOCUMENT, CALLBACK, True),
        (DOCUMENT, "abc", DOCUMENT, False),
        (DOCUMENT, DOCUMENT + "2", CALLBACK, False),
        ("Cursor://anysphere/callback", "abc", "cursor://anysphere/callback", True),
        ("claude.ai, http://127.0.0.1:33418", "abc", CALLBACK, True),
        ("registered", "abc", CALLBACK, False),
    ],
)
async def test_what_an_entry_allows(world, typed, client_id, redirect_uri, is_allowed):
    await world.settings(allowed_clients=typed)
    checking = world.db.read(client_governance.check, client_id, [redirect_uri])
    if is_allowed:
        assert await checking is None
    else:
        with pytest.raises(OAuthError):
            await checking


async def test_an_unlisted_client_cannot_register_sign_in_or_refresh(world, ben, editor, http_as):
    browser = await http_as(ben)
    await editor.register()
    issued = await editor.sign_in(browser)
    await world.settings(allowed_clients="claude.ai")
    assert (await editor.refresh(issued)).json()["error"] == "unauthorized_client"
    refused = await browser.get(editor.consent_page())
    assert refused.is_client_error and "adding localhost" in text_of(refused)
    assert (await OAuthClient(editor.http).register()).json()["error"] == "unauthorized_client"
    await world.settings(allowed_clients="claude.ai localhost")
    assert await editor.works((await editor.refresh(issued)).json())


async def test_a_client_taken_off_the_list_stops_at_once(world, ben, editor, http_as, trunkline):
    by_hand = OAuthClient(editor.http)
    by_hand.id = (await world.db.write(client_governance.register, "IDE", [CALLBACK])).id
    await editor.register()
    issued, kept = [await each.sign_in(await http_as(ben)) for each in (editor, by_hand)]
    pasted = {"access_token": await world.token(ben)}
    for allowed, works in ((["claude.ai", "localhost"], True), (["claude.ai"], False)):
        await trunkline("apply", "-", stdin=yaml.dump({"settings": {"allowed_clients": allowed}}))
        assert await editor.works(issued) is works
    assert await by_hand.works(kept) and await editor.works(pasted)


async def test_a_client_registered_by_hand(world, ben, editor, http_as, admin, clock):
    await world.settings(allowed_clients="registered")
    wanted = {"name": "Copilot", "redirect_uris": [CALLBACK], "confidential": True}
    bad = await admin.post("/admin/mcp-clients", json=wanted | {"redirect_uris": ["http://a.b/"]})
    assert bad.json()["error"]["field"] == "redirect_uris"
    made = (await admin.post("/admin/mcp-clients", json=wanted)).json()
    editor.id = made["client_id"]
    assert (await editor.sign_in(await http_as(ben)))["error"] == "invalid_client"
    editor.secret = made["client_secret"]
    assert await editor.works(await editor.sign_in(await http_as(ben)))
    clock.advance(400 * 86_400)
    issued = await editor.sign_in(await http_as(ben))
    assert await editor.works(issued)
    assert (await admin.delete(f"/admin/mcp-clients/{editor.id}")).is_success
    assert not await editor.works(issued)


async def test_clients_in_a_setup_file_and_by_command(trunkline, ben, editor, http_as):
    setup = {"mcp_clients": [{"id": "ide", "name": "IDE", "redirect_uris": [CALLBACK]}]}
    await trunkline("apply", "-", stdin=yaml.dump(setup))
    assert yaml.safe_load((await trunkline("export")).out)["mcp_clients"] == setup["mcp_clients"]
    await trunkline("clients", "register", "Other", "--redirect-uri", CALLBACK)
    assert [c["name"] for c in (await trunkline("clients", "--json")).json] == ["IDE", "Other"]
    editor.id = "ide"
    issued = await editor.sign_in(await http_as(ben))
    [held] = (await trunkline("clients", "--of", ben.email, "--json")).json
    await trunkline("clients", "revoke", ben.email, held["id"])
    assert not await editor.works(issued)


async def test_an_admin_sees_and_revokes_all_that_acts_for_a_person(
    world, ben, editor, http_as, admin, api, personal_key
):
    await editor.register()
    issued, key = await editor.sign_in(await http_as(ben)), await personal_key(ben)
    token = {"access_token": await world.token(ben, "Laptop")}
    browser, here = await http_as(await world.person("ana")), f"/admin/people/{ben.id}"
    shown = text_of(await browser.get(f"{here}/clients"))
    assert all(name in shown for name in ("Editor", "Laptop", "Script"))
    listed = (await admin.get(f"{here}/clients")).json()["items"]
    ids = {client["client_name"]: client["client_id"] for client in listed}
    await browser.post(f"{here}/clients/revoke", data={"client": ids["Editor"]})
    assert not await editor.works(issued) and await editor.works(token)
    assert (await editor.refresh(issued)).json()["error"] == "invalid_grant"
    await admin.delete(f"{here}/clients/{ids['Laptop']}")
    assert not await editor.works(token)
    assert (await admin.delete(f"{here}/clients/{ids['Laptop']}")).status_code == 404
    [held] = (await admin.get(f"{here}/keys")).json()["items"]
    await admin.delete(f"{here}/keys/{held['id']}")
    assert (await api(key).get("/me")).status_code == 401
