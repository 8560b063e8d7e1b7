"""On both apps and both databases."""

import asyncio

from sqlalchemy import select

from tests.support.scripted_model import call
from tests.support.sign_in import connect
from trunkline.automations import managing as tasks
from trunkline.store import all_tables


def everything_stored(tx):
    return repr([tx.all(select(table)) for table in all_tables()])


async def test_a_person_connects_reads_their_mail_and_can_change_nothing(
    node, world, app, chat, ben, model, mail_service, desk
):
    on = ["chat", app.surface]
    await world.connector(
        "mail", mail_service.url, name="Mail", auth={"kind": "oauth"}, surfaces=on
    )
    model.will(call("connect_service", connector="mail"), "You need to connect first.")
    (answer,) = await chat("Any mail?")
    assert "Connect Mail, then ask again: https://trunkline.example.com/connect/mail?for=" in answer

    await world.settings(providers_can_reach_us=False)
    await connect(node, ben, "mail", mail_service)
    await world.trust(ben, "mail", "create_draft")
    draft = call("mail__create_draft", to="ana@example.com", subject="Hi", body="Hi")
    model.will(
        [draft, call("desk__echo", text="x")],
        call("mail__search_mail", query=""),
        lambda asked: asked.last_result,
    )
    answer = "".join(await chat("And now? Draft a reply too."))
    assert "ben@example.com" in answer
    *_, advice, link = answer.splitlines()
    assert "only read" in advice and link == "https://trunkline.example.com/chat"
    assert set(model.requests[-1].tools) == {"mail__search_mail", "mail__read_mail", "mail__whoami"}
    rows = [row for row in await world.activity() if row.tool != "connect_service"]
    assert {row.surface for row in rows} == {app.surface}
    assert {"read_only", "wrong_surface"} <= {row.reason for row in rows}
    assert "create_draft" not in repr(mail_service.calls)
    assert "search_mail" in repr(mail_service.calls)
    assert desk.calls == []


async def test_a_tasks_result_reaches_the_chat_only_if_its_connectors_run_there(
    core, world, app, ben, model, desk, add_task, later
):
    task = await add_task(ben, cron="0 0 1 6 *", to_chat=True)

    async def run():
        model.will(call("desk__echo", text="x"), "The desk is quiet.")
        await core.db.write(tasks.run_now, ben, task.id)
        return await later()

    (note,) = await run()
    assert "quiet" not in note
    assert f"not on for {app.channel.name}. Read it here: https://" in note
    await world.edit("desk", surfaces=["task", app.surface])
    assert await run() == ["Task: Briefing\n\nThe desk is quiet."]


async def test_messages_are_sealed_then_answered_once_each_in_order_by_two_nodes(
    core, environment, clock, app, ben, model
):
    from trunkline.server.node import open_node

    model.otherwise = lambda asked: f"Re: {asked.texts('user')[-1]}"
    asked, gate = asyncio.Event(), asyncio.Event()
    model.will(lambda _: asked.set() or [gate, "Re: first question"])
    first = app.delivery(app.ben, "first question", ago=9)
    assert [await app.deliver(first) for _ in range(2)] == [200, 200]
    async with open_node(environment, clock) as other:
        other.features.channels[app.surface].api = app.url
        answering = asyncio.create_task(core.worker.drain())
        await asked.wait()
        await app.says(app.ben, "third question")
        await app.says(app.ben, "second question", ago=5)
        await other.core.worker.drain()
        assert (len(model.requests), app.sent) == (1, [])
        stored = await core.db.read(everything_stored)
        assert [s for s in (" question", str(app.ben), app.token, app.secret) if s in stored] == []
        gate.set()
        await answering
    assert app.take() == [f"Re: {nth} question" for nth in ("first", "second", "third")]
    assert await app.deliver(first) == 200
    await core.worker.drain()
    assert app.sent == []


async def test_an_undeliverable_message_is_held_until_the_person_writes(
    app, chat, ben, model, later
):
    app.refusals = [app.refuse_person()]
    model.will("One.", "Two.")
    assert await chat("First") == []
    assert await later(600) == []
    assert await chat("Second") == ["One.", "Two."]
