import asyncio

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from tests.support.mcp_servers import serve_http, until
from tests.support.sign_in import connect
from trunkline.automations import deliveries, webhooks
from trunkline.errors import Problem


@pytest.fixture
async def webhook(core, receiver):
    return await core.db.write(webhooks.add, receiver.url, webhooks.TOPICS)


@pytest.fixture
def log(core, webhook):
    return lambda: core.db.read(deliveries.recent, webhook)


@pytest.fixture
async def post_event(core, desk, webhook, event_url, sender):
    url = await event_url("desk")

    async def post():
        await sender.post(url, json={"ticket": 7})
        await core.worker.drain()

    return post


async def test_an_event_is_sent_on_with_a_signature_that_verifies(post_event, receiver, webhook):
    await post_event()
    ((headers, body),) = receiver.posts
    payload = Webhook(webhook.target.secret).verify(body, headers)
    assert (payload["type"], payload["data"]["connector"]) == ("event.received", "desk")
    assert payload["data"]["body"] == {"ticket": 7}


async def test_only_failed_includes_one_still_being_retried(
    core, post_event, receiver, webhook, clock
):
    receiver.statuses = [500]
    await post_event()
    (failing,) = await core.db.read(deliveries.recent, webhook, failed=True)
    assert failing.state == "waiting"
    clock.advance(60)
    await core.worker.drain()
    assert await core.db.read(deliveries.recent, webhook, failed=True) == []


async def test_a_failure_is_retried_with_back_off_and_can_be_replayed(
    core, post_event, receiver, webhook, log, clock
):
    receiver.statuses = [500] * 12
    await post_event()
    for tries, wait in enumerate(deliveries.RETRY_AFTER, 1):
        (delivery,) = await log()
        assert (delivery.state, delivery.attempts, len(receiver.posts)) == ("waiting", tries, tries)
        clock.advance(wait)
        await core.worker.drain()
    (delivery,) = await log()
    assert (delivery.state, delivery.status, delivery.due_at) == ("failed", 500, None)
    await core.db.write(deliveries.replay, webhook, delivery.id)
    for wait, state in ((0, "waiting"), (5, "delivered")):
        clock.advance(wait)
        await core.worker.drain()
        assert [each.state for each in await log()] == [state]
    assert len({(headers["webhook-id"], body) for headers, body in receiver.posts}) == 1


async def test_retry_after_is_honoured_and_gone_turns_it_off(
    core, post_event, receiver, webhook, clock
):
    receiver.statuses, receiver.headers = [429, 410], {"Retry-After": "900"}
    await post_event()
    for wait, posts in ((600, 1), (300, 2)):
        clock.advance(wait)
        await core.worker.drain()
        assert len(receiver.posts) == posts
    await post_event()
    assert len(receiver.posts) == 2
    assert not (await core.db.read(webhooks.get, webhook.id)).enabled


async def test_the_guard_judges_an_address_when_saved_and_at_each_delivery(
    core, world, post_event, receiver, log
):
    await world.settings(internal_hosts=[])
    for url in (receiver.url, receiver.url.replace("http:", "https:")):
        with pytest.raises(Problem, match="internal_hosts"):
            await core.db.write(webhooks.add, url, webhooks.TOPICS)
    await post_event()
    (delivery,) = await log()
    assert "internal_hosts" in delivery.error
    assert "path-secret" not in delivery.error
    assert receiver.posts == []


async def test_a_waiting_approval_is_announced_without_its_arguments(
    core, world, desk, webhook, receiver
):
    waiting = await world.call(await world.person(), "desk__write", {"text": "a private note"})
    await core.worker.drain()
    (payload,) = receiver.payloads
    data = payload["data"]
    assert (payload["type"], data["tool"], data["url"]) == (
        "approval.waiting",
        "write",
        waiting.url,
    )
    assert data["person"]["email"] == "ben@example.com"
    assert "private note" not in str(payload)


async def test_a_broken_connection_is_announced_but_its_own_events_are_not(
    node, world, mail_service, webhook, receiver, event_url, sender
):
    ben = await world.person()
    await world.connector("mail", mail_service.url, auth={"kind": "oauth"})
    connection = await connect(node, ben, "mail", mail_service)
    assert (await sender.post(await event_url(connection.id, ben), json={})).status_code == 200
    await mail_service.revoke(ben.email)
    await world.call(ben, "mail__search_mail", {"query": "invoice"})
    await node.core.worker.drain()
    (payload,) = receiver.payloads
    assert payload["type"] == "connection.needs_reconnecting"
    assert payload["data"]["url"].endswith(f"/mail?for={ben.id}&connection={connection.id}")


async def test_only_chosen_topics_are_sent(core, post_event, webhook, receiver):
    await core.db.write(webhooks.update, webhook.id, topics=[webhooks.APPROVAL_WAITING])
    await post_event()
    assert receiver.posts == []


def queue(tx, webhook, count, first=0, text=""):
    messages = {str(n): {"n": n, "text": text} for n in range(first, first + count)}
    deliveries.queue(tx, webhook, webhooks.EVENT_RECEIVED, messages)


@pytest.mark.parametrize(("count", "size"), [(450, 0), (5, 600_000)])
async def test_a_backlog_is_sent_whole_and_once(core, webhook, receiver, count, size):
    await core.db.write(queue, webhook, count, text="x" * size)
    await core.worker.drain()
    assert sorted(payload["data"]["n"] for payload in receiver.payloads) == [*range(count)]


async def test_a_new_message_does_not_wait_for_an_older_ones_retry(core, webhook, receiver):
    receiver.statuses, receiver.headers = [503], {"Retry-After": "900"}
    for number in range(2):
        await core.db.write(queue, webhook, 1, number)
        await core.worker.drain()
    assert [payload["data"]["n"] for payload in receiver.payloads] == [0, 1]


async def test_a_receiver_that_hangs_holds_up_no_other_and_misses_nothing(
    core, world, webhook, receiver, start_peer
):
    async def hang(request):
        arrived.append(request.headers["webhook-id"])
        await awake.wait()
        return web.Response()

    arrived, awake = [], asyncio.Event()
    await world.allow(url := await start_peer(serve_http(hang)))
    slow = await core.db.write(webhooks.add, url, webhooks.TOPICS)
    await core.db.write(queue, slow, 40)
    await core.db.write(queue, webhook, 1)
    draining = asyncio.create_task(core.worker.drain())
    await until(lambda: receiver.posts and len(arrived) == deliveries.AT_ONCE)
    await core.db.write(queue, slow, 1, 40)
    awake.set()
    await draining
    assert sorted(arrived) == sorted(f"msg_{n}" for n in range(41))
