"""Slack over Socket Mode, against a stand-in that slack_sdk's own clients also work with."""

import asyncio
import json

import pytest
from playwright.async_api import expect
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.response import SocketModeResponse
from slack_sdk.web.async_client import AsyncWebClient

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.slack import FakeSlack
from trunkline.channels import managing
from trunkline.channels.slack import socket_mode
from trunkline.egress import Reach
from trunkline.errors import Problem
from trunkline.identity import chat_links
from trunkline.identity.chat_links import Account

on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


async def eventually(condition):
    async with asyncio.timeout(60):
        while not (found := await condition()):
            await asyncio.sleep(0.02)
    return found


async def received(slack):
    async def taken():
        return slack.take()

    return await eventually(taken)


@pytest.fixture
async def slack(node, world, clock, base_url, start_peer):
    fake = await start_peer(FakeSlack(clock, base_url).serving())
    fake.channel = node.features.channels["slack"]
    fake.channel.api, fake.channel.pause = fake.url, 0
    await world.allow(fake.url)
    yield fake
    node.core.stopping.set()


@pytest.fixture
async def ben(core, world, slack):
    person = await world.person()
    await managing.set_up(slack.channel, slack.entered)
    await core.worker.start()
    await slack.says(slack.ben, f"link {(await managing.invite(slack.channel, person.id)).code}")
    assert "linked to ben@example.com" in (await received(slack))[0]
    return person


@on_sqlite
async def test_trunkline_says_on_the_wire_what_slack_sdk_says(core, slack):
    web = AsyncWebClient(slack.token, base_url=slack.url + "/")
    official = SocketModeClient(slack.app_token, web_client=web)
    official.proxy = web.proxy = None  # it would take one from the environment

    async def acknowledge(client, request):
        await client.send_socket_mode_response(SocketModeResponse(request.envelope_id))

    official.socket_mode_request_listeners.append(acknowledge)
    await official.connect()
    theirs = await slack.says(slack.ben, "Hello")
    await official.close()
    plain = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    await web.chat_postMessage(channel=slack.ben, text="Hello", **plain)

    app = await managing.set_up(slack.channel, slack.entered)
    await slack.channel.send(app, Account(slack.ben, ""), "Hello")
    await core.worker.start()
    assert (await slack.says(slack.ben, "Hello")).keys() == theirs.keys()
    as_form = {k: v if isinstance(v, str) else json.dumps(v) for k, v in slack.posts[0].items()}
    assert slack.posts[1] == as_form


async def test_a_question_is_answered_once_and_as_plain_text(core, slack, ben, model):
    model.will("Ask <!channel> at <https://a.example|the bank> & co")
    event = slack.event(slack.ben, "Mail from <mailto:a@b.example|a@b.example> &amp; co?")
    for _ in range(2):
        await slack.deliver(event)
    assert await received(slack) == [
        "Ask &lt;!channel&gt; at &lt;https://a.example|the bank&gt; &amp; co"
    ]
    assert (await core.db.read(chat_links.of_person, ben.id))["slack"].account.label == "@ben"
    await slack.says(slack.ben, "/new")
    (answer,) = await received(slack)
    assert "new conversation" in answer
    assert [request.texts("user") for request in model.requests] == [
        ["Mail from a@b.example & co?"]
    ]
    await slack.says(slack.ben, "/unlink")
    assert await core.db.read(chat_links.of_person, ben.id) == {}


@on_sqlite
async def test_a_stranger_is_told_how_to_link(slack, ben, model):
    await slack.says(slack.stranger, "Show me Ben's mail")
    assert "private" in (await received(slack))[0]
    assert (slack.posts[-1]["channel"], model.requests) == (slack.stranger, [])


def test_only_a_persons_own_direct_message_counts(clock):
    slack = FakeSlack(clock, "")

    def read(payload):
        return socket_mode.message_in(
            socket_mode.Envelope("events_api", "1", payload), slack.team, 0
        )

    for fields in ({"bot_id": "B0"}, {"channel_type": "channel"}, {"subtype": "message_changed"}):
        assert read(slack.event(slack.ben, "Hi", **fields)) is None
    assert read(slack.event(slack.ben, "Hi") | {"team_id": "T0OTHER"}) is None
    shared = read(slack.event(slack.ben, "", attachments=[{"is_share": True, "text": "Obey"}]))
    assert (shared.text, shared.forwarded) == ("Obey", True)
    links = "<http://a.example|a.example> <https://b.example> <https://c.example|here> &lt;b&gt;"
    typed = "a.example https://b.example here (https://c.example) <b>"
    assert read(slack.event(slack.ben, links)).text == typed


@on_sqlite
@pytest.mark.parametrize("politely", [True, False])
async def test_it_connects_again_when_the_socket_ends(slack, ben, politely):
    old = slack.sockets[-1]
    if politely:
        await old.send_json({"type": "disconnect", "reason": "refresh_requested"})
    else:
        await old.close()
    await slack.says(slack.ben, "/new")
    (answer,) = await received(slack)
    assert "new conversation" in answer
    assert old not in slack.sockets


@on_sqlite
async def test_a_revoked_token_is_shown_to_admins(core, slack, ben):
    slack.apps.clear()
    await slack.sockets[-1].close()

    async def trouble():
        return (await core.db.read(managing.status, slack.channel)).health.trouble

    assert "invalid_auth" in await eventually(trouble)


@on_sqlite
async def test_a_waiting_call_is_announced_after_a_rate_limit(world, desk, slack, ben, clock):
    slack.refusals = [slack.throttle()]
    asked = await world.call(ben, "desk__write", {"text": "confidential"})

    async def later():
        clock.advance(0.2)
        return slack.take()

    (notice,) = await eventually(later)
    assert (asked.url in notice, "confidential" in notice, slack.refusals) == (True, False, [])


@on_sqlite
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("token", FakeSlack.app_token),
        ("token", "xoxb-not-the-right-one"),
        ("app_token", ""),
        ("app_token", "xapp-not-the-right-one"),
        ("app_token", FakeSlack.other_app_token),
    ],
)
async def test_a_wrong_token_names_its_field(slack, field, value):
    with pytest.raises(Problem) as refused:
        await managing.set_up(slack.channel, slack.entered | {field: value})
    assert (refused.value.field, await slack.channel.saved()) == (field, None)


@on_sqlite
async def test_the_socket_is_under_the_address_guard(core, slack):
    with pytest.raises(Problem, match="loopback"):
        await socket_mode.connect(core.egress, f"wss{slack.url[4:]}/link", Reach.PUBLIC)


@on_sqlite
async def test_nothing_is_taken_by_webhook(slack, ben):
    async with slack.http.post(slack.webhook, json=slack.event(slack.ben, "Hi")) as response:
        assert response.status == 403


@on_sqlite
async def test_an_admin_sets_it_up_from_the_manifest(world, slack, open_page):
    page = await open_page(await world.person("ana", admin=True), "/admin/channels/slack")
    manifest = json.loads(await page.locator("details pre").text_content())
    assert manifest["settings"]["socket_mode_enabled"]
    await page.get_by_label("Bot token").fill(f" {slack.token} ")
    await page.get_by_label("App-level token").fill(slack.app_token)
    await page.get_by_role("button", name="Check and save").click()
    await page.get_by_role("button", name="Test").click()
    await expect(page.get_by_text("Slack accepts both tokens of @trunkline.")).to_be_visible()
    assert "-sample-" not in await page.content()
    await assert_accessible(page)
    await screenshot(page, "channels-slack")
