"""Schedules, runs and where their results go."""

import asyncio
from datetime import UTC, datetime

import pytest
from sqlalchemy import select
from standardwebhooks import Webhook

from tests.support.mcp_servers import until
from tests.support.scripted_model import call
from tests.support.sign_in import connect
from trunkline.assistant import markdown
from trunkline.automations import managing, runner, webhooks
from trunkline.automations.schedules import Schedule
from trunkline.automations.tables import run_rows, task_rows
from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts
from trunkline.store import jobs

pytestmark = pytest.mark.usefixtures("just_past_the_hour")


async def test_a_scheduled_task_reads_the_owners_mail_and_keeps_the_result_sealed(
    node, world, ben, model, mail_service, add_task, runs_of, later, messages
):
    await world.connector("mail", mail_service.url, auth={"kind": "oauth"})
    await connect(node, ben, "mail", mail_service)
    task = await add_task(ben, "Summarise my mail", to_chat=True)
    model.will(call("mail__search_mail", query=""), lambda asked: asked.last_result)
    await later(0.9)
    assert await runs_of(task) == []
    await later(0.1)
    (run,) = await runs_of(task)
    assert (run.state, run.due_at) == ("done", task.next_run_at)
    assert "ben@example.com" in run.result.text
    assert messages == [f"Task: Briefing\n\n{markdown.to_plain_text(run.result.text)}"]
    assert [(row.surface, row.person_id) for row in await world.activity()] == [("task", ben.id)]
    kept = await world.db.read(
        lambda tx: repr([tx.all(select(run_rows)), tx.all(select(task_rows))])
    )
    assert "example.com" not in kept
    assert "Summarise" not in kept


async def test_a_task_cannot_change_anything_or_use_another_surfaces_connector(
    world, ben, model, desk, add_task, later
):
    await world.trust(ben, "desk", "write")
    await world.connector("other", desk.url, surfaces=["chat"])
    await add_task(ben)
    model.will([call("desk__write", text="x"), call("other__echo", text="x")])
    await later(1)
    assert "desk__echo" in model.requests[0].tools
    assert [name for name in model.requests[0].tools if "write" in name or "other" in name] == []
    assert sorted(row.reason for row in await world.activity()) == ["read_only", "wrong_surface"]
    assert desk.calls == []
    await world.grant("desk")
    await later(1)
    assert "desk__echo" not in model.requests[-1].tools


async def test_a_message_names_each_connector_whose_content_it_may_hold(
    core, world, ben, model, desk, add_task, event_url, sender, later, messages
):
    async def note(job):
        payloads.append(job.payload)

    payloads = []
    core.worker.handle(runner.MESSAGE, note)
    await world.connector("other", desk.url)
    task = await add_task(ben, on_event="desk", to_chat=True)
    await sender.post(await event_url("desk"), content="news")
    model.will(call("other__whoami"))
    await later()
    (payload,) = payloads
    assert (payload["person_id"], payload["connectors"]) == (ben.id, ["desk", "other"])
    assert f"/tasks/{task.id}/runs/" in payload["url"]


async def test_missed_times_merge_into_one_run(ben, model, add_task, runs_of, later):
    task = await add_task(ben)
    await later(5.5)
    await later(0.6)
    assert [(run.state, run.merged) for run in await runs_of(task)] == [("done", 4), ("done", 0)]


async def test_runs_never_overlap(core, ben, model, add_task, runs_of, clock, hold_a_run):
    task = await add_task(ben)
    await core.db.write(managing.run_now, ben, task.id)
    gate, draining = await hold_a_run()
    numbers = {await core.db.write(managing.run_now, ben, task.id) for _ in range(3)}
    assert len(numbers) == 1
    assert await core.db.read(jobs.due_kinds, ["task.run"]) == []
    gate.set()
    await draining
    first, second = await runs_of(task)
    assert first.ended_at <= second.started_at
    assert len(model.requests) == 2


async def test_a_paused_or_rescheduled_task_drops_its_old_time(
    core, ben, model, add_task, runs_of, later
):
    task = await add_task(ben)
    await core.db.write(managing.set_paused, ben, task.id, True)
    await later(3)
    await core.db.write(managing.set_paused, ben, task.id, False)
    draft = managing.Draft(name="Briefing", prompt="Report", schedule=Schedule("30 * * * *"))
    await core.db.write(managing.edit, ben, task.id, draft)
    await later(1.2)
    assert [(run.due_at % 3600, run.merged) for run in await runs_of(task)] == [(1800, 0)]


async def test_deactivation_stops_a_run_under_way_and_all_after_it(
    core, ben, model, add_task, runs_of, later, hold_a_run, messages, monkeypatch
):
    monkeypatch.setattr(runner, "WATCH_SECONDS", 0.02)
    task = await add_task(ben, to_chat=True)
    await core.db.write(managing.run_now, ben, task.id)
    _, draining = await hold_a_run()
    await core.db.write(accounts.update, ben.id, active=False)
    await draining
    await later(2)
    assert [run.state for run in await runs_of(task)] == ["stopped"]
    assert (len(model.requests), messages) == (1, [])


async def test_a_result_goes_to_a_signed_webhook_that_a_member_cannot_aim_inside(
    core, world, ben, model, add_task, receiver, later
):
    with pytest.raises(Problem, match="Only public https"):
        await add_task(ben, webhook_url=receiver.url)
    admin = await world.person("ana", admin=True)
    task = await add_task(admin, webhook_url=receiver.url)
    await later(1)
    ((headers, body),) = receiver.posts
    webhook = await core.db.read(webhooks.of_task, task.id)
    sent_at = datetime.fromtimestamp(int(headers["webhook-timestamp"]), UTC)
    signature = Webhook(webhook.target.secret).sign(headers["webhook-id"], sent_at, body)
    assert headers["webhook-signature"] == signature
    assert receiver.payloads[0]["data"]["text"] == "Done."
    assert await core.db.read(webhooks.listed) == []
    await core.db.write(accounts.update, ben.id, role=accounts.Role.ADMIN)
    await core.db.write(accounts.update, admin.id, role=accounts.Role.MEMBER)
    await later(1)
    assert len(receiver.posts) == 1


async def test_a_task_is_its_owners_alone(core, world, ben, add_task):
    task, admin = await add_task(ben), await world.person("ana", admin=True)
    for act in (managing.run_now, managing.delete):
        with pytest.raises(NotFound):
            await core.db.write(act, admin, task.id)


async def test_one_persons_many_runs_leave_room_for_everyone_elses(
    core, world, ben, model, add_task, runs_of
):
    gate, cy = asyncio.Event(), await world.person("cy")
    model.otherwise = lambda asked: [gate, "Done."] if "Slow" in asked.prompt else "Done."
    many = [await add_task(ben, "Slow") for _ in range(17)]
    for task in many:
        await core.db.write(managing.run_now, ben, task.id)
    await core.db.write(managing.run_now, cy, (await add_task(cy, "Quick")).id)
    draining = asyncio.create_task(core.worker.drain())
    await until(lambda: len(model.requests) >= 3)
    assert sorted("Slow" in asked.prompt for asked in model.requests) == [False, True, True]
    gate.set()
    await draining
    assert {run.state for task in many for run in await runs_of(task)} == {"done"}


async def test_the_model_is_told_the_time_in_the_schedules_zone(core, ben, model, later):
    schedule = Schedule("0 * * * *", "Australia/Sydney")
    draft = managing.Draft(name="Today", prompt="My meetings", schedule=schedule)
    await core.db.write(managing.add, ben, draft)
    await later(1)
    assert "Australia/Sydney" in model.requests[0].instructions


async def test_a_chat_gets_the_result_without_markdown(ben, model, add_task, later, messages):
    await add_task(ben, to_chat=True)
    model.will("## Today\n\n- **Lunch**")
    await later(1)
    assert messages == ["Task: Briefing\n\nToday\n\n• Lunch"]
