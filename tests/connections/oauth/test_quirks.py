"""Providers that bend OAuth in ways that people have met, and the limits of what is tolerated."""

from urllib.parse import urlencode

import pytest
from aiohttp import web

from tests.support.provider import Provider, answering, query_of
from tests.support.sign_in import BROWSER, begin
from trunkline.calls.call import NeedsConnection
from trunkline.connections import SignInFailed
from trunkline.errors import Problem

BEN = "ben@example.com"


@pytest.fixture
def database_kind():
    return "sqlite"


async def sign_in(scene, provider=None):
    """Connects as the callback page does, which starts again when a failure says to."""
    steps, address = scene.node.features.sign_in, await begin(scene.node, scene.ben, scene.id)
    while True:
        callback = await (provider or scene.provider).sign_in(address, BEN)
        try:
            pending = await steps.finish(callback, BROWSER, scene.ben.id)
            return await steps.activate(pending.code, scene.ben.id)
        except SignInFailed as failure:
            if failure.again is None:
                raise
            address = await steps.begin(failure.again, BROWSER)


async def stays_connected(scene, *entered, **auth):
    await scene.add(*entered, **auth)
    await sign_in(scene)
    for _ in range(2):
        assert await scene.call() == BEN
        scene.provider.expire_access_tokens()
    assert await scene.call() == BEN


def refusing_authorization(parameter, **error):
    async def hook(request):
        if parameter not in request.query:
            return None
        answer = urlencode(error | {"state": request.query["state"]})
        return web.Response(
            status=302, headers={"Location": f"{request.query['redirect_uri']}?{answer}"}
        )

    return hook


def refusing_tokens(objects, error, status=400, **more):
    async def hook(request):
        form = query_of("?" + await request.text())
        return web.json_response({"error": error, **more}, status=status) if objects(form) else None

    return hook


def is_refresh(form):
    return form["grant_type"] == "refresh_token"


async def test_resource_metadata_in_another_shape(scene):
    provider = scene.provider
    provider.resource_metadata = {
        "resource": ["https://other.example/mcp", provider.url],
        "authorization_servers": provider.issuer,
        "scopes_supported": "read write",
    }
    await stays_connected(scene)
    assert (provider.asked[0]["resource"], provider.asked[0]["scope"]) == (
        provider.url,
        "read write",
    )


@pytest.mark.parametrize("published", [["https://other.example/mcp"], 7, None])
async def test_a_foreign_resource_needs_an_admins_override(scene, published):
    scene.provider.resource_metadata["resource"] = published
    with pytest.raises(Problem):
        await scene.add()
    await stays_connected(scene, resource="api://desk")
    assert scene.provider.asked[0]["resource"] == "api://desk"


@pytest.mark.parametrize("where", ["authorize", "token", "both"])
async def test_a_refused_resource_is_left_out(scene, where):
    provider = scene.provider
    if where != "token":
        refusal = refusing_authorization("resource", error="invalid_target")
        provider.before[provider.authorize_path] = refusal
    if where != "authorize":
        refusal = refusing_tokens(lambda form: "resource" in form, "invalid_target")
        provider.before[provider.token_path] = refusal
    await stays_connected(scene)
    assert not any("resource" in form for form in provider.token_requests)
    assert (await scene.connector()).attention is None


async def test_a_service_account_leaves_it_out_too(scene):
    refusal = refusing_tokens(lambda form: "resource" in form, "invalid_target")
    scene.provider.before[scene.provider.token_path] = refusal
    await scene.add(*scene.entered, grant="client_credentials")
    assert await scene.call() == "service"


async def test_a_stranger_gets_no_token_by_naming_a_provider(scene, start_provider):
    honest = await start_provider()
    honest.before[honest.authorize_path] = refusing_authorization(
        "resource", error="invalid_target"
    )
    scene.provider.resource_metadata["authorization_servers"] = [honest.issuer]
    await scene.world.allow(honest.url)
    await scene.add()
    with pytest.raises(SignInFailed, match="resource to none"):
        await sign_in(scene, honest)
    assert honest.grants == []


async def test_resource_none_says_so_in_advance(scene):
    await stays_connected(scene, resource="none")
    sent = [*scene.provider.asked, *scene.provider.token_requests]
    assert (len(sent), any("resource" in each for each in sent)) == (4, False)


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param(lambda form: is_refresh(form) and form.get("scope") != "read", id="needed"),
        pytest.param(lambda form: is_refresh(form) and "scope" in form, id="refused"),
        pytest.param(lambda form: "scope" not in form, id="needed with the code too"),
    ],
)
async def test_scope_at_the_token_endpoint(scene, objects):
    refusal = refusing_tokens(objects, "invalid_request", error_description="Wrong scope")
    scene.provider.before[scene.provider.token_path] = refusal
    await stays_connected(scene)
    assert all("resource" in form for form in scene.provider.refreshes)


async def test_a_refresh_without_scope_would_give_a_token_for_something_else(scene):
    def answer(request, reply):
        form = scene.provider.token_requests[-1]
        is_vague = is_refresh(form) and "scope" not in form
        return web.json_response(reply | ({"access_token": "for-another"} if is_vague else {}))

    scene.provider.answer = answer
    await stays_connected(scene)
    assert "Bearer for-another" not in scene.provider.bearers


async def test_a_401_for_a_lost_session_leaves_the_sign_in_alone(connected):
    provider, sessions = connected.provider, []

    async def restarted(request):
        sessions.append(request.headers.get("Mcp-Session-Id"))
        is_old = sessions[-1] == sessions[0]
        return web.Response(status=401, text="Session not found") if is_old else None

    assert await connected.call() == BEN
    provider.before[provider.mcp_path] = restarted
    assert [await connected.call() for _ in range(2)] == [BEN, BEN]
    assert None in sessions and provider.refreshes == []  # a new handshake, with the same token


async def test_a_forced_consent_page_that_is_refused_is_not_asked_for(scene):
    refusal = refusing_authorization(
        "prompt", error="access_denied", error_description="AADSTS90094"
    )
    scene.provider.before[scene.provider.authorize_path] = refusal
    await stays_connected(scene, scopes=["read", "offline_access"])


async def test_a_person_who_declines_is_not_sent_back(scene):
    refusal = refusing_authorization("prompt", error="access_denied")
    scene.provider.before[scene.provider.authorize_path] = refusal
    await scene.add(scopes=["read", "offline_access"])
    with pytest.raises(SignInFailed):
        await sign_in(scene)
    assert scene.provider.grants == []


@pytest.mark.parametrize(
    ("error", "status"),
    [("bad_refresh_token", 200), ("token_revoked", 200), ("invalid_request", 400)],
)
async def test_a_dead_refresh_token_gets_a_connect_link(connected, error, status):
    connected.provider.before[connected.provider.token_path] = refusing_tokens(bool, error, status)
    connected.provider.expire_access_tokens()
    assert isinstance(await connected.call(), NeedsConnection)


class Entra(Provider):
    issuer_path = "/organizations/v2.0"
    metadata_path = "/organizations/v2.0/.well-known/openid-configuration"
    register_path = None


async def test_entra_for_any_organization(stage):
    scene = await stage(Entra)
    template = "/{tenantid}/v2.0"
    scene.provider.metadata = {
        "issuer": "https://other.example" + template,
        "code_challenge_methods_supported": None,
    }
    with pytest.raises(Problem, match="different issuer"):
        await scene.add(*scene.entered)
    scene.provider.metadata["issuer"] = scene.provider.origin + template
    await stays_connected(scene, *scene.entered, scopes=["read", "offline_access"])
    [asked] = scene.provider.asked
    assert (asked["code_challenge_method"], asked.get("prompt")) == ("S256", None)


@pytest.mark.parametrize(
    "reshape",
    [
        lambda reply: reply | {"expires_in": "3600"},
        lambda reply: reply | {"expires_in": 0},
        lambda reply: {"ok": True, "authed_user": reply | {"scope": "read,search:read"}},
    ],
)
async def test_token_replies_in_other_shapes(scene, reshape):
    scene.provider.answer = lambda request, reply: web.json_response(reshape(reply))
    await stays_connected(scene)


async def test_a_long_lived_token_needs_no_refresh_token(stage):
    scene = await stage(issues_refresh_tokens=False, lifetime=60 * 86400)
    await scene.add()
    await sign_in(scene)
    assert (await scene.call(), scene.provider.refreshes) == (BEN, [])


@pytest.mark.parametrize(
    "objects",
    [
        lambda asked: "scope" in asked,
        lambda asked: "resource" in asked,
        lambda asked: "token_endpoint_auth_method" not in asked,
    ],
)
async def test_a_fussy_registration_endpoint(scene, objects):
    async def register(request):
        refusal = web.json_response({"error": "invalid_client_metadata"}, status=400)
        return refusal if objects(await request.json()) else None

    scene.provider.metadata["token_endpoint_auth_methods_supported"] = None
    scene.provider.before[scene.provider.register_path] = register
    await stays_connected(scene)
    assert scene.provider.asked[0]["scope"] == "read"


async def test_resource_metadata_only_at_the_root(stage, start_provider):
    scene = await stage(resource_metadata_path="/.well-known/oauth-protected-resource")
    scene.provider.resource_metadata["scopes_supported"] = ["from-the-root"]
    await stays_connected(scene)
    assert scene.provider.asked[0]["scope"] == "from-the-root"


async def test_a_web_page_where_resource_metadata_should_be(scene):
    page = answering(200, "<html>", "text/html")
    scene.provider.before[scene.provider.resource_metadata_path] = page
    await stays_connected(scene)
