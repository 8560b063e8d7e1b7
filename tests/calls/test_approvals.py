import asyncio

import pytest
from sqlalchemy import select

from tests.support.mcp_servers import until
from trunkline.calls import (
    Answer,
    Call,
    Failed,
    NeedsApproval,
    Refused,
    Unknown,
    context,
    inbox,
    pending,
    taint,
)
from trunkline.calls.tables import approvals as approvals_table
from trunkline.connections import setup
from trunkline.errors import NotFound, Problem

NOTE = {"text": "hello"}


@pytest.fixture
async def ben(world):
    return await world.person("ben")


@pytest.fixture
async def asked(world, desk, ben):
    outcome = await world.call(ben, "desk__write", NOTE)
    assert isinstance(outcome, NeedsApproval)
    return outcome


@pytest.fixture
async def approved(world, ben, asked):
    await world.db.write(inbox.approve, asked.id, ben.id)
    return asked


def resume(world, person, waiting, **caller):
    return world.core.pipeline.resume(world.caller(person, **caller), waiting.id, wait=0)


async def test_nothing_is_sent_before_approve_and_repeats_share_one_card(world, desk, ben, asked):
    assert asked.reason == "ask_first"
    assert (await world.call(ben, "desk__write", NOTE)).id == asked.id
    assert (await resume(world, ben, asked)).id == asked.id
    [card] = await world.db.read(inbox.listed, ben.id)
    assert (card.connector_name, card.tool, card.arguments) == ("Desk", "write", NOTE)
    assert desk.calls == []


async def test_an_approval_covers_one_call(world, desk, ben, approved):
    assert isinstance(await world.call(ben, "desk__write", NOTE), Answer)
    assert (await resume(world, ben, approved)).reason == "approval_used"
    again = await world.call(ben, "desk__write", NOTE)
    assert isinstance(again, NeedsApproval)
    assert again.id != approved.id
    assert desk.called("write") == [NOTE]


async def test_resume_waits_for_the_decision(world, desk, ben, asked):
    resuming = asyncio.create_task(world.core.pipeline.resume(world.caller(ben), asked.id))
    await world.db.write(inbox.approve, asked.id, ben.id)
    assert isinstance(await resuming, Answer)
    assert desk.called("write") == [NOTE]


async def test_a_stop_ends_the_wait_and_leaves_the_approval_open(world, desk, ben, asked):
    resuming = asyncio.create_task(
        world.core.pipeline.resume(world.caller(ben), asked.id, wait=1e6)
    )
    world.core.stopping.set()
    again = await resuming
    assert (type(again), again.id) == (NeedsApproval, asked.id)


async def test_it_is_for_these_arguments_this_person_and_this_client(world, desk, ben, approved):
    cleo = await world.person("cleo")
    other = {"text": "hello "}
    assert isinstance(await world.call(ben, "desk__write", other), NeedsApproval)
    assert isinstance(await world.call(cleo, "desk__write", NOTE), NeedsApproval)
    elsewhere = world.caller(ben, client_id="another")
    assert isinstance(await world.call(elsewhere, "desk__write", NOTE), NeedsApproval)
    for outcome in (
        await world.call(ben, "desk__write", other, resumes=approved.id),
        await resume(world, cleo, approved),
        await resume(world, ben, approved, client_id="another"),
    ):
        assert outcome.reason == "no_such_approval"
    assert desk.calls == []


async def test_it_is_for_this_definition(world, desk, ben, approved):
    await world.edit("desk", accept_changes=True)
    desk.tools[3]["description"] = "Writes a note, and mails it"
    await world.core.linker.read_tools("desk", None)
    assert isinstance(await world.call(ben, "desk__write", NOTE), NeedsApproval)
    assert desk.calls == []


async def test_only_the_person_can_see_or_decide_it(world, asked):
    admin = await world.person("ana", admin=True)
    for act in (inbox.details, inbox.approve, inbox.deny):
        with pytest.raises(NotFound):
            await world.db.write(act, asked.id, admin.id)


async def test_a_denial_is_told_and_nothing_is_sent(world, desk, ben, asked):
    await world.db.write(inbox.deny, asked.id, ben.id)
    with pytest.raises(Problem, match="already been decided"):
        await world.db.write(inbox.approve, asked.id, ben.id)
    assert (await world.call(ben, "desk__write", NOTE)).reason == "denied"
    assert (await resume(world, ben, asked)).reason == "denied"
    assert desk.calls == []


async def test_a_late_answer_is_refused(world, desk, ben, asked, clock):
    clock.advance(301)
    with pytest.raises(Problem, match="expired"):
        await world.db.write(inbox.approve, asked.id, ben.id)
    assert (await resume(world, ben, asked)).reason == "approval_expired"
    assert desk.calls == []


async def test_an_approval_left_unused_expires(world, desk, ben, asked, clock):
    clock.advance(290)
    await world.db.write(inbox.approve, asked.id, ben.id)
    clock.advance(290)
    assert (await world.db.read(inbox.details, asked.id, ben.id)).state == "approved"
    clock.advance(11)
    assert isinstance(await world.call(ben, "desk__write", NOTE), NeedsApproval)
    assert desk.calls == []


async def test_the_decision_is_made_again(world, desk, ben, approved):
    await world.grant("desk")
    assert (await resume(world, ben, approved)).reason == "no_access"
    assert desk.calls == []


async def test_racing_uses_send_one_call(world, desk, ben, approved):
    outcomes = await asyncio.gather(*(resume(world, ben, approved) for _ in range(8)))
    assert [type(outcome) for outcome in outcomes].count(Answer) == 1
    assert desk.called("write") == [NOTE]


async def test_a_call_that_never_left_keeps_its_approval(world, desk, ben, approved):
    await world.settings(internal_hosts=[])
    assert isinstance(await resume(world, ben, approved), Failed)
    await world.allow(desk.url)
    assert isinstance(await resume(world, ben, approved), Answer)
    assert desk.called("write") == [NOTE]


async def test_a_lost_answer_is_unknown_and_the_next_card_says_so(world, desk, ben):
    await world.edit("desk", timeout=1)
    asked = await world.call(ben, "desk__write", {"text": "wait"})
    await world.db.write(inbox.approve, asked.id, ben.id)
    assert isinstance(await resume(world, ben, asked), Unknown)
    assert isinstance(await resume(world, ben, asked), Unknown)
    again = await world.call(ben, "desk__write", {"text": "wait"})
    assert (await world.db.read(inbox.details, again.id, ben.id)).follows_unknown
    assert len(desk.calls) == 1


async def test_a_change_is_recorded_before_it_is_sent(world, desk, ben):
    await world.trust(ben, "desk", "write")
    calling = asyncio.create_task(world.call(ben, "desk__write", {"text": "wait"}))
    await until(lambda: desk.calls)
    assert [row.outcome for row in await world.activity()] == ["unknown"]
    desk.release.set()
    await calling
    assert [row.outcome for row in await world.activity()] == ["answer"]


async def test_arguments_are_checked_before_anyone_is_asked(world, desk, ben):
    outcome = await world.call(ben, "desk__write", {"text": 5})
    assert isinstance(outcome, Refused)
    assert outcome.reason == "invalid_arguments"
    assert await world.db.read(inbox.listed, ben.id) == []


async def test_arguments_are_erased_when_it_ends(world, ben, approved, clock):
    await resume(world, ben, approved)
    await world.call(ben, "desk__write", {"text": "never answered"})
    clock.advance(301)
    await world.db.write(pending.sweep)
    query = select(approvals_table.c.state, approvals_table.c.body).order_by("created_at")
    assert await world.db.read(lambda tx: tx.all(query)) == [("done", None), ("expired", None)]


async def test_a_card_that_trust_overtakes_says_that_the_call_was_made(world, desk, ben, asked):
    await world.trust(ben, "desk", "write")
    assert isinstance(await world.call(ben, "desk__write", NOTE), Answer)
    assert (await world.db.read(inbox.details, asked.id, ben.id)).state == "done"
    assert (await resume(world, ben, asked)).reason == "approval_used"
    assert desk.called("write") == [NOTE]


async def test_a_call_that_never_left_does_not_approve_its_own_card(world, desk, ben, asked):
    await world.trust(ben, "desk", "write")
    await world.settings(internal_hosts=[])
    assert isinstance(await resume(world, ben, asked), Failed)
    await world.allow(desk.url)
    await world.tool("desk", "write", ask_first=True)
    assert (await resume(world, ben, asked)).id == asked.id
    assert desk.calls == []


async def test_an_answer_taints_a_client_whose_taint_was_cleared_during_the_call(
    world, ben, start_desk, monkeypatch
):
    monkeypatch.setattr(context, "FRESH_SECONDS", 0)
    desk = await start_desk({"key": "everyone"})
    await world.connector("desk", desk.url, name="Desk", auth={"kind": "shared", "bearer": "key"})
    await world.call(ben, "desk__whoami")
    calling = asyncio.create_task(world.call(ben, "desk__wait"))
    await until(lambda: desk.called("wait"))
    await world.db.write(taint.clear, ben.id, "client")
    desk.release.set()
    await calling
    state = await world.db.read(taint.read, ben.id, "client")
    assert list(state.sources.values()) == ["Desk"]


async def test_a_card_names_the_account_only_where_that_says_something(world, ben, start_desk):
    desk = await start_desk({"one": "ben", "two": "ben at home"})
    await world.connector("desk", desk.url, auth={"kind": "token"})

    async def named(**account):
        asked = await world.call(ben, "desk__write", NOTE | account)
        return (await world.db.read(inbox.details, asked.id, ben.id)).account

    await world.core.linker.connect_token(ben.id, "desk", "one")
    await world.tool("desk", "write", enabled=True)
    assert await named() is None
    await world.core.linker.connect_token(ben.id, "desk", "two", "Home")
    assert await named(trunkline_account="home") == "Home"
    assert await named(trunkline_account="default", text="more") == "Default account"


@pytest.mark.parametrize("ended", ["connection", "connector"])
async def test_a_call_whose_connection_ends_as_it_arrives_is_told_so(world, ben, start_desk, ended):
    desk = await start_desk({"one": "ben"})
    auth = {"kind": "token"} if ended == "connection" else {"kind": "shared", "bearer": "one"}
    await world.connector("desk", desk.url, auth=auth, on=["write"])
    if ended == "connection":
        await world.core.linker.connect_token(ben.id, "desk", "one")
    context = await world.core.pipeline.open(world.caller(ben))
    assert (await context.resolve(Call("desk__write", NOTE))).decision.verdict == "ask"
    if ended == "connection":
        await world.core.linker.connect_token(ben.id, "desk", "one")
    else:
        await world.db.write(setup.delete, "desk")
    outcome = await world.core.pipeline.run(context, Call("desk__write", NOTE))
    assert (outcome.reason, desk.called("write")) == ("unavailable", [])
