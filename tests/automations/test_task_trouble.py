"""What stands in a task's way is told to its owner."""

import pytest
from aiohttp import web

from tests.gateway.library import Library
from tests.support.desk import READS, tool
from tests.support.mcp_servers import ScriptedServer, serve_http, serve_mcp
from tests.support.scripted_model import Refusal, call
from tests.support.sign_in import connect
from trunkline.automations import managing
from trunkline.policy import Trust

pytestmark = pytest.mark.usefixtures("just_past_the_hour")


async def test_a_broken_connection_is_told_even_if_the_model_says_nothing(
    node, world, ben, model, mail_service, add_task, runs_of, later, messages
):
    await world.connector("mail", mail_service.url, name="Mail", auth={"kind": "oauth"})
    connection = await connect(node, ben, "mail", mail_service)
    await mail_service.revoke(ben.email)
    task = await add_task(ben)
    model.will(call("mail__search_mail", query=""))
    await later(1)
    await later(1.1)
    link = f"/connect/mail?for={ben.id}&connection={connection.id}"
    for run, message in zip(await runs_of(task), messages, strict=True):
        (need,) = run.result.needs
        assert (run.state, need.action) == ("needs_you", "Reconnect Mail")
        assert need.url.endswith(link)
        assert link in message
    assert len(messages) == 2


async def test_a_connector_set_to_ask_is_told_and_not_left_out_in_silence(
    world, ben, model, desk, add_task, runs_of, later
):
    task = await add_task(ben)
    model.will(call("desk__whoami"))
    await later(1)
    await world.prefer(ben, "desk", reads=Trust.ASK)
    await later(1)
    first, second = await runs_of(task)
    assert (first.state, second.state) == ("done", "needs_you")
    assert "Nobody can answer" in second.result.needs[0].message


async def test_a_servers_question_is_told_with_where_to_answer_it(
    world, ben, model, start_peer, add_task, runs_of, later, messages
):
    async def script(_request, message):
        if message["method"] == "tools/list":
            return {"tools": [tool("find", READS)]}
        asked = {"mode": "url", "elicitationId": "e", "url": origin + "/ok", "message": "Allow?"}
        error = {"code": -32042, "message": "Consent", "data": {"elicitations": [asked]}}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "error": error})

    origin = await start_peer(serve_http(ScriptedServer(script)))
    await world.connector("files", origin + "/mcp")
    task = await add_task(ben)
    model.will(call("files__find"))
    await later(1)
    (run,) = await runs_of(task)
    (need,) = run.result.needs
    assert (run.state, need.url.endswith("/chat")) == ("needs_you", True)
    assert [need.url in message for message in messages] == [True]


async def test_a_model_outage_is_retried_and_then_told(
    ben, model, add_task, runs_of, later, messages
):
    task, model.otherwise = await add_task(ben), Refusal(503)
    states = []
    for hours in (1, 0.1, 0.2):
        await later(hours)
        states += [run.state for run in await runs_of(task)]
    assert states == ["running", "running", "failed"]
    assert ["It failed." in message for message in messages] == [True]


async def test_new_trouble_is_told_at_once_and_the_same_only_hourly(
    core, world, ben, model, desk, add_task, later, messages
):
    task = await add_task(ben, cron="0 0 1 6 *")
    await world.prefer(ben, "desk", reads=Trust.ASK)
    model.will(Refusal(401), *[call("desk__whoami"), "I may not."] * 2)
    for _ in range(3):
        await core.db.write(managing.run_now, ben, task.id)
        await later()
    assert ["/why?connector=desk" in message for message in messages] == [False, True]


async def test_tasks_in_trouble_are_counted_for_their_owner(
    core, world, ben, model, add_task, later, http_as
):
    async def count(person):
        return (await (await http_as(person)).get("/tasks/count")).json()["count"]

    failing, paused = await add_task(ben), await add_task(ben)
    model.otherwise = Refusal(401)
    for task in (failing, paused):
        await core.db.write(managing.run_now, ben, task.id)
    await later()
    await core.db.write(managing.set_paused, ben, paused.id, True)
    assert (await count(ben), await count(await world.person("ana", admin=True))) == (1, 0)
    model.otherwise = "Done."
    await later(1)
    assert await count(ben) == 0


@pytest.mark.parametrize("change", [{"surfaces": ["chat"]}, {"enabled": False}])
async def test_a_connector_that_the_prompt_names_is_not_left_out_in_silence(
    world, ben, model, desk, add_task, runs_of, later, change
):
    task = await add_task(ben, "What is new on @desk?")
    await world.edit("desk", **change)
    await later(1)
    (run,) = await runs_of(task)
    assert run.state == "needs_you"
    assert "/why?connector=desk" in run.result.needs[0].url


async def test_an_older_servers_question_in_mid_call_is_told_too(
    world, ben, model, start_peer, add_task, runs_of, later
):
    url = await start_peer(serve_mcp(Library("library").server, legacy=True))
    await world.connector("library", url)
    task = await add_task(ben)
    model.will(call("library__ask"))
    await later(1)
    (run,) = await runs_of(task)
    assert (run.state, [need.action for need in run.result.needs]) == (
        "needs_you",
        ["Open the chat"],
    )


async def test_a_lost_grant_is_told_until_the_owner_saves_the_task_without_it(
    core, world, ben, model, desk, add_task, runs_of, later, messages
):
    task = await add_task(ben)
    model.will(call("desk__whoami"))
    await later(1)
    await world.grant("desk")
    await later(1)
    draft = managing.Draft(name=task.name, prompt=task.prompt, schedule=task.schedule)
    await core.db.write(managing.edit, ben, task.id, draft)
    await later(1)
    assert [run.state for run in await runs_of(task)] == ["done", "needs_you", "done"]
    assert ["no longer have the desk" in message for message in messages] == [True]


async def test_a_named_connector_lost_before_the_first_run_is_told(
    world, ben, model, desk, add_task, runs_of, later
):
    task = await add_task(ben, "What is new on @Desk?")
    await world.grant("desk")
    await later(1)
    assert [run.state for run in await runs_of(task)] == ["needs_you"]
