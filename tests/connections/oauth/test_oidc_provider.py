"""In Chromium, against someone else's authorization server."""

import aiohttp
import pytest
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from playwright.async_api import expect

from examples.demo.mail import MailService
from examples.demo.service import READS
from examples.demo.serving import serving
from tests.support.node import NODE_DIR, node_server
from trunkline.connections import connections
from trunkline.connections.oauth import Grant


@pytest.fixture(scope="module")
def issuer(nodejs):
    with node_server(NODE_DIR / "mail-provider.mjs") as origin:
        yield origin


async def introspect(issuer, token):
    form = {"token": token, "client_id": "mail", "client_secret": "mail"}
    async with aiohttp.request("POST", f"{issuer}/token/introspection", data=form) as response:
        return await response.json()


@pytest.fixture
async def mail(issuer):
    class GuardedMail(MailService):
        def app(self):
            auth = AuthSettings(
                issuer_url=issuer,
                resource_server_url=self.url,
                required_scopes=["mail"],
                validate_token_resource=True,
            )
            server = MCPServer("mail", token_verifier=self, auth=auth, log_level=None)
            server.add_tool(self.search_mail, annotations=READS)
            return server.streamable_http_app()

        async def verify_token(self, token):
            about = await introspect(issuer, token)
            if not about["active"]:
                return None
            holder = {"client_id": about["client_id"], "subject": about["sub"]}
            return AccessToken(token=token, scopes=["mail"], resource=about["aud"], **holder)

    async with serving(GuardedMail) as service:
        yield service


async def test_two_people_read_their_own_mail_until_one_disconnects(
    world, core, clock, issuer, mail, open_page
):
    async def recipients(person):
        answer = await world.call(person, "mail__search_mail")
        return {message["to"] for message in answer.result["structuredContent"]["messages"]}

    async def grant_of(person):
        [connection] = (await core.db.read(connections.of_person, person.id))["mail"]
        return connection, connection.open(core.vault, Grant)

    await world.allow(issuer)
    await world.connector("mail", mail.url, name="Mail", auth={"kind": "oauth"})
    ana, ben = await world.person("ana", admin=True), await world.person("ben")
    for person in (ana, ben):
        page = await open_page(person, (await world.call(person, "mail__search_mail")).url)
        await page.get_by_role("button", name="Connect").click()
        await page.locator("[name=login]").fill(person.email)
        await page.locator("[name=password]").fill("any")
        await page.get_by_role("button", name="Sign-in").click()
        await page.get_by_role("button", name="Continue").click()
        await expect(page.get_by_role("heading", name="Mail is connected")).to_be_visible()

    refresh_tokens = set()
    for _ in range(3):
        assert [await recipients(person) for person in (ana, ben)] == [{ana.email}, {ben.email}]
        connection, grant = await grant_of(ben)
        refresh_tokens.add(grant.refresh_token)
        clock.advance(3600)
    assert len(refresh_tokens) == 3

    tokens = (grant.token, grant.refresh_token)
    assert [(await introspect(issuer, token))["active"] for token in tokens] == [True, True]
    await core.db.write(connections.disconnect, ben.id, connection.id)
    await core.worker.drain()
    assert [(await introspect(issuer, token))["active"] for token in tokens] == [False, False]
    assert (await world.call(ben, "mail__search_mail")).reason == "not_connected"
    assert await recipients(ana) == {ana.email}
