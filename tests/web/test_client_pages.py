import json
import shlex

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support.oauth_client import OAuthClient
from trunkline.calls import inbox, taint
from trunkline.identity import teams, tokens

HERE = "/settings/clients"
on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
async def app(http_as):
    client = OAuthClient(await http_as(None))
    await client.register()
    return client


@on_sqlite
async def test_a_token_is_made_shown_once_marked_and_revoked(core, ben, open_page, base_url):
    workspace = await core.db.write(teams.ensure, "workspace", "Sales")
    await core.db.write(teams.join, workspace, ben.id)
    page = await open_page(ben, HERE)
    await page.get_by_role("button", name="New token").click()
    await page.get_by_label("Name").fill("Laptop")
    await page.get_by_label("Read only").check()
    await page.get_by_label("List every tool").check()
    await page.get_by_label("Workspace").select_option("Sales")
    await assert_accessible(page)
    await screenshot(page, "clients-new-token", all_looks=True)
    await page.get_by_role("button", name="Create token").click()

    token = await page.locator("[data-token]").inner_text()
    caller = (await core.pipeline.authenticate(token)).caller
    assert (caller.read_only, caller.list_all, caller.workspace_id) == (True, True, workspace)
    pasted = page.locator("[data-show-when]:visible pre")
    assert shlex.split(await pasted.inner_text())[-1] == "Authorization: Bearer " + token
    for name, key in (("Cursor", "mcpServers"), ("VS Code", "servers")):
        await page.get_by_label(name).check()
        server = json.loads(await pasted.inner_text())[key]["trunkline"]
        assert server["url"] == base_url + "/mcp"
        assert server["headers"] == {"Authorization": "Bearer " + token}
    await assert_accessible(page)
    await screenshot(page, "clients-token", all_looks=True)

    await core.db.write(taint.add, ben.id, caller.client_id, "mail", "Mail")
    await page.reload()
    assert token not in await page.content()
    await assert_accessible(page)
    await screenshot(page, "clients", all_looks=True)
    await page.get_by_role("link", name="Laptop").click()
    await expect(page.get_by_text("It has read from Mail")).to_be_visible()
    await assert_accessible(page)
    await screenshot(page, "client", all_looks=True)
    await page.get_by_role("button", name="Clear the mark").click()
    await expect(page.get_by_text("It carries no mark")).to_be_visible()
    await page.get_by_role("button", name="Revoke").click()
    await page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    await expect(page.get_by_text("No tokens")).to_be_visible()
    assert await core.pipeline.authenticate(token) is None


@on_sqlite
async def test_a_notebook_token_reads_until_it_expires(core, ben, http_as, clock):
    client, form = await http_as(ben), {"name": "Jupyter", "surface": "notebook", "days": "7"}
    for wrong in ({"surface": "chat"}, {"days": "-1"}, {"name": " "}, {"workspace": "other"}):
        assert (await client.post(HERE + "/tokens", data=form | wrong)).status_code == 422
    shown = text_of(await client.post(HERE + "/tokens", data=form))
    token = next(word for word in shown.split() if word.startswith("tl_"))
    assert (await core.pipeline.authenticate(token)).caller.surface == "notebook"
    clock.advance(7 * 86_400)
    assert await core.pipeline.authenticate(token) is None
    assert "Expired" in text_of(await (await http_as(ben)).get(HERE))


async def test_an_apps_switches_outlast_a_refresh_and_go_with_revoke(
    core, world, desk, ben, app, http_as
):
    client = await http_as(ben)
    issued = await app.sign_in(client)
    caller = (await core.pipeline.authenticate(issued["access_token"])).caller
    assert "Editor Reads and changes" in text_of(await client.get(HERE))
    await core.db.write(taint.add, ben.id, caller.client_id, "mail", "Mail")
    for switch in ("list-all", "waive"):
        await client.post(f"{HERE}/{caller.client_id}/{switch}", data={"on": "on"})
    assert "through 127.0.0.1:7777" in text_of(await client.get(f"{HERE}/{caller.client_id}"))
    issued = (await app.refresh(issued)).json()
    context = await core.pipeline.authenticate(issued["access_token"])
    assert (context.caller.list_all, context.state.waived) == (True, True)
    asked = await world.call(caller, "desk__write", {"text": "hello"})
    unused = await world.call(caller, "desk__write", {"text": "approved"})
    await core.db.write(inbox.approve, unused.id, ben.id)

    await client.post(f"{HERE}/{caller.client_id}/revoke")
    assert not await app.works(issued)
    assert (await app.refresh(issued)).json()["error"] == "invalid_grant"
    forgotten = await core.db.read(taint.read, ben.id, caller.client_id)
    assert (forgotten.sources, forgotten.waived) == ({}, False)
    for card in (asked, unused):
        assert await core.db.read(inbox.state, card.id, ben.id) == "cancelled"


async def test_nobody_else_sees_or_touches_a_client(core, world, ben, app, http_as):
    await world.token(ben, "Laptop")
    issued = await app.sign_in(await http_as(ben))
    app_id = (await core.pipeline.authenticate(issued["access_token"])).caller.client_id
    [token] = await core.db.read(tokens.personal, ben.id)
    other = await http_as(await world.person("ana", admin=True))
    assert not {"Laptop", "Editor"} & set(text_of(await other.get(HERE)).split())
    for client_id in (token.caller.client_id, app_id, "chat"):
        assert (await other.get(f"{HERE}/{client_id}")).status_code == 404
        for action in ("list-all", "clear", "waive", "revoke"):
            assert (await other.post(f"{HERE}/{client_id}/{action}")).status_code == 404

    await app.sign_in(other)  # the same app, now hers too
    assert (await other.post(f"{HERE}/{app_id}/revoke")).status_code == 303
    assert await app.works(issued)
    assert (await app.refresh(issued)).status_code == 200
