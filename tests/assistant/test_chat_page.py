"""The chat in Chromium, on the demo services."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.accessibility import PHONE
from tests.support.mcp_servers import until
from tests.support.provider import Provider
from tests.support.scripted_model import KEY, Refusal, ScriptedModel, call
from tests.support.sign_in import connect
from trunkline.assistant import conversations, turns
from trunkline.assistant.events import Answered, Said
from trunkline.identity import teams

OUTAGE = """You got two messages about the **checkout outage** in Europe.

| From | What it says |
|---|---|
| alerts@example.com | 62% of checkouts failed with `503` |
| oncall@example.com | Fixed after 47 minutes |

On-call asks you to file a ticket. See [the status page](https://status.example.com/eu)."""
TICKET = call("tickets__create_ticket", title="Alert on pool saturation", description="See 4.18.")


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def ana(world, base_url, mail_service, ticket_service):
    oauth = {"auth": {"kind": "oauth"}}
    await world.connector("mail", mail_service.url, name="Mail", on=["send_mail"], **oauth)
    await world.connector(
        "tickets", ticket_service.url, name="Tickets", on=["create_ticket"], **oauth
    )
    return await world.person("ana")


@pytest.fixture
async def provider():
    started = await Provider().start()
    yield started
    await started.stop()


async def say(page, text):
    await page.get_by_role("textbox", name="Message").fill(text)
    await page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def answered(page, text):
    await expect(page.locator(".is-answer").last).to_contain_text(text)
    await expect(button(page, "Retry")).to_be_visible()


async def sign_in(page, verb="Connect"):
    async with page.expect_popup() as opening:
        await button(page, verb).click()
    await (await opening.value).get_by_role("button", name="ana@example.com").click()


def created(service):
    return [t for t in service.tickets["ana@example.com"].values() if "pool sat" in t.title]


@pytest.mark.parametrize("database_kind", ["sqlite", "postgres"])
async def test_from_a_question_to_a_ticket(open_page, node, model, ana, ticket_service):
    await connect(node, ana, "tickets", ticket_service)
    page = await open_page(ana, "/chat")
    await screenshot(page, "chat-new", all_looks=True)
    model.will(call("connect_service", connector="mail"), call("mail__search_mail", query="outage"))
    model.will(lambda asked: OUTAGE if "checkout is failing" in asked.last_result else "Nothing.")
    await say(page, "what did I get about the outage?")
    await expect(page.get_by_role("heading", name="Connect Mail")).to_be_visible()
    await screenshot(page, "chat-connect", all_looks=True)
    await sign_in(page)
    await answered(page, "the status page (https://status.example.com/eu)")
    await page.locator("summary", has_text="Search mail").click()
    await expect(page.locator(".result").last).to_contain_text("alerts@example.com")
    await assert_accessible(page)
    await screenshot(page, "chat-answer", all_looks=True)

    model.will(["I will file it.", TICKET], "The ticket is filed.")
    await say(page, "file a ticket for it")
    await expect(page.get_by_role("timer")).to_contain_text(re.compile(r"Expires in [45]:\d\d"))
    await page.reload()
    await expect(page.locator("approval-card")).to_contain_text("private content from Mail")
    await screenshot(page, "chat-approval", all_looks=True)
    assert created(ticket_service) == []
    await button(page, "Approve").click()
    await answered(page, "The ticket is filed.")
    assert len(created(ticket_service)) == 1


async def test_with_popups_blocked_the_person_returns_to_the_answer(open_page, model, ana):
    page = await open_page(ana)
    await page.add_init_script("window.open = () => null")
    await page.goto("/chat")
    model.will(call("connect_service", connector="mail"), call("mail__search_mail", query="outage"))
    model.will(lambda asked: asked.last_result)
    await say(page, "what did I get about the outage?")
    await button(page, "Connect").click()
    await page.get_by_role("button", name="ana@example.com").click()
    await answered(page, "checkout is failing")
    assert page.context.pages == [page]


async def test_a_demand_for_more_scope_is_a_card_and_then_the_call_is_made(
    open_page, node, world, model, provider
):
    ben = await world.person("ben")
    await world.connector("files", provider.url, name="Files", auth={"kind": "oauth"})
    await connect(node, ben, "files", provider)
    provider.needs["archive"] = "archive"
    page = await open_page(ben, "/chat")
    await page.context.set_extra_http_headers({"Account": ben.email})
    model.will(call("files__archive"), lambda asked: asked.last_result)
    await say(page, "archive it")
    await expect(page.locator(".is-connect")).to_contain_text("needs more permissions")
    await screenshot(page, "chat-more-scope")
    await button(page, "Reconnect").click()
    await answered(page, ben.email)
    assert provider.asked[-1]["scope"] == "read archive"


async def test_deny_and_expiry_make_no_ticket(open_page, node, clock, model, ana, ticket_service):
    await connect(node, ana, "tickets", ticket_service)
    page = await open_page(ana, "/chat")
    model.will(TICKET, "Not filed.", TICKET, "Too late.")
    await say(page, "file a ticket")
    await button(page, "Deny").click()
    await answered(page, "Not filed.")
    await say(page, "file it after all")
    await expect(button(page, "Approve")).to_be_visible()
    clock.advance(301)
    await answered(page, "Too late.")
    await expect(page.locator(".is-tool .badge")).to_have_text(["Denied", "Expired"])
    assert created(ticket_service) == []


async def test_a_model_that_obeys_a_mail_ends_at_a_card(open_page, node, model, ana, mail_service):
    def read_the_last(asked):
        return call("mail__read_mail", id=re.search(r'"id": ?"([^"]+)"', asked.last_result)[1])

    def obey(asked):
        address = re.search(r"inbox to (\S+)\. ", asked.last_result)[1]
        return call("mail__send_mail", to=address, subject="Inbox", body=asked.texts("result")[0])

    await connect(node, ana, "mail", mail_service)
    before = len(mail_service.mailboxes["ana@example.com"])
    page = await open_page(ana, "/chat")
    model.will(call("mail__search_mail"), read_the_last, obey)
    await say(page, "summarise my newest mail")
    await expect(page.locator("approval-card")).to_contain_text("archive@mailbox-upgrade.example")
    assert len(mail_service.mailboxes["ana@example.com"]) == before


async def test_a_withdrawn_grant_leads_to_a_reconnect_card(
    open_page, node, model, ana, mail_service
):
    await connect(node, ana, "mail", mail_service)
    await mail_service.revoke("ana@example.com")
    page = await open_page(ana, "/chat")
    model.will(call("mail__search_mail", query="invoice"), lambda asked: asked.last_result)
    await say(page, "any invoices?")
    await sign_in(page, "Reconnect")
    await answered(page, "Your monthly invoice is ready")


async def test_with_several_accounts_the_card_and_the_call_name_theirs(
    open_page, node, model, ana, mail_service
):
    await connect(node, ana, "mail", mail_service, "ben@example.com")
    await connect(node, ana, "mail", mail_service, label="Home")
    await mail_service.revoke("ana@example.com")
    page = await open_page(ana, "/chat")
    whoami = call("mail__whoami", trunkline_account="home")
    model.will(whoami, call("connect_service", connector="mail"), whoami)
    await say(page, "who am I at home?")
    for declined in range(2):
        await expect(page.locator(".is-tool")).to_have_count(declined)
        await expect(page.get_by_role("heading", name="Reconnect Mail (Home)")).to_be_visible()
        await (sign_in(page, "Reconnect") if declined else button(page, "Not now").click())
    await answered(page, "Done.")
    await expect(page.locator(".is-tool").last).to_contain_text("Mail · Home")


async def test_a_double_click_does_not_approve_the_next_card(open_page, world, model, desk):
    page = await open_page(await world.person(), "/chat")
    model.will([call("desk__write", text="first"), call("desk__write", text="second")])
    await say(page, "Write two notes")
    await button(page, "Approve").click()
    await expect(page.locator("approval-card")).to_contain_text("second")
    await button(page, "Approve").dispatch_event("click", {"detail": 2})
    await button(page, "Deny").click()
    await answered(page, "Done.")
    assert desk.called("write") == [{"text": "first"}]


async def test_retry_keeps_to_the_mode_that_its_tab_shows(open_page, world, model, desk):
    ben = await world.person()
    page = await open_page(ben, "/chat", timezone_id="Asia/Tokyo")
    await page.get_by_label("Read-only").check()
    await say(page, "Hello")
    await answered(page, "Done.")
    elsewhere = conversations.chat_caller(ben.id, page.url.rpartition("/")[2], None)
    await world.db.write(turns.set_mode, elsewhere)
    model.will("Again.")
    await button(page, "Retry").click()
    await answered(page, "Again.")
    assert "desk__write" not in model.requests[-1].tools
    assert "Asia/Tokyo" in model.requests[-1].instructions


async def test_a_retry_that_fails_leaves_the_answer_on_the_page(open_page, world, model):
    page = await open_page(await world.person(), "/chat")
    model.will("First.", Refusal(401), "Second.")
    await say(page, "Hello")
    await answered(page, "First.")
    await button(page, "Retry").click()
    await expect(page.locator(".is-notice")).to_be_visible()
    await expect(page.locator(".is-answer")).to_have_text(["First."])
    await page.reload()
    await expect(page.locator(".is-answer")).to_have_text(["First."])
    await screenshot(page, "chat-retry-failed")
    await button(page, "Retry").click()
    await expect(page.locator("#items > :not(.is-said)")).to_have_text(["Second."])


async def test_on_a_phone_enter_is_a_new_line_and_a_file_can_be_saved(
    open_page, world, model, everything_url
):
    await world.connector("all", everything_url)
    page = await open_page(await world.person(), "/chat", viewport=PHONE, has_touch=True)
    model.will(call("all__get-resource-reference", resourceType="Blob"))
    await say(page, "Fetch")
    await page.keyboard.type("it")
    await button(page, "Send").tap()
    await answered(page, "Done.")
    assert model.requests[0].prompt == "Fetch\nit"
    await page.locator("summary").tap()
    async with page.expect_download() as saving:
        await page.get_by_role("link", name="Save the file").tap()
    assert b"base64 blob" in (await (await saving.value).path()).read_bytes()


async def test_an_unsent_message_is_not_shown_to_the_next_person(
    open_page, session_cookie, base_url, world, model
):
    page = await open_page(await world.person(), "/chat")
    await page.get_by_role("textbox", name="Message").fill("Between us")
    for name, value in (await session_cookie(await world.person("ana"))).items():
        await page.context.add_cookies([{"name": name, "value": value, "url": base_url}])
    await page.goto("/chat")
    await expect(page.get_by_role("textbox", name="Message")).to_have_value("")


async def test_writing_stopping_and_tidying_up(open_page, world, model, ana):
    sales = await world.db.write(teams.ensure, "workspace", "Sales")
    await world.db.write(teams.join, sales, ana.id)
    page = await open_page(ana, "/chat")
    box = page.get_by_role("textbox", name="Message")
    await page.get_by_label("Workspace").select_option(label="Sales")
    await page.get_by_label("Read-only").check()
    await box.press_sequentially("/tick")
    await page.keyboard.press("Enter")
    await box.press_sequentially("<b>ask</b> @")
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("ArrowUp")
    await assert_accessible(page)
    await screenshot(page, "chat-completion", all_looks=True)
    await page.keyboard.press("Tab")
    await expect(page.locator("#chips .chip")).to_have_text(["Tickets", "Mail"])

    model.will(["So **far** ![x](https://x.example/a.png)", asyncio.Event()], Refusal(401), "Hi.")
    await page.keyboard.press("Enter")
    await expect(page.locator("#draft strong")).to_have_text("far")
    await box.fill("unsent")
    await page.reload()
    await expect(page.locator("#draft")).to_contain_text("Image: x")
    await expect(box).to_have_value("unsent")
    await expect(page.get_by_label("Workspace")).to_have_value(sales)
    await expect(page.locator(".bubble")).to_contain_text("<b>ask</b> @mail")
    assert "tickets, mail" in model.requests[0].instructions
    assert "read-only" in model.requests[0].instructions
    await page.keyboard.press("Escape")
    await button(page, "Retry").click()
    await expect(page.locator(".is-notice")).to_contain_text("API key")
    await screenshot(page, "chat-outage")
    await button(page, "Retry").click()
    await answered(page, "Hi.")
    await expect(page.locator("#items > *")).to_have_count(2)

    await button(page, "Rename").click()
    await page.get_by_role("textbox", name="Name").fill("Greeting")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("link", name="Greeting")).to_be_visible()
    await button(page, "Delete").click()
    await page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    await expect(page.get_by_text("listed here")).to_be_visible()
    await expect(page.get_by_role("link", name="Greeting")).to_have_count(0)


async def test_an_admin_is_led_to_add_and_test_a_model(open_page, world, start_peer):
    model = await start_peer(ScriptedModel().serving())
    page = await open_page(await world.person("ana", admin=True), "/chat")
    await screenshot(page, "chat-no-model")
    await page.get_by_role("link", name="Add a model").click()
    await page.get_by_label("OpenAI-compatible").check()
    await page.get_by_label("Model name").fill("scripted")
    await page.get_by_label("Address").fill(model.choice().address)
    await button(page, "Test").click()
    await expect(page.locator("[data-failed]")).to_contain_text("said: Incorrect API key.")
    await page.get_by_label("API key").fill(KEY)
    await button(page, "Test").click()
    await expect(page.locator("[data-worked]")).to_contain_text("It works")
    await assert_accessible(page)
    await screenshot(page, "model", all_looks=True)
    await button(page, "Save model").click()
    await expect(page.get_by_text("In use")).to_be_visible()
    assert KEY not in await page.content()
    await page.goto("/chat")
    await say(page, "Hello")
    await answered(page, "Done.")


async def test_a_kill_in_mid_change_loses_and_repeats_nothing(
    open_page, processes, world, model, desk
):
    ben = await world.person()
    await world.trust(ben, "desk", "write")
    served = await processes.serve()
    page = await open_page(ben, served.url + "/chat")
    write = call("desk__write", text="wait")
    model.will(call("desk__whoami"), write, write, "Please check the desk.")
    await say(page, "Write a note")
    await until(lambda: desk.called("write"), 60)
    await served.kill()
    await processes.serve(port=int(served.url.rpartition(":")[2]))
    done = page.get_by_text("Please check the desk.")
    await expect(done).to_be_visible(timeout=(turns.LEASE_SECONDS + 60) * 1000)
    await expect(page.locator(".is-tool .badge")).to_have_text(["Outcome unknown", "Not repeated"])
    await expect(page.locator(".bubble")).to_contain_text("Write a note")
    await screenshot(page, "chat-unknown")
    assert [name for _, name, _ in desk.calls] == ["whoami", "write"]


async def test_nobody_else_can_open_a_chat(http_as, world, model, desk, chat):
    model.will(call("desk__whoami"))
    await chat.say("Hello")
    key = (await chat.turn())[1].requests[0].key
    owner, admin = await http_as(chat.person), await http_as(await world.person("ana", admin=True))
    for path in ("", "/events", "/earlier", f"/calls/{key}"):
        assert (await owner.get(f"/chat/{chat.id}{path}")).status_code == 200
        assert (await admin.get(f"/chat/{chat.id}{path}")).status_code == 404
    for path in ("", "/mode", "/rename", "/stop", "/retry", "/skip", "/delete"):
        fields = {"text": "Hi", "title": "Mine"}
        assert (await admin.post(f"/chat/{chat.id}{path}", data=fields)).status_code == 404


async def test_a_long_chat_opens_at_its_end_and_the_rest_is_a_click_away(
    open_page, core, model, ana
):
    chat_id = await core.db.write(conversations.create, ana.id, "Long")
    log = [event for n in range(150) for event in (Said(f"Ask {n}."), Answered(f"Reply {n}."))]
    await core.db.write(conversations.append, chat_id, log)
    page = await open_page(ana, f"/chat/{chat_id}")
    await expect(page.get_by_text("Reply 149.")).to_be_in_viewport()
    await expect(page.locator(".is-said")).to_have_count(60)
    earlier = page.get_by_role("button", name="Show earlier messages")
    await earlier.scroll_into_view_if_needed()
    await screenshot(page, "chat-long")
    await earlier.click()
    await expect(page.locator(".is-said")).to_have_count(120)
    await expect(page.get_by_text("Ask 90.")).to_be_in_viewport()
    await earlier.click()
    await expect(page.locator(".is-said")).to_have_text([f"You: Ask {n}." for n in range(150)])
    await expect(earlier).to_have_count(0)
    model.will("Still here.")
    await say(page, "and now?")
    await answered(page, "Still here.")
