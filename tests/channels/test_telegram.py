"""Setting up a bot, and polling."""

import pytest

from tests.support.mcp_servers import until
from trunkline.channels import channel, managing, telegram
from trunkline.errors import Problem
from trunkline.identity import chat_links
from trunkline.store import jobs


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
def surface():
    return "telegram"


async def test_without_https_one_node_polls_and_acknowledges_what_it_stored(
    node, core, environment, clock, world, fakes, model, monkeypatch
):
    from trunkline.server.node import open_node

    monkeypatch.setattr(telegram, "WAIT_SECONDS", 600)
    app = fakes["telegram"]
    app.info["url"] = "https://former.example.com/hook"
    pasted = f"Use this token to access the HTTP API:\n{app.token}\nKeep your token secure"
    assert (await managing.set_up(app.channel, {"token": pasted})).webhook_url is None
    invitation = await managing.invite(app.channel, (await world.person()).id)
    assert invitation.url == f"https://t.me/acme_bot?start={invitation.code}"
    await core.worker.start()
    await until(lambda: app.polls)
    async with open_node(environment, clock) as other:
        assert await other.core.db.write(jobs.claim, "telegram.poll", 1) == []
    app.queue(app.delivery(app.ben, f"/start {invitation.code}"))
    app.queue({"update_id": 1001, "my_chat_member": {}})
    app.queue(app.delivery(app.ben, "Any mail?") | {"update_id": 1002})
    await until(lambda: len(app.sent) == 2 and not app.unconfirmed)
    assert app.sent[1] == (app.ben, "Done.")
    node.core.stopping.set()


async def test_a_poller_tells_admins_when_another_program_has_the_bot(core, fakes, clock):
    app = fakes["telegram"]
    await managing.set_up(app.channel, {"token": app.token})
    app.info["url"] = "https://other.example.com/hook"
    await core.worker.drain()
    assert "Another program" in (await core.db.read(channel.read_health, "telegram")).trouble
    with pytest.raises(Problem, match="Another program"):
        await managing.test(app.channel)
    await managing.remove(app.channel)
    clock.advance(60)
    assert await core.db.read(jobs.due_kinds, ["telegram.poll"]) == []


async def test_a_bad_token_or_address_is_never_saved(world, fakes):
    app = fakes["telegram"]
    for public_url, entered, field, cause in [
        (None, {"token": "../getMe"}, "token", "Paste the token"),
        (None, {"token": app.token + "x"}, "token", "does not accept"),
        (None, app.entered, "delivery", "only to https"),
        ("https://trunkline.internal", app.entered, "delivery", "choose polling.*resolve host"),
    ]:
        await world.settings(public_url=public_url)
        with pytest.raises(Problem, match=cause) as refusal:
            await managing.set_up(app.channel, entered)
        assert (refusal.value.field, await app.channel.saved()) == (field, None)


async def test_the_test_writes_to_the_admin_and_reports_failed_deliveries(app, ben):
    assert app.info["url"] == "https://trunkline.example.com/channels/telegram"
    assert "on its way" in await managing.test(app.channel, ben.id)
    (sent,) = app.take()
    assert "a test" in sent
    app.info |= {"pending_update_count": 2, "last_error_message": "Connection refused"}
    with pytest.raises(Problem, match="Connection refused"):
        await managing.test(app.channel)


async def test_links_outlast_a_new_token_but_not_a_new_bot(core, app, ben):
    for token, linked in [("", 1), (app.token + "new", 1), ("9" + app.token, 0)]:
        app.tokens.add(token)
        await managing.set_up(app.channel, {"token": token})
        assert await core.db.read(chat_links.count, "telegram") == linked


async def test_a_fault_of_ours_stops_polling_only_briefly(core, fakes, clock, monkeypatch):
    async def fail(*_):
        rounds.append(1)
        raise RuntimeError

    rounds = []
    monkeypatch.setattr(telegram, "_fetch_until_quiet", fail)
    await managing.set_up(fakes["telegram"].channel, {"token": fakes["telegram"].token})
    for _ in range(8):
        await core.worker.drain()
        clock.advance(60)
    assert len(rounds) >= 8


async def test_pinning_an_answer_is_not_a_question(chat, ben, model):
    assert await chat(None, pinned_message={"message_id": 1, "text": "Done."}) == []


async def test_what_another_bot_wrote_is_data(chat, ben, model):
    assert await chat("/unlink", via_bot={"id": 9, "is_bot": True}) == ["Done."]
    assert 'source="Forwarded message"' in model.requests[0].prompt
