"""Stopping a run, and what a pause leaves alone."""

import asyncio

import pytest

from tests.support.scripted_model import Refusal
from trunkline.automations import managing, suspension

pytestmark = pytest.mark.usefixtures("just_past_the_hour")


async def test_a_run_that_waits_for_a_retry_says_so_and_can_be_stopped(
    core, ben, model, add_task, runs_of, later
):
    task, model.otherwise = await add_task(ben), Refusal(503)
    await later(1)
    (run,) = await runs_of(task)
    assert run.phase == "retrying"
    await core.db.write(managing.stop_run, ben, task.id, run.number)
    asked = len(model.requests)
    await later(0.5)
    assert ([run.phase for run in await runs_of(task)], len(model.requests)) == (["stopped"], asked)


async def test_a_retry_under_way_is_running_and_stopping_it_lets_the_next_run_start(
    core, clock, ben, model, add_task, runs_of, later, hold_a_run
):
    task, model.otherwise = await add_task(ben), Refusal(503)
    await later(1)
    clock.advance(61)
    model.otherwise = "Done."
    _, draining = await hold_a_run()
    (run,) = await runs_of(task)
    assert run.phase == "running"
    await core.db.write(managing.run_now, ben, task.id)
    await core.db.write(managing.stop_run, ben, task.id, run.number)
    await asyncio.wait_for(draining, 30)
    await later()
    assert [run.state for run in await runs_of(task)] == ["stopped", "done"]


async def test_the_events_of_a_stopped_run_do_not_start_another(
    core, ben, model, desk, add_task, runs_of, event_url, sender, later
):
    task = await add_task(ben, on_event="desk")
    await sender.post(await event_url("desk"), content="news")
    (run,) = await runs_of(task)
    await core.db.write(managing.stop_run, ben, task.id, run.number)
    await later(1)
    assert ([run.state for run in await runs_of(task)], model.requests) == (["stopped"], [])


@pytest.mark.parametrize("joins_a_waiting_run", [False, True])
async def test_a_pause_keeps_the_run_that_its_owner_started(
    core, ben, model, desk, add_task, runs_of, event_url, sender, later, joins_a_waiting_run
):
    task = await add_task(ben, on_event="desk")
    await sender.post(await event_url("desk"), content="news")
    if not joins_a_waiting_run:
        await later()
    number = await core.db.write(managing.run_now, ben, task.id)
    await core.db.write(managing.set_paused, ben, task.id, True)
    await later()
    assert {run.number: run.state for run in await runs_of(task)}[number] == "done"


async def test_recovering_an_account_stops_the_runs_started_in_its_name(
    core, ben, model, add_task, runs_of, later
):
    task = await add_task(ben)
    await core.db.write(managing.run_now, ben, task.id)
    await core.db.write(suspension.suspend, ben)
    await later()
    assert ([run.state for run in await runs_of(task)], model.requests) == (["stopped"], [])
