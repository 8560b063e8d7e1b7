"""OpenAPI connectors through pages, REST, commands, the setup file and import."""

import json

import yaml

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support.rest_api import SHOP
from trunkline.connectors import Draft, connectors, review
from trunkline.egress import Reach


async def tool_names(world):
    return {t.rules.name for t in await world.db.read(review.listed, "shop") if t.listed}


async def test_an_admin_adds_picks_and_edits_in_a_browser(world, open_page, shop, ana):
    await world.allow(shop.url)
    page = await open_page(ana, "/admin/connectors/new")
    await page.get_by_role("link", name="REST API").first.click()
    await page.get_by_label("Address of the document").fill(shop.address)
    await screenshot(page, "openapi-choose")
    await page.get_by_role("button", name="Read the document").click()
    assert await page.get_by_label("Base URL").input_value() == shop.url
    assert await page.locator("[name=token_query]").input_value() == "api_key"
    assert "#/nowhere" in await page.inner_text("main")
    await page.get_by_label("Search by name").fill("get orders")
    await page.get_by_role("button", name="Tick those shown").click()
    await page.get_by_label("Search by name").fill("")
    await page.get_by_label("All of people").check()
    await screenshot(page, "openapi-add")
    await assert_accessible(page)
    await page.get_by_label("No sign-in").check()
    await page.get_by_role("button", name="Add connector").click()
    await page.wait_for_url("**/shop/tools")
    assert await tool_names(world) == {"listOrders", "getOrder", "whoami"}

    await page.get_by_role("link", name="Operations").click()
    await page.get_by_role("link", name="Edit listOrders").click()
    await page.get_by_label("region", exact=True).select_option("fix")
    await page.get_by_label("Value of region").fill("eu")
    await screenshot(page, "openapi-edit")
    await assert_accessible(page)
    await page.get_by_role("button", name="Save").click()
    await page.wait_for_url("**/shop/operations")
    await screenshot(page, "openapi-operations")
    await assert_accessible(page)
    await page.get_by_label("All of people").uncheck()
    async with page.expect_navigation():
        await page.get_by_role("button", name="Save", exact=True).click()
    assert await tool_names(world) == {"listOrders", "getOrder"}
    await world.call(ana, "shop__listOrders")
    assert shop.heard[-1].target == "/v1/orders?region=eu"


async def test_an_upload_survives_a_mistake_in_the_second_step(world, open_page, shop, ana):
    await world.allow(shop.url)
    page = await open_page(ana, "/admin/connectors/new/openapi")
    for content in ("<html>", yaml.safe_dump(SHOP)):
        file = {"name": "api.yaml", "mimeType": "text/yaml", "buffer": content.encode()}
        await page.get_by_label("Or a file").set_input_files(file)
        async with page.expect_navigation():
            await page.get_by_role("button", name="Read the document").click()
        assert ("web page" in await page.inner_text("main")) == (content == "<html>")
    await page.get_by_label("No sign-in").check()
    for url in ("shop.example", shop.url):
        await page.get_by_label("Base URL").fill(url)
        async with page.expect_navigation():
            await page.get_by_role("button", name="Add connector").click()
    assert len(await tool_names(world)) == 6


async def test_only_its_owner_reaches_the_operations_of_a_personal_connector(
    core, world, http_as, shop, ana, ben, monkeypatch
):
    await world.allow(shop.url)
    await world.settings(custom_connectors="everyone")
    # A member's connector may reach only public addresses, and the test's server has none.
    monkeypatch.setattr("trunkline.connectors.Connector.reach", Reach.LISTED)
    own = await core.setup.add(Draft(name="Shop", url=shop.url, openapi=shop.address), ben)
    for person, status in ((ben, 200), (ana, 404), (await world.person("cy"), 404)):
        client = await http_as(person)
        for tab in ("operations", "operations/edit?name=listOrders"):
            assert (await client.get(f"/settings/connectors/{own.id}/{tab}")).status_code == status


async def test_rest(world, api, personal_key, shop, ana):
    await world.allow(shop.url)
    client, given = api(await personal_key(ana)), {"openapi": shop.address}
    survey = (await client.post("/admin/connectors/openapi-preview", json=given)).json()
    assert (survey["urls"], survey["auth"]["query"]) == ([shop.url], "api_key")
    draft = given | {"id": "shop", "url": shop.url, "operations": {"names": ["orders/create"]}}
    saved = (await client.post("/admin/connectors", json=draft)).json()["openapi"]
    assert saved == {"shown_address": shop.address, "operations": {"names": ["orders_create"]}}
    await client.patch("/admin/connectors/shop", json={"operations": {"tags": ["people"]}})
    listed = (await client.get("/admin/connectors/shop/operations")).json()["operations"]
    assert [each["name"] for each in listed if each["picked"]] == ["whoami"]


async def test_commands_and_an_export_that_restores(world, trunkline, shop, tmp_path, monkeypatch):
    await world.allow(shop.url)
    (file := tmp_path / "api.yaml").write_text(yaml.safe_dump(SHOP) + "# é ${COST}\n", "utf-8")
    listed = await trunkline("connectors", "operations", file, "--json")
    assert [each["name"] for each in listed.json if each["problem"]] == ["broken"]
    options = ["--id", "shop", "--openapi", file, "--tag", "orders", "--auth", "shared"]
    await trunkline("connectors", "add", shop.url, *options, "--query", "api_key", stdin="a-key")
    assert "listOrders" in (await trunkline("connectors", "operations", "shop")).out
    await trunkline("doctor", "shop")
    edits = {"listOrders": {"name": "orders", "hide": ["debug"], "fixed": {"region": "007"}}}
    before = await world.edit("shop", operations={"tags": ["orders"], "edits": edits})
    linked = await world.connector("linked", shop.url, openapi=shop.address + "?token=secret-1")

    exported = (await trunkline("export")).out
    assert "secret-1" not in exported and "a-key" not in exported
    (setup := tmp_path / "setup.yaml").write_text(exported, "utf-8")
    for each in (before, linked):
        await trunkline("connectors", "delete", each.id, "--yes")
    monkeypatch.setenv("SHOP_API_KEY", "a-key")
    monkeypatch.setenv("LINKED_TOKEN", "secret-1")
    await trunkline("apply", setup)
    for each in (before, linked):
        after = await world.db.read(connectors.get, each.id)
        assert (after.openapi, after.auth) == (each.openapi, each.auth)


async def test_litellm_entries_are_imported(world, trunkline, http_as, shop, tmp_path, ana):
    await world.allow(shop.url)
    key = {"auth_type": "bearer_token", "auth_value": "their-key"}
    servers = {
        "shop": {"url": shop.url, "spec_path": shop.address, **key},
        "local": {"url": shop.url, "spec_path": "/etc/litellm/api.json"},
    }
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump({"mcp_servers": servers}))
    await trunkline("import", file)
    await world.call(ana, "shop__whoami")
    assert (shop.heard[-1].target, shop.heard[-1].headers["Authorization"]) == (
        "/v1/me",
        "Bearer their-key",
    )

    local, admin = await world.db.read(connectors.get, "local"), await http_as(ana)
    assert not local.enabled and "Operations tab" in local.attention
    assert "upload it" in text_of(await admin.get("/admin/connectors/local/operations"))
    upload = {"file": ("api.json", json.dumps(SHOP))}
    await admin.post("/admin/connectors/local/operations/document", files=upload)
    await world.edit("local", enabled=True)
    assert len(await world.db.read(review.tool_names, "local")) == 6
