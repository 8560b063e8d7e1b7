import pytest
from playwright.async_api import expect
from standardwebhooks import Webhook

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support.accessibility import PHONE
from tests.support.scripted_model import Refusal, call
from tests.support.sign_in import connect
from trunkline.automations import managing
from trunkline.channels import links
from trunkline.identity.chat_links import Account
from trunkline.policy import Surface


@pytest.fixture
def database_kind():
    return "sqlite"


async def look_at(page, name):
    await assert_accessible(page)
    await screenshot(page, name, all_looks=True)


def press(page, name):
    return page.get_by_role("button", name=name, exact=True).filter(visible=True).last.click()


async def test_a_person_schedules_runs_edits_and_deletes_a_task(
    node, world, model, mail_service, open_page
):
    ben = await world.person()
    await world.connector("mail", mail_service.url, name="Mail", auth={"kind": "oauth"})
    await connect(node, ben, "mail", mail_service)
    page = await open_page(ben, "/tasks", timezone_id="Asia/Tokyo")
    await page.get_by_role("link", name="New task").click()
    await page.get_by_label("Name").fill("Morning <b>briefing</b>")
    await page.get_by_label("Prompt").fill("Summarise my mail.\nMost urgent first.")
    await page.get_by_label("Repeat").select_option("cron")
    await page.get_by_label("Cron expression").fill("every day")
    await press(page, "Create task")
    await expect(page.get_by_role("alert")).to_contain_text("five parts")
    await page.get_by_label("Repeat").select_option("weekly")
    await page.get_by_label("At", exact=True).fill("07:30")
    await expect(page.get_by_role("list", name="Next runs")).to_contain_text("07:30 JST")
    await look_at(page, "task-form")
    await press(page, "Create task")
    await expect(page.get_by_text("Every Monday at 07:30 (Asia/Tokyo)")).to_be_visible()

    answer = "## Today\n\n- **Invoice** is due\n- Lunch\n\n<script>alert(1)</script> ![x](/x.png)"
    model.will(call("mail__search_mail", query=""), answer)
    await press(page, "Run now")
    await expect(page.get_by_text("Waiting for its turn")).to_be_visible()
    await node.core.worker.drain()
    await expect(page.locator("[data-result] strong")).to_have_text("Invoice")
    await expect(page.locator("[data-result] :is(script, img)")).to_have_count(0)
    await look_at(page, "task-run")

    await mail_service.revoke(ben.email)
    model.will(call("mail__search_mail", query=""), "I could not read your mail.")
    await press(page, "Run again")
    await expect(page.get_by_text("Waiting for its turn")).to_be_visible()
    await node.core.worker.drain()
    await page.goto("/tasks")
    await expect(page.get_by_role("link", name="Reconnect Mail")).to_be_visible()
    await expect(page.locator("#tasks-count")).to_have_text("1")
    await look_at(page, "tasks")
    await page.get_by_role("link", name="Morning <b>briefing</b>").click()
    await look_at(page, "task")

    await press(page, "Pause")
    await expect(page.get_by_role("button", name="Resume")).to_be_visible()
    await page.get_by_role("link", name="Edit").click()
    await expect(page.get_by_label("At", exact=True)).to_have_value("07:30")
    await page.get_by_label("On an event").check()
    await press(page, "Save")
    await expect(page.get_by_text("Mail has no event URL")).to_be_visible()
    await page.get_by_role("link", name="Create one").click()
    await press(page, "Create URL")
    await expect(page.locator("[data-event-url]")).to_contain_text("/events/")
    await look_at(page, "events-own")
    await page.goto("/settings/connections/mail")
    await page.get_by_role("link", name="Events").click()
    await expect(page.get_by_text("cannot be shown again")).to_be_visible()
    await page.goto("/tasks")
    await page.get_by_role("link", name="Morning").click()
    await press(page, "Delete")
    await press(page, "Delete task")
    await expect(page.get_by_text("No tasks yet")).to_be_visible()


async def test_an_admin_sends_a_connectors_events_to_a_webhook(
    core, world, desk, receiver, open_page, sender
):
    page = await open_page(await world.person("ana", admin=True), "/admin/webhooks")
    await press(page, "Add webhook")
    await page.get_by_label("Address").fill("hooks")
    await press(page, "Add")
    await expect(page.get_by_role("alert")).to_contain_text("must start with https://")
    await look_at(page, "webhook-add")
    await page.get_by_label("Address").fill(receiver.url)
    await press(page, "Add")
    secret = await page.locator("[data-secret]").inner_text()
    await page.get_by_role("link", name="Done").click()
    await press(page, "Send a test")
    await expect(page.get_by_text("The test was delivered")).to_be_visible()
    headers, body = receiver.posts[0]
    assert Webhook(secret).verify(body, headers)["type"] == "webhook.test"
    webhook_page = page.url

    await page.goto("/admin/connectors/desk/events")
    await press(page, "Create URL")
    url = await page.locator("[data-event-url]").inner_text()
    receiver.statuses = [500]
    await sender.post(url, json={"title": "<i>Printer</i> is on fire"})
    await core.worker.drain()
    await page.get_by_label("HMAC-SHA256").check()
    await page.get_by_label("Signing secret").fill("shared")
    await press(page, "Save signature")
    await page.locator("summary", has_text="<i>Printer</i> is on fire").click()
    assert url not in await page.content()
    assert (await sender.post(url, json={})).status_code == 401
    await look_at(page, "events-tab")

    await page.goto(webhook_page)
    assert secret not in await page.content()
    assert "path-secret" not in await page.content()
    await look_at(page, "webhook")
    await page.get_by_role("link", name="Event received").click()
    await press(page, "Replay")
    await expect(page.get_by_text("It is being sent again")).to_be_visible()
    await core.worker.drain()
    await page.reload()
    await expect(page.get_by_text("Delivered", exact=True)).to_be_visible()
    await look_at(page, "webhook-delivery")


async def test_nobody_else_can_open_a_task_its_runs_or_its_webhook(
    core, world, model, add_task, receiver, http_as
):
    ana, cy = await world.person("ana", admin=True), await world.person("cy", admin=True)
    task = await add_task(ana, webhook_url=receiver.url)
    number = await core.db.write(managing.run_now, ana, task.id)
    await core.worker.drain()
    owner, other = await http_as(ana), await http_as(cy)
    for path in ("", "/edit", f"/runs/{number}", f"/runs/{number}/state"):
        assert (await owner.get(f"/tasks/{task.id}{path}")).status_code == 200
        assert (await other.get(f"/tasks/{task.id}{path}")).status_code == 404
    for path in ("/run", f"/runs/{number}/stop", "/paused", "/delete", "/webhook/secret"):
        assert (await other.post(f"/tasks/{task.id}{path}")).status_code == 404
    assert "No webhooks yet" in text_of(await other.get("/admin/webhooks"))


async def test_a_linked_chat_is_offered_only_to_someone_who_has_one(world, ben, http_as):
    client = await http_as(ben)
    assert "linked chat" not in text_of(await client.get("/tasks/new"))
    await world.db.write(links.add, Surface.TELEGRAM, ben.id, Account("1", "Ben"))
    assert "linked chat Telegram" in text_of(await client.get("/tasks/new"))


async def test_on_a_phone_a_lost_chat_and_a_retry_are_shown_and_a_long_name_fits(
    core, ben, model, add_task, runs_of, later, open_page
):
    task, model.otherwise = await add_task(ben, to_chat=True), Refusal(503)
    draft = managing.Draft(name="W" * 80, prompt="Hi", schedule=task.schedule, to_chat=True)
    await core.db.write(managing.edit, ben, task.id, draft)
    await later(1)
    (run,) = await runs_of(task)
    page, here = await open_page(ben, viewport=PHONE), f"/tasks/{task.id}"
    paths = {"list": "/tasks", "task": here, "form": f"{here}/edit"}
    overflow = {}
    for name, path in (paths | {"run": f"{here}/runs/{run.number}"}).items():
        await page.goto(path)
        overflow[name] = await page.evaluate("document.documentElement.scrollWidth - innerWidth")
        offer = page.get_by_role("link", name="Link a chat")
        await expect(offer).to_have_count(int(name in ("list", "task")))
        await screenshot(page, f"task-long-{name}")
    assert max(overflow.values()) <= 0, overflow
    await expect(page.get_by_text("Waiting to try again")).to_be_visible()
    await press(page, "Stop")
    await expect(page.get_by_text("Stopped", exact=True)).to_be_visible()
    assert await (await page.request.get("/tasks/count")).json() == {"count": 1}
    await core.db.write(links.add, Surface.TELEGRAM, ben.id, Account("1", "Ben"))
    assert await (await page.request.get("/tasks/count")).json() == {"count": 0}
