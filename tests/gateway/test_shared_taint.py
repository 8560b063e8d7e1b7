import pytest

from tests.support.oauth_client import OAuthClient
from trunkline.calls import Answer, Call, clients, taint

READ, SEARCH = Call("whoami", connector="mail"), Call("whoami", connector="web")


@pytest.fixture
async def signed_in(world, ben, http_as, base_url, start_desk):
    mail, web = await start_desk({"key": "ben"}), await start_desk()
    await world.connector("mail", mail.url, auth={"kind": "shared", "bearer": "key"})
    await world.connector("web", web.url, open_web=True)
    browser = await http_as(ben)

    async def sign_in(path):
        client = OAuthClient(await http_as(None))
        await client.register()
        client.issued = await client.sign_in(browser, resource=base_url + path)
        client.caller = (
            await world.core.pipeline.authenticate(client.issued["access_token"])
        ).caller
        return client

    return sign_in


async def test_an_assistant_on_two_connectors_own_addresses_meets_the_private_content_rule(
    world, ben, signed_in
):
    pipeline, paths = world.core.pipeline, ("/mcp/mail", "/mcp/web", "/mcp")
    reader, searcher, another = [(await signed_in(path)).caller for path in paths]
    assert isinstance(await pipeline.call(searcher, SEARCH), Answer)

    await pipeline.call(reader, READ)
    assert (await pipeline.call(searcher, SEARCH)).reason == "private_content"
    assert isinstance(await pipeline.call(another, SEARCH), Answer)

    await world.db.write(taint.clear, ben.id, searcher.context)
    assert isinstance(await pipeline.call(searcher, SEARCH), Answer)
    await pipeline.call(reader, READ)
    assert (await pipeline.call(searcher, SEARCH)).reason == "private_content"


@pytest.mark.parametrize("searcher_came", ["before the read", "after the read"])
@pytest.mark.parametrize("ending", ["revoked", "signed out"])
async def test_the_taint_outlasts_the_sign_in_that_did_the_reading(
    world, ben, signed_in, searcher_came, ending
):
    reader = await signed_in("/mcp/mail")
    early = searcher_came == "before the read" and await signed_in("/mcp/web")
    await world.core.pipeline.call(reader.caller, READ)
    searcher = early or await signed_in("/mcp/web")

    if ending == "revoked":
        await world.db.write(clients.revoke, ben.id, reader.caller.client_id)
    else:
        await reader.post("revoke", token=reader.issued["refresh_token"])

    assert not await reader.works(reader.issued, "/mcp/mail")
    outcome = await world.core.pipeline.call(searcher.caller, SEARCH)
    assert getattr(outcome, "reason", "answered") == "private_content"


async def test_a_client_that_read_under_a_shared_taint_keeps_it_alone(world, ben, signed_in):
    first, second = await signed_in("/mcp/mail"), await signed_in("/mcp/mail")
    for client in (first, second):
        await world.core.pipeline.call(client.caller, READ)
    await world.db.write(clients.revoke, ben.id, first.caller.client_id)
    kept = await world.db.read(taint.read, ben.id, second.caller.context)
    assert len(kept.sources) == 1
