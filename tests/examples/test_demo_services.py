import time
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import (
    AuthorizationFailedError,
    AuthorizationRequiredError,
    InMemoryOAuthStore,
    OAuthApp,
)
from mcp.client.streamable_http import streamable_http_client

from examples.demo.accounts import ANA, BEN
from examples.demo.service import Call


async def start_sign_in(service, client_name="Test client"):
    redirect_uri = "http://127.0.0.1/{issuer_hash}/callback"
    app = OAuthApp(client_name, store=InMemoryOAuthStore(), redirect_uri=redirect_uri)
    auth = app.auth(service.url, user_id="user")
    return auth, (await auth.start_authorization(session_id="browser")).url


async def signed_in(service, person):
    auth, url = await start_sign_in(service)
    await auth.finish_authorization(await service.sign_in(url, person), session_id="browser")
    return auth


@asynccontextmanager
async def client_for(service, auth, mode="auto"):
    async with (
        httpx2.AsyncClient(auth=auth) as http,
        Client(streamable_http_client(service.url, http_client=http), mode=mode) as client,
    ):
        yield client


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def is_refused(service, token):
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http:
        return (await http.post(service.url, json={})).status_code == 401


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_each_person_reads_only_their_own_mail(mail_service, mode, revision):
    async with (
        client_for(mail_service, await signed_in(mail_service, ANA), mode) as ana,
        client_for(mail_service, await signed_in(mail_service, BEN), mode) as ben,
    ):
        assert ana.protocol_version == revision
        assert ana.server_info.icons[0].src.startswith("data:image/svg+xml;base64,")
        assert await call(ben, "whoami") == {"email": BEN, "name": "Ben"}
        reply, alert = (await call(ana, "search_mail", query="OUTAGE europe"))["messages"]
        assert reply["subject"] == f"Re: {alert['subject']}"
        assert await call(ana, "read_mail", id=alert["id"]) == alert
        assert await call(ben, "search_mail", query="outage") == {"messages": []}
        for tool in ("read_mail", "delete_mail"):
            refusal = await ben.call_tool(tool, {"id": alert["id"]})
            assert refusal.is_error and "You have no message" in refusal.content[0].text
    assert mail_service.calls[:2] == [
        Call(BEN, "whoami", {}),
        Call(ANA, "search_mail", {"query": "OUTAGE europe"}),
    ]


async def test_a_draft_stays_with_its_writer_and_sent_mail_arrives(mail_service):
    def lunches(person):
        return [m.folder for m in mail_service.mailboxes[person].values() if m.subject == "Lunch"]

    message = {"to": "Ben@example.com", "subject": "Lunch", "body": "At noon?"}
    async with client_for(mail_service, await signed_in(mail_service, ANA)) as ana:
        draft = await call(ana, "create_draft", **message)
        assert (lunches(ANA), lunches(BEN)) == (["drafts"], [])
        await call(ana, "send_mail", **message)
        await call(ana, "delete_mail", id=draft["id"])
        assert (lunches(ANA), lunches(BEN)) == (["sent"], ["inbox"])


async def test_a_ticket_is_filed_found_and_deleted_by_its_owner_alone(ticket_service):
    async with (
        client_for(ticket_service, await signed_in(ticket_service, ANA)) as ana,
        client_for(ticket_service, await signed_in(ticket_service, BEN)) as ben,
    ):
        id = (await call(ana, "create_ticket", title="Alert on the pool"))["id"]
        ticket = await call(ana, "add_comment", id=id, text="Saturation above 80%")
        assert await call(ana, "search_tickets", query="saturation") == {"tickets": [ticket]}
        assert (await call(ana, "list_tickets"))["tickets"][0] == ticket
        assert ticket not in (await call(ana, "list_tickets", status="closed"))["tickets"]
        assert ticket not in (await call(ben, "list_tickets"))["tickets"]
        assert (await ben.call_tool("delete_ticket", {"id": id})).is_error
        await call(ana, "delete_ticket", id=id)
    assert id not in ticket_service.tickets[ANA]


async def test_tools_say_what_they_do(mail_service, ticket_service):
    tools = []
    for service in (mail_service, ticket_service):
        async with client_for(service, await signed_in(service, ANA)) as client:
            tools += (await client.list_tools()).tools
    destructive = {tool.name for tool in tools if tool.annotations.destructive_hint}
    changing = {tool.name for tool in tools if not tool.annotations.read_only_hint}
    assert destructive == {"delete_mail", "delete_ticket"}
    assert changing - destructive == {"create_draft", "send_mail", "create_ticket", "add_comment"}
    assert all(tool.title and tool.description and tool.output_schema for tool in tools)


async def test_an_expired_token_is_refreshed_and_the_refresh_token_works_once(mail_service):
    auth = await signed_in(mail_service, ANA)
    first = await auth.get_tokens()
    mail_service.expire_access_tokens()
    assert await is_refused(mail_service, first.access_token)
    async with client_for(mail_service, auth) as client:
        assert (await call(client, "whoami"))["email"] == ANA
    assert mail_service.accounts.refreshes == 1

    await auth.set_tokens(first)
    with pytest.raises(AuthorizationRequiredError):
        await auth.refresh()


async def test_the_lifetime_of_access_tokens_can_be_set(mail_service):
    mail_service.accounts.token_seconds = 0
    tokens = await (await signed_in(mail_service, ANA)).get_tokens()
    assert mail_service.accounts.access_tokens[tokens.access_token].expires_at <= time.time()


async def test_revoking_ends_every_token_of_that_grant_and_no_other(mail_service):
    ana, ben = await signed_in(mail_service, ANA), await signed_in(mail_service, BEN)
    before_refresh = await ana.get_access_token()
    await ana.refresh()
    assert await ana.delete_tokens(revoke=True)
    assert mail_service.live_tokens(ANA) == []
    assert await is_refused(mail_service, before_refresh)
    assert not await is_refused(mail_service, await ben.get_access_token())

    await mail_service.revoke(BEN)
    assert await is_refused(mail_service, await ben.get_access_token())


async def test_cancelling_the_sign_in_grants_nothing(mail_service):
    auth, url = await start_sign_in(mail_service)
    redirect = await mail_service.sign_in(url, None)
    assert "error=access_denied" in redirect
    with pytest.raises(AuthorizationFailedError):
        await auth.finish_authorization(redirect, session_id="browser")
    assert not mail_service.accounts.codes


async def test_the_sign_in_page_names_the_client_as_text_and_works_once(mail_service):
    _, url = await start_sign_in(mail_service, client_name="<i>R&D</i>")
    async with httpx2.AsyncClient() as browser:
        page = await browser.get(url, follow_redirects=True)
        assert "&lt;i&gt;R&amp;D&lt;/i&gt;" in page.text
        assert ANA in page.text and BEN in page.text
        assert (await browser.post(page.url, data={"person": BEN})).status_code == 303
        assert (await browser.post(page.url, data={"person": ANA})).status_code == 404
