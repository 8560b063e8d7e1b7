"""Finding the provider, and getting a client there."""

import asyncio
import json

import aiohttp
import pytest

from tests.support.provider import CLIENT_ID, CLIENT_SECRET, answering, query_of
from tests.support.sign_in import begin
from trunkline.connections import CannotRegister, SignInFailed
from trunkline.connections.oauth import clients
from trunkline.errors import Problem

BEN = "ben@example.com"
OAUTH, OPENID = "/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"


@pytest.fixture
def database_kind():
    return "sqlite"


async def works(scene, *entered, **auth):
    await scene.add(*entered, **auth)
    await scene.connect()
    return await scene.call() == BEN


async def test_a_connector_registers_once_at_its_first_connection(scene, world):
    await scene.add()
    assert scene.provider.registrations == []
    people = [await world.person(name) for name in ("ana", "ben", "cleo")]
    await asyncio.gather(*map(scene.connect, people))
    [registration] = scene.provider.registrations
    public_url = (await world.core.settings()).public_url
    assert registration["redirect_uris"] == [
        clients.redirect_uri(public_url, scene.provider.issuer)
    ]
    assert registration["redirect_uris"][0].startswith(f"{public_url}/connectors/callback/")


async def test_an_entered_client_comes_first(scene, world):
    await world.settings(public_url="https://trunkline.example")
    scene.provider.metadata["client_id_metadata_document_supported"] = True
    assert await works(scene, *scene.entered)
    [asked] = scene.provider.asked
    assert asked["client_id"] == CLIENT_ID


@pytest.mark.parametrize("reachable", [True, False])
async def test_the_metadata_document_is_used_where_providers_can_reach_it(
    stage, world, base_url, reachable
):
    scene = await stage(accepted_methods=["none", "client_secret_post"])
    document_url = "https://trunkline.example/client-metadata.json"
    scene.provider.clients[document_url] = None
    scene.provider.metadata = {
        "client_id_metadata_document_supported": True,
        "token_endpoint_auth_methods_supported": ["none"],
    }
    await world.settings(public_url="https://trunkline.example", providers_can_reach_us=reachable)
    assert await works(scene)
    [asked] = scene.provider.asked
    assert (asked["client_id"] == document_url) is reachable
    async with aiohttp.request("GET", f"{base_url}/client-metadata.json") as served:
        assert served.status == (200 if reachable else 404)
        if reachable:
            document = await served.json()
            assert document["client_id"] == document_url
            assert asked["redirect_uri"] in document["redirect_uris"]


async def test_a_pruned_registration_is_replaced_without_any_callback(connected):
    connected.provider.clients.clear()
    with pytest.raises(aiohttp.ClientResponseError, match="422"):
        await connected.connect()
    await connected.db.write(clients.register_again, "desk")
    await connected.connect()
    assert await connected.call() == BEN


async def test_a_refresh_that_finds_the_registration_gone_has_it_replaced(connected, clock):
    connected.provider.clients.clear()
    clock.advance(3600)
    assert (await connected.call()).reason == "needs_reconnecting"
    await connected.connect()
    assert await connected.call() == BEN


async def test_registering_again_keeps_the_connections_that_work(connected, world, clock):
    await connected.db.write(clients.register_again, "desk")
    await connected.connect(await world.person("cleo"))
    clock.advance(3600)
    assert await connected.call() == BEN
    assert len(connected.provider.registrations) == 2


async def test_a_new_issuer_gets_a_new_registration_and_nothing_of_the_old(connected, stage):
    other = (await stage()).provider
    await connected.world.allow(other.url)
    connected.provider.resource_metadata["authorization_servers"] = [other.issuer]
    address = await begin(connected.node, connected.ben, "desk")
    assert query_of(address)["client_id"] in other.clients.keys() - {CLIENT_ID}
    assert query_of(address)["redirect_uri"] != connected.provider.asked[0]["redirect_uri"]


async def test_saving_says_when_the_server_cannot_register_trunkline(stage):
    scene = await stage(register_path=None)
    with pytest.raises(CannotRegister, match=r"client ID.*token") as refusal:
        await scene.add()
    assert refusal.value.field == "client_id"
    assert await works(scene, *scene.entered)


@pytest.mark.parametrize(
    ("status", "body"), [(403, "Forbidden"), (400, json.dumps({"error": "invalid_redirect_uri"}))]
)
async def test_a_gated_registration_is_explained_and_flagged(scene, status, body):
    scene.provider.before[scene.provider.register_path] = answering(status, body)
    await scene.add()
    with pytest.raises(SignInFailed, match=r"refused to register.*client ID") as failure:
        await scene.connect()
    assert failure.value.who == "admin"
    assert "refused to register" in (await scene.connector()).attention


async def test_a_server_that_has_moved_connects_nothing_and_keeps_no_token(scene, core):
    await scene.add()
    scene.provider.before["/mcp"] = answering(404)
    with pytest.raises(SignInFailed, match="404"):
        await scene.connect()
    await core.worker.drain()
    assert await scene.connections() == []
    assert scene.provider.grants
    assert not scene.provider.live(BEN)


async def test_an_issuer_that_differs_only_by_a_slash_is_the_same(scene):
    scene.provider.resource_metadata["authorization_servers"] = [scene.provider.issuer + "/"]
    assert await works(scene)


@pytest.mark.parametrize("differs_by", ["path", "host"])
async def test_another_issuer_is_refused_until_an_admin_enters_it(stage, world, differs_by):
    scene, other = await stage(), await stage(metadata_path=None)
    await world.allow(other.provider.url)
    issuer = {"path": scene.provider.origin + "/tenant", "host": other.provider.origin}[differs_by]
    scene.provider.metadata["issuer"] = issuer
    with pytest.raises(Problem, match="enter the provider's issuer"):
        await scene.add()
    assert await works(scene, issuer=issuer)


@pytest.mark.parametrize("path", ["", "/", "/v2", "/v2/mcp"])
async def test_the_resource_may_be_a_parent_and_is_echoed_unchanged(stage, path):
    where = "/.well-known/oauth-protected-resource"
    scene = await stage(mcp_path="/v2/mcp", resource_metadata_path=where)
    scene.provider.resource_metadata["resource"] = resource = scene.provider.origin + path
    assert await works(scene)
    assert scene.provider.asked[0]["resource"] == resource
    assert scene.provider.token_requests[0]["resource"] == resource


@pytest.mark.parametrize("resource", ["{origin}/m", "{origin}0", "https://other.example/mcp"])
async def test_another_resource_is_refused_until_an_admin_enters_it(scene, resource):
    resource = resource.format(origin=scene.provider.origin)
    scene.provider.resource_metadata["resource"] = resource
    with pytest.raises(Problem, match="enter the resource"):
        await scene.add()
    assert await works(scene, resource="api://desk")
    assert scene.provider.asked[0]["resource"] == "api://desk"


async def test_a_server_that_challenges_only_calls_still_signs_people_in(stage):
    anonymous = ("server/discover", "initialize", "notifications/initialized", "tools/list")
    scene = await stage(anonymous_methods=anonymous)
    await scene.add()
    assert (await scene.call()).reason == "not_connected"
    await scene.connect()
    assert await scene.call() == BEN


async def test_with_no_metadata_the_default_paths_are_used(stage):
    paths = {f"{name}_path": f"/{name}" for name in ("authorize", "token", "register")}
    assert await works(await stage(metadata_path=None, resource_metadata_path=None, **paths))


@pytest.mark.parametrize(
    ("status", "body"),
    [(404, ""), (405, ""), (401, '{"error": "invalid_token"}'), (200, "<h1>Welcome</h1>")],
)
async def test_a_server_that_takes_only_a_key_is_not_saved_as_oauth(stage, status, body):
    scene = await stage(metadata_path=None, resource_metadata_path=None)
    scene.provider.before["/token"] = answering(status, body)
    for entered in ((), scene.entered):
        with pytest.raises(Problem, match="no OAuth") as problem:
            await scene.add(*entered)
        assert problem.value.field == "auth"


async def test_trunkline_registers_with_the_method_that_was_chosen(scene):
    await scene.add(token_auth_method="client_secret_post")
    await scene.connect()
    assert scene.provider.registrations[0]["token_endpoint_auth_method"] == "client_secret_post"


@pytest.mark.parametrize("register_path", ["/register", "/oauth/register"])
async def test_entered_endpoints_go_together_with_registration(stage, register_path):
    scene = await stage(
        metadata_path=None, resource_metadata_path=None, register_path=register_path
    )
    origin = scene.provider.origin
    assert await works(
        scene,
        authorization_endpoint=f" {origin}/oauth/authorize ",
        token_endpoint=f"{origin}/oauth/v1/token",
        registration_endpoint="" if register_path == "/register" else origin + register_path,
    )


@pytest.mark.parametrize(
    "place",
    [f"{OAUTH}/team", f"{OPENID}/team", f"/team{OPENID}", f"/team{OAUTH}", OAUTH, OPENID],
)
async def test_metadata_is_found_wherever_providers_keep_it(stage, place):
    assert await works(await stage(issuer_path="/team", metadata_path=place))


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"code_challenge_methods_supported": None}, "PKCE"),
        ({"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({"authorization_endpoint": None}, "no page where"),
    ],
)
async def test_a_provider_where_nobody_could_sign_in_is_not_saved_or_used(scene, metadata, cause):
    scene.provider.metadata = metadata
    with pytest.raises(Problem, match=cause):
        await scene.add()
    scene.provider.metadata = {}
    await scene.add()
    scene.provider.metadata = metadata
    with pytest.raises(SignInFailed, match=cause):
        await scene.connect()
    assert scene.provider.registrations == []


async def test_an_issuer_on_an_unlisted_host_is_never_asked(scene, stage):
    unlisted = (await stage()).provider
    scene.provider.resource_metadata["authorization_servers"] = [unlisted.issuer]
    with pytest.raises(Problem, match="internal_hosts"):
        await scene.add()
    assert unlisted.heard == []


async def test_overrides_reach_the_provider(scene):
    extra = {"authorize_params": {"audience": "desk"}, "token_params": {"tenant": "7"}}
    assert await works(scene, scopes=["a, b", " c"], **extra)
    assert (scene.provider.asked[0]["scope"], scene.provider.asked[0]["audience"]) == (
        "a b c",
        "desk",
    )
    assert scene.provider.token_requests[0]["tenant"] == "7"


@pytest.mark.parametrize(
    ("auth", "field"),
    [
        ({"client_secret": CLIENT_SECRET}, "client_id"),
        ({"grant": "client_credentials"}, "client_id"),
        ({"client_id": "a", "client_of": "b"}, "client_of"),
        ({"client_of": "nobody"}, "client_of"),
        ({"token_endpoint": "example.com/token"}, "token_endpoint"),
        ({"authorization_endpoint": "javascript:alert(1)"}, "authorization_endpoint"),
        ({"authorization_endpoint": "http://example.com/a"}, "authorization_endpoint"),
        ({"authorize_params": {"redirect_uri": "x"}}, "authorize_params"),
        ({"token_params": {"resource": "x"}}, "token_params"),
        ({"token_auth_method": "basic"}, "token_auth_method"),
        ({"resource": "https://example.com/a/../b"}, "resource"),
        ({"client_id": CLIENT_ID, "client_secret": "x", "grant": "client_credentials"}, "auth"),
    ],
)
async def test_bad_settings_name_their_field_and_save_nothing(scene, auth, field):
    with pytest.raises(Problem) as problem:
        await scene.add(**auth)
    assert problem.value.field == field
    with pytest.raises(Problem, match="no connector"):
        await scene.connector()


@pytest.mark.parametrize("page", ["javascript:alert(1)", "http://example.com/authorize"])
async def test_no_browser_is_sent_to_a_published_page_that_is_not_https(scene, node, page):
    await scene.add()
    scene.provider.metadata["authorization_endpoint"] = page
    with pytest.raises(SignInFailed, match=r"(?i)https"):
        await begin(node, scene.ben, (await scene.connector()).id)
