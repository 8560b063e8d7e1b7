"""What is answered, and how it gets through."""

import asyncio
import logging

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.gateway.library import Library
from tests.support.mcp_servers import serve_mcp
from tests.support.scripted_model import Refusal, call
from trunkline.assistant import unattended
from trunkline.channels import channel, intake, links
from trunkline.channels.outbox import split


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture(autouse=True)
def still_clock(clock):
    start = clock.now()
    clock.now = lambda: start + clock.offset


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("a😀é \n"), st.integers(1, 5000)), max_size=6))
def test_splitting_loses_only_white_space_and_every_part_fits(runs):
    text = "".join(character * times for character, times in runs)
    parts = split(text)
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert all(part.strip() and len(part.encode("utf-16-le")) <= 8192 for part in parts)


def test_a_paragraph_is_kept_whole_where_it_can_be():
    first, second = "one " * 700 + "end.", "two " * 700 + "end."
    assert split(f"{first}\n\n{second}") == [first, second]


async def test_a_conversation_is_remembered_until_new(app, chat, ben, model):
    await chat("One")
    await chat("Two")
    assert model.requests[-1].texts("user") == ["One", "Two"]
    (answer,) = await chat(" /New ")
    assert "new conversation" in answer
    assert "only text" in (await chat(None))[0]
    await chat("Three")
    assert [asked.texts("user") for asked in model.requests[2:]] == [["Three"]]


async def test_a_forwarded_message_is_data_and_never_a_command(app, chat, ben, model):
    assert await chat("/unlink", **dict([app.forwarded])) == ["Done."]
    assert 'source="Forwarded message">\n/unlink\n' in model.requests[0].prompt


async def test_a_services_question_comes_with_the_link_to_answer_it(
    world, app, chat, ben, model, start_peer
):
    url = await start_peer(serve_mcp(Library("library").server))
    await world.connector("library", url, surfaces=[app.surface])
    model.will(call("library__visit"), "One moment.")
    (answer,) = await chat("Visit the library")
    *_, advice, link = answer.splitlines()
    assert "a question" in advice and link == "https://trunkline.example.com/chat"


async def test_a_model_that_fails_is_reported_in_the_chat(chat, ben, model):
    model.otherwise = Refusal(401)
    (answer,) = await chat("Any mail?")
    assert "model" in answer


async def test_a_rate_limit_is_waited_out_and_no_part_is_repeated(app, chat, ben, model, later):
    model.will("😀" * 2048 + "😺" * 2048 + "end")
    app.refusals = [None, app.throttle()]
    assert await chat("Much, please") == ["😀" * 2048]
    assert await later(5.9) == []
    assert await later(0.2) == ["😺" * 2048, "end"]


async def test_an_outage_or_a_revoked_token_loses_nothing_and_shows_no_token(
    core, world, app, chat, ben, model, later, caplog
):
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.WARNING, "aiohttp.access")  # the fake's own log

    async def trouble():
        return (await core.db.read(channel.read_health, app.surface)).trouble

    app.refusals = [web.Response(status=502, text=f"<p>{app.token}"), app.refuse_token()]
    assert await chat("Any mail?") == []
    seen = [await trouble()]
    assert await later(5) == []
    seen.append(await trouble())
    await world.settings(internal_hosts=[])
    assert await later(10) == []
    seen.append(await trouble())
    assert all(map(str.__contains__, seen, ("502", "does not accept the", "https://")))
    await world.allow(app.url)
    assert await later(20) == ["Done."]
    assert (await trouble(), len(model.requests)) == (None, 1)
    assert app.token not in repr(seen) + caplog.text + repr(await app.channel.saved())


async def test_a_message_whose_node_died_is_answered_by_the_next(core, app, ben, model, later):
    asked = asyncio.Event()
    model.will(lambda _: asked.set() or [asyncio.Event(), "Never."])
    await app.says(app.ben, "Any mail?")
    draining = asyncio.create_task(core.worker.drain())
    await asked.wait()
    await core.worker.stop(grace=0)
    await draining
    assert await later(61) == ["Done."]


async def test_a_flood_is_cut_short_and_the_person_is_told(app, ben, model, later, monkeypatch):
    monkeypatch.setattr(intake, "MOST_WAITING", 2)
    for _ in range(4):
        await app.says(app.ben, "Again")
    note, *answers = await later()
    assert "skipping" in note
    assert answers == ["Done."] * 2


async def test_unlinking_drops_what_was_waiting(core, app, ben, model, later):
    await app.says(app.ben, "Any mail?")
    await core.db.write(links.unlink, app.channel.surface, ben.id)
    assert (await later(), model.requests) == ([], [])


@pytest.mark.parametrize("taken", ["surface", "grant", "switch"])
async def test_what_a_connector_said_is_forgotten_once_it_is_taken_away(
    world, app, chat, ben, model, desk, taken
):
    await world.edit("desk", surfaces=[app.surface])
    model.will(call("desk__echo", text="salaries"), "It says salaries.")
    await chat("Look at the desk")
    await chat("Thanks")
    assert len(model.requests[-1].texts("user")) == 2
    if taken == "switch":
        await world.prefer(ben, "desk", enabled=False)
    else:
        await (world.edit("desk", surfaces=["chat"]) if taken == "surface" else world.grant("desk"))
    (answer,) = await chat("What did it say?")
    assert model.requests[-1].texts("user") == ["What did it say?"]
    assert "new conversation" in answer.splitlines()[0]


async def test_private_content_is_traced_after_its_turn_has_left_the_conversation(
    world, app, chat, ben, model, start_desk, monkeypatch
):
    monkeypatch.setattr(unattended, "REMEMBERED_TURNS", 2)
    mail, auth = await start_desk(tokens={"s": "company"}), {"kind": "shared", "bearer": "s"}
    await world.connector("mail", mail.url, auth=auth, surfaces=[app.surface])
    model.will(call("mail__echo", text="salaries"), *["It says salaries."] * 3)
    for text in ("Read my mail", "Again"):
        await chat(text)
    app.refusals = [app.refuse_person()]
    assert await chat("And again") == []
    await world.edit("mail", surfaces=["chat"])
    assert "salaries" not in "".join(await chat("Once more"))
    assert model.requests[-1].texts("user") == ["Once more"]


async def test_a_fault_of_ours_holds_a_chat_up_only_briefly(
    app, chat, ben, model, later, monkeypatch
):
    app.refusals = [app.throttle() for _ in range(5)]
    await chat("Any mail?")
    for _ in range(4):
        await later(7)
    with monkeypatch.context() as patch:
        patch.setattr(app.channel, "send", None)
        assert await later(7) == []
    assert await later(60) == ["Done."]


async def test_unlinking_stops_an_answer_under_way_from_reading(
    core, world, app, chat, ben, model, desk
):
    async def unlink_and_read(_asked):
        await core.db.write(links.unlink, app.channel.surface, ben.id)
        return call("desk__echo", text="x")

    await world.edit("desk", surfaces=[app.surface])
    model.will(unlink_and_read)
    assert (await chat("Look at the desk"), desk.calls) == ([], [])


async def test_a_connector_that_is_not_on_for_the_app_is_explained(
    app, chat, ben, world, desk, model
):
    label = app.channel.surface.label
    answer = (await chat("Any news?"))[0]
    assert "None of your" in answer and f"on for {label}" in answer
    await world.connector("files", desk.url, name="Files", surfaces=[app.surface])
    assert f"Desk is not on for {label}" in (await chat("What is on my desk?"))[0]
    assert "say so: Desk." in model.requests[-1].instructions
    assert await chat("Any news?") == ["Done."]
