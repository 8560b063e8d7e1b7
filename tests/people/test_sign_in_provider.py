"""What the provider's answer must hold, against a loopback provider that can misbehave."""

from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey

from trunkline.egress import Egress
from trunkline.errors import Forbidden, Problem
from trunkline.people import Role, accounts, teams
from trunkline.people.signin import admission, attempts, oidc, passwords, provider
from trunkline.people.signin.attempts import Attempt
from trunkline.vault import Vault

KEY = ECKey.generate_key("P-256")
SECRET = "a-client-secret-that-is-long-enough"
VAULT = Vault(["a" * 32])
ATTEMPT = Attempt.begin(VAULT, "browser", "/a.b?c", 1000)
BEN = {"email": "Ben@example.com", "email_verified": True}


def endpoints(issuer="https://id.example"):
    urls = {"authorization_endpoint": "a", "token_endpoint": "token", "jwks_uri": "keys"}
    return provider.Endpoints(issuer=issuer, **{k: f"{issuer}/{v}" for k, v in urls.items()})


def configured(at=None, domains=("example.com",)):
    client = {"client_id": "trunkline", "client_secret": SECRET, "groups_claim": "groups"}
    return provider.Provider(name="Acme", endpoints=at or endpoints(), domains=domains, **client)


@pytest.fixture
async def fake():
    answers = {"keys": {"keys": [KEY.as_dict(private=False)]}}

    async def answer(request):
        return web.json_response(answers[request.match_info["name"]])

    app, egress = web.Application(), Egress()
    app.router.add_route("*", "/{name:.*}", answer)
    async with Server(app, host="127.0.0.1") as server:
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.port}", answers=answers, egress=egress)
        await egress.close()


async def come_back(fake, key=KEY, alg="ES256", **changes):
    claims = {"iss": fake.url, "aud": "trunkline", "sub": "1", "iat": 1000, "exp": 1300}
    claims |= {"nonce": ATTEMPT.nonce, **BEN, **changes}
    claims = {name: value for name, value in claims.items() if value is not None}
    fake.answers["token"] = {"id_token": jwt.encode({"alg": alg}, claims, key)}
    client = oidc.Client(fake.egress, configured(endpoints(fake.url)), "https://t.example/back")
    return await client.claims(ATTEMPT, {"code": "code"}, 1010)


async def test_a_sound_id_token_gives_its_claims(fake):
    assert (await come_back(fake))["email"] == BEN["email"]


@pytest.mark.parametrize(
    "fault",
    [
        {"iss": "https://other.example"},
        {"aud": "another-client"},
        {"nonce": "another"},
        {"nonce": None},
        {"exp": 800},
        {"exp": None},
        {"key": ECKey.generate_key("P-256")},
        {"key": OctKey.import_key(SECRET), "alg": "HS256"},
    ],
)
async def test_a_faulty_id_token_is_refused(fake, fault):
    with pytest.raises(Problem, match="ID token is not valid"):
        await come_back(fake, **fault)


async def test_a_provider_that_goes_by_another_name_is_not_saved(fake):
    fake.answers[provider.WELL_KNOWN[1:]] = msgspec.to_builtins(endpoints())
    with pytest.raises(Problem, match=r"calls itself https://id\.example"):
        await oidc.discover(fake.egress, fake.url + "/")


def test_a_state_serves_one_browser_for_a_while():
    assert Attempt.resume(VAULT, "browser", ATTEMPT.state, 1010).next == "/a.b?c"
    for browser, state, now in [
        ("another", ATTEMPT.state, 1010),
        ("browser", ATTEMPT.state + "x", 1010),
        ("browser", "", 1010),
        ("browser", ATTEMPT.state, 1001 + attempts.LIFETIME),
    ]:
        with pytest.raises(Forbidden):
            Attempt.resume(VAULT, browser, state, now)


async def test_the_secret_does_not_follow_an_edit_to_another_provider(db):
    form = {"name": "", "client_id": "trunkline", "domains": [], "groups_claim": ""}
    await db.write(provider.save, endpoints(), client_secret=SECRET, **form)
    await db.write(provider.save, endpoints(), client_secret="", **form)
    assert (await db.read(provider.saved.read)).client_secret == SECRET
    with pytest.raises(Problem, match="Enter the client secret"):
        await db.write(provider.save, endpoints("https://other.example"), client_secret="", **form)


@pytest.mark.parametrize(
    ("settings", "claims", "message"),
    [
        (configured(), {"email_verified": True}, "no email"),
        (configured(), {"email": "ben@example.com"}, "not verified"),
        (configured(), BEN | {"email_verified": "false"}, "not verified"),
        (configured(), BEN | {"email": "ben@evil-example.com"}, "allowed domain"),
        (configured(), BEN | {"email": "\N{KELVIN SIGN}im@example.com"}, "only looks like"),
        (configured(), BEN | {"email": "ben@example.com\N{NO-BREAK SPACE}"}, "only looks like"),
        (configured(domains=()), BEN, "not been invited"),
        (configured(endpoints(admission.GOOGLE)), BEN, "personal Google account"),
    ],
)
async def test_who_is_not_admitted(db, settings, claims, message):
    with pytest.raises(Forbidden, match=message):
        await db.write(admission.admit, settings, claims)
    assert await db.read(accounts.where) == []


async def test_groups_follow_the_claim_only_when_there_is_one(db):
    ben = await db.write(accounts.add, "ben@example.com")

    async def groups_after(**claims):
        await db.write(admission.admit, configured(domains=()), BEN | claims)
        return [team.name for team in await db.read(teams.listed, "group") if team.size]

    assert await groups_after(groups=["Sales", "sales", "Support"]) == ["Sales", "Support"]
    assert await groups_after() == ["Sales", "Support"]
    assert await groups_after(groups="support") == ["Support"]
    assert await groups_after(groups=[]) == []
    await db.write(accounts.update, ben.id, active=False)
    with pytest.raises(Forbidden, match="deactivated"):
        await groups_after()


async def test_the_provider_stays_while_it_is_the_only_way_in_for_admins(db):
    ben = await db.write(accounts.add, "ben@example.com", role=Role.ADMIN)
    await db.write(provider.saved.write, configured())
    await db.write(admission.admit, configured(), BEN)
    with pytest.raises(Problem, match="No admin has a password"):
        await db.write(admission.remove_provider)
    assert await db.read(provider.saved.read) == configured()
    await db.write(passwords.replace, ben.id, "hash")
    await db.write(admission.remove_provider)
    assert await db.read(provider.saved.read) is None


async def test_a_name_that_cannot_be_stored_as_sent_keeps_nobody_out(db):
    odd = {"name": "Ben\x00 Okafor\x1b", "groups": ["Sup\x07port", "\x00"]}
    await db.write(admission.admit, configured(), BEN | odd)
    assert (await db.read(accounts.by_email, "ben@example.com")).name == "Ben Okafor"
    assert await db.read(teams.listed, "group") == []
