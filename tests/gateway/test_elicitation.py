import asyncio
import threading

import pytest
from mcp import MCPError

from tests.gateway.library import PAGE
from tests.support.mcp_clients import EVERY_MODE, answering, reason, said, waits_as
from tests.support.mcp_servers import until
from trunkline.backends.mcp import session
from trunkline.calls import Answer, Unknown, elicitation, inbox, taint
from trunkline.errors import Problem
from trunkline.gateway import waiting
from trunkline.policy import Surface

on_both_databases = pytest.mark.parametrize("database_kind", ["sqlite", "postgres"])
REPLIES = {"First name?": "Ben", "Last name?": "Okafor", "a": "A", "b": "B"}


@pytest.fixture
def database_kind():
    return "sqlite"


def accepting(**content):
    return {"action": "accept", "content": content}


def reply_to(message):
    name = REPLIES.get(message.removeprefix("Library asks: "))
    return accepting(name=name) if name else accepting(approval_choice="ALLOW_ONCE")


async def person(question):
    assert question.message.startswith("Library asks: ")
    if question.mode == "url":
        assert question.url == PAGE
        return {"action": "accept"}
    return reply_to(question.message)


@pytest.fixture
def on_page(world, ben):
    """Answers a waiting result's question as the page does, and returns its id."""

    async def answer(result, response=None):
        row_id = result["_meta"]["trunkline/approval"]
        [(key, question)] = (await world.db.read(inbox.details, row_id, ben.id)).questions.items()
        responses = {key: response or reply_to(question["message"])}
        await world.db.write(inbox.answer, row_id, ben.id, responses)
        return {"id": row_id}

    return answer


def words(result):
    return result["content"][0]["text"]


@pytest.mark.parametrize("legacy_server", [False, True])
async def test_a_client_that_can_shows_the_servers_questions(sdk, start_library, legacy_server):
    library = await start_library(legacy=legacy_server)
    expected = {"enrol": "Ben Okafor", "visit": "accept"}
    if legacy_server:
        expected = {"ask_twice": "Ben Okafor", "ask_at_once": "A B", "ask_page": "accept"}
    async with sdk(**answering(person)) as client:
        for name, answer in expected.items():
            library.heard.clear()
            assert said(await client.call_tool(f"library__{name}")) == answer


@on_both_databases
@pytest.mark.parametrize(("name", "legacy_server"), [("enrol", False), ("ask_twice", True)])
async def test_other_clients_get_a_page_and_go_on_at_any_node(
    plain, start_library, on_page, other_node, name, legacy_server
):
    library = await start_library(legacy=legacy_server)
    here, there = plain(), plain(url=other_node, revision="2025-03-26")
    first = await here.call(f"library__{name}")
    assert "/approvals/" in words(first)
    second = await there.call("resume_call", await on_page(first))
    assert second["_meta"]["trunkline/reason"] == "needs_input"
    which = await on_page(second)
    assert words(await there.call(f"library__{name}")) == "Ben Okafor"
    assert (await here.call("resume_call", which))["isError"]
    assert library.asked_for() == [name] * (1 if legacy_server else 3)


async def test_a_stop_ends_a_stream_that_waits_on_a_question(plain, core, start_library):
    await start_library(legacy=True)
    client = plain(revision="2025-06-18", capabilities={"elicitation": {}})
    await client.initialize()
    async with client.stream("tools/call", name="library__ask") as messages:
        assert (await anext(messages))["method"] == "elicitation/create"
        core.stopping.set()
        [last] = [message async for message in messages if "id" in message]
    assert last["result"]["_meta"]["trunkline/reason"] == "needs_input"


async def test_a_legacy_clients_reply_can_land_on_another_node(plain, start_library, other_node):
    library = await start_library(legacy=True)
    client = plain(revision="2025-06-18", capabilities={"elicitation": {}})
    await client.initialize()
    there = plain(url=other_node, revision="2025-06-18")
    replies = {"Ben": {"result": accepting(name="Ben")}, "cancel": {"result": accepting(name=5)}}
    for heard, reply in replies.items():
        async with client.stream("tools/call", name="library__ask") as messages:
            question = await anext(messages)
            assert "mode" not in question["params"]
            await there.post({"jsonrpc": "2.0", "id": question["id"], **reply})
            assert words((await anext(messages))["result"]) == heard
    assert library.heard == list(replies)


async def test_a_question_names_its_server_on_a_connectors_own_address(sdk, start_library):
    await start_library()
    async with sdk("/mcp/library", **answering(person)) as client:
        assert said(await client.call_tool("visit")) == "accept"


async def test_a_stream_that_waits_for_an_answer_is_kept_alive(plain, start_library, monkeypatch):
    monkeypatch.setattr(waiting, "KEEP_ALIVE_SECONDS", 0.01)
    await start_library(legacy=True)
    client = plain(revision="2025-11-25", capabilities=EVERY_MODE)
    await client.initialize()
    async with client.http.stream(**client.request("tools/call", name="library__ask")) as response:
        lines = (line async for line in response.aiter_lines() if line[:1] in (":", "d"))
        assert "elicitation/create" in await anext(lines)
        assert await anext(lines) == ": keep-alive"


async def test_a_token_that_runs_out_in_mid_stream_fails_that_request(
    plain, world, ben, start_library, clock
):
    await start_library(legacy=True)
    token = await world.token(ben, lifetime=60)
    client = plain(token=token, revision="2025-11-25", capabilities=EVERY_MODE)
    await client.initialize()
    async with client.stream("tools/call", name="library__ask") as messages:
        row_id, _, key = (await anext(messages))["id"].partition("/")
        clock.advance(61)
        await world.db.write(inbox.answer, row_id, ben.id, {key: accepting(name="Ben")})
        refusal = await anext(messages)
    assert (refusal["id"], "expired" in refusal["error"]["message"]) == (1, True)


async def test_googles_own_approval_follows_ours_and_needs_no_second_card(
    sdk, world, ben, start_library
):
    library = await start_library(on=["send_message"])
    async with sdk() as client:
        asked = waits_as(await client.call_tool("library__send_message"))
    await world.db.write(inbox.approve, asked, ben.id)
    async with sdk(**answering(person)) as client:
        assert said(await client.call_tool("resume_call", {"id": asked})) == "sent"
        assert reason(await client.call_tool("resume_call", {"id": asked})) == "approval_used"
    assert library.asked_for() == ["send_message"] * 2


async def test_googles_question_takes_only_a_choice_that_it_offered(
    plain, world, ben, start_library, on_page
):
    await start_library()
    await world.trust(ben, "library", "send_message")
    asked = await plain().call("library__send_message")
    with pytest.raises(Problem, match="must be one of"):
        await on_page(asked, accepting(approval_choice="ALLOW_EVERYTHING"))
    which = await on_page(asked, accepting(approval_choice="DENY_ONCE"))
    assert words(await plain().call("resume_call", which)) == "UserDeniedAction"


@pytest.mark.parametrize("mode", ["legacy"])
async def test_a_url_error_is_passed_on_and_the_approval_covers_the_repeat(
    sdk, world, ben, start_library
):
    library = await start_library(legacy=True, on=["borrow"])
    async with sdk(**answering(person)) as client:

        async def page():
            with pytest.raises(MCPError) as raised:
                await client.call_tool("library__borrow")
            return raised.value.data["elicitations"][0]

        await world.db.write(inbox.approve, (await page())["elicitationId"], ben.id)
        assert (await page())["url"] == PAGE
        library.has_card = True
        assert said(await client.call_tool("library__borrow")) == "borrowed"
    assert library.asked_for() == ["borrow"] * 2


async def test_a_url_error_can_be_declined_or_done_on_the_page(
    plain, world, ben, start_library, on_page
):
    library = await start_library(legacy=True)
    await world.trust(ben, "library", "borrow")
    client = plain()
    which = await on_page(await client.call("library__borrow"), {"action": "decline"})
    assert (await client.call("resume_call", which))["_meta"]["trunkline/reason"] == "denied"
    assert len(library.seen) == 1
    await client.call("library__borrow")  # is told of the denial
    which = await on_page(await client.call("library__borrow"), {"action": "accept"})
    library.has_card = True
    assert words(await client.call("resume_call", which)) == "borrowed"


async def test_a_wrong_or_missing_response_is_never_sent(plain, start_library):
    library = await start_library()
    client = plain(capabilities=EVERY_MODE)
    asked = await client.call("library__enrol")

    def repeat(**responses):
        state = asked["requestState"]
        return client.call("library__enrol", requestState=state, inputResponses=responses)

    assert (await repeat(name=accepting(name=5)))["code"] == -32602
    assert await repeat(other=accepting(name="Ben")) == asked
    assert await asyncio.wait_for(repeat(), 20) == asked
    assert len(library.seen) == 1


async def test_a_held_call_is_decided_again_before_the_answer_goes(
    plain, world, ben, start_library, on_page
):
    library = await start_library(legacy=True)
    await world.trust(ben, "library", "reserve")
    asked = await plain().call("library__reserve")
    await world.grant("library")
    await on_page(asked, accepting(name="Ben"))
    await until(lambda: library.heard)
    assert library.heard == ["cancel"]


async def test_an_unanswered_question_is_cancelled_at_the_server(plain, start_library, clock):
    library = await start_library(legacy=True)
    asked = await plain().call("library__ask")
    clock.advance(301)
    await until(lambda: library.heard)
    late = await plain().call("resume_call", {"id": asked["_meta"]["trunkline/approval"]})
    assert library.heard == ["cancel"]
    assert late["_meta"]["trunkline/reason"] == "approval_expired"
    assert "already had the call" in words(late)


@on_both_databases
async def test_a_question_that_its_server_withdraws_is_taken_from_the_person(
    plain, world, ben, start_library
):
    library = await start_library(legacy=True)
    library.open.clear()
    client = plain(revision="2025-11-25", capabilities=EVERY_MODE)
    await client.initialize()
    async with client.stream("tools/call", name="library__give_up") as messages:
        first = await anext(messages)
        library.impatient.set()
        notice = await asyncio.wait_for(anext(messages), 20)
        assert notice["method"] == "notifications/cancelled"
        assert notice["params"] == {"requestId": first["id"]}
        assert await world.db.read(inbox.listed, ben.id) == []
        library.open.set()
        second = await anext(messages)
        await client.post({"jsonrpc": "2.0", "id": second["id"], "result": accepting(name="Ben")})
        assert words((await anext(messages))["result"]) == "Ben"
    assert library.heard == ["Ben"]
    card = await world.db.read(inbox.details, first["id"].partition("/")[0], ben.id)
    assert card.reason == "withdrawn"


@on_both_databases
async def test_a_question_withdrawn_while_it_is_being_stored_leaves_no_card(
    plain, world, ben, start_library, monkeypatch
):
    library, loop = await start_library(legacy=True), asyncio.get_running_loop()
    withdrawn, put_question, cancel = threading.Event(), elicitation._add, session._cancel_once

    def put_until_withdrawn(*arguments):
        loop.call_soon_threadsafe(library.impatient.set)
        assert withdrawn.wait(20)
        return put_question(*arguments)

    monkeypatch.setattr(elicitation, "_add", put_until_withdrawn)
    monkeypatch.setattr(session, "_cancel_once", lambda task: (cancel(task), withdrawn.set()))
    client = plain(revision="2025-11-25", capabilities=EVERY_MODE)
    await client.initialize()
    async with client.stream("tools/call", name="library__give_up") as messages:
        asked = await anext(messages)
        assert asked["params"]["message"].endswith("Last name?")
        await client.post({"jsonrpc": "2.0", "id": asked["id"], "result": accepting(name="Ben")})
        assert words((await anext(messages))["result"]) == "Ben"
    assert await world.db.read(inbox.listed, ben.id) == []


async def test_a_client_is_told_to_close_a_question_that_has_expired(plain, start_library, clock):
    await start_library(legacy=True)
    client = plain(revision="2025-11-25", capabilities=EVERY_MODE)
    await client.initialize()
    async with client.stream("tools/call", name="library__ask") as messages:
        question = await anext(messages)
        clock.advance(301)
        assert (await anext(messages)).get("params") == {"requestId": question["id"]}


async def test_progress_after_a_question_does_not_write_to_a_finished_reply(
    plain, start_library, on_page, caplog
):
    await start_library(legacy=True)
    asked = await plain().call("library__ask", _meta={"progressToken": "p"})
    which = await on_page(asked, accepting(name="Ben"))
    assert words(await plain().call("resume_call", which)) == "Ben"
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


async def test_where_nobody_can_answer_no_question_waits(world, ben, start_library):
    await start_library("modern")
    old = await start_library("old", legacy=True)
    task = world.caller(ben, Surface.TASK)
    assert "nobody can answer" in (await world.call(task, "modern__enrol")).message
    assert "nobody can answer" in (await world.call(task, "old__ask")).message
    assert old.heard == ["cancel"]
    assert await world.db.read(inbox.listed, ben.id) == []


async def test_a_change_whose_node_died_holding_it_is_unknown(
    plain, world, ben, start_library, on_page, processes, monkeypatch
):
    monkeypatch.setattr("trunkline.calls.elicitation.PICK_UP_SECONDS", 0)
    library = await start_library(legacy=True)
    await world.trust(ben, "library", "reserve")
    node = await processes.serve()
    asked = await plain(url=node.url + "/mcp").call("library__reserve")
    await node.kill()
    lost = await plain().call("resume_call", await on_page(asked, accepting(name="Ben")))
    assert lost["_meta"]["trunkline/reason"] == "unknown_outcome"
    assert library.asked_for() == ["reserve"]


async def test_an_empty_state_is_handed_back_to_the_server(plain, start_library):
    await start_library()
    assert words(await plain().call("library__browse")) == "browsed"


async def test_a_change_that_breaks_off_between_rounds_is_unknown(world, ben, start_library):
    library = await start_library(on=["order"])
    asked = await world.call(ben, "library__order")
    await world.db.write(inbox.approve, asked.id, ben.id)
    for _ in range(2):
        assert isinstance(await world.call(ben, "library__order", resumes=asked.id), Unknown)
    assert library.asked_for() == ["order"] * 2


async def test_what_a_waiting_call_hands_over_later_taints_the_client_again(
    world, ben, start_library
):
    await start_library(legacy=True, auth={"kind": "shared", "bearer": "key"})

    async def marked_by_a_repeat():
        await world.db.write(taint.clear, ben.id, "client")
        outcome = await world.call(ben, "library__ask")
        sources = (await world.db.read(taint.read, ben.id, "client")).sources
        assert list(sources.values()) == ["Library"]
        return outcome

    await world.call(ben, "library__count")
    asked = await world.call(ben, "library__ask")
    assert (await marked_by_a_repeat()).questions == asked.questions
    answers = dict.fromkeys(asked.questions, accepting(name="Ben"))
    await world.db.write(inbox.answer, asked.id, ben.id, answers)
    assert isinstance(await marked_by_a_repeat(), Answer)


async def test_progress_holds_a_private_servers_words_only_once_the_client_is_marked(
    plain, start_library
):
    await start_library(auth={"kind": "shared", "bearer": "key"})
    for extra in ({}, {"message": "Counting shelf 1"}):
        call = {"name": "library__count", "_meta": {"progressToken": "p"}}
        async with plain().stream("tools/call", **call) as messages:
            first, *_ = [message async for message in messages]
        assert first["params"] == {"progressToken": "p", "progress": 1, "total": 2} | extra
