"""A person has one time zone, and every surface goes by it."""

import re
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from trunkline import activity
from trunkline.automations import managing
from trunkline.identity import accounts
from trunkline.policy import Surface

LOS_ANGELES = "America/Los_Angeles"


@pytest.fixture
def at(clock):
    """Sets the clock to a time in UTC."""

    def move(text):
        clock.advance(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() - clock.now())

    return move


@pytest.fixture
def living_in(world):
    async def make(zone):
        person = await world.person()
        await world.db.write(accounts.set_time_zone, person.id, zone)
        return await world.db.read(accounts.get, person.id)

    return make


async def test_it_is_learnt_from_the_first_browser_and_changed_on_the_account_page(
    world, open_page, add_task
):
    ben = await world.person()
    page = await open_page(ben, timezone_id="Asia/Tokyo")
    async with page.expect_response("**/time-zone/learn"):
        await page.goto("/tasks")
    abroad = await open_page(ben, "/settings/account", timezone_id="Europe/Paris", locale="en-GB")
    field = abroad.get_by_label("Time zone")
    await expect(field).to_have_value("Asia/Tokyo")
    await field.fill("Narnia")
    await abroad.get_by_role("button", name="Save time zone").click()
    await expect(abroad.get_by_role("alert")).to_contain_text("Choose a time zone")
    await field.fill(" america/los angeles ")
    await abroad.get_by_role("button", name="Save time zone").click()
    await expect(field).to_have_value(LOS_ANGELES)
    await assert_accessible(abroad)
    await screenshot(abroad, "account-time-zone")

    await add_task(await world.db.read(accounts.get, ben.id), cron="15 9 * * *")
    await abroad.goto("/tasks")
    await expect(abroad.locator("time")).to_have_attribute("title", re.compile("09:15"))
    await abroad.goto("/tasks/new")
    await expect(abroad.get_by_label("Time zone")).to_have_value(LOS_ANGELES)


async def test_a_browser_never_replaces_a_known_zone(world):
    ben, known = await world.person(), []
    for reported in ("Etc/Unknown", "UTC", "Asia/Tokyo", "Europe/Paris"):
        await world.db.write(accounts.learn_time_zone, ben.id, reported)
        known.append((await world.db.read(accounts.get, ben.id)).time_zone)
    assert known == [None, None, "Asia/Tokyo", "Asia/Tokyo"]


@pytest.mark.parametrize("surface", [Surface.TELEGRAM, Surface.WHATSAPP, Surface.NOTEBOOK])
async def test_the_model_is_told_the_persons_day(node, world, model, at, living_in, surface):
    at("2030-01-04T01:30")
    caller = world.caller(await living_in(LOS_ANGELES), surface)
    await node.features.assistant.ask(caller, "What is on today?")
    assert "Thursday 2030-01-03, between 17:00" in model.requests[0].instructions


async def test_an_event_task_is_told_the_persons_day(
    core, model, desk, at, living_in, add_task, event_url, sender
):
    at("2030-01-04T01:30")
    ben = await living_in(LOS_ANGELES)
    task = await add_task(ben, on_event="desk")
    await sender.post(await event_url("desk"), json={"title": "Fire"})
    await core.db.write(managing.run_now, ben, task.id)
    await core.worker.drain()
    assert "Thursday 2030-01-03" in model.requests[0].instructions
    assert "Received at 2030-01-03T17:30" in model.requests[0].messages[0][1]


async def test_rest_sets_it_and_schedules_start_in_it(world, api, personal_key):
    me = api(await personal_key(await world.person()))
    assert (await me.patch("/me", json={"name": "X", "time_zone": "Narnia"})).is_client_error
    saved = (await me.patch("/me", json={"time_zone": "asia/tokyo"})).json()
    assert (saved["name"], saved["time_zone"]) == ("Ben", "Asia/Tokyo")
    draft = {"name": "Daily", "prompt": "Report", "schedule": {"cron": "@daily"}}
    preview = (await me.post("/me/schedule-preview", json=draft["schedule"])).json()
    task = (await me.post("/me/tasks", json=draft)).json()["task"]
    await me.patch("/me", json={"time_zone": "Europe/Paris"})
    edited = (await me.put(f"/me/tasks/{task['id']}", json=draft)).json()["task"]
    assert {each["schedule"]["time_zone"] for each in (preview, task, edited)} == {"Asia/Tokyo"}


async def test_an_app_gives_its_people_theirs(api, app_key):
    app = api(await app_key("Notes"))
    await app.put("/app/people/u1", json={"time_zone": "Asia/Tokyo"})
    kept = await app.put("/app/people/u1", json={"name": "Una"})
    assert kept.json()["time_zone"] == "Asia/Tokyo"


@pytest.mark.parametrize("summed", [False, True])
@pytest.mark.parametrize(
    ("zone", "day", "begins", "ends", "hours"),
    [
        (LOS_ANGELES, "2030-03-10", "2030-03-10T08:00", "2030-03-11T07:00", 23),
        (LOS_ANGELES, "2030-11-03", "2030-11-03T07:00", "2030-11-04T08:00", 25),
        ("Asia/Kathmandu", "2030-03-10", "2030-03-09T18:15", "2030-03-10T18:15", 24),
    ],
)
async def test_activity_counts_the_persons_days(
    world,
    desk,
    clock,
    at,
    living_in,
    http_as,
    api,
    personal_key,
    summed,
    zone,
    day,
    begins,
    ends,
    hours,
):
    ben = await living_in(zone)
    for midnight in (begins, ends):
        for seconds in (-60, 60):
            at(midnight)
            clock.advance(seconds)
            await world.call(ben, "desk__whoami")
    if summed:
        clock.advance(4 * 3600)
        await activity.roll_up(world.db)
    browser = await http_as(ben)
    page = await browser.get(f"/settings/activity?day={day}")
    assert page.text.partition("<tbody>")[2].count("<tr>") == 2
    assert " 2 calls 0 errors" in text_of(page)
    bars = re.findall(r"<title>(\d\d:\d\d): (\d+) call", page.text)
    assert (len(bars), bars[0], bars[-1]) == (hours, ("00:00", "1"), ("23:00", "1"))
    assert f">{day} 23:59 " in page.text
    week = await browser.get("/settings/activity")
    assert re.findall(r"<title>\d\d \w+: (\d+) call", week.text) == list("0000121")

    me = api(await personal_key(ben))
    days = (await me.get("/me/activity/counts")).json()["items"]
    assert [each["calls"] for each in days] == [1, 2, 1]
    assert days[1]["start"] == datetime.fromisoformat(begins).replace(tzinfo=UTC).timestamp()
    in_utc = (await me.get("/me/activity/counts?time_zone=UTC")).json()["items"]
    assert [each["start"] % 86_400 for each in in_utc] == [0, 0]
