"""Who is told of a waiting call, where, and how often."""

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.accessibility import PHONE
from tests.support.chat_apps import FakeTelegram, FakeWhatsApp
from tests.support.rest import ok
from trunkline import notices
from trunkline.calls import inbox
from trunkline.channels import managing
from trunkline.clock import DAY
from trunkline.connections import connections
from trunkline.notices import waiting
from trunkline.notices.waiting import GATHER_SECONDS, QUIET_SECONDS

on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])
SECRET = "the merger closes on Friday"
RECORD_NOTIFICATIONS = """
window.raised = [];
window.Notification = class {
  static permission = "granted";
  constructor(title, { body }) { raised.push(body); }
  close() {}
};
"""


@pytest.fixture
async def ben(world):
    return await world.person()


@pytest.fixture
def ask(world, desk, ben):
    return lambda text=SECRET: world.call(ben, "desk__write", {"text": text})


@pytest.fixture
def link(node, core, world, clock, base_url, start_peer, ben):
    async def start(kind):
        app = await start_peer(kind(clock, base_url).serving())
        channel = node.features.channels[kind.surface]
        channel.api, channel.pause = app.url, 0
        await world.allow(app.url)
        await world.settings(public_url="https://trunkline.example.com")
        await managing.set_up(channel, app.entered)
        await app.says(app.ben, (await managing.invite(channel, ben.id)).code)
        await core.worker.drain()
        app.take()
        return app

    return start


async def until_seen(core, page, person):
    while (await core.db.read(waiting.summary, person.id)).unseen:
        await page.wait_for_timeout(50)


async def test_a_notice_holds_a_link_and_nothing_of_the_call(ask, delivered, link):
    apps = [await link(FakeTelegram), await link(FakeWhatsApp)]
    asked = await ask()
    (message,) = await delivered(GATHER_SECONDS)
    assert message["To"] == "ben@example.com"
    for (text,) in ([message["Subject"] + message.get_content()], *(app.take() for app in apps)):
        assert asked.url in text
        assert [word for word in (SECRET, "Desk", "write") if word in text] == []
    assert await delivered(60) == []


async def test_calls_that_wait_together_make_one_notice(world, ask, delivered):
    await world.settings(approval_minutes=60)
    for number in range(20):
        await ask(f"comment {number}")
    (message,) = await delivered(GATHER_SECONDS)
    assert message["Subject"].startswith("20 calls")
    await ask("a straggler")
    assert await delivered(60) == []
    (reminder,) = await delivered(QUIET_SECONDS)
    assert reminder["Subject"].startswith("21 calls")
    assert await delivered(QUIET_SECONDS) == []


async def test_a_decided_call_makes_no_notice_and_silences_no_later_one(core, ben, ask, delivered):
    await core.db.write(inbox.deny, (await ask("decided at once")).id, ben.id)
    assert await delivered(GATHER_SECONDS) == []
    for text in ("first", "second"):
        asked = await ask(text)
        assert len(await delivered(GATHER_SECONDS)) == 1
        await core.db.write(inbox.deny, asked.id, ben.id)


async def test_only_its_own_person_can_mark_a_card_as_seen(core, world, ben, ask, delivered):
    await core.db.write(waiting.mark_seen, ben.id, [(await ask("seen")).id])
    assert await delivered(GATHER_SECONDS) == []
    await core.db.write(waiting.mark_seen, (await world.person("cleo")).id, [(await ask()).id])
    assert len(await delivered(GATHER_SECONDS)) == 1


@on_sqlite
async def test_the_person_chooses_where(core, ben, ask, delivered, link, api, personal_key):
    telegram, whatsapp = await link(FakeTelegram), await link(FakeWhatsApp)
    client = api(await personal_key(ben))
    for destination in ("email", "whatsapp", "browser"):
        await client.put(f"/me/notices/{destination}", json={"enabled": False})
    assert (await client.put("/me/notices/pigeon", json={"enabled": True})).is_client_error
    listed = (await ok(client.get("/me/notices")))["items"]
    assert [each["id"] for each in listed if each["enabled"] and each["available"]] == ["telegram"]
    await ask()
    assert await delivered(GATHER_SECONDS) == []
    assert (len(telegram.take()), whatsapp.take()) == (1, [])
    assert (await core.db.read(waiting.summary, ben.id)).announce == []


@on_sqlite
async def test_a_notice_is_retried_but_never_arrives_after_its_call(ask, delivered, link, clock):
    telegram, whatsapp = await link(FakeTelegram), await link(FakeWhatsApp)
    clock.advance(DAY)  # WhatsApp's window has closed
    for wait, arrives in ((7, 1), (600, 0)):
        telegram.refusals = [telegram.throttle()]
        await ask(f"after {wait}")
        await delivered(GATHER_SECONDS)
        await delivered(wait)
        assert (len(telegram.take()), whatsapp.take()) == (arrives, [])
        clock.advance(600)


async def test_an_account_that_needs_reconnecting_is_mailed_about(
    core, world, ben, start_desk, delivered
):
    await world.connector("mine", (await start_desk({"key": "ben"})).url, auth={"kind": "token"})
    connection = await core.linker.connect_token(ben.id, "mine", "key", "Work")
    for _ in range(2):
        await core.db.write(connections.mark_broken, connection)
    (message,) = await delivered()
    assert message["To"] == ben.email
    assert connections.connect_path("mine", ben.id, connection.id) in message.get_content()


@on_sqlite
@pytest.mark.parametrize("path", ["/approvals/{}", "/approvals"])
async def test_someone_who_is_looking_is_sent_nothing(core, ben, ask, delivered, open_page, path):
    page = await open_page(ben, path.format((await ask()).id))
    await until_seen(core, page, ben)
    assert await delivered(GATHER_SECONDS) == []


@on_sqlite
async def test_a_tab_shows_the_count_and_notifies_once(core, ben, ask, clock, open_page):
    page = await open_page(ben, viewport=PHONE)
    await page.context.add_init_script(RECORD_NOTIFICATIONS)
    await page.goto("/settings/notices")
    await page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    asked = [await ask("one"), await ask("two")]
    clock.advance(5)
    await expect(page).to_have_title("(2) Notices · Trunkline")
    await expect(page.locator(".topbar").get_by_role("link", name="2 waiting")).to_be_visible()
    while not await page.evaluate("raised.length"):
        await page.wait_for_timeout(50)
    await screenshot(page, "notices-count")
    for each in asked:
        await core.db.write(inbox.deny, each.id, ben.id)
    await expect(page).to_have_title("Notices · Trunkline")
    assert await page.evaluate("raised") == ["2 calls wait for you."]
    await expect(page.locator(".topbar [data-waiting-count]")).to_be_hidden()


@on_sqlite
async def test_the_settings_page_turns_a_destination_off(core, ben, smtp, open_page):
    page = await open_page(ben, "/settings/notices")
    await assert_accessible(page)
    await screenshot(page, "notices")
    await page.get_by_role("switch", name="Email").click()
    await expect(page.get_by_text("Saved.")).to_be_visible()
    assert await core.db.read(notices.turned_off, ben.id) == ["email"]
