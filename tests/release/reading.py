"""Reads a restored sample as its people, clients and apps would, and checks what they get."""

import html
import json

import httpx2

from tests.support.oauth_client import OAuthClient
from tests.support.rest import ok
from tests.support.world import World
from trunkline.assistant import conversations
from trunkline.automations import webhooks
from trunkline.calls import Call, inbox
from trunkline.identity import accounts, chat_links, passwords

ADMIN_PAGES = {
    "activity": "ben@example.com",
    "apps/notes": "First key",
    "changes": "dan@example.com",
    "channels": "acme_bot",
    "connectors": "Review access",
    "connectors/desk/connections": "Head office",
    "connectors/desk/events": "The printer is on fire",
    "connectors/desk/tools": "Writes a note",
    "connectors/import": "mcp.json",
    "connectors/imported/access": "ben@example.com",
    "connectors/mail/settings": "Register again",
    "model": "OpenAI-compatible",
    "people": "cleo@example.com",
    "people/groups": "Support",
    "system/signin": "Company sign-in",
    "webhooks": "Help desk",
}


class Reader:
    def __init__(self, node, facts):
        self.node, self.db, self.facts = node, node.core.db, facts

    async def read_everything(self):
        self.url = (await self.node.core.settings()).public_url
        self.ben = await self.db.read(accounts.by_email, "ben@example.com")
        self.api = self.http("/api/v1/me", self.facts["api_key"])
        self.browser = self.http(cookies={"trunkline_session": self.facts["session"]})
        await self.admin_pages()
        await self.links_and_keys()
        await self.cards()
        await self.chats()
        await self.automations()
        await self.clients()

    def http(self, prefix="", bearer=None, **options):
        headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
        transport = httpx2.ASGITransport(self.node)
        return httpx2.AsyncClient(
            transport=transport, base_url=self.url + prefix, headers=headers, **options
        )

    async def listed(self, path):
        return (await ok(self.api.get(path)))["items"]

    async def shows(self, path, words, browser=None):
        page = await (browser or self.browser).get(path)
        assert (path, page.status_code) == (path, 200)
        assert words in html.unescape(page.text), path

    async def admin_pages(self):
        password = self.facts["password"]
        session = await passwords.sign_in(self.db, "ana@example.com", password, "127.0.0.1")
        admin = self.http(cookies={"trunkline_session": session})
        for path, words in ADMIN_PAGES.items():
            await self.shows(f"/admin/{path}", words, admin)
        assert (await admin.get("/connectors/mail/icon")).text.startswith("<svg")

    async def links_and_keys(self):
        facts, stranger = self.facts, self.http()
        await self.shows(f"/invitation/{facts['invitation']}", "cleo@example.com", stranger)
        await self.shows(f"/app-connect/{facts['connect_link']}", "Notes", stranger)
        host = self.http("/api/v1/app", facts["app_key"])
        assert (await ok(host.get("/people/u1")))["name"] == "Una"
        assert (await ok(host.get("/connectors/mail/access")))["people"] == ["u1"]
        linked = await self.db.read(chat_links.of_account, "whatsapp", "US.1349120865")
        assert linked.person_id == self.ben.id
        await self.shows("/settings/channels", "Ben <b>")
        await self.shows("/settings/connections/desk", "Head office")

    async def cards(self):
        ids = self.facts["approvals"]
        for state, approval_id in ids.items():
            assert (await self.db.read(inbox.details, approval_id, self.ben.id)).state == state
        await self.shows(f"/approvals/{ids['pending']}", "Déjà vu ✓")
        await self.shows(f"/approvals/{self.facts['question']}", "Decline")

    async def chats(self):
        chats = self.facts["chats"]
        said = await self.listed(f"/conversations/{chats['answered']}/messages")
        assert (said[0]["text"], said[-1]["text"]) == ("Who am I?", "You are Ben.")
        await self.shows(f"/chat/{chats['waiting']}", "waits for you")
        await self.shows(f"/chat/{chats['failed']}", "Anyone there?")
        running = await self.db.read(conversations.get, chats["running"], self.ben.id)
        assert (running.title, running.draft) == ("Tell me more", "So far")

    async def automations(self):
        task = next(task for task in await self.listed("/tasks") if task["name"] == "Briefing")
        assert (task["prompt"], task["schedule"]["time_zone"]) == ("Sum up", "Europe/Lisbon")
        *_, failed, done = await self.listed(f"/tasks/{task['id']}/runs")
        assert (failed["state"], done["result"]["text"]) == ("failed", "All quiet.")
        await self.shows(f"/tasks/{task['id']}/runs/{done['number']}", "All quiet.")
        (webhook,) = await self.db.read(webhooks.listed)
        assert webhook.target.secret == self.facts["webhook_secret"]
        assert (await self.http().post(self.facts["event_path"], json={})).status_code == 200

    async def clients(self):
        """An equal call finds its approval by a keyed fingerprint, which must outlast the key."""
        listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        tools = json.dumps(await ok(self.http("", self.facts["token"]).post("/mcp", json=listing)))
        for name in ("desk__write", "mail__search_mail", "library__find", "imported__echo"):
            assert name in tools
        assert "desk__wait" not in tools
        assert "imported__whoami" not in tools
        caller = World(self.node.core).caller(self.ben)
        again = await self.node.core.pipeline.call(
            caller, Call("desk__write", {"text": "Déjà vu ✓"})
        )
        assert again.id == self.facts["approvals"]["pending"]
        issued = self.facts["oauth"]
        client = OAuthClient(self.http(), issued["client_id"])
        assert await client.works(issued)
        assert await client.works(await ok(client.refresh(issued)))
