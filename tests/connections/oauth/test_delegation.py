"""Connecting by signing in to Trunkline, and `private_key_jwt`.

The conformance suite is the other end for enterprise-managed authorization. Token exchange and
on-behalf-of meet a provider here that answers as RFC 8693 and Microsoft's documentation say.
"""

import json

import jwt
import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from starlette.requests import Request
from starlette.responses import JSONResponse

from tests.support.mcp_servers import serve_asgi
from tests.support.provider_sign_in import save_provider, sign_in_with
from trunkline.calls import Failed, NeedsConnection
from trunkline.connections.oauth import client_keys
from trunkline.errors import Problem

AUTH = {
    "token_exchange": {"audience": "wiki"},
    "on_behalf_of": {"scopes": ["api://wiki/.default"]},
}


class Company:
    """A provider whose tokens for the wiki are listed in `issued`, with whose they are."""

    failure = None

    def __init__(self):
        self.issued = {}

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            form = dict(await Request(scope, receive).form())
            status, error = self.failure or (200, None)
            body = {"error": error} if error else self._answer(form)
            await JSONResponse(body, status)(scope, receive, send)

    def _answer(self, form):
        match form:
            case {"grant_type": "refresh_token", "scope": "trunkline/.default"}:
                return {"access_token": form["refresh_token"].replace("refresh", "own")}
            case {"requested_token_use": "on_behalf_of", "scope": "api://wiki/.default"}:
                assert form["grant_type"].endswith(":jwt-bearer")
                person = form["assertion"].removeprefix("own-")
            case {"audience": "wiki"}:
                assert form["grant_type"].endswith(":token-exchange")
                assert form["subject_token_type"].endswith(":access_token")
                person = form["subject_token"].removeprefix("access-")
        self.issued[token := f"wiki-{len(self.issued)}"] = person
        return {"access_token": token, "token_type": "Bearer", "expires_in": 600}


@pytest.fixture(params=AUTH)
async def company(request, start_peer, start_desk, world, trunkline):
    started = Company()
    url = await start_peer(serve_asgi(started))
    wiki = await start_desk(started.issued)
    await world.allow(wiki.url)
    await save_provider(world.db, url, f"{url}/token", "trunkline")
    auth = {"kind": "oauth", "grant": request.param, **AUTH[request.param]}
    started.entry = {"id": "wiki", "url": wiki.url, "auth": auth, "access": {"everyone": True}}
    await trunkline("apply", "-", stdin=yaml.dump({"connectors": [started.entry]}))
    return started


async def signs_in(world, name):
    person = await world.person(name)
    await sign_in_with(
        world.db, person, access_token=f"access-{name}", refresh_token=f"refresh-{name}"
    )
    await world.core.worker.drain()
    return person


async def whoami(world, person):
    return (await world.call(person, "wiki__whoami")).result["content"][0]["text"]


async def test_signing_in_connects_each_person_as_themselves(company, world, clock):
    ana, ben = await signs_in(world, "ana"), await signs_in(world, "ben")
    assert [await whoami(world, person) for person in (ana, ben, ana)] == ["ana", "ben", "ana"]
    await signs_in(world, "ana")
    assert len(company.issued) == 2
    clock.advance(601)
    assert await whoami(world, ben) == "ben" and len(company.issued) == 3
    assert isinstance(await world.call(await world.person("cleo"), "wiki__whoami"), NeedsConnection)


async def test_an_outage_passes_and_a_refusal_lasts_until_connected_again(
    company, world, clock, http_as
):
    company.failure = (503, "temporarily_unavailable")
    ben = await signs_in(world, "ben")
    company.failure = None
    clock.advance(60)
    await world.core.worker.drain()
    assert await whoami(world, ben) == "ben"
    clock.advance(601)
    company.failure = (503, "temporarily_unavailable")
    assert isinstance(await world.call(ben, "wiki__whoami"), Failed)
    company.failure = (400, "invalid_grant")
    assert (await world.call(ben, "wiki__whoami")).reason == "needs_reconnecting"
    company.failure = None
    await (await http_as(ben)).post("/connect/wiki", data={"for": ben.id})
    assert await whoami(world, ben) == "ben"


async def test_an_admin_cannot_point_it_elsewhere_from_rest(
    company, world, api, personal_key, start_desk
):
    admin, other = (
        api(await personal_key(await world.person("ana", admin=True))),
        await start_desk(),
    )
    await world.allow(other.url)
    text = yaml.dump({"connectors": [company.entry | {"url": other.url}]})
    assert "on the server" in (await admin.post("/admin/apply", json={"text": text})).text
    assert (await admin.patch("/admin/connectors/wiki", json={"url": other.url})).status_code == 403
    assert (await admin.patch("/admin/connectors/wiki", json={"name": "Docs"})).is_success


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "", " ", "\\n"])
@pytest.mark.parametrize("algorithm", ["ES256", "RS256"])
def test_a_key_signs_however_it_was_pasted(algorithm, line_end):
    is_ec = algorithm == "ES256"
    key = (
        ec.generate_private_key(ec.SECP256R1()) if is_ec else rsa.generate_private_key(65537, 2048)
    )
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    jwk = json.loads(client_keys.as_jwk(pem.decode().replace("\n", line_end))) | {"kid": "one"}
    signed = client_keys.assertion(client_keys.as_jwk(json.dumps(jwk, indent=2)), "me", "them")
    claims = jwt.decode(signed, key.public_key(), [algorithm], audience="them", issuer="me")
    assert claims["sub"] == "me" and jwt.get_unverified_header(signed)["kid"] == "one"


@pytest.mark.parametrize(
    "typed", ["-----BEGIN PUBLIC KEY-----AAAA-----END", '{"kty": "EC"}', '"kty"']
)
def test_what_is_no_private_key_is_refused(typed):
    with pytest.raises(Problem) as refusal:
        client_keys.as_jwk(typed)
    assert refusal.value.field == "client_secret"
