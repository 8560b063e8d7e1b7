import re
import ssl

import pytest
import trustme
from aiohttp import web
from sqlalchemy import select

from tests.support import sign_in
from tests.support.mcp_servers import serve_http
from tests.support.provider import CLIENT_ID, CLIENT_SECRET, Provider, answering, query_of
from trunkline.provisioning.doctor import examine, subject_named
from trunkline.store import metadata

OAUTH = {"kind": "oauth"}


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def provider(world):
    started = await Provider().start()
    await world.allow(started.url)
    await world.settings(public_url="https://trunkline.example.com")
    yield started
    await started.stop()


@pytest.fixture
def doctor(trunkline):
    async def run(*arguments, code=0):
        found = (await trunkline("doctor", *arguments, "--json", code=code)).json
        return {each["step"]: f"{each['status']}: {each['detail']}" for each in found}

    return run


def everything(tx):
    return {name: tx.all(select(table)) for name, table in metadata.tables.items()}


async def not_mcp(_):
    return web.Response(text="<h1>Welcome</h1>", content_type="text/html")


async def test_an_open_server_passes_every_step(doctor, world, desk):
    await world.allow(desk.url)
    steps = await doctor(f" {desk.url} ")
    assert list(steps) == ["address", "name", "connection", "transport", "credential", "tools"]
    assert re.match(r"ok: .*Streamable HTTP.* 20\d\d-", steps["transport"])
    assert re.fullmatch(r"ok: \D*5\D*", steps["tools"])


async def test_an_unlisted_address_stops_at_the_rule_and_is_not_contacted(doctor, world, provider):
    await world.settings(internal_hosts=[])
    steps = await doctor(provider.url + "?key=hidden-0123", code=1)
    assert list(steps) == ["address"]
    assert "internal_hosts" in steps["address"]
    assert "hidden" not in steps["address"]
    assert not provider.heard


async def test_a_name_that_is_unknown_or_leads_inside_fails_its_look_up(core):
    async def unknown(_):
        raise OSError

    async def inside(_):
        return ["127.0.0.1"]

    subject = await subject_named(core, "https://localhost/mcp", None, None)
    for resolver, words in ((unknown, "could not be found"), (inside, "loopback address")):
        last = (await examine(subject, await core.settings(), core.clock, resolver)).findings[-1]
        assert (last.step, last.status) == ("name", "failed")
        assert words in last.detail


async def test_a_certificate_fails_until_its_authority_is_added(doctor, world, start_peer):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    await world.allow(url := await start_peer(serve_http(not_mcp, tls=tls)))
    assert "add that CA" in (await doctor(url, code=1))["connection"]
    await world.settings(ca_certificates=authority.cert_pem.bytes().decode())
    steps = await doctor(url, code=1)
    assert steps["connection"].startswith("ok: Connected, with TLSv1.")
    assert steps["transport"].startswith("failed")


async def test_it_predicts_the_redirect_uri_and_registers_nothing(doctor, node, world, provider):
    steps = await doctor(provider.url)
    assert steps["discovery"] == f"ok: Sign-in is at {provider.issuer}. Scopes: read."
    assert "will register itself" in steps["client"]
    assert not provider.registrations
    await world.connector("desk", provider.url, auth=OAUTH)
    asked = query_of(await sign_in.begin(node, await world.person(), "desk"))
    assert steps["redirect"] == f"ok: {asked['redirect_uri']}"


async def test_it_says_when_a_client_must_be_entered_and_when_one_is(doctor, node, world, provider):
    provider.metadata["registration_endpoint"] = None
    before = await doctor(provider.url)
    assert "enter its client ID" in before["client"]
    entered = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
    await world.connector("desk", provider.url, auth=OAUTH | entered)
    steps = await doctor("Desk")
    assert re.match(rf"ok: .*admin entered.* {CLIENT_ID}", steps["client"])
    asked = query_of(await sign_in.begin(node, await world.person(), "desk"))
    assert steps["redirect"] == before["redirect"]
    assert steps["redirect"].endswith(asked["redirect_uri"])
    assert "--as EMAIL" in steps["credential"]
    assert CLIENT_SECRET not in str(steps)


async def test_an_account_is_tried_and_nothing_changes(doctor, node, world, provider, clock):
    await world.connector("desk", provider.url, auth=OAUTH)
    ben, _ = await world.person("ben"), await world.person("ana")
    await sign_in.connect(node, ben, "desk", provider)
    before = await world.db.read(everything)
    assert re.fullmatch(r"ok: \D*3\D*", (await doctor("desk", "--as", ben.email))["tools"])
    assert "none yet" in (await doctor("desk", "--as", "ana@example.com", code=1))["credential"]
    provider.expire_access_tokens()
    assert "HTTP 401" in (await doctor("desk", "--as", ben.email, code=1))["credential"]
    clock.advance(2 * provider.lifetime)
    assert "has expired" in (await doctor("desk", "--as", ben.email))["credential"]
    assert not provider.refreshes
    assert await world.db.read(everything) == before


async def test_a_shared_key_that_was_withdrawn_fails(doctor, world, start_desk):
    desk = await start_desk({"key-0123456789": "company"})
    await world.allow(desk.url)
    assert (await doctor(desk.url))["discovery"].startswith("warning")
    await world.connector("desk", desk.url, auth={"kind": "shared", "bearer": "key-0123456789"})
    assert (await doctor("desk"))["credential"].startswith("ok: It is accepted")
    desk.tokens.clear()
    assert "enter a new key" in (await doctor("desk", code=1))["credential"]


async def test_what_cannot_be_examined_is_refused_in_words(trunkline, provider):
    assert "no connector called nope" in (await trunkline("doctor", "nope", code=1)).err
    refused = await trunkline("doctor", provider.url, "--as", "ben@example.com", code=1)
    assert "needs a connector's id" in refused.err
    assert not provider.heard


async def test_the_catalog_check_reports_each_entry(trunkline, world, provider, catalog_entry):
    broken = await Provider().start()
    try:
        await world.allow(broken.url)
        broken.before[broken.mcp_path] = answering(502)
        catalog_entry("notion", url=provider.url)
        catalog_entry("linear", url=broken.url)
        ran = await trunkline("catalog", "check", "Notion,", "linear", "--json", code=1)
    finally:
        await broken.stop()
    summary = [(row["id"], row["status"], row["step"]) for row in ran.json]
    assert summary == [("notion", "ok", None), ("linear", "failed", "transport")]
    assert "1 of 2 failed" in ran.err
    assert not provider.registrations
    provider.heard.clear()
    mistyped = await trunkline("catalog", "check", "notion", "linaer", code=1)
    assert "Did you mean linear?" in mistyped.err
    assert not provider.heard
