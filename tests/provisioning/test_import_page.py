import json

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.mcp_servers import serve_http
from trunkline.connectors import connectors
from trunkline.provisioning import importing

HERE = "/admin/connectors/import"


@pytest.fixture
def database_kind():
    return "sqlite"


def file(name, text):
    return {"name": name, "mimeType": "text/plain", "buffer": text.encode()}


async def test_an_admin_previews_fills_in_imports_and_undoes(open_page, world, keyed, sample):
    await world.allow(keyed.url)
    page = await open_page(await world.person("ana", admin=True), HERE)
    await screenshot(page, "import-choose")
    await page.get_by_label("Configuration file").set_input_files(
        file("mcp.json", sample("vscode.json"))
    )
    await page.get_by_label("Who had which").set_input_files(file("a.csv", sample("access.csv")))
    await page.get_by_role("button", name="Preview").click()
    await expect(page.get_by_text("given for key")).to_be_visible()
    await page.get_by_label("key", exact=True).fill("desk-key-0123")
    await page.get_by_role("button", name="Check again").click()
    await expect(page.get_by_role("row", name="cleo@example.com")).to_contain_text("wait, whoami")
    assert "desk-key" not in await page.content()
    assert await world.db.read(connectors.by_id) == {}
    await assert_accessible(page)
    await screenshot(page, "import-preview", all_looks=True)

    await page.get_by_role("button", name="Import 2 connectors").click()
    await expect(page.get_by_role("link", name="Review access")).to_be_visible()
    assert (await world.db.read(connectors.get, "desk")).enabled
    await screenshot(page, "import-result")
    await page.get_by_role("button", name="Undo", exact=True).click()
    await page.get_by_role("button", name="Undo the import").click()
    await expect(page.get_by_text("is undone")).to_be_visible()
    assert await world.db.read(connectors.by_id) == {}


async def test_a_bad_csv_is_shown_line_by_line(http_as, world, sample):
    client = await http_as(await world.person("ana", admin=True))
    sheet = {"sheet": ("a.csv", b"ops,<b>x</b>,echo")}
    answer = await client.post(HERE, data={"text": sample("vscode.json")}, files=sheet)
    assert answer.status_code == 422
    assert "a.csv:1: The file has no server called &lt;b&gt;" in answer.text


async def test_a_preview_is_its_uploaders_alone_and_lapses(http_as, world, clock):
    ana = await http_as(await world.person("ana", admin=True))
    bea = await http_as(await world.person("bea", admin=True))
    posted = await ana.post(HERE, data={"text": '{"servers": {"f": {"command": "f"}}}'})
    address = posted.headers["location"]
    assert (await ana.get(address)).status_code == 200
    assert (await bea.post(address, data={"step": "import"})).status_code == 404
    clock.advance(importing.UPLOAD_LIFETIME)
    assert (await ana.get(address)).status_code == 404


async def test_looking_at_a_preview_again_contacts_no_server(http_as, world, start_peer):
    requests = []

    async def refuse(request):
        requests.append(request.method)
        return web.Response(status=500)

    url = await start_peer(serve_http(refuse)) + "/mcp"
    await world.allow(url)
    ana = await http_as(await world.person("ana", admin=True))
    posted = await ana.post(HERE, data={"text": json.dumps({"servers": {"f": {"url": url}}})})
    tried = len(requests)
    assert "Copied off" in (await ana.get(posted.headers["location"])).text
    assert len(requests) == tried > 0
