"""Each way to sign in, in Chromium."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.node import NODE_DIR, node_server
from trunkline.identity import invitations
from trunkline.identity.passwords import WRONG

PASSWORD = "four unrelated words"


async def sign_in(page, email, password):
    await page.get_by_label("Email").fill(email)
    await page.get_by_label("Password").fill(password)
    await page.get_by_label("Password").press("Enter")


async def test_the_first_admin_sets_up_signs_out_and_signs_in_again(open_page, core, base_url):
    link = await core.db.write(invitations.first_admin_link, base_url)
    page = await open_page(None, link)
    await assert_accessible(page)
    await screenshot(page, "first-admin", all_looks=True)
    await sign_in(page, "Ana@example.com", PASSWORD)
    await expect(page).to_have_url("/admin/overview")

    stolen = await page.context.cookies()
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_role("status")).to_contain_text("signed out")
    await page.goto(link)
    await expect(page.get_by_role("main")).to_contain_text("This link has been used")

    await page.context.add_cookies(stolen)
    await page.goto("/admin/people?q=ana")
    await sign_in(page, "ana@example.com", "not the password")
    await expect(page.get_by_role("alert")).to_have_text(WRONG)
    await expect(page.get_by_label("Email")).to_have_value("ana@example.com")
    await expect(page.get_by_label("Password")).to_be_empty()
    await assert_accessible(page)
    await screenshot(page, "signin", all_looks=True)
    await sign_in(page, "ana@example.com", PASSWORD)
    await expect(page).to_have_url("/admin/people?q=ana")


async def test_a_reset_link_and_then_the_account_page_change_a_password(open_page, world):
    ben = await world.person()
    old = await open_page(ben, "/settings/account")
    admin = await open_page(await world.person("ana", admin=True), f"/admin/people/{ben.id}")
    await admin.get_by_role("button", name="Make a link").click()
    page = await open_page(None, await admin.locator(".copy pre").text_content())
    await page.get_by_label("Password").fill(PASSWORD)
    await page.get_by_role("button", name="Save password").click()
    await expect(page).to_have_url("/settings/connections")
    await old.reload()
    await sign_in(old, ben.email, PASSWORD)
    await expect(old.get_by_role("main")).to_contain_text("on 1 other browser")

    await old.get_by_label("Current password").fill(PASSWORD)
    await old.get_by_label("New password").fill("some other words")
    await old.get_by_role("button", name="Change password").click()
    await expect(old.get_by_role("status")).to_contain_text("Password changed")
    await page.goto("/settings/account")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


@pytest.fixture
def issuer(base_url, nodejs):
    env = {"REDIRECT_URI": f"{base_url}/signin/provider/callback"}
    with node_server(NODE_DIR / "signin-provider.mjs", env=env) as origin:
        yield origin


async def go_through_the_provider(page, email, link="Continue with Acme"):
    await page.get_by_role("link", name=link).click()
    await page.locator("[name=login]").fill(email)
    await page.locator("[name=password]").fill("any")
    await page.get_by_role("button", name="Sign-in").click()
    async with page.expect_request(lambda request: "/callback?" in request.url) as callback:
        await page.get_by_role("button", name="Continue").click()
    return (await callback.value).url


async def test_an_admin_sets_up_a_provider_and_people_sign_in_with_it(open_page, world, issuer):
    admin = await open_page(await world.person("ana", admin=True), "/admin/system/signin")
    await admin.get_by_label("Issuer").fill(f"{issuer}/.well-known/openid-configuration")
    await admin.get_by_label("Client ID").fill("trunkline")
    await admin.get_by_label("Client secret").fill("a secret: with+odd/signs")
    await admin.get_by_label("Name on the button").fill("Acme")
    await admin.get_by_label("Allowed domains").fill("@Example.com; example.org")
    await admin.get_by_role("button", name="Save provider").click()
    await expect(admin.get_by_label("Allowed domains")).to_have_value("example.com, example.org")
    assert "odd/signs" not in await admin.content()
    await assert_accessible(admin)
    await screenshot(admin, "system-signin", all_looks=True)

    cleo = await open_page(None, "/settings/account")
    await screenshot(cleo, "signin-provider")
    callback = await go_through_the_provider(cleo, "Cleo@example.com")
    await expect(cleo).to_have_url("/settings/account")
    await expect(cleo.locator("dd")).to_have_text(["cleo@example.com", "Member", "Support"])
    await expect(cleo.get_by_label("Name")).to_have_value("Cleo Park")

    eve = await open_page(None, callback)
    await expect(eve.get_by_role("main")).to_contain_text("started in another browser")
    await eve.goto("/settings/account")
    await go_through_the_provider(eve, "eve@example.net")
    await expect(eve.get_by_role("main")).to_contain_text("not at an allowed domain")
    await assert_accessible(eve)
    await screenshot(eve, "signin-refused", all_looks=True)
    await go_through_the_provider(eve, "eve@example.org", "Use another account")
    await expect(eve.locator("dd").first).to_have_text("eve@example.org")
