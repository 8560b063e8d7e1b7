"""The official clients, with nothing but the URL, from sign-in to an approved change."""

import asyncio
import json
import re
from subprocess import PIPE

import httpx2
import pytest
from aiohttp import web
from mcp import Client, types
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.mcp_servers import serve_http
from tests.support.node import NODE_DIR, node_command
from tests.support.oauth_client import OAuthClient
from trunkline.gateway import oauth_grants

DRAFT = {"to": "cleo@example.com", "subject": "Lunch", "body": "Thursday?"}
on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


class Ben:
    """Does in his browser what each link asks of him."""

    def __init__(self, page, mail):
        self.page, self.mail = page, mail

    def drafts(self):
        held = self.mail.mailboxes["ben@example.com"].values()
        return [mail for mail in held if (mail.subject, mail.body) == ("Lunch", "Thursday?")]

    async def allow(self, link):
        await self.page.goto(link)
        await self.page.get_by_role("button", name="Allow").click()
        await self.page.wait_for_url(re.compile("[?&]code="))
        return self.page.url

    async def connect(self, link):
        await self.page.goto(link)
        await self.page.get_by_role("button", name="Connect").click()
        await self.page.get_by_role("button", name="ben@example.com").click()
        await expect(self.page.get_by_text("Mail is connected")).to_be_visible()

    async def approve(self, link):
        await self.page.goto(link)
        await expect(self.page.locator(".arguments")).to_contain_text("Thursday?")
        assert self.drafts() == []
        await self.page.get_by_role("button", name="Approve").click()
        await expect(self.page.get_by_role("button", name="Approve")).to_have_count(0)


@pytest.fixture
async def ben(world, mail_service, open_page):
    oauth = {"kind": "oauth"}
    await world.connector("mail", mail_service.url, name="Mail", auth=oauth, on=["create_draft"])
    return Ben(await open_page(await world.person("ben")), mail_service)


async def test_the_python_client(ben, base_url, clock):
    visits = []

    async def open_url(link):
        visits.append(asyncio.create_task(ben.allow(link)))

    async def elicited(_context, question):
        await asyncio.gather(*visits)
        await (ben.connect if "/connect/" in question.url else ben.approve)(question.url)
        return types.ElicitResult(action="accept")

    auth = BrowserAuth("Python client", open_url=open_url)
    async with httpx2.AsyncClient(auth=auth, trust_env=False, timeout=120) as http:
        transport = streamable_http_client(base_url + "/mcp", http_client=http)
        async with Client(transport, elicitation_callback=elicited) as client:
            assert not (await client.call_tool("connect_service", {"connector": "mail"})).is_error
            assert (await client.call_tool("mail__search_mail", {})).structured_content["messages"]
            assert not (await client.call_tool("mail__create_draft", DRAFT)).is_error
            clock.advance(oauth_grants.ACCESS_SECONDS)
            assert "mail__search_mail" in [tool.name for tool in (await client.list_tools()).tools]
    assert (len(ben.drafts()), len(visits)) == (1, 1)


@on_sqlite
@pytest.mark.usefixtures("nodejs")
async def test_the_typescript_client(ben, base_url, start_peer):
    async def callback(_request):
        return web.Response(text="Signed in")

    back = await start_peer(serve_http(callback)) + "/callback"
    command = node_command(NODE_DIR / "signing-in-client.mjs", base_url + "/mcp", back)
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, env={})

    async def tell(message):
        process.stdin.write(json.dumps(message).encode() + b"\n")
        return json.loads(await process.stdout.readline())

    def call(name, arguments):
        return tell({"name": name, "arguments": arguments})

    def link_in(result):
        return re.search(r"http://\S*\w", result["content"][0]["text"])[0]

    try:
        consent_page = json.loads(await process.stdout.readline())
        assert await tell(await ben.allow(consent_page)) == "connected"
        await ben.connect(link_in(await call("connect_service", {"connector": "mail"})))
        assert (await call("mail__search_mail", {}))["structuredContent"]["messages"]
        asked = await call("mail__create_draft", DRAFT)
        waiting = call("resume_call", {"id": asked["_meta"]["trunkline/approval"]})
        finished, _ = await asyncio.gather(waiting, ben.approve(link_in(asked)))
        assert finished["structuredContent"]["subject"] == "Lunch"
        assert len(ben.drafts()) == 1
    finally:
        process.kill()
        await process.wait()


@on_sqlite
async def test_the_consent_page_names_who_asks_and_where_access_goes(world, http_as, open_page):
    app, scheme = OAuthClient(await http_as(None)), "cursor://claude.ai/callback"
    await app.register(client_name="Cursor", redirect_uris=[scheme])
    page = await open_page(await world.person("ben"), app.consent_page(redirect_uri=scheme))
    await expect(page.get_by_role("heading")).to_contain_text("Allow Cursor to")
    await expect(page.get_by_role("main")).to_contain_text("cursor://, on this device")
    await expect(page.get_by_role("main")).not_to_contain_text("claude.ai")
    await assert_accessible(page)
    await screenshot(page, "consent", all_looks=True)


@on_sqlite
async def test_a_faulty_request_is_explained_before_the_person_is_sent_back(
    world, http_as, open_page
):
    app, site = OAuthClient(await http_as(None)), "https://editor.example/back"
    await app.register(redirect_uris=[site])
    asking = app.consent_page(redirect_uri=site, code_challenge_method="plain")
    page = await open_page(await world.person("ben"), asking)
    await expect(page.get_by_text("must use PKCE")).to_be_visible()
    way_back = page.get_by_role("link", name="Return to editor.example")
    await expect(way_back).to_have_attribute("href", re.compile(f"^{site}.error=invalid_request&"))
    await assert_accessible(page)
    await screenshot(page, "consent-refused")
