"""The catalog's logos, which come from a package and never from a third party's server."""

from xml.etree import ElementTree

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import screenshot
from trunkline.connectors import Draft, catalog


@pytest.fixture
def database_kind():
    return "sqlite"


def test_every_logo_that_an_entry_names_is_in_the_package():
    for entry in catalog.entries():
        if entry.logo:
            assert ElementTree.fromstring(catalog.logo(entry.logo)).get("fill"), entry.id
    assert catalog.logo("no-such-brand") is catalog.logo_url(None) is None


def test_a_logo_has_its_brands_colour_unless_that_is_lost_on_white():
    assert 'fill="#EA4335"' in catalog.logo("gmail")
    assert 'fill="#000000"' in catalog.logo("intercom")


async def test_the_catalog_opens_on_the_most_used_with_logos_of_its_own(open_page, ana, base_url):
    page, asked = await open_page(ana), []
    page.on("request", lambda request: asked.append(request.url))
    await page.goto("/admin/connectors/new")
    cards = page.locator("#entries a.card")
    await expect(cards.first).to_contain_text("Gmail")
    await expect(cards.first.locator("img")).not_to_have_js_property("naturalWidth", 0)
    await expect(page.locator("a[href$='/catalog/slack'] [data-letter=S]")).to_be_visible()
    assert all(url.startswith((base_url, "data:")) for url in asked)
    await screenshot(page, "catalog-logos", all_looks=True)


async def test_a_connector_from_the_catalog_keeps_its_logo(world, admin, desk, catalog_entry):
    catalog_entry("cloudflare-docs", url=desk.url)
    connector = await world.core.setup.add(Draft(catalog="cloudflare-docs"))
    assert (await admin.get(connector.icon_path)).text == catalog.logo("cloudflare")
