"""A chat's turns: cards, stopping, retrying, and moving between nodes."""

import asyncio

import pytest
from sqlalchemy import select

from tests.gateway.library import Library
from tests.support.mcp_servers import serve_mcp, until
from tests.support.scripted_model import HANG_UP, Refusal, call
from trunkline.assistant import conversations, events, turns
from trunkline.assistant.events import Answered, Retried, Said
from trunkline.assistant.tables import conversation_events
from trunkline.assistant.tables import conversation_rows as conversations_table
from trunkline.calls import Answer, Unknown, inbox, taint
from trunkline.connections import NeedsReconnecting
from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts
from trunkline.store.tables import jobs

WRITE = call("desk__write", text="note")


@pytest.fixture
async def locked_desk(world, start_desk):
    desk = await start_desk({"secret": "ben"})
    await world.connector("desk", desk.url, name="Desk", auth={"kind": "token"})
    return desk


async def test_an_approval_given_elsewhere_lets_the_turn_go_on(chat, core, model, desk):
    model.will(WRITE, "Written.")
    await chat.say("Write a note")
    await chat.time_passes()
    assert ((await chat.row()).state, desk.calls) == ("waiting", [])
    await chat.decide(inbox.approve)
    await chat.time_passes()
    assert await chat.ending() == "Written."
    assert desk.called("write") == [{"text": "note"}]
    await chat.time_passes()
    assert await core.db.read(lambda tx: tx.all(select(jobs).filter_by(kind=turns.WATCH))) == []


async def test_after_a_denial_the_person_can_ask_for_the_same_change(chat, model, desk):
    model.will(WRITE, "As you wish.", WRITE)
    await chat.say("Write a note")
    await chat.decide(inbox.deny)
    await chat.time_passes()
    assert "denied" in model.requests[1].last_result
    await chat.say("Do it after all")
    assert len(await chat.inbox()) == 1
    assert desk.calls == []


async def test_an_approval_that_expires_ends_the_wait(chat, model, desk):
    model.will(WRITE, "It expired.")
    await chat.say("Write a note")
    await chat.time_passes(301)
    assert "was not made" in model.requests[1].last_result
    assert "do not call it again" in model.requests[1].last_result
    assert (await chat.ending(), desk.calls) == ("It expired.", [])


@pytest.mark.parametrize("leaving", ["stop", "delete", "say"])
async def test_an_approval_does_not_outlive_its_turn(chat, model, desk, leaving):
    model.will([WRITE, call("desk__whoami")])
    await chat.say("Write a note")
    await (chat.say("Never mind") if leaving == "say" else chat.do(leaving))
    assert (await chat.inbox(), desk.calls, model.rejected) == ([], [], [])


async def test_connecting_lets_the_question_go_on(chat, core, model, locked_desk):
    model.will(call("connect_service", connector="desk"), call("desk__whoami"), "You are Ben.")
    await chat.say("Who am I?")
    await chat.time_passes()
    assert (await chat.row()).state == "waiting"
    await core.linker.connect_token(chat.person.id, "desk", "secret")
    await chat.time_passes()
    assert await chat.ending() == "You are Ben."
    assert "desk__whoami" in model.requests[1].tools


async def test_a_tool_that_is_not_connected_has_its_own_title(chat, model, locked_desk):
    model.will(call("desk__search_notes"))
    await chat.say("Find my notes")
    assert (await chat.turn())[-1].title == "Search notes"


async def test_a_connect_card_can_be_skipped_or_lapse(chat, model, locked_desk):
    for leave in (lambda: chat.do("skip_connecting"), lambda: chat.time_passes(1801)):
        model.will(call("connect_service", connector="desk"))
        await chat.say("Who am I?")
        await leave()
        assert "Desk was not connected" in model.requests[-1].last_result
        assert (await chat.row()).state == "idle"


async def test_reading_tools_again_does_not_pass_for_a_sign_in(
    chat, core, model, locked_desk, monkeypatch
):
    async def demand_more(*_):
        raise NeedsReconnecting("This needs more permissions.")

    connection = await core.linker.connect_token(chat.person.id, "desk", "secret")
    model.will(call("desk__whoami"))
    with monkeypatch.context() as patch:
        patch.setattr(core.credentials, "use", demand_more)
        await chat.say("Who am I?")
    await chat.time_passes()
    await core.linker.read_tools("desk", connection.id)
    await chat.time_passes()
    assert (await chat.row()).state == "waiting"
    await core.linker.connect_token(chat.person.id, "desk", "secret")
    await chat.time_passes()
    assert [type(outcome) for outcome in await chat.outcomes()] == [Answer]


@pytest.mark.parametrize("leaving", ["expiry", "stop"])
async def test_a_change_whose_question_gets_no_answer_is_unknown_and_not_repeated(
    chat, model, world, start_peer, leaving
):
    library = Library("library")
    await world.connector("library", await start_peer(serve_mcp(library.server, legacy=True)))
    await world.trust(chat.person, "library", "reserve")
    model.will(call("library__reserve"), call("library__reserve"))
    await chat.say("Reserve it")
    if leaving == "expiry":
        await chat.time_passes(301)
    else:
        await chat.do("stop")
        await chat.do("retry")
    await until(lambda: library.heard)
    first, second = await chat.outcomes()
    assert (type(first), second.reason) == (Unknown, "repeated")
    assert "repeated" in [row.reason for row in await world.activity()]
    assert library.asked_for() == ["reserve"]


async def test_a_servers_form_is_answered_in_the_turn(chat, model, world, everything_url):
    await world.connector("all", everything_url, on=["trigger-elicitation-request"])
    await world.trust(chat.person, "all", "trigger-elicitation-request")
    model.will(call("all__trigger-elicitation-request"))
    await chat.say("Ask me")
    (card,) = await chat.inbox()
    reply = {"action": "accept", "content": {"name": "Benjamin"}}
    await chat.decide(inbox.answer, dict.fromkeys(card.questions, reply))
    await chat.time_passes()
    assert "Benjamin" in model.requests[1].last_result


async def test_an_outage_loses_no_message(chat, model):
    model.otherwise = Refusal(503)
    await chat.say("Hello")
    assert "having trouble" in await chat.ending()
    model.otherwise = ["Half an", HANG_UP]
    await chat.do("retry")
    assert Answered("Half an") in await chat.turn()
    model.otherwise = "Hi."
    await chat.do("retry")
    assert (await chat.ending(), model.requests[-1].messages) == ("Hi.", [("user", "Hello")])


def answers_in(turn):
    return [event.text for event in turn if isinstance(event, Answered) and event.text]


@pytest.mark.parametrize(
    "attempt", [Refusal(401), ["Half an", HANG_UP], ""], ids=["refused", "broken off", "empty"]
)
async def test_a_finished_answer_outlives_a_retry_that_gives_none(chat, model, attempt):
    model.will("First.")
    await chat.say("Hello")
    model.otherwise = attempt
    for _ in range(2):
        await chat.do("retry")
        assert model.requests[-1].messages == [("user", "Hello")]
        assert answers_in(await chat.turn())[0] == "First."
    model.otherwise = "Second."
    await chat.say("And now?")
    assert [text for _, text in model.requests[-1].messages] == ["Hello", "First.", "And now?"]


async def test_a_finished_answer_stays_until_a_retry_has_finished_another(chat, model, desk):
    model.will("First.", ["Sec", asyncio.Event()], WRITE, "Third.")
    await chat.say("Hello")
    await chat.chats.retry(chat.id, chat.person.id)
    await until(lambda: len(model.requests) == 2)
    assert answers_in(await chat.turn()) == ["First."]
    await chat.do("stop")
    assert answers_in(await chat.turn())[0] == "First."
    await chat.do("retry")
    assert len(await chat.inbox()) == 1
    await chat.do("stop")
    assert answers_in(await chat.turn()) == ["First."]
    await chat.do("retry")
    assert answers_in(await chat.turn()) == ["Third."]


def test_an_answer_that_is_cut_short_does_not_replace_a_whole_one():
    cut = Answered("Cut", cut_short=True)
    log = [Said("Hi"), Answered("Whole"), Retried(), cut, Retried(), cut]
    assert answers_in(events.last_turn(log)) == ["Whole", "Cut"]


async def test_a_retry_does_not_repeat_a_change(chat, model, world, desk):
    await world.trust(chat.person, "desk", "write")
    model.will(WRITE, "Written.", WRITE, "It was written before.")
    await chat.say("Write a note")
    await chat.do("retry")
    assert "already been sent" in model.requests[-1].last_result
    assert len(desk.calls) == 1
    model.will(WRITE)
    await chat.say("Write it once more")
    assert len(desk.calls) == 2


async def test_stopping_in_a_change_leaves_it_unknown(chat, model, world, desk):
    await world.trust(chat.person, "desk", "write")
    model.will(call("desk__write", text="wait"))
    await chat.start("Write a note")
    await until(lambda: desk.calls)
    with pytest.raises(Problem, match="still answering"):
        await chat.start("Hurry")
    await chat.do("stop")
    assert [type(outcome) for outcome in await chat.outcomes()] == [Unknown]
    assert await chat.ending() == "Stopped."


async def test_stopping_at_a_card_cancels_it_and_is_no_denial(chat, model, world, desk):
    model.will(call("desk__write", text="hello"))
    await chat.say("Write a note")
    [card] = await world.db.read(inbox.listed, chat.person.id)
    await chat.do("stop")
    assert await world.db.read(inbox.state, card.id, chat.person.id) == "cancelled"
    assert [outcome.reason for outcome in await chat.outcomes()] == ["cancelled"]


async def test_another_node_streams_a_turn_and_stops_it(chat, model, other_node):
    model.will(["So far", asyncio.Event()])
    await chat.start("Hello")
    elsewhere = other_node.features.assistant.chats
    async for update in elsewhere.follow(chat.id, chat.person.id):
        if update.draft == "So far":
            await elsewhere.stop(chat.id, chat.person.id)
    await chat.chats.drain()
    assert update.log == [Said("Hello"), Answered("So far"), turns.STOPPED] == await chat.turn()


@pytest.mark.parametrize(("tool", "calls", "ends"), [("write", 1, Unknown), ("echo", 2, Answer)])
async def test_a_turn_taken_over_repeats_a_read_but_no_change(
    chat, model, world, desk, other_node, tool, calls, ends
):
    await world.trust(chat.person, "desk", "write")
    model.will(call(f"desk__{tool}", text="wait"))
    await chat.start("Go")
    await until(lambda: desk.calls)
    await world.db.write(turns.release, await chat.row(), conversations.ConversationState.RUNNING)
    elsewhere = other_node.features.assistant.chats
    await elsewhere.watch()
    desk.release.set()
    await asyncio.gather(elsewhere.drain(), chat.chats.drain())
    assert [type(outcome) for outcome in await chat.outcomes()] == [ends]
    assert (len(desk.calls), len(model.requests), await chat.ending()) == (calls, 2, "Done.")


async def test_a_deactivated_persons_turn_stops(chat, core, model):
    model.will(["So far", asyncio.Event()])
    await chat.start("Hello")
    await until(lambda: model.requests)
    await core.db.write(accounts.update, chat.person.id, active=False)
    await chat.chats.drain()
    assert "deactivated" in await chat.ending()


async def test_a_chat_is_sealed_and_only_its_owners(chat, world, model, assistant):
    await chat.say("A confidential matter")
    admin = await world.person("ana", admin=True)
    for action in ("stop", "retry", "delete", "skip_connecting"):
        with pytest.raises(NotFound):
            await getattr(assistant.chats, action)(chat.id, admin.id)
    for table in (conversations_table, conversation_events):
        stored = await world.db.read(lambda tx, table=table: tx.all(select(table)))
        assert stored
        assert "confidential" not in repr([tuple(row) for row in stored])


@pytest.mark.parametrize("by", ["hand", "age"])
async def test_deleting_clears_the_taint(chat, assistant, world, model, locked_desk, by):
    await world.core.linker.connect_token(chat.person.id, "desk", "secret")
    model.will(call("desk__whoami"))
    await chat.say("Who am I?")
    where = chat.person.id, (await chat.row()).context
    world.core.clock.advance(31 * 86_400)
    await assistant.forget_the_old()
    assert (await world.db.read(taint.read, *where)).sources
    await world.settings(conversation_days=30)
    await (chat.do("delete") if by == "hand" else assistant.forget_the_old())
    assert (await world.db.read(taint.read, *where)).sources == {}
    assert await world.db.read(lambda tx: tx.all(select(conversation_events))) == []
