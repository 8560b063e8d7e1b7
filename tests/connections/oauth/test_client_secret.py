"""A client secret goes to the endpoint that it was saved for, and nowhere else."""

import logging

import msgspec
import pytest
from aiohttp import web
from sqlalchemy import select

from tests.support.provider import CLIENT_ID, CLIENT_SECRET
from trunkline.connections import SignInFailed, connections, setup
from trunkline.connections.oauth import clients
from trunkline.connectors import Draft
from trunkline.errors import Problem
from trunkline.store import metadata

BEN = "ben@example.com"
KEPT = {"kind": "oauth", "client_id": CLIENT_ID, "client_secret": ""}


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def elsewhere(start_provider, world):
    provider = await start_provider()
    await world.allow(provider.url)
    return provider


@pytest.mark.parametrize("entered", [True, False])
async def test_metadata_that_later_names_other_endpoints_gets_nothing(
    scene, elsewhere, clock, entered
):
    await scene.add(*scene.entered if entered else ())
    if not entered:
        await scene.connect()
    scene.provider.metadata = {
        "token_endpoint": elsewhere.origin + elsewhere.token_path,
        "revocation_endpoint": elsewhere.origin + elsewhere.revoke_path,
    }
    if entered:  # neither of these saves pins it anew
        await scene.world.edit("desk", auth=KEPT | {"scopes": ["read"]})
        await scene.world.edit("desk", auth=KEPT | {"client_secret": CLIENT_SECRET})
    connection = await scene.connect()
    clock.advance(3600)
    assert await scene.call() == BEN
    await scene.disconnect(connection)
    assert not scene.provider.live(BEN)
    assert elsewhere.heard == []


async def test_a_server_that_later_names_another_issuer_connects_nobody(scene, elsewhere):
    await scene.add(*scene.entered)
    scene.provider.resource_metadata["authorization_servers"] = [elsewhere.issuer]
    with pytest.raises(SignInFailed, match="was registered at"):
        await scene.connect()
    assert elsewhere.asked == elsewhere.token_requests == []


async def test_a_server_cannot_add_its_own_revocation_endpoint_to_entered_ones(scene, elsewhere):
    provider = scene.provider
    provider.metadata["revocation_endpoint"] = elsewhere.origin + elsewhere.revoke_path
    await scene.add(*scene.entered, token_endpoint=provider.origin + provider.token_path)
    await scene.disconnect(await scene.connect())
    assert elsewhere.heard == []


async def test_a_redirect_does_not_take_the_secret_along(scene, elsewhere):
    async def redirect(_):
        return web.Response(
            status=307, headers={"Location": elsewhere.origin + elsewhere.token_path}
        )

    await scene.add(*scene.entered)
    scene.provider.before[scene.provider.token_path] = redirect
    with pytest.raises(SignInFailed):
        await scene.connect()
    assert elsewhere.heard == []


@pytest.mark.parametrize("moved", ["url", "issuer", "token_endpoint", "revocation_endpoint"])
async def test_a_kept_secret_never_follows_an_edit(scene, elsewhere, moved):
    await scene.add(*scene.entered)
    edit = {"url": elsewhere.url} if moved == "url" else {"auth": KEPT | {moved: elsewhere.origin}}
    with pytest.raises(Problem, match="never follows") as refusal:
        await scene.world.edit("desk", **edit)
    assert refusal.value.field == "client_secret"
    assert elsewhere.heard == []


async def test_a_new_origin_drops_the_registration_and_ends_the_connections(connected, elsewhere):
    await connected.world.edit("desk", url=elsewhere.url)
    await connected.node.core.worker.drain()
    assert await connected.db.read(clients.own, "desk") is None
    assert not connected.provider.live(BEN)
    assert not [s for s in connected.provider.issued if s in str(elsewhere.heard)]


async def test_saving_the_same_again_changes_nothing(scene, core):
    connector = await scene.add(*scene.entered)
    draft = msgspec.convert({"auth": KEPT | {"client_secret": CLIENT_SECRET}}, Draft)
    assert (await core.setup.check(draft, connector)).changes == []


async def test_an_unchecked_client_is_pinned_when_it_is_turned_on(scene, core):
    await scene.world.allow(scene.provider.url)
    fields = {"id": "desk", "url": scene.provider.url, "auth": KEPT | dict(scene.entered)}
    plan = await core.setup.check(msgspec.convert(fields, Draft), None, unchecked=True)
    await core.db.write(setup.commit, plan)
    assert scene.provider.heard == []
    connector = await scene.world.edit("desk", enabled=True)
    summary = await core.db.read(clients.describe, connector)
    assert summary.token_endpoint == scene.provider.origin + scene.provider.token_path


async def test_a_borrowed_client_outlives_the_connector_that_lent_it(scene, world, core):
    await world.connector("first", scene.provider.url, auth=KEPT | dict(scene.entered))
    await scene.add(client_of="first")
    await core.db.write(setup.delete, "first")
    await scene.connect()
    assert await scene.call() == BEN
    assert (await scene.connector()).auth.client_id == CLIENT_ID


async def test_no_token_or_secret_is_stored_or_logged_in_clear(scene, core, clock, caplog):
    def everything(tx):
        return repr([tx.all(select(table)) for table in metadata.tables.values()])

    caplog.set_level(logging.DEBUG)
    provider, seen = scene.provider, []

    async def look():
        seen.append(await core.db.read(everything))

    provider.after_issuing = look
    await scene.add(*scene.entered)
    await scene.connect()
    clock.advance(3600)
    assert await scene.call() == BEN
    provider.clients.clear()  # so that revoking fails, and its job stays
    await connections.revoke_all(core.db, "desk")
    await core.worker.drain()
    await look()
    assert "not revoked yet" in caplog.text
    text = caplog.text + str(seen)
    assert len(provider.issued) == 5
    assert [secret for secret in (CLIENT_SECRET, *provider.issued) if secret in text] == []
