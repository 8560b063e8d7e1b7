"""Account recovery in Chromium, with `oidc-provider` as the sign-in provider."""

from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.web.test_signin_pages import PASSWORD, go_through_the_provider, issuer
from trunkline.identity import audit, invitations, oidc, provider

__all__ = ["issuer"]


async def test_a_reset_is_explained_and_the_password_then_confirms_a_provider(
    open_page, core, world, base_url, issuer, session_cookie
):
    ben = await world.person()
    await session_cookie(ben)
    audit.actor.set("ana@example.com")
    page = await open_page(None, (await core.db.write(invitations.new_link, base_url, ben)).link)
    await expect(page.get_by_role("main")).to_contain_text("made by ana@example.com")
    await assert_accessible(page)
    await screenshot(page, "recovery-link")
    await page.get_by_label("Password").fill(PASSWORD)
    await page.get_by_role("button", name="Save password").click()
    await expect(page.get_by_role("alert")).to_contain_text("made by ana@example.com")
    await screenshot(page, "recovery-notice")

    client = {"client_id": "trunkline", "client_secret": "a secret: with+odd/signs"}
    endpoints = await oidc.discover(core.egress, issuer)
    await core.db.write(
        provider.save, endpoints, name="Acme", domains=[], groups_claim="", **client
    )
    page = await open_page(None, "/settings/account")
    await go_through_the_provider(page, ben.email)
    await page.get_by_label("Your Trunkline password").fill("a wrong guess")
    await page.get_by_role("button", name="Confirm").click()
    await expect(page.get_by_role("main")).to_contain_text("do not match")
    await assert_accessible(page)
    await screenshot(page, "recovery-confirm")
    await page.get_by_label("Your Trunkline password").fill(PASSWORD)
    await page.get_by_role("button", name="Confirm").click()
    await expect(page).to_have_url("/settings/account")
    await expect(page.get_by_text("Someone signed in as you")).to_have_count(1)
    await assert_accessible(page)
    await screenshot(page, "recovery-account")
