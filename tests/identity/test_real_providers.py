"""Signing in, and leaving, at `oidc-provider` and at LemonLDAP::NG."""

import re

import httpx2
import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support import lemonldap as llng
from tests.web.test_signin_pages import go_through_the_provider, issuer
from trunkline.clock import DAY
from trunkline.identity import accounts, confirmations, leavers, oidc, provider, provider_tokens

__all__ = ["issuer"]

SECRET = "a secret: with+odd/signs"


@pytest.fixture
def database_kind():
    return "sqlite"


async def use(core, issuer, **given):
    settings = {"name": "Acme", "domains": ["example.com"], "groups_claim": "groups", **given}
    await core.db.write(provider.save, await oidc.discover(core.egress, issuer), **settings)


async def test_removal_at_oidc_provider_pauses_within_a_day(open_page, core, world, issuer, clock):
    await use(core, issuer, client_id="trunkline", client_secret=SECRET)
    page = await open_page(None, "/settings/account")
    await go_through_the_provider(page, "cleo@example.com")
    await expect(page.get_by_text("not with a password")).to_be_visible()
    cleo = await core.db.read(accounts.by_email, "cleo@example.com")
    token = await world.token(cleo)
    for _ in range(2):  # the second uses the rotated token
        clock.advance(DAY)
        await leavers.check(core.db, core.egress)
        assert await core.pipeline.authenticate(token)

    await core.db.write(confirmations.warn, cleo.id, clock.now() + 3 * DAY)
    await page.reload()
    await assert_accessible(page)
    await screenshot(page, "pause-warning")

    async with httpx2.AsyncClient(trust_env=False) as http:
        await http.delete(f"{issuer}/accounts/cleo@example.com")
    clock.advance(DAY)
    await leavers.check(core.db, core.egress)
    assert await core.pipeline.authenticate(token) is None
    await page.reload()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
    page = await open_page(await world.person("ana", admin=True), f"/admin/people/{cleo.id}")
    await expect(page.get_by_text("Paused", exact=True)).to_be_visible()
    await screenshot(page, "person-paused")


async def test_a_listed_scope_that_the_client_may_not_have_is_left_out(open_page, core, issuer):
    """As at Keycloak, which answers `invalid_scope`."""
    await use(core, issuer, client_id="no-groups", client_secret=SECRET)
    page = await open_page(None, "/settings/account")
    await go_through_the_provider(page, "cleo@example.com")
    await expect(page.locator("dd")).to_have_text(["cleo@example.com", "Member"])
    cleo = await core.db.read(accounts.by_email, "cleo@example.com")
    assert (await provider_tokens.fresh(core.db, core.egress, cleo.id)).refresh_token


async def test_lemonldap_gets_people_in_once_it_is_trusted_for_14_days_at_a_time(
    lemonldap, core, world, base_url, tmp_path_factory, clock
):
    folder = tmp_path_factory.mktemp("lemonldap")

    async def sign_in():
        async with httpx2.AsyncClient(trust_env=False, follow_redirects=True, timeout=90) as http:
            html = {"Accept": "text/html"}
            leaving = await http.get(f"{base_url}/signin/provider", follow_redirects=False)
            form = await http.get(leaving.headers["location"], headers=html)
            fields = dict(re.findall(r'name="(token|url)"[^>]*value="([^"]*)"', form.text))
            fields |= {"user": "dwho", "password": "dwho"}
            return await http.post(form.url, data=fields, headers=html)

    with llng.portal(folder, base_url + provider.CALLBACK_PATH) as issuer:
        await use(core, issuer, domains=["badwolf.org"], **llng.CLIENT)
        assert "whether dwho@badwolf.org is verified" in text_of(await sign_in())
        await use(core, issuer, domains=["badwolf.org"], trust_email=True, **llng.CLIENT)
        assert (await sign_in()).url.path == "/settings/connections"
        token = await world.token(await core.db.read(accounts.by_email, "dwho@badwolf.org"))
        for days, works in ((12, True), (3, False)):  # it does not list `offline_access`
            clock.advance(days * DAY)
            await leavers.check(core.db, core.egress)
            assert (await core.pipeline.authenticate(token) is not None) == works
