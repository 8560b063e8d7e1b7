"""Who gets an answer."""

import asyncio

import pytest

from trunkline.channels import managing
from trunkline.identity import accounts, chat_links


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.mark.parametrize(
    "text", ["BCDFG-23456", " bcdfg 23456\n", "/start BCDFG-23456", "Link: bcdfg\u201323456."]
)
def test_a_code_is_read_as_people_type_it(text):
    assert chat_links.code_in(text) == "BCDFG23456"


async def test_strangers_and_groups_get_no_data_and_cost_no_model_call(app, chat, ben, model):
    (greeting,) = await chat("hello there", app.stranger)
    assert "private" in greeting
    assert "example.com" not in greeting
    assert await chat("Read me the mail", app.stranger) == []
    assert await chat("Read me the mail", group=True) == []
    assert model.requests == []


async def test_a_code_works_once_briefly_and_on_its_own_channel(app, chat, core, world, clock):
    ana = await world.person("ana")
    other = "whatsapp" if app.surface == "telegram" else "telegram"
    expired = (await managing.invite(app.channel, ana.id)).code
    clock.advance(601)
    for code in (expired, await core.db.write(chat_links.create_code, other, ana.id)):
        assert "wrong, used or expired" in (await chat(code))[0]
    code = (await managing.invite(app.channel, ana.id)).code
    assert "now linked" in (await chat(code))[0]
    assert "wrong, used or expired" in (await chat(code, app.stranger))[0]


async def test_after_five_wrong_codes_even_the_right_one_waits_an_hour(app, chat, world, clock):
    ana = await world.person("ana")
    for _ in range(5):
        await chat("BBBBB-BBBBB")
    code = (await managing.invite(app.channel, ana.id)).code
    (refusal,) = await chat(code)
    assert "too many codes" in refusal and "an hour" in refusal
    assert await chat(code) == []
    clock.advance(3600)
    assert "now linked" in (await chat((await managing.invite(app.channel, ana.id)).code))[0]


async def test_someone_elses_link_cannot_take_over_a_linked_chat(app, chat, ben, world, model):
    code = (await managing.invite(app.channel, (await world.person("ana")).id)).code
    assert "already linked to ben@example.com" in (await chat(f"/start {code}"))[0]
    (answer,) = await chat("/unlink")
    assert "no longer linked" in answer
    assert await world.db.read(chat_links.of_person, ben.id) == {}
    assert "private" in (await chat("Any mail?"))[0]
    assert model.requests == []


async def test_a_new_account_replaces_the_old_and_inherits_no_conversation(app, chat, ben, model):
    await chat("Remember the pelican")
    await chat((await managing.invite(app.channel, ben.id)).code, app.stranger)
    assert "private" in (await chat("Any mail?"))[0]
    await chat("What did I say?", app.stranger)
    assert model.requests[-1].texts("user") == ["What did I say?"]


async def test_deactivation_stops_even_an_answer_under_way(core, app, chat, ben, model):
    asked, gate = asyncio.Event(), asyncio.Event()
    model.will(lambda _: asked.set() or [gate, "Your mail says"])
    answer = asyncio.create_task(chat("Any mail?"))
    await asked.wait()
    await core.db.write(accounts.update, ben.id, active=False)
    gate.set()
    assert await answer == []
    assert "private" in (await chat("Any mail?"))[0]
    assert len(model.requests) == 1
    await core.db.write(accounts.update, ben.id, active=True)
    assert await core.db.read(chat_links.of_person, ben.id) == {}


async def test_forged_oversized_and_malformed_deliveries_are_refused(core, app, ben, model):
    delivery = app.delivery(app.ben, "Any mail?")
    assert [await app.deliver(delivery, secret) for secret in ("", "wrong", "\xe9")] == [403] * 3
    assert [await app.deliver(body) for body in (b"{", b"[]", b"{}")] == [400] * 3
    assert await app.deliver(b" " * (3 * 2**20 + 1)) == 413
    await core.worker.drain()
    assert (model.requests, app.sent) == ([], [])
    await managing.remove(app.channel)
    assert await app.deliver(delivery) == 404
    assert await core.db.read(chat_links.of_person, ben.id) == {}


async def test_start_is_answered_also_after_a_greeting_and_after_too_many_codes(app, chat, clock):
    await chat("hello")
    assert [len(await chat("/start")) for _ in range(6)] == [1, 1, 1, 1, 1, 0]
    clock.advance(60)
    for _ in range(6):
        await chat("BBBBB-BBBBB")
    assert "too many codes" in (await chat("/start BBBBB-BBBBB"))[0]
