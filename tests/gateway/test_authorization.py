import asyncio
import json

import pytest
from sqlalchemy import select

from tests.fixtures.web import text_of
from tests.support.node import node_output
from tests.support.oauth_client import CALLBACK, OAuthClient, answer_in
from trunkline.calls import taint
from trunkline.gateway import oauth_clients, oauth_grants
from trunkline.gateway.tables import client_registrations
from trunkline.identity import accounts, teams
from trunkline.identity.tables import consents

on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
async def bens(http_as, ben):
    return await http_as(ben)


@pytest.fixture
async def app(http_as):
    client = OAuthClient(await http_as(None))
    await client.register()
    return client


async def caller_of(core, issued):
    return (await core.pipeline.authenticate(issued["access_token"])).caller


def error_of(response):
    return response.status_code, response.json()["error"]


@on_sqlite
async def test_a_refusal_leads_to_every_endpoint_for_any_origin(app, base_url):
    challenge = (await app.http.post("/mcp/mail", json={})).headers["www-authenticate"]
    resource = (await app.http.get(challenge.split('"')[1], headers={"host": "other.test"})).json()
    assert resource["resource"] == base_url + "/mcp/mail"
    assert resource["authorization_servers"] == [base_url]
    for tail in ("", "/mcp"):
        found = await app.http.get("/.well-known/oauth-protected-resource" + tail)
        assert found.json()["resource"] == base_url + tail
    assert (await app.http.get("/.well-known/oauth-protected-resource/api")).status_code == 404
    server = (await app.http.get("/.well-known/oauth-authorization-server")).json()
    assert (server["issuer"], server["code_challenge_methods_supported"]) == (base_url, ["S256"])
    for name in ("token", "registration", "revocation"):
        preflight = await app.http.options(server[f"{name}_endpoint"])
        assert preflight.status_code == 204
        assert preflight.headers["access-control-allow-origin"] == "*"
    assert "access-control-allow-origin" not in (await app.http.get("/authorize")).headers


@on_sqlite
@pytest.mark.parametrize("path", ["/mcp/", "/mcp/Desk", "/mcp/desk/"])
async def test_the_resource_is_the_address_as_the_client_wrote_it(app, bens, base_url, path):
    challenge = (await app.http.post(path, json={})).headers["www-authenticate"]
    resource = (await app.http.get(challenge.split('"')[1])).json()["resource"]
    assert resource == base_url + path
    assert await app.works(await app.sign_in(bens, resource=resource), path)


async def test_consent_gives_a_token_on_the_persons_terms(core, app, ben, bens, base_url):
    workspace = await core.db.write(teams.ensure, "workspace", "Sales")
    form = {"decision": "allow", "access": "reads", "workspace": workspace}
    assert "not in that workspace" in text_of(await bens.post(app.consent_page(), data=form))
    await core.db.write(teams.join, workspace, ben.id)
    answer = answer_in(await bens.post(app.consent_page(), data=form))
    assert (answer["state"], answer["iss"]) == ("a b&c", base_url)
    issued = (await app.exchange(answer["code"])).json()
    caller = await caller_of(core, issued)
    assert (caller.person_id, caller.read_only, caller.workspace_id) == (ben.id, True, workspace)
    assert (caller.surface, caller.client_id[:6]) == ("agent", "oauth:")
    renewed = (await app.refresh(issued)).json()
    assert await caller_of(core, renewed) == caller

    await core.db.write(teams.leave, workspace, ben.id)
    assert error_of(await app.refresh(renewed)) == (400, "invalid_grant")


@on_sqlite
async def test_consent_needs_the_person_on_our_own_page(app, bens, base_url):
    allow = {"decision": "allow", "access": "changes"}
    assert (await app.http.get(app.consent_page())).headers["location"].startswith("/signin?")
    elsewhere = {"sec-fetch-site": "cross-site"}
    assert (await bens.post(app.consent_page(), data=allow, headers=elsewhere)).status_code == 403
    cancelled = await bens.post(app.consent_page(), data={"decision": "cancel"})
    assert answer_in(cancelled) == {"error": "access_denied", "state": "a b&c", "iss": base_url}
    await app.sign_in(bens)
    assert (await bens.get(app.consent_page())).status_code == 200  # asked again, each time


@on_sqlite
async def test_an_error_goes_only_to_a_registered_address(app, bens):
    for page in (
        app.consent_page(redirect_uri="https://other.example/callback"),
        app.consent_page(redirect_uri=CALLBACK + "/more"),
        app.consent_page(client_id=""),
        app.consent_page(client_id="unknown\0"),
        app.consent_page() + "&redirect_uri=" + CALLBACK,
    ):
        allow = {"decision": "allow", "access": "changes"}
        for shown in (await bens.get(page), await bens.post(page, data=allow)):
            assert (shown.status_code, shown.headers.get("location")) == (422, None)
    for wrong, error in [
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge": ""}, "invalid_request"),
        ({"response_type": ""}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ]:
        assert answer_in(await bens.get(app.consent_page(**wrong)))["error"] == error
        assert (await bens.post(app.consent_page(**wrong), data=allow)).status_code == 422

    site = "https://site.example/back"
    await app.register(redirect_uris=[site])
    held_back = await bens.get(app.consent_page(redirect_uri=site, response_type="token"))
    assert held_back.status_code == 400
    assert f'href="{site}?error=unsupported_response_type' in held_back.text


async def test_a_code_needs_its_client_verifier_address_and_time(app, bens, clock):
    code, other = await app.code(bens), OAuthClient(app.http)
    await other.register()
    for refused in (
        await other.exchange(code),
        await app.exchange(code, code_verifier="w" * 50),
        await app.exchange(code, redirect_uri="http://127.0.0.1:8888/callback"),
        await app.exchange(code + "x"),
    ):
        assert error_of(refused) == (400, "invalid_grant")
    assert error_of(await app.exchange(code, code_verifier="")) == (400, "invalid_request")
    assert error_of(await app.post("token", grant_type="password"))[1] == "unsupported_grant_type"
    served = await app.exchange(code)
    assert served.status_code == 200
    assert (served.headers["cache-control"], served.headers["pragma"]) == ("no-store", "no-cache")
    late = await app.code(bens)
    clock.advance(oauth_grants.CODE_SECONDS)
    assert error_of(await app.exchange(late)) == (400, "invalid_grant")


async def test_a_replayed_code_revokes_what_it_gave(app, bens):
    code = await app.code(bens)
    issued = (await app.exchange(code)).json()
    await app.exchange(code, code_verifier="w" * 50)
    assert await app.works(issued)
    assert error_of(await app.exchange(code)) == (400, "invalid_grant")
    assert not await app.works(issued)
    assert error_of(await app.refresh(issued)) == (400, "invalid_grant")


async def test_refresh_rotates_and_any_earlier_token_ends_the_family(app, bens, clock):
    first, other_device = await app.sign_in(bens), await app.sign_in(bens)
    clock.advance(oauth_grants.ACCESS_SECONDS)
    assert not await app.works(first)
    third = (await app.refresh((await app.refresh(first)).json())).json()
    assert await app.works(third)
    assert error_of(await app.refresh(first)) == (400, "invalid_grant")
    assert not await app.works(third)
    assert error_of(await app.refresh(third)) == (400, "invalid_grant")
    renewed = (await app.refresh(other_device)).json()
    assert await app.works(renewed)
    clock.advance(oauth_grants.IDLE_SECONDS)
    assert error_of(await app.refresh(renewed)) == (400, "invalid_grant")


async def test_of_racing_uses_of_a_code_only_one_is_served(app, bens):
    code = await app.code(bens)
    answers = await asyncio.gather(*(app.exchange(code) for _ in range(6)))
    assert sorted(answer.status_code for answer in answers) == [200, *[400] * 5]


async def test_racing_refreshes_share_one_successor_and_a_late_one_ends_it(app, bens, clock):
    first = await app.sign_in(bens)
    raced = [it.json() for it in await asyncio.gather(*(app.refresh(first) for _ in range(6)))]
    clock.advance(oauth_grants.RACE_SECONDS - 1)
    raced.append((await app.refresh(first)).json())
    assert len({issued["refresh_token"] for issued in raced} - {first["refresh_token"]}) == 1
    assert all([await app.works(issued) for issued in raced])
    clock.advance(1)  # counted from the rotation, however often the old token came since
    for issued in (first, raced[0]):
        assert error_of(await app.refresh(issued)) == (400, "invalid_grant")
    assert not await app.works(raced[0])


@on_sqlite
@pytest.mark.usefixtures("nodejs")
async def test_the_typescript_client_stays_signed_in_through_parallel_requests(
    app, bens, base_url, clock
):
    first = json.dumps(await app.sign_in(bens))
    held = await node_output("refreshing-client.mjs", base_url + "/mcp", app.id, first)
    clock.advance(oauth_grants.ACCESS_SECONDS)
    assert await app.works((await app.refresh(json.loads(held))).json())


@on_sqlite
async def test_a_client_with_one_address_need_not_name_it(app, bens):
    allow = {"decision": "allow", "access": "changes"}
    answer = await bens.post(app.consent_page(redirect_uri=""), data=allow)
    assert answer.headers["location"].startswith(CALLBACK + "?code=")
    assert (await app.exchange(answer_in(answer)["code"], redirect_uri="")).status_code == 200
    await app.register(redirect_uris=[CALLBACK, CALLBACK + "/other"])
    shown = await bens.get(app.consent_page(redirect_uri=""))
    assert (shown.status_code, "has no redirect_uri" in text_of(shown)) == (422, True)


@on_sqlite
async def test_consent_says_when_the_address_names_no_connector_of_theirs(
    world, app, bens, desk, base_url
):
    async def warns(connector_id):
        page = await bens.get(app.consent_page(resource=f"{base_url}/mcp/{connector_id}"))
        return f"no connector with the id “{connector_id}”" in text_of(page)

    assert (await warns("desk"), await warns("dsek")) == (False, True)
    await world.grant("desk")
    assert await warns("desk")


@on_sqlite
async def test_a_token_for_one_connector_works_nowhere_else(app, bens, desk, base_url):
    issued = await app.sign_in(bens, resource=base_url + "/mcp/desk")
    assert await app.works(issued, "/mcp/desk")
    assert not await app.works(issued, "/mcp")
    assert not await app.works(issued, "/mcp/other")
    for wider in (base_url + "/mcp", base_url + "0/mcp/desk", base_url + "/api"):
        assert error_of(await app.refresh(issued, resource=wider)) == (400, "invalid_target")
    assert not await app.works((await app.refresh(issued)).json(), "/mcp")


async def test_a_client_revokes_its_own_tokens_and_no_others(app, bens):
    issued, other = await app.sign_in(bens), OAuthClient(app.http)
    await other.register()
    for kind in ("access_token", "refresh_token"):
        assert error_of(await other.post("revoke", token=issued[kind])) == (400, "invalid_grant")
    assert (await other.post("revoke", token="unknown")).status_code == 200
    assert await app.works(issued)
    await app.post("revoke", token=issued["access_token"])
    assert not await app.works(issued)
    renewed = (await app.refresh(issued)).json()
    await app.post("revoke", token=renewed["refresh_token"])
    assert not await app.works(renewed)
    assert error_of(await app.refresh(renewed)) == (400, "invalid_grant")


async def test_deactivation_ends_codes_and_refresh_tokens_for_good(core, app, ben, bens):
    issued, code = await app.sign_in(bens), await app.code(bens)
    await core.db.write(accounts.update, ben.id, active=False)
    await core.db.write(accounts.update, ben.id, active=True)
    assert not await app.works(issued)
    assert error_of(await app.refresh(issued)) == (400, "invalid_grant")
    assert error_of(await app.exchange(code)) == (400, "invalid_grant")


@on_sqlite
async def test_signing_in_anew_keeps_the_taint_and_drops_an_unseen_waiver(core, app, ben, bens):
    issued = await app.sign_in(bens)
    client_id = (await caller_of(core, issued)).client_id
    await core.db.write(taint.add, ben.id, client_id, "mail", "Mail")
    await core.db.write(taint.set_waived, ben.id, client_id, True)
    await app.post("revoke", token=issued["refresh_token"])
    context = await core.pipeline.authenticate((await app.sign_in(bens))["access_token"])
    assert context.state.in_force == {"mail": "Mail"}


@on_sqlite
async def test_a_secret_is_needed_once_given_and_nothing_is_stored_in_the_clear(core, app, bens):
    await app.register(token_endpoint_auth_method="client_secret_post")
    code = await app.code(bens)
    for wrong in ("", "wrong"):
        assert error_of(await app.exchange(code, client_secret=wrong)) == (401, "invalid_client")
    issued = (await app.exchange(code)).json()
    form = {"grant_type": "refresh_token", "refresh_token": issued["refresh_token"]}
    renewed = (await app.http.post("/oauth/token", data=form, auth=(app.id, app.secret))).json()
    tables = (consents, client_registrations)
    stored = await core.db.read(lambda tx: str([tx.all(select(table)) for table in tables]))
    for secret in (app.secret, code, *renewed["refresh_token"].split(".")):
        assert secret not in stored


@on_sqlite
async def test_a_bad_registration_is_refused_with_its_cause(app):
    for wrong, error in [
        ({"redirect_uris": ["javascript:alert(1)"]}, "invalid_redirect_uri"),
        ({"redirect_uris": []}, "invalid_client_metadata"),
        ({"redirect_uris": [CALLBACK] * 21}, "invalid_client_metadata"),
        ({"client_name": 7}, "invalid_client_metadata"),
        ({"token_endpoint_auth_method": "private_key_jwt"}, "invalid_client_metadata"),
        ({"client_name": "x" * 20_000}, "invalid_request"),
    ]:
        assert error_of(await app.register(**wrong)) == (400, error)
    for body in (b"", b'{"client_name": "\xff"}', b'{"x":' + b"[" * 16_000):
        assert (await app.http.post("/oauth/register", content=body)).status_code == 400
    tidied = await app.register(client_name=" My\u202e\0\n app" + "p" * 100)
    assert tidied.json()["client_name"] == "My app" + "p" * 74


async def test_unused_registrations_are_limited_and_lapse(core, app, bens, clock, monkeypatch):
    monkeypatch.setattr(oauth_clients, "MOST_UNUSED_IN_AN_HOUR", 2)
    monkeypatch.setattr(oauth_clients, "MOST_UNUSED", 2)
    issued = await app.sign_in(bens)
    oldest, second, third = (OAuthClient(app.http) for _ in range(3))
    statuses = [(await client.register()).status_code for client in (oldest, second, third)]
    assert statuses == [201, 201, 429]
    clock.advance(3600)
    assert (await third.register()).status_code == 201
    assert error_of(await oldest.exchange("code")) == (401, "invalid_client")
    assert error_of(await second.exchange("code")) == (400, "invalid_grant")
    clock.advance(oauth_clients.UNUSED_SECONDS)
    assert error_of(await third.exchange("code")) == (401, "invalid_client")
    await core.db.write(oauth_clients.delete_expired)
    ids = select(client_registrations.c.id)
    assert await core.db.read(lambda tx: tx.scalars(ids)) == [app.id]
    assert (await app.refresh(issued)).status_code == 200
