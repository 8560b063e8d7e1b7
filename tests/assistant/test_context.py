"""What the model is given: which tools, and how much of the conversation."""

import re
from datetime import UTC, datetime

import pytest

from tests.support.scripted_model import Refusal, call
from trunkline.assistant import conversations, events, mentions, prompts, turns
from trunkline.assistant.events import Notice, Step
from trunkline.calls import Answer
from trunkline.errors import Problem
from trunkline.identity import teams

SEARCHING = ["search_tools", "call_tool", "activate_connector"]


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def two_desks(world, desk):
    await world.connector("front", desk.url, name="Front Office")
    await world.settings(tool_search_above=3)


async def test_many_tools_are_searched_for(chat, model, desk, two_desks):
    model.will(
        call("search_tools", query="repeats the text"),
        call("call_tool", name="desk__echo", arguments={"text": "hi"}),
    )
    await chat.say("Repeat hi")
    assert list(model.requests[0].tools) == SEARCHING
    assert "desk__echo({text: str})" in model.requests[1].last_result
    assert desk.called("echo") == [{"text": "hi"}]


async def test_the_first_message_picks_the_tools_for_a_script(chat, model, world, two_desks):
    await world.settings(scripts=True)
    await chat.say("Repeat the text hi")
    await chat.say("Now whoami")
    first, second = (asked.tools for asked in model.requests)
    assert "desk__echo({text: str})" in str(first["run_script"])
    assert first == second  # or the provider's prompt cache would be emptied


async def test_one_search_serves_several_steps(chat, model, two_desks):
    model.will(call("search_tools", queries=["desk__echo", "front whoami"], limit=1))
    await chat.say("Say who I am, twice")
    best, _, more = model.requests[1].last_result.partition("More:")
    assert "desk__echo(" in best
    assert "front__whoami(" in best
    assert "desk__whoami" in more


async def test_a_chip_gives_tools_first_and_activating_keeps_them(chat, model, two_desks):
    model.will(call("activate_connector", connector="desk"))
    await chat.say("Use the desk too", "front")
    await chat.say("And now?")
    given = [[name.partition("__")[0] for name in asked.tools] for asked in model.requests]
    assert given[0] == ["front"] * 3 + SEARCHING
    assert given[1][:7] == ["front"] * 3 + ["desk"] * 4
    assert given[2] == ["desk"] * 4 + SEARCHING


async def test_mentions_are_read_as_people_type_them(chat, core, world, two_desks):
    context = await core.pipeline.open(world.caller(chat.person))
    expected = {
        "ask @Desk, then (@front-office).": ("desk", "front"),
        "/desk what is new? @desk": ("desk",),
        "ben@desk.example, @desk.example, a/desk, /desk/drawer, @desks, @nobody": (),
    }
    assert {text: mentions.named(context, text) for text in expected} == expected


async def test_read_only_and_the_workspace_narrow_the_tools(chat, model, world, desk):
    sales, legal = [await world.db.write(teams.ensure, "workspace", n) for n in ("Sales", "Legal")]
    await world.grant("desk", teams=[sales])
    with pytest.raises(Problem, match="not in", check=lambda problem: problem.field == "workspace"):
        await chat.say("Go", workspace=sales)
    for workspace in (sales, legal):
        await world.db.write(teams.join, workspace, chat.person.id)
    await chat.say("Go", workspace=legal)
    await chat.say("Go", workspace=sales)
    model.will(call("desk__write", text="x"))
    await chat.say("Go", workspace=sales, read_only=True)
    assert [len(asked.tools) for asked in model.requests[:3]] == [0, 4, 3]
    assert [outcome.reason for outcome in await chat.outcomes()] == ["read_only"]


async def test_a_long_history_loses_its_oldest_turns_and_says_so(chat, model, monkeypatch):
    monkeypatch.setattr(prompts, "MOST_CHARACTERS", 250)
    for letter in "abc":
        await chat.say(letter * 100)
    assert model.requests[-1].texts("user") == ["b" * 100, "c" * 100]
    assert any(isinstance(e, Notice) and "no longer sees" in e.text for e in await chat.turn())


async def test_a_model_with_less_room_is_given_less(chat, model, desk):
    too_long = Refusal(400, "Too long.", "context_length_exceeded")
    model.will(call("desk__echo", text="x" * 5000))
    await chat.say("First")
    model.otherwise = lambda asked: too_long if len(asked.messages) > 1 else "Fits."
    await chat.say("Second")
    assert await chat.ending() == "Fits."
    model.otherwise = too_long
    await chat.say("Third")
    assert "model can take" in await chat.ending()


async def test_results_too_large_for_the_model_are_cut_inside_their_fences(chat, model, desk):
    def within_its_room(asked):
        fits = sum(len(text) for _, text in asked.messages) < 70_000
        return "Read." if fits else Refusal(400, "Too long.", "context_length_exceeded")

    model.will([call("desk__echo", text=letter * 25_000) for letter in "ab"])
    model.otherwise = within_its_room
    await chat.say("x" * 30_000)
    assert await chat.ending() == "Read."
    for letter, result in zip("ab", model.requests[-1].texts("result"), strict=True):
        assert re.search(letter * 1000 + r"\s+\[This answer was cut.*\]\n</external-data-", result)


@pytest.mark.parametrize(
    ("zone", "told"),
    [
        ("America/Los_Angeles", "Thursday 2030-01-03, between 17:00 and 17:59, in America/Los_A"),
        *((odd, "Friday 2030-01-04, between 01:00") for odd in ("", "Etc/Unknown", "America")),
    ],
)
async def test_today_is_the_persons_today(chat, clock, model, zone, told):
    clock.advance(datetime(2030, 1, 4, 1, 30, tzinfo=UTC).timestamp() - clock.now())
    caller = conversations.chat_caller(chat.person.id, None, None)
    await chat.chats.send(caller, "What is on today?", time_zone=zone)
    await chat.chats.drain()
    assert told in model.requests[0].instructions


async def test_bad_messages_and_full_chats_are_refused(chat, model, monkeypatch):
    for text, cause in ((" \r\n", "Write a message"), ("x" * 100_001, "at most 100,000")):
        with pytest.raises(Problem, match=cause):
            await chat.say(text)
    monkeypatch.setattr(turns, "MOST_EVENTS", 2)
    await chat.say("Hello")
    with pytest.raises(Problem, match="Start a new chat"):
        await chat.say("Again")


def test_large_files_are_not_stored():
    small, large = ({"type": "image", "mimeType": "image/png", "data": "A" * n} for n in (4, 2**21))
    step = Step(key="k", title="Draw", outcome=Answer({"content": [large, small]}, "art", "Art"))
    note, kept = events.storable(step).outcome.result["content"]
    assert ("too large" in note["text"], kept) == (True, small)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("", "empty answer"),
        (["again " * 5000] * 8, "stopped after"),
        ([call("desk__echo", text="again " * 5000)] * 40, "stopped after"),
        ("a\ud83d", "not be read"),
    ],
    ids=["empty", "endless", "endless calls", "half a character"],
)
async def test_a_useless_answer_ends_the_turn_with_its_cause(chat, model, reply, cause):
    model.will(reply)
    await chat.say("Hello")
    assert cause in await chat.ending()
    assert (await chat.row()).state == "idle"
