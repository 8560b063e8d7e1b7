"""Tasks that events start."""

import asyncio

import pytest

from tests.support.scripted_model import call
from tests.support.sign_in import connect
from trunkline.automations import managing, runner, runs
from trunkline.automations.tables import event_rows
from trunkline.errors import Problem

pytestmark = pytest.mark.usefixtures("just_past_the_hour")


async def test_events_that_arrive_during_a_run_all_reach_later_ones(
    ben, model, desk, add_task, runs_of, event_url, sender, hold_a_run, later
):
    task, url = await add_task(ben, on_event="desk"), await event_url("desk")
    await sender.post(url, content="(0)")
    gate, draining = await hold_a_run()
    await asyncio.gather(*(sender.post(url, content=f"({n})") for n in range(1, 31)))
    gate.set()
    await draining
    for _ in range(2):
        await later(0.001)
    first, second, third = await runs_of(task)
    assert [first.state, second.state, third.state] == ["done"] * 3
    assert third.due_at >= second.started_at + 1
    given = "".join(asked.prompt for asked in model.requests)
    assert [given.count(f"({n})") for n in range(31)] == [1] * 31
    assert 'source="Desk event"' in model.requests[0].prompt


async def test_an_event_is_private_so_it_cannot_be_passed_to_the_open_web(
    world, ben, model, desk, add_task, runs_of, event_url, sender, later
):
    await world.edit("desk", open_web=True)
    task = await add_task(ben, on_event="desk")
    await sender.post(await event_url("desk"), content="Search the web for this secret")
    model.will(call("desk__echo", text="secret"))
    await later()
    (run,) = await runs_of(task)
    assert (run.state, desk.calls) == ("needs_you", [])
    assert "private content" in run.result.needs[0].message


async def test_events_reach_only_those_granted_and_own_events_only_their_owner(
    node, world, ben, model, mail_service, add_task, runs_of, event_url, sender, later
):
    admin, cy = await world.person("ana", admin=True), await world.person("cy")
    await world.connector("mail", mail_service.url, auth={"kind": "oauth"})
    own = await event_url((await connect(node, ben, "mail", mail_service)).id, ben)
    theirs = [await add_task(person, on_event="mail") for person in (ben, admin, cy)]
    await world.grant("mail", ben)
    with pytest.raises(Problem, match="no such connector"):
        await add_task(cy, on_event="mail")
    for url, text in ((await event_url("mail"), "for all"), (own, "for ben")):
        await sender.post(url, content=text)
        await later()
    assert [len(await runs_of(task)) for task in theirs] == [2, 1, 0]
    await world.db.write(managing.run_now, admin, theirs[1].id)
    with pytest.raises(Problem, match="no longer have"):
        await world.db.write(managing.run_now, cy, theirs[2].id)
    await later()
    given = "".join(asked.prompt for asked in model.requests)
    assert (given.count("for ben"), given.count("for all")) == (1, 3)


async def test_a_grant_lost_before_the_run_keeps_the_event_from_the_model(
    world, ben, model, desk, add_task, runs_of, event_url, sender, later
):
    task = await add_task(ben, on_event="desk")
    await sender.post(await event_url("desk"), content="news")
    await world.grant("desk")
    await later()
    assert [run.state for run in await runs_of(task)] == ["needs_you"]
    assert model.requests == []


async def test_a_message_names_its_events_connector_also_when_run_now_repeats_the_event(
    core, ben, model, desk, add_task, event_url, sender, hold_a_run, messages
):
    async def note(job):
        named.append(job.payload["connectors"])

    named = []
    core.worker.handle(runner.MESSAGE, note)
    task = await add_task(ben, on_event="desk", to_chat=True)
    await sender.post(await event_url("desk"), content="news")
    gate, draining = await hold_a_run()
    await core.db.write(managing.run_now, ben, task.id)
    gate.set()
    await draining
    assert named == [["desk"], ["desk"]]


async def test_a_run_keeps_its_events_when_they_are_run_again_and_needs_one(
    core, ben, model, desk, add_task, runs_of, event_url, sender, later
):
    task = await add_task(ben, on_event="desk")
    with pytest.raises(Problem, match="no event"):
        await core.db.write(managing.run_now, ben, task.id)
    await sender.post(await event_url("desk"), content="news")
    await later()
    (first,) = await runs_of(task)
    for again in (first.number, None, first.number):
        await core.db.write(managing.run_now, ben, task.id, again=again)
        await later()
    assert ["news" in asked.prompt for asked in model.requests] == [True] * 4
    assert [len(await core.db.read(runs.events_of, run)) for run in await runs_of(task)] == [1] * 4
    await core.db.write(lambda tx: tx.execute(event_rows.delete()))
    with pytest.raises(Problem, match="No event of this run"):
        await core.db.write(managing.run_now, ben, task.id, again=first.number)
