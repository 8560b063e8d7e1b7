import pytest
from aiohttp import web

from tests.fixtures.web import text_of
from tests.support.mcp_servers import serve_http
from tests.support.oauth_client import OAuthClient
from trunkline.egress import Reach
from trunkline.egress.errors import Unreachable
from trunkline.gateway import oauth_clients, oauth_validation

SITE = "https://editor.example"
DOCUMENT = {
    "client_id": SITE + "/client.json",
    "client_name": "Editor <i>Pro</i>",
    "redirect_uris": ["http://127.0.0.1/callback"],
}


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.mark.parametrize(
    ("uri", "acceptable"),
    [
        ("https://claude.ai/api/mcp/auth_callback", True),
        ("https://site.example:8443/back?app=1", True),
        ("http://localhost:8787/callback", True),
        ("http://[::1]:1234", True),
        ("cursor://anysphere.cursor-mcp/oauth/callback", True),
        ("com.example.app:/back", True),
        ("http://site.example/back", False),
        ("http://localhost.site.example/back", False),
        ("http://localhost:80@site.example/", False),
        ("https://good.example@site.example/", False),
        ("https://site.example\\@good.example/", False),
        ("https:site.example", False),
        ("https://site.example/#part", False),
        ("https://site.example/\r\nx", False),
        ("https://sïte.example/", False),
        ("javascript:alert(1)", False),
        ("JavaScript:alert(1)", False),
        (" javascript:alert(1)", False),
        ("data:text/html,hello", False),
        ("file:///tmp/x", False),
        ("app://[broken", False),
        ("/back", False),
    ],
)
def test_which_addresses_can_be_given_a_code(uri, acceptable):
    assert oauth_validation.is_acceptable(uri) is acceptable


@pytest.mark.parametrize(
    ("uri", "matches"),
    [
        ("http://127.0.0.1:5000/back", True),
        ("http://127.0.0.1/back", True),
        ("https://site.example/back", True),
        ("http://localhost:5000/back", False),
        ("http://127.0.0.1:5000/back?x", False),
        ("https://site.example:8443/back", False),
        ("https://site.example/back/", False),
        ("https://site.example/Back", False),
    ],
)
def test_only_a_loopback_port_may_differ_from_what_was_registered(uri, matches):
    registered = ["http://127.0.0.1:7777/back", "https://site.example/back"]
    assert oauth_validation.is_registered(uri, registered) is matches


class Publisher:
    def __init__(self):
        self.document, self.requests, self.reaches = dict(DOCUMENT), 0, []
        self.headers = {}

    async def __call__(self, request):
        self.requests += 1
        if request.path == "/moved":
            raise web.HTTPFound("/client.json")
        status = 404 if request.path == "/gone" else 200
        return web.json_response(self.document, status=status, headers=self.headers)


@pytest.fixture
async def publisher(core, start_peer, monkeypatch):
    """Serves `SITE` from loopback, which a test has in place of a public address."""
    publisher, fetch = Publisher(), core.egress.fetch
    origin = await start_peer(serve_http(publisher))

    async def from_loopback(method, url, *, reach, **options):
        publisher.reaches.append(reach)
        path = url.removeprefix(SITE)
        return await fetch(method, origin + path, reach=Reach.ANY, **options)

    monkeypatch.setattr(core.egress, "fetch", from_loopback)
    return publisher


@pytest.fixture
async def bens(world, http_as):
    return await http_as(await world.person("ben"))


@pytest.fixture
async def app(http_as):
    return OAuthClient(await http_as(None), DOCUMENT["client_id"])


async def test_documents_are_offered_while_they_can_be_fetched(
    publisher, app, bens, world, core, monkeypatch
):
    fetch, away = core.egress.fetch, {SITE, "https://other.example"}
    other = OAuthClient(app.http, "https://other.example/client.json")

    async def unless_away(method, url, **options):
        if url.startswith(tuple(away)):
            raise Unreachable("There is no route.")
        return await fetch(method, url, **options)

    async def is_offered():
        metadata = (await app.http.get("/.well-known/oauth-authorization-server")).json()
        return metadata["client_id_metadata_document_supported"]

    monkeypatch.setattr(core.egress, "fetch", unless_away)
    assert await is_offered()
    assert "register instead" in text_of(await bens.get(app.consent_page()))
    assert not await is_offered()
    await world.settings(client_metadata_documents=True)
    assert await is_offered()
    await world.settings(client_metadata_documents=" Auto")
    away.remove(SITE)
    await bens.get(app.consent_page())
    await bens.get(other.consent_page())  # one client's site being away is no sign of ours
    assert await is_offered()
    await world.settings(client_metadata_documents="off")
    assert not await is_offered()


async def test_a_client_signs_in_by_its_metadata_document(publisher, app, bens, clock):
    await app.http.get(app.consent_page())
    assert publisher.requests == 0  # not for a stranger
    shown = text_of(await bens.get(app.consent_page()))
    for words in ("Editor <i>Pro</i>", "editor.example", "127.0.0.1:7777", "Any program"):
        assert words in shown
    assert await app.works((await app.refresh(await app.sign_in(bens))).json())
    assert publisher.reaches == [Reach.PUBLIC]
    publisher.document["redirect_uris"] = [SITE + "/back"]
    clock.advance(oauth_clients.CACHED_SECONDS)
    assert "has not registered" in text_of(await bens.get(app.consent_page()))


@pytest.mark.parametrize(
    ("rule", "seconds"),
    [
        ("no-store", 0),
        ("max-age=90, No-Cache", 0),
        ("public, max-age=60", 60),
        ("max-age=9999", 600),
    ],
)
async def test_a_document_is_kept_no_longer_than_it_allows(
    publisher, app, bens, clock, rule, seconds
):
    publisher.headers["Cache-Control"] = rule
    await bens.get(app.consent_page())
    clock.advance(seconds)
    await bens.get(app.consent_page())
    assert publisher.requests == 2


async def test_a_document_that_is_not_the_clients_own_is_refused(publisher, app, bens):
    for path, changes, cause in [
        ("/client.json", {"client_id": "https://other.example/c"}, "different client id"),
        ("/moved", {}, "no description"),
        ("/gone", {}, "no description"),
        ("/client.json", {"padding": "x" * 20_000}, "not fetched"),
        ("/client.json", {"token_endpoint_auth_method": "client_secret_post"}, "auth method"),
        ("/client.json", {"redirect_uris": ["data:,x"]}, "Each redirect URI"),
        ("/client.json", {"client_name": None}, "no client_name"),
        ("/", {}, "with a path"),
        ("/a/../client.json", {}, "with a path"),
    ]:
        publisher.document = DOCUMENT | {"client_id": SITE + path} | changes
        shown = await bens.get(app.consent_page(client_id=SITE + path))
        assert (shown.status_code, cause in text_of(shown)) == (422, True), path
    assert publisher.requests == len(publisher.reaches)  # the redirect was not followed


async def test_a_client_id_cannot_reach_an_internal_host(world, start_peer, app, bens):
    publisher = Publisher()
    origin = await start_peer(serve_http(publisher))
    await world.allow(origin)
    client_id = origin.replace("http:", "https:") + "/client.json"
    shown = text_of(await bens.get(app.consent_page(client_id=client_id)))
    assert "not fetched" in shown
    assert "loopback" in shown
    assert publisher.requests == 0
