"""What the provider's answer must hold, against a loopback provider that can misbehave."""

from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey

from trunkline.automations.suspension import suspend
from trunkline.egress import Egress
from trunkline.errors import Forbidden, Problem
from trunkline.identity import Role, accounts, audit, oidc, passwords, provider, teams
from trunkline.identity.oidc import Attempt
from trunkline.identity.recovery import Arrival
from trunkline.vault import Vault

KEY = ECKey.generate_key("P-256")
SECRET = "a-client-secret-that-is-long-enough"
VAULT = Vault(["a" * 32])
ATTEMPT = Attempt.begin(VAULT, "browser", "/a.b?c", 1000)
ARRIVAL = Arrival(suspend)
BEN = {"sub": "1", "email": "Ben@example.com", "email_verified": True}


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


async def come_back(fake, key=KEY, alg="ES256", at=None, **changes):
    claims = {"iss": fake.url, "aud": "trunkline", "sub": "1", "iat": 1000, "exp": 1300}
    claims |= {"nonce": ATTEMPT.nonce, **BEN, **changes}
    claims = {name: value for name, value in claims.items() if value is not None}
    fake.answers["token"] = {"id_token": jwt.encode({"alg": alg}, claims, key)}
    published = msgspec.structs.replace(endpoints(fake.url), **at or {})
    client = oidc.Client(fake.egress, configured(published), "https://t.example/back")
    return (await client.redeem(ATTEMPT, {"code": "code"}, 1010))[0]


async def test_a_sound_id_token_gives_its_claims(fake):
    assert (await come_back(fake))["email"] == BEN["email"]


@pytest.mark.parametrize(
    "fault",
    [
        {"iss": "https://other.example"},
        {"iss": "accounts.google.com"},
        {"aud": "another-client"},
        {"aud": ["trunkline", "another-client"]},
        {"aud": ["trunkline", "another-client"], "azp": "another-client"},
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


async def test_google_may_name_itself_without_the_scheme(fake):
    assert await come_back(fake, at={"issuer": provider.GOOGLE}, iss="accounts.google.com")


@pytest.mark.parametrize(
    ("left_out", "user_info", "verified"),
    [
        ("email_verified", BEN, True),
        ("email_verified", BEN | {"email": "eve@example.com"}, None),
        ("email", BEN | {"email_verified": False}, False),
    ],
)
async def test_user_info_fills_a_thin_id_token_but_vouches_only_for_its_own_address(
    fake, left_out, user_info, verified
):
    fake.answers["me"] = {"sub": "1", **user_info}
    claims = await come_back(fake, at={"userinfo_endpoint": f"{fake.url}/me"}, **{left_out: None})
    assert (claims["email"], claims.get("email_verified")) == (BEN["email"], verified)


async def test_an_answer_must_name_an_issuer_that_has_promised_to(fake):
    promised = {"authorization_response_iss_parameter_supported": True}
    fake.answers[provider.WELL_KNOWN[1:]] = msgspec.to_builtins(endpoints(fake.url)) | promised
    found = await oidc.discover(fake.egress, fake.url)
    client = oidc.Client(fake.egress, configured(found), "https://t.example/back")
    await come_back(fake)
    assert await client.redeem(ATTEMPT, {"code": "code", "iss": fake.url}, 1010)
    for named in ({}, {"iss": "https://other.example"}):
        with pytest.raises(Problem, match="not name the provider"):
            await client.redeem(ATTEMPT, {"code": "code", **named}, 1010)


async def test_entras_word_for_verified_does_not_vouch_for_another_address(fake):
    fake.answers["me"] = {"sub": "1", "email": "eve@example.com"}
    thin = {"email": None, "email_verified": None, "xms_edov": True}
    assert "xms_edov" not in await come_back(
        fake, at={"userinfo_endpoint": f"{fake.url}/me"}, **thin
    )


async def test_a_refusal_is_told_in_the_providers_words(fake):
    client = oidc.Client(fake.egress, configured(endpoints(fake.url)), "https://t.example/back")
    refusal = {"error": "access_denied", "error_description": "User is not assigned"}
    with pytest.raises(Problem, match="access_denied: User is not assigned"):
        await client.redeem(ATTEMPT, refusal, 1010)


@pytest.mark.parametrize(
    ("issuer", "advice"),
    [
        ("https://id.example", "calls itself https://id.example"),
        ("https://id.example/{tenantid}/v2.0", "https://id.example/<your tenant's ID>/v2.0"),
    ],
)
async def test_a_provider_that_goes_by_another_name_is_not_saved(fake, issuer, advice):
    fake.answers[provider.WELL_KNOWN[1:]] = msgspec.to_builtins(endpoints(issuer))
    with pytest.raises(Problem, match=advice):
        await oidc.discover(fake.egress, fake.url + "/")


def test_a_state_serves_one_browser_for_a_while():
    assert Attempt.resume(VAULT, "browser", ATTEMPT.state, 1010).next == "/a.b?c"
    for browser, state, now in [
        ("another", ATTEMPT.state, 1010),
        ("browser", ATTEMPT.state + "x", 1010),
        ("browser", "", 1010),
        ("browser", ATTEMPT.state, 1001 + oidc.ATTEMPT_LIFETIME),
    ]:
        with pytest.raises(Forbidden):
            Attempt.resume(VAULT, browser, state, now)


async def test_the_secret_does_not_follow_an_edit_to_another_provider(db):
    form = {"name": "", "client_id": "trunkline", "domains": [], "groups_claim": ""}
    await db.write(provider.save, endpoints(), client_secret=SECRET, **form)
    await db.write(provider.save, endpoints(), client_secret="", **form)
    assert (await db.read(provider.saved.read)).client_secret == SECRET
    with pytest.raises(Problem, check=lambda problem: problem.field == "client_secret"):
        await db.write(provider.save, endpoints("https://other.example"), client_secret="", **form)


@pytest.mark.parametrize(
    ("settings", "claims", "message"),
    [
        (configured(), {"sub": "1", "email_verified": True}, "no email"),
        (configured(), BEN | {"sub": ""}, "no usable subject"),
        (configured(), {"sub": "1", "email": "ben@example.com"}, "optional claim xms_edov"),
        (configured(), {"sub": "1", "email": "ben@example.com", "xms_edov": "0"}, "not verified"),
        (configured(), BEN | {"email_verified": "false"}, "not verified"),
        (configured(), BEN | {"email": "ben@evil-example.com"}, "allowed domain"),
        (configured(), BEN | {"email": "\N{KELVIN SIGN}im@example.com"}, "only looks like"),
        (configured(), BEN | {"email": "ben@example.com\N{NO-BREAK SPACE}"}, "only looks like"),
        (configured(domains=()), BEN, "not been invited"),
        (configured(endpoints(provider.GOOGLE)), BEN, "personal Google account"),
    ],
)
async def test_who_is_not_admitted(db, settings, claims, message):
    with pytest.raises(Forbidden, match=message):
        await db.write(oidc.admit, settings, claims, ARRIVAL)
    assert await db.read(accounts.where) == []


@pytest.mark.parametrize("claim", ["email_verified", "xms_edov"])
@pytest.mark.parametrize("yes", [True, "true", "True", "1"])
async def test_each_way_that_providers_say_verified_is_understood(db, claim, yes):
    await db.write(
        oidc.admit, configured(), {"sub": "1", "email": "ben@example.com", claim: yes}, ARRIVAL
    )
    assert await db.read(accounts.find, "ben@example.com")


@pytest.mark.parametrize("left_out", [{}, {"groups": None}, {"_claim_names": {"groups": "src1"}}])
async def test_a_claim_that_stops_coming_takes_its_groups_along(db, left_out):
    await db.write(oidc.admit, configured(), BEN | {"groups": ["Finance"]}, ARRIVAL)
    await db.write(oidc.admit, configured(), BEN | left_out, ARRIVAL)
    assert (await db.read(accounts.by_email, "ben@example.com")).groups == frozenset()
    told = "too many" in (await db.read(audit.recent))[0].detail
    assert told == ("_claim_names" in left_out)


async def test_groups_follow_the_claim_beside_those_given_by_hand(db):
    ben = await db.write(accounts.add, "ben@example.com")
    await db.write(teams.join, await db.write(teams.ensure, "group", "Own"), ben.id)

    async def groups_after(**claims):
        await db.write(oidc.admit, configured(domains=()), BEN | claims, ARRIVAL)
        return [team.name for team in await db.read(teams.listed, "group") if team.size]

    assert await groups_after() == await groups_after() == ["Own"]
    assert await groups_after(groups=["Sales", "sales", "Support"]) == ["Own", "Sales", "Support"]
    assert await groups_after(groups="support") == ["Own", "Support"]
    assert await groups_after(groups=[]) == ["Own"]
    await db.write(accounts.update, ben.id, active=False)
    with pytest.raises(Forbidden, match="deactivated"):
        await groups_after()


async def test_the_provider_stays_while_it_is_the_only_way_in_for_admins(db):
    ben = await db.write(accounts.add, "ben@example.com", role=Role.ADMIN)
    await db.write(provider.saved.write, configured())
    await db.write(oidc.admit, configured(), BEN, ARRIVAL)
    with pytest.raises(Problem, match="No admin has a password"):
        await db.write(oidc.remove_provider)
    assert await db.read(provider.saved.read) == configured()
    await db.write(passwords.replace, ben.id, "hash")
    await db.write(oidc.remove_provider)
    assert await db.read(provider.saved.read) is None


async def test_a_name_that_cannot_be_stored_as_sent_keeps_nobody_out(db):
    odd = {"name": "Ben\x00 Okafor\x1b", "groups": ["Sup\x07port", "\x00", "g" * 200 + "/Readers"]}
    await db.write(oidc.admit, configured(), BEN | odd, ARRIVAL)
    assert (await db.read(accounts.by_email, "ben@example.com")).name == "Ben Okafor"
    assert await db.read(teams.listed, "group") == []
