"""The Google, Slack and GitHub entries, against loopback servers with those providers' habits."""

from urllib.parse import parse_qsl, urlencode

import pytest
from aiohttp import BasicAuth, web
from msgspec.structs import replace

from tests.support.provider import CLIENT_ID, CLIENT_SECRET, Provider, answering
from tests.support.sign_in import connect
from trunkline.connections import CannotRegister, SignInFailed, connections, roster
from trunkline.connections.oauth import ADDRESSES, clients

BEN, HOUR = "ben@example.com", 3600
ENTERED = {"kind": "oauth", "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}


@pytest.fixture
def database_kind():
    return "sqlite"


class Hosted(Provider):
    register_path = None
    accepted_methods = ("client_secret_post",)
    revokes_per_user = True

    def routes(self):
        return super().routes() | {self.account_path: self.account}

    async def account(self, request):
        return web.json_response({self.account_key: self.grant_of(request).account})


class Google(Hosted):
    mcp_path, resource_metadata_path = "/mcp/v1", "/.well-known/oauth-protected-resource/mcp/v1"
    authorize_path, token_path, revoke_path = "/o/oauth2/v2/auth", "/token", "/revoke"
    account_path, account_key = "/v1/userinfo", "email"
    anonymous_methods = ("server/discover", "initialize", "notifications/initialized", "tools/list")
    rotates = False

    async def publish_resource_metadata(self, request):
        self.resource_metadata["authorization_servers"] = [self.issuer + "/"]
        return await super().publish_resource_metadata(request)

    def offline(self, query):
        return (query.get("access_type"), query.get("prompt")) == ("offline", "consent")

    async def revoke(self, request):
        ended = self.end_grant_of(dict(parse_qsl(await request.text()))["token"])
        return web.json_response({}) if ended else self.refuse(request, "invalid_token")


class Slack(Hosted):
    authorize_path, token_path = "/oauth/v2_user/authorize", "/api/oauth.v2.user.access"
    revoke_path, account_path, account_key = "/api/auth.revoke", "/api/auth.test", "team"
    nested = False

    async def publish_metadata(self, request):
        self.metadata = {"issuer": "https://slack.example", "revocation_endpoint": None}
        return await super().publish_metadata(request)

    def answer(self, request, reply):
        reply |= {"token_type": "user"}
        return web.json_response({"ok": True} | ({"authed_user": reply} if self.nested else reply))

    def refuse(self, request, error, status=400):
        error = {"invalid_grant": "invalid_refresh_token", "invalid_client": "bad_client_secret"}[
            error
        ]
        return web.json_response({"ok": False, "error": error})

    async def revoke(self, request):
        form = dict(parse_qsl(await request.text()))
        ok = form.keys() == {"token"} and self.end_grant_of(form["token"])
        return web.json_response({"ok": True} if ok else {"ok": False, "error": "invalid_auth"})

    def more_tools(self, grant):
        return ["slack_send_message"] if "chat:write" in grant.scopes else []


class GitHub(Hosted):
    mcp_path, issuer_path = "/mcp/", "/login/oauth"
    metadata_path = "/.well-known/oauth-authorization-server/login/oauth"
    resource_metadata_path = "/.well-known/oauth-protected-resource/mcp/"
    authorize_path, token_path = "/login/oauth/authorize", "/login/oauth/access_token"
    revoke_path, account_path, account_key = f"/applications/{CLIENT_ID}/token", "/user", "login"
    heeds_accept = True

    def answer(self, request, reply):
        if "access_token" in reply:
            reply |= {"token_type": "bearer", "scope": "repo,read:org"}
        if self.heeds_accept and request.headers.get("Accept") == "application/json":
            return web.json_response(reply)
        return web.Response(text=urlencode(reply), content_type="application/x-www-form-urlencoded")

    def refuse(self, request, error, status=400):
        error = "bad_refresh_token" if error == "invalid_grant" else "incorrect_client_credentials"
        return self.answer(request, {"error": error})

    async def revoke(self, request):
        login = BasicAuth.decode(request.headers["Authorization"])
        if request.method != "DELETE" or login[:2] != (CLIENT_ID, CLIENT_SECRET):
            return web.Response(status=401)
        token = (await request.json())["access_token"]
        alive = any(token in grant.access for grant in self.grants) and self.end_grant_of(token)
        return web.Response(status=204 if alive else 404)


KINDS = {"gmail": Google, "slack": Slack, "github": GitHub}


@pytest.fixture
def hosted(stage, catalog_entry, world):
    async def make(name, auth=ENTERED, **switches):
        scene = await stage(KINDS[name], **switches)
        scene.id, scene.entry = name, catalog_entry(name, origin=scene.provider.origin)
        await world.connector(name, scene.entry.url, catalog=name, auth=auth)
        return scene

    return make


@pytest.mark.parametrize(
    ("name", "switches"),
    [
        ("gmail", {}),
        ("slack", {}),
        ("slack", {"nested": True}),
        ("github", {}),
        ("github", {"heeds_accept": False}),
    ],
)
async def test_connect_refresh_reconnect_and_disconnect(hosted, core, clock, name, switches):
    scene = await hosted(name, **switches)
    assert (await scene.connect()).account == BEN
    [asked] = scene.provider.asked
    assert tuple(asked["scope"].split()) == scene.entry.oauth.scopes(allow_changes=False)
    assert asked["redirect_uri"].endswith("/connectors/callback")
    for _ in range(2):
        clock.advance(HOUR)
        assert await scene.call() == BEN
    assert len(scene.provider.refreshes) == 2

    connection = await scene.connect()
    await core.worker.drain()
    assert await scene.call() == BEN

    await scene.disconnect(connection)
    assert not scene.provider.live(BEN)
    heard = len(scene.provider.heard)
    clock.advance(HOUR)
    await core.worker.drain()
    assert len(scene.provider.heard) == heard


@pytest.mark.parametrize("name", KINDS)
async def test_the_providers_own_word_for_a_dead_grant_leads_to_its_remedy(hosted, name):
    scene = await hosted(name)
    await scene.connect()
    scene.provider.grants[0].end()
    card = await scene.call()
    assert card.reason == "needs_reconnecting"
    assert any(remedy.text in card.message for remedy in scene.entry.remedies)


@pytest.mark.parametrize("name", KINDS)
async def test_a_wrong_secret_shows_the_remedy_and_flags_the_connector(hosted, name):
    scene = await hosted(name, ENTERED | {"client_secret": "mistyped"})
    with pytest.raises(SignInFailed, match="ID and secret") as failure:
        await scene.connect()
    assert failure.value.who == "admin"
    assert failure.value.message in (await scene.connector()).attention


async def test_an_entered_secret_is_sent_where_the_catalog_expects_none(
    scene, catalog_entry, world
):
    entry = catalog_entry("linear", origin=scene.provider.origin)
    assert entry.oauth.token_auth_method == "none"
    scene.provider.token_path, scene.provider.authorize_path = "/token", "/authorize"
    await world.connector(scene.id, entry.url, catalog=entry.id, auth=ENTERED)
    await scene.connect()
    assert await scene.call() == BEN


async def test_an_entry_that_needs_a_client_is_not_saved_without_one(hosted):
    with pytest.raises(CannotRegister):
        await hosted("gmail", {"kind": "oauth"})


async def test_google_refusing_a_fresh_token_points_admins_to_the_agent_option(hosted):
    scene = await hosted("gmail", refuses_every_token=True)
    await scene.connect()
    assert (await scene.call()).reason == "needs_reconnecting"
    assert "option for AI agents" in (await scene.connector()).attention


async def test_google_products_share_a_client_and_only_the_last_revokes(
    hosted, catalog_entry, world
):
    scene = await hosted("gmail")
    gmail = await scene.connect()
    entry = catalog_entry("google-drive", origin=scene.provider.origin)
    assert [lender.id for lender in await scene.db.read(clients.lenders, entry)] == ["gmail"]
    auth = {"kind": "oauth", "client_of": "gmail"}
    await world.connector("drive", entry.url, catalog=entry.id, auth=auth)
    scene.id = "drive"
    assert (await scene.call()).reason == "not_connected"
    drive = await scene.connect()
    assert "gmail" not in scene.provider.asked[-1]["scope"]
    await scene.disconnect(gmail)
    assert await scene.call() == BEN
    await scene.disconnect(drive)
    assert not scene.provider.live(BEN)


async def test_connecting_another_account_in_its_place_revokes_the_first(hosted, core):
    scene = await hosted("gmail")
    await scene.connect()
    await scene.connect(account="other@example.com")
    await core.worker.drain()
    assert not scene.provider.live(BEN)
    assert await scene.call() == "other@example.com"


async def test_allowing_changes_names_who_must_consent_again(hosted, world):
    scene = await hosted("slack")
    connection = await scene.connect()
    with_changes = set(
        connections.scopes_to_request(replace(await scene.connector(), allow_changes=True))
    )
    assert await scene.db.read(roster.lacking, "slack", with_changes, 5) == ([scene.ben.label], 1)
    assert not connections.needs_more_scopes(await scene.connector(), connection)
    connector = await world.edit("slack", allow_changes=True)
    assert connections.needs_more_scopes(connector, connection)
    assert await scene.call() == BEN
    assert (await scene.call("slack_send_message")).reason == "no_access"
    await scene.connect()
    assert await scene.db.read(roster.lacking, "slack", with_changes, 5) == ([], 0)
    assert (await scene.call("slack_send_message")).reason == "tool_off"


async def test_slack_with_mcp_switched_off_says_so(hosted):
    scene = await hosted("slack")
    scene.provider.before["/mcp"] = answering(403)
    with pytest.raises(SignInFailed, match="Switch on MCP"):
        await scene.connect()


async def test_a_github_grant_is_revoked_though_its_access_token_has_expired(hosted):
    scene = await hosted("github")
    connection = await scene.connect()
    scene.provider.expire_access_tokens()
    await scene.disconnect(connection)
    assert not scene.provider.live(BEN)


async def test_github_is_not_asked_to_revoke_before_the_time_it_names(hosted, core, clock):
    scene = await hosted("github")
    provider, connection = scene.provider, await scene.connect()
    provider.before = dict.fromkeys(
        provider.routes(), answering(429, headers={"Retry-After": "600"})
    )
    await scene.disconnect(connection)
    provider.before.clear()
    for is_live in (True, False):
        clock.advance(310)
        await core.worker.drain()
        assert bool(provider.live(BEN)) is is_live


async def test_a_pasted_token_gets_its_account_name_too(hosted, world, core):
    scene = await hosted("github")
    await scene.connect()
    [token] = scene.provider.grants[0].access
    await world.connector("pasted", scene.entry.url, catalog="github", auth={"kind": "token"})
    assert (await core.linker.connect_token(scene.ben.id, "pasted", token)).account == BEN


async def test_a_failed_name_lookup_stops_nothing(hosted):
    scene = await hosted("github")
    scene.provider.before["/user"] = answering(500, "<html>")
    assert (await scene.connect()).account is None


async def test_a_name_can_come_from_one_of_the_servers_tools(
    mail_service, catalog_entry, world, node
):
    discovered = dict.fromkeys(ADDRESSES)
    entry = catalog_entry("attio", url=mail_service.url, scopes_read=("mail",), **discovered)
    await world.connector("attio", entry.url, catalog="attio")
    assert (await connect(node, await world.person(), "attio", mail_service)).account == BEN
