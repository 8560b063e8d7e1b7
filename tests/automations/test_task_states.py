"""A run is Done only if it could do its work, and needs its owner only for what it relies on."""

import pytest
from aiohttp import web

from tests.fixtures.web import text_of
from tests.support.desk import READS, Desk, tool
from tests.support.mcp_servers import ScriptedServer, serve_http
from tests.support.scripted_model import call
from tests.support.sign_in import connect
from trunkline.assistant import loop
from trunkline.automations import managing
from trunkline.connections import connections

pytestmark = pytest.mark.usefixtures("just_past_the_hour")
SEARCH = call("mail__search_mail", query="")


@pytest.fixture
async def mail(node, world, ben, mail_service):
    """Ben's connection."""
    await world.connector("mail", mail_service.url, name="Mail", auth={"kind": "oauth"})
    return await connect(node, ben, "mail", mail_service)


@pytest.fixture
def run(later, runs_of, model):
    """Runs an hourly task once, with these replies of the model's."""

    async def once(task, *replies):
        model.will(*replies)
        await later(1)
        return (await runs_of(task))[-1]

    return once


@pytest.fixture
def disconnect(core, ben):
    return lambda connection: core.db.write(connections.disconnect, ben.id, connection.id)


@pytest.mark.parametrize("loss", ["turned off", "dropped"])
@pytest.mark.parametrize("tries_it", [False, True])
async def test_a_tool_that_the_task_uses_is_missed_until_the_task_is_saved(
    core, world, ben, desk, add_task, run, messages, loss, tries_it
):
    task = await add_task(ben)
    assert (await run(task, call("desk__whoami"))).state == "done"
    if loss == "turned off":
        await world.tool("desk", "whoami", enabled=False)
    else:
        del desk.tools[1]
        await core.linker.read_again("desk", ben.id)
    missed = await run(task, *[call("desk__whoami")] * tries_it)
    assert missed.state == "needs_you"
    assert [(need.connector, need.tool) for need in missed.result.needs] == [("desk", "whoami")]
    assert ["whoami" in message for message in messages] == [True]
    draft = managing.Draft(name=task.name, prompt=task.prompt, schedule=task.schedule)
    await core.db.write(managing.edit, ben, task.id, draft)
    assert (await run(task)).state == "done"


async def test_only_the_tools_that_a_task_uses_matter_to_it(world, ben, desk, add_task, run):
    task = await add_task(ben, "What is new on @desk?")
    await run(task, call("desk__whoami"))
    await world.tool("desk", "echo", enabled=False)
    assert (await run(task)).state == "done"


async def test_a_named_connector_with_every_tool_off_is_told(world, ben, desk, add_task, run):
    task = await add_task(ben, "What is new on @desk?")
    for name in ("echo", "whoami", "wait"):
        await world.tool("desk", name, enabled=False)
    assert (await run(task)).state == "needs_you"


async def test_a_service_that_is_down_fails_the_run(world, ben, add_task, run, messages):
    async with Desk().serving() as desk:
        await world.connector("desk", desk.url, name="Desk")
    ended = await run(await add_task(ben), call("desk__whoami"), "Nothing new.")
    assert (ended.state, ended.result.text) == ("failed", "Nothing new.")
    assert "Desk" in ended.result.error
    assert [ended.result.error in message for message in messages] == [True]


@pytest.mark.parametrize(
    ("answers", "state"),
    [
        (["error"], "failed"),
        (["error", "found"], "done"),
        (["found", "down"], "failed"),
        (["down", "found"], "done"),
    ],
)
async def test_an_error_fails_the_run_unless_the_model_got_past_it(
    world, ben, start_peer, add_task, run, answers, state
):
    async def script(_request, message):
        if message["method"] == "tools/list":
            return {"tools": [tool("find", READS)]}
        answer = message["params"]["arguments"]["answer"]
        if answer == "down":
            return web.Response(status=503)
        return {"content": [{"type": "text", "text": answer}], "isError": answer == "error"}

    await world.connector("files", await start_peer(serve_http(ScriptedServer(script))) + "/mcp")
    calls = [call("files__find", answer=answer) for answer in answers]
    assert (await run(await add_task(ben), *calls)).state == state


async def test_a_run_that_ends_at_the_step_limit_is_not_done(ben, desk, add_task, run, monkeypatch):
    monkeypatch.setattr(loop, "MOST_ROUNDS", 1)
    assert (await run(await add_task(ben), call("desk__whoami"))).state == "failed"


@pytest.mark.parametrize("reads_elsewhere", [False, True])
async def test_a_connection_that_is_gone_is_told_though_the_prompt_has_no_mention(
    ben, desk, mail, add_task, run, disconnect, reads_elsewhere
):
    task = await add_task(ben, "Summarise my mail.")
    await disconnect(mail)
    ended = await run(task, *[call("desk__whoami")] * reads_elsewhere)
    assert (ended.state, [n.action for n in ended.result.needs]) == ("needs_you", ["Connect Mail"])


async def test_a_service_that_was_never_connected_is_told_if_the_task_is_about_it(
    world, mail, add_task, run
):
    cy = await world.person("cy")
    tasks = [await add_task(cy, prompt) for prompt in ("Sum up my MAIL", "Write a mailbox poem")]
    assert [(await run(task)).state for task in tasks] == ["needs_you", "done"]


async def test_only_the_account_that_a_task_reads_matters_to_it(
    core, node, ben, mail, mail_service, add_task, run, disconnect
):
    task = await add_task(ben)
    await run(task, SEARCH)
    await core.db.write(connections.rename, ben.id, mail.id, "Work")
    home = await connect(node, ben, "mail", mail_service, label="Home")
    await core.db.write(connections.update, home, state="needs_reconnecting")
    assert (await run(task)).state == "done"
    await core.db.write(connections.update, home, state="working")
    await disconnect(mail)
    assert (await run(task, SEARCH)).state == "needs_you"


async def test_a_broken_connection_matters_only_to_its_tasks_and_only_until_it_is_mended(
    node, world, ben, mail, mail_service, add_task, run, http_as
):
    reader = await add_task(ben)
    await run(reader, SEARCH)
    await mail_service.revoke(ben.email)
    await world.call(ben, "mail__search_mail", {"query": ""})
    poet = await add_task(ben, "Write a haiku")
    assert [(await run(task)).state for task in (poet, reader)] == ["done", "needs_you"]

    async def shown():
        browser = await http_as(ben)
        pages = [text_of(await browser.get(path)) for path in ("/tasks", f"/tasks/{reader.id}")]
        count = (await browser.get("/tasks/count")).json()["count"]
        return [*("Reconnect Mail" in page for page in pages), "Needs you" in pages[0], count]

    assert await shown() == [True, True, True, 1]
    await connect(node, ben, "mail", mail_service, connection_id=mail.id)
    assert await shown() == [False, False, False, 0]
