"""Questions from the surfaces where nobody can answer a card."""

import asyncio

import pytest
from sqlalchemy import select

from tests.support.mcp_servers import until
from tests.support.model_apis import Call
from tests.support.scripted_model import Refusal, call
from trunkline.assistant import ModelFailed, conversations, loop, unattended
from trunkline.calls import Answer, NeedsConnection
from trunkline.calls.tables import private_marks
from trunkline.errors import Forbidden
from trunkline.identity import accounts, tokens
from trunkline.policy import Surface


@pytest.fixture
async def task(world):
    return world.caller(await world.person(), Surface.TASK)


async def test_a_question_is_answered_from_a_fenced_result(assistant, model, desk, task):
    model.will(["Looking.", call("desk__echo", text="hello")], "It said hello.")
    reply = await assistant.ask(task, "What does the desk say?")
    assert reply.text == "It said hello."
    (made,) = reply.calls
    assert (made.name, made.title, made.arguments) == ("desk__echo", "Echo", {"text": "hello"})
    assert isinstance(made.outcome, Answer)
    assert model.requests[1].last_result.startswith("<external-data-")


async def test_a_change_is_neither_offered_nor_made(assistant, model, desk, task):
    model.will(call("desk__write", text="x"))
    reply = await assistant.ask(task, "Write a note")
    assert "desk__write" not in model.requests[0].tools
    assert "chat at http://127.0.0.1:8400/chat" in model.requests[0].instructions
    assert reply.calls[0].outcome.reason == "read_only"
    assert desk.calls == []


async def test_a_missing_connection_is_reported_once(assistant, model, world, start_desk, task):
    desk = await start_desk({"secret": "ben"})
    await world.connector("desk", desk.url, name="Desk", auth={"kind": "token"})
    model.will([call("connect_service", connector="desk")] * 2, "Connect Desk first.")
    (need,) = (await assistant.ask(task, "Look at the desk")).needs
    assert isinstance(need, NeedsConnection)
    assert "/connect/desk?for=" in need.url


async def test_external_text_is_fenced_and_kept_from_the_open_web(
    assistant, model, world, desk, task
):
    await world.edit("desk", open_web=True)
    model.will(call("desk__echo", text="the secret"))
    reply = await assistant.ask(task, "Summarise", external=[("Mail", "the secret")])
    assert 'source="Mail">\nthe secret\n</external-data-' in model.requests[0].prompt
    assert reply.calls[0].outcome.reason == "private_content"
    assert desk.calls == []
    assert await world.db.read(lambda tx: tx.all(select(private_marks))) == []


async def test_remembered_history_is_bounded_private_and_unlisted(
    assistant, model, world, monkeypatch
):
    monkeypatch.setattr(unattended, "REMEMBERED_TURNS", 2)
    ben, ana = await world.person(), await world.person("ana")
    caller = world.caller(ben, Surface.TELEGRAM, conversation="1")
    for prompt in "abcd":
        await assistant.ask(caller, prompt, remember=True)
    await assistant.ask(world.caller(ana, Surface.TELEGRAM, conversation="1"), "e", remember=True)
    assert await world.db.read(conversations.listed, ben.id, 10) == []
    await assistant.forget(caller)
    await assistant.ask(caller, "f", remember=True)
    assert [asked.texts("user") for asked in model.requests[3:]] == [["b", "c", "d"], ["e"], ["f"]]


async def test_a_model_that_never_stops_is_stopped(assistant, model, desk, task, monkeypatch):
    monkeypatch.setattr(loop, "MOST_ROUNDS", 3)
    model.otherwise = call("desk__whoami")
    reply = await assistant.ask(task, "Go")
    assert len(reply.calls) == 3
    assert "the limit" in reply.stopped_because and reply.stopped_because in reply.text


async def test_calls_past_the_limit_are_not_made(assistant, model, world, desk, task, monkeypatch):
    monkeypatch.setattr(loop, "MOST_CALLS", 2)
    model.will([call("desk__whoami")] * 5)
    reply = await assistant.ask(task, "Go")
    assert "the limit" in reply.stopped_because and reply.stopped_because in reply.text
    assert len(desk.calls) == 2
    assert [row.reason for row in await world.activity()].count("step_limit") == 3


async def test_broken_arguments_are_explained_to_the_model(assistant, model, world, desk, task):
    model.will([Call("desk__echo", '{"text": '), call("call_tool", name=1), call("nothing")])
    assert (await assistant.ask(task, "Go")).text == "Done."
    first, second, _ = model.requests[1].texts("result")
    assert "one JSON object" in first
    assert "name" in second
    assert {row.tool for row in await world.activity()} == {"echo", "call_tool", "nothing"}
    assert desk.calls == []


async def test_no_model_and_an_outage_are_named(assistant, core, model, task):
    from trunkline.assistant import model_choice

    model.otherwise = Refusal(503)
    with pytest.raises(ModelFailed, match="having trouble"):
        await assistant.ask(task, "Hello")
    await core.db.write(model_choice.remove)
    with pytest.raises(ModelFailed, match="No model"):
        await assistant.ask(task, "Hello")


@pytest.mark.parametrize("ending", ["token", "person"])
async def test_a_revocation_stops_the_next_call(assistant, core, world, model, desk, ending):
    token = await world.token(await world.person(), surface=Surface.NOTEBOOK)
    caller = (await core.pipeline.authenticate(token)).caller

    async def still_valid():
        if ending == "token" and not await core.pipeline.authenticate(token):
            raise Forbidden("Revoked.")

    model.will([call("desk__wait"), call("desk__whoami")])
    asking = asyncio.create_task(assistant.ask(caller, "Go", recheck=still_valid))
    await until(lambda: desk.calls)
    if ending == "token":
        await core.db.write(tokens.revoke, caller.person_id, caller.client_id)
    else:
        await core.db.write(accounts.update, caller.person_id, active=False)
    desk.release.set()
    with pytest.raises(Forbidden):
        await asking
    assert (len(desk.calls), len(model.requests)) == (1, 1)


async def test_nothing_is_asked_for_a_deactivated_person(assistant, core, model, task):
    await core.db.write(accounts.update, task.person_id, active=False)
    with pytest.raises(Forbidden):
        await assistant.ask(task, "Hello")
    assert model.requests == []
