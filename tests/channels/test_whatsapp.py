"""Meta's handshake, its two kinds of account id, and the 24-hour window."""

import pytest

from tests.fixtures.web import text_of
from trunkline.automations import runner
from trunkline.channels import managing, outbox
from trunkline.errors import Problem
from trunkline.store import jobs

DAY = 86_400


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
def surface():
    return "whatsapp"


@pytest.fixture
def notify(core, ben, later):
    async def send(text, *connectors):
        payload = {"person_id": ben.id, "connectors": connectors, "url": None}
        await core.db.write(jobs.enqueue, runner.MESSAGE, payload, secret=text)
        return await later()

    return send


async def test_the_challenge_is_echoed_only_for_our_verify_token(app):
    for token, expected in [
        (app.channel.verify_token, (200, "<7>")),
        ("x", (403, "Not verified.")),
    ]:
        query = {"hub.mode": "subscribe", "hub.verify_token": token, "hub.challenge": "<7>"}
        async with app.http.get(app.webhook, params=query) as response:
            assert (response.status, await response.text()) == expected
            assert response.content_type == "text/plain"


async def test_each_wrong_detail_is_named_and_not_saved(fakes):
    app = fakes["whatsapp"]
    for field in app.entered:
        for wrong in ("", "404"):
            with pytest.raises(Problem) as refusal:
                await managing.set_up(app.channel, app.entered | {field: wrong})
            assert (refusal.value.field, await app.channel.saved()) == (field, None)


async def test_a_link_moves_to_the_scoped_id_and_a_reused_number_gets_nothing(
    app, chat, world, model
):
    phone = "15550100007"
    invitation = await managing.invite(app.channel, (await world.person()).id)
    assert invitation.url == f"https://wa.me/15550100000?text=link%20{invitation.code}"
    assert "now linked" in (await chat(f"link {invitation.code}", phone))[0]
    assert await chat("With both", phone, from_user_id="US.1") == ["Done."]
    assert await chat("With no number", "US.1") == ["Done."]
    assert "private" in (await chat("A new owner", phone, from_user_id="US.2"))[0]


async def test_other_numbers_receipts_and_reactions_get_no_answer(app, chat, ben, model, later):
    messages = app.delivery(app.ben, "Hi")["entry"][0]["changes"][0]["value"]["messages"]
    other_event = {"entry": [{"changes": [{"field": "account_update", "value": {}}]}]}
    for delivery in (app.envelope("99", messages=messages), app.receipt("read"), other_event):
        assert await app.deliver(delivery) == 200
    assert await chat(None, type="reaction") == []


async def test_outside_the_window_messages_are_held_shown_and_then_delivered(
    app, chat, ben, model, later, notify, world, http_as, monkeypatch
):
    monkeypatch.setattr(outbox, "MOST_HELD", 2)
    await later(DAY - 600)
    assert await notify("In time") == ["In time"]
    await later(600)
    attempts = app.attempts
    assert [await notify(text) for text in ("One", "Two", "Three")] == [[], [], []]
    assert app.attempts == attempts
    await world.settings(public_url=None)
    shown = text_of(await (await http_as(ben)).get("/settings/channels"))
    assert "2 messages waiting for WhatsApp WhatsApp delivers only within 24 hours" in shown
    two, three, dropped, answer = await chat("Hello")
    assert (two, three, answer) == ("Two", "Three", "Done.")
    assert "dropped (1)" in dropped


async def test_a_late_delivery_does_not_open_the_window(app, chat, ben, model, later):
    await later(3 * DAY)
    assert await chat("Written long ago", ago=2 * DAY) == []
    assert await chat("Hello") == ["Done.", "Done."]


async def test_a_message_that_bounces_after_it_was_accepted_is_sent_again_once(
    app, chat, ben, model, notify
):
    assert await notify("Result") == ["Result"]
    bounce = app.receipt("failed", 131047)
    await app.deliver(bounce)
    assert await chat("Hello") == ["Result", "Done."]
    await app.deliver(bounce)
    assert await chat("Hello") == ["Done."]


async def test_a_held_message_is_judged_again_when_it_is_sent(
    world, chat, ben, model, desk, later, notify
):
    await world.edit("desk", surfaces=["whatsapp"])
    await later(DAY)
    await notify("confidential " * 500, "desk")
    await world.edit("desk", surfaces=["chat"])
    note, answer = await chat("Hello")
    assert "not on for WhatsApp" in note
    assert answer.startswith("Done.\n\nNone of your") and "on for WhatsApp" in answer


async def test_a_node_that_lost_its_lease_does_not_double_a_message(core, app, ben, later):
    payload = {"person_id": ben.id, "connectors": [], "url": None}
    await core.db.write(jobs.enqueue, runner.MESSAGE, payload, secret="Result")
    [stalled] = await core.db.write(jobs.claim, runner.MESSAGE, 1)
    assert await later(jobs.LEASE_SECONDS + 1) == ["Result"]
    await core.db.write(outbox.message_person, stalled, [app.surface])
    assert await later(5) == []


async def test_admins_are_told_when_the_number_itself_is_barred(core, app, ben, notify, later):
    async def trouble():
        return (await core.db.read(managing.status, app.channel)).health.trouble

    details = {"messaging_product": "whatsapp", "details": "No payment method."}
    app.refusals = [app.error(131042, "Business eligibility payment issue", error_data=details)]
    assert await notify("Result") == []
    assert await trouble() == "WhatsApp said: No payment method. (error 131042)"
    assert (await later(5), await trouble()) == (["Result"], None)
    await app.deliver(app.receipt("failed", 131026))
    assert await trouble() is None
    await app.deliver(app.receipt("failed", 131031))
    assert "error 131031" in await trouble()
