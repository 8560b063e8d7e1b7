"""Real servers give the same results through Trunkline as they do directly."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager
from urllib.parse import parse_qs, urlencode, urlsplit

import httpx2
import pytest
from aiohttp import web
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from playwright.async_api import expect

from interop.clients import inspector_command
from interop.programs import INSTALLED, SDK1, SDK2, listening, run, running, script
from tests.support import lemonldap
from tests.support.mcp_clients import said, sdk_client, waits_as
from tests.support.mcp_servers import serve_http
from tests.support.ports import free_port
from trunkline.backends import mcp
from trunkline.connectors import review
from trunkline.identity import accounts, oidc, provider, teams
from trunkline.policy import ToolClass


class Comparison:
    """Two clients of the official SDK: one of the server, and one of Trunkline's `/mcp/real`."""

    def __init__(self, trunkline, direct, through):
        self.trunkline, self.direct, self.through = trunkline, direct, through

    async def same_tools(self):
        """Trunkline has every tool, and offers those that are on as the server defines them."""
        theirs, ours = [
            {tool.name: (tool.description, tool.input_schema, tool.output_schema) for tool in tools}
            for tools in [(await c.list_tools()).tools for c in (self.direct, self.through)]
        ]
        known = [each.rules for each in await self.trunkline.db.read(review.listed, "real")]
        assert {rules.name for rules in known} == theirs.keys()
        on = [rules.name for rules in known if rules.enabled]
        assert on and [ours[name] for name in on] == [theirs[name] for name in on]

    async def same_result(self, name, **arguments):
        await self.same_tools()
        first, second = [await c.call_tool(name, arguments) for c in (self.direct, self.through)]
        assert not first.is_error and not second.is_error, (first, second)
        assert second.content[:-1] == first.content  # the last block is the external-data notice
        assert second.structured_content == first.structured_content
        return second


@asynccontextmanager
async def compared(trunkline, home, port, *command, **variables):
    """Starts a server, adds it as the connector `real`, and yields a `Comparison`."""
    url = f"http://localhost:{port}/mcp"
    async with running(home, *command, **variables):
        await listening(port)
        await trunkline.connector("real", url)
        async with (
            sdk_client(url, "dummy", "legacy") as direct,
            sdk_client(trunkline.url + "/real", trunkline.bearer) as through,
        ):
            yield Comparison(trunkline, direct, through)


def bridged(trunkline, home, command):
    port = free_port()
    options = ["--outputTransport", "streamableHttp", "--stateful", "--port", port]
    return compared(trunkline, home, port, "supergateway", "--stdio", command, *options)


async def test_filesystem(trunkline, tmp_path):
    (note := tmp_path / "note.txt").write_text("Grüße\n")
    async with bridged(trunkline, tmp_path, f"mcp-server-filesystem {tmp_path}") as both:
        assert said(await both.same_result("read_text_file", path=str(note))) == "Grüße\n"
        await both.same_result("read_multiple_files", paths=[str(note)])


async def test_git(trunkline, tmp_path):
    await run(tmp_path, "git", "init", "--quiet", "repo")
    async with bridged(trunkline, tmp_path, f"{SDK1}/mcp-server-git") as both:
        await trunkline.tool("real", "git_status", enabled=True)
        await both.same_result("git_status", repo_path=str(tmp_path / "repo"))


async def test_grafana(trunkline, tmp_path):
    port = free_port()
    command = [SDK2 / "mcp-grafana", "-t", "streamable-http", "--address", f"localhost:{port}"]
    nowhere = f"http://127.0.0.1:{free_port()}"
    async with compared(trunkline, tmp_path, port, *command, GRAFANA_URL=nowhere) as both:
        await trunkline.trust(trunkline.member, "real", "generate_deeplink")
        await both.same_result("generate_deeplink", resourceType="dashboard", dashboardUid="abc")


async def a_page(_request):
    return web.Response(text="<h1>Still here</h1>", content_type="text/html")


async def test_playwright_keeps_its_page_while_a_person_pauses(
    trunkline, person, tmp_path, monkeypatch
):
    monkeypatch.setattr(mcp, "_IDLE_STREAM_SECONDS", 1)  # so that a short pause counts as idle
    port = free_port()
    browser = ["--executable-path", shutil.which("chromium"), "--headless", "--no-sandbox"]
    command = ["playwright-mcp", "--port", port, "--isolated", *browser]
    async with compared(trunkline, tmp_path, port, *command) as both, serve_http(a_page) as url:
        await trunkline.tool("real", "browser_navigate", kind=ToolClass.CHANGES, enabled=True)
        await both.direct.call_tool("browser_navigate", {"url": url})
        asked = await both.through.call_tool("browser_navigate", {"url": url})
        await person.approve(said(asked))
        await both.through.call_tool("resume_call", {"id": waits_as(asked)})
        await asyncio.sleep(15)  # it pings every 3 seconds, and waits 5 for the answer
        assert "Still here" in said(await both.same_result("browser_snapshot"))

        shots = [await c.call_tool("browser_take_screenshot") for c in (both.direct, both.through)]
        direct, through = ([b.data for b in s.content if b.type == "image"] for s in shots)
        assert direct and direct == through  # with `scale` left out: it is required, with a default


@pytest.mark.parametrize("path", ["", "/real"])
async def test_an_app(trunkline, tmp_path, path):
    port = free_port()
    server = INSTALLED / "node_modules/@modelcontextprotocol/server-basic-vanillajs/dist/index.js"

    async def page(client):
        [tool] = [t for t in (await client.list_tools()).tools if t.name.endswith("get-time")]
        [part] = (await client.read_resource(tool.meta["ui"]["resourceUri"])).contents
        assert "time" in (await client.call_tool("get-time")).structured_content
        return part.text, part.mime_type, part.meta

    async def as_the_inspector_sees_it(url):
        command = [*inspector_command(url, trunkline.bearer), "tools/list", "--app-info"]
        tools = map(json.loads, (await run(tmp_path, *command)).splitlines())
        [app] = [tool for tool in tools if tool["hasApp"]]
        return app | dict.fromkeys(["toolName", "resourceUri"])  # which may name the connector

    async with (
        compared(trunkline, tmp_path, port, "node", server, PORT=port) as both,
        sdk_client(trunkline.url + path, trunkline.bearer) as through,
    ):
        await trunkline.trust(trunkline.member, "real", "get-time")
        direct = await page(both.direct)
        assert len(direct[0]) > 200_000 and await page(through) == direct
        direct = await as_the_inspector_sees_it(f"http://localhost:{port}/mcp")
        assert await as_the_inspector_sees_it(trunkline.url + path) == direct


async def sign_in_at_lemonldap(page):
    for field in ("user", "password"):
        await page.locator(f"input[name={field}]").fill("dwho")
    await page.keyboard.press("Enter")


async def test_fastmcps_oidc_proxy(trunkline, person, tmp_path):
    origin, page = f"http://127.0.0.1:{(port := free_port())}", person.page

    async def allow():
        await page.context.clear_cookies(name="lemonldap")
        await person.press("Allow Access")
        await sign_in_at_lemonldap(page)

    async def visit(address):
        await page.goto(address)
        await allow()

    with lemonldap.portal(tmp_path, f"{origin}/auth/callback") as issuer:
        command = [SDK2 / "python", script("oidc_proxy_server"), port, issuer]
        async with running(tmp_path, *command, *lemonldap.CLIENT.values()):
            await listening(port)
            await trunkline.connector("real", f"{origin}/mcp", auth={"kind": "oauth"})
            async with (
                asyncio.TaskGroup() as visits,
                httpx2.AsyncClient(
                    auth=BrowserAuth("Direct", open_url=lambda url: visits.create_task(visit(url))),
                    timeout=120,
                ) as http,
                Client(streamable_http_client(f"{origin}/mcp", http_client=http)) as direct,
                sdk_client(trunkline.url + "/real", trunkline.bearer) as through,
            ):
                await direct.list_tools()
                await person.follow(said(await through.call_tool("whoami")), "connect")
                await person.press("Connect")
                await allow()
                await expect(page.get_by_role("heading", name="is connected")).to_be_visible()
                both = Comparison(trunkline, direct, through)
                assert said(await both.same_result("whoami")) == "dwho"


async def test_lemonldap_as_the_sign_in_provider(trunkline, person, tmp_path):
    page, ours = person.page, trunkline.origin + provider.CALLBACK_PATH

    async def claims_at(endpoints, callback):
        """Signs in with the plain code flow, as any other relying party would."""
        flow = {"client_id": lemonldap.CLIENT["client_id"], "redirect_uri": callback}
        query = flow | {"response_type": "code", "scope": "openid email profile"}
        await page.goto(f"{endpoints.authorization_endpoint}?{urlencode(query)}")
        await sign_in_at_lemonldap(page)
        await page.wait_for_url(f"{callback}*")
        [code] = parse_qs(urlsplit(page.url).query)["code"]
        form = flow | lemonldap.CLIENT | {"grant_type": "authorization_code", "code": code}
        async with httpx2.AsyncClient(timeout=60) as http:
            token = (await http.post(endpoints.token_endpoint, data=form)).json()["access_token"]
            bearer = {"Authorization": f"Bearer {token}"}
            return (await http.get(endpoints.userinfo_endpoint, headers=bearer)).json()

    async with serve_http(a_page) as other:
        with lemonldap.portal(tmp_path, f"{ours} {other}/back") as issuer:
            endpoints = await oidc.discover(trunkline.core.egress, issuer)
            direct = await claims_at(endpoints, f"{other}/back")
            given = {"name": "Acme", "domains": ["badwolf.org"], "groups_claim": "groups"}
            await trunkline.db.write(
                provider.save, endpoints, trust_email=True, **given, **lemonldap.CLIENT
            )
            await page.context.clear_cookies()
            await page.goto(f"{trunkline.origin}/signin/provider")
            await sign_in_at_lemonldap(page)
            await page.wait_for_url(f"{trunkline.origin}/settings/connections")

    assert "email_verified" not in direct and len(direct["groups"]) == 2
    member = await trunkline.db.read(accounts.by_email, direct["email"])
    groups = await trunkline.db.read(teams.of_person, member, "group")
    assert (member.name, {each.name for each in groups}) == (direct["name"], {*direct["groups"]})
