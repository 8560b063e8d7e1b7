import asyncio
import subprocess
import sys

import pytest

from trunkline.client import (
    Answer,
    AsyncAppClient,
    NeedsApproval,
    NeedsInput,
    Refused,
    TrunklineError,
    tool_message,
)

both_forms = pytest.mark.parametrize("form", ["async", "blocking"])


@both_forms
async def test_an_app_keeps_its_directory_in_step_by_its_own_ids(app):
    odd = ["..", "a/b?c#d", "José %2F"]
    for host_id in odd:
        assert (await app.put_person(host_id, groups={"support"})).id == host_id
    await app.put_workspace("acme", name="Acme", members={"ana": "viewer"})
    assert (await app.put_group("support", name="Support")).size == 3
    await app.delete_person("..")
    people = {person.id: person for person in await app.people()}
    assert people.keys() == {"ana", "ben", *odd[1:]}
    assert (people["ana"].name, people["ana"].workspaces) == ("Ana", {"acme": "viewer"})

    await app.set_access("desk", groups=["support"], workspaces=["acme"])
    assert (await app.access("desk")).groups == ["support"]
    assert [service.id for service in await app.services("ana")] == ["desk"]
    assert [team.name for team in await app.groups() + await app.workspaces()] == [
        "Support",
        "Acme",
    ]
    await app.delete_group("support")
    await app.delete_workspace("acme")
    assert await app.groups() == await app.workspaces() == await app.services("ana") == []


async def test_a_list_is_read_past_its_first_page(app, core):
    from trunkline import apps
    from trunkline.identity import accounts

    def add_many(tx):
        [notes] = apps.listed(tx)
        for number in range(500):
            accounts.add_to_app(tx, notes.id, f"user-{number}")

    await core.db.write(add_many)
    assert len({person.id for person in await app.people()}) == 502


@both_forms
@pytest.mark.parametrize("database_kind", ["sqlite", "postgres"])
async def test_a_change_waits_for_the_decision_that_the_app_reports(app, ana, private_desk):
    waiting = await ana.call("desk__write", {"text": "hi"})
    assert isinstance(waiting, NeedsApproval)
    [card] = await app.cards("ana")
    assert (card.id, card.arguments, card.conversation) == (waiting.id, {"text": "hi"}, "first")
    with pytest.raises(TrunklineError, match="someone else's"):
        await app.approve("ben", card.id)
    assert isinstance(await ana.resume(card.id, wait=0), NeedsApproval)
    assert private_desk.called("write") == []

    answer, _ = await asyncio.gather(ana.resume(card.id), app.approve("ana", card.id))
    assert isinstance(answer, Answer)
    assert (await ana.resume(card.id)).reason == "approval_used"

    denied = await ana.call("desk__write", {"text": "no"})
    await app.deny("ana", denied.id)
    assert (await ana.resume(denied.id)).reason == "denied"
    assert private_desk.called("write") == [{"text": "hi"}]


async def test_a_persons_token_cannot_approve(app, ana, base_url):
    waiting, minted = await ana.call("desk__write", {"text": "hi"}), await app.token("ana", "first")
    async with AsyncAppClient(base_url, minted.token) as posing:
        with pytest.raises(TrunklineError) as refusal:
            await posing.approve("ana", waiting.id)
        assert minted.token not in repr([minted, posing, refusal.value])
    assert (refusal.value.status, refusal.value.code) == (403, "forbidden")
    assert (await app.card("ana", waiting.id)).state == "pending"


async def test_a_servers_question_is_answered_through_the_app(asking_ana):
    app, ana = asking_ana
    asked = await ana.call("door__greet")
    assert isinstance(asked, NeedsInput)
    [key] = asked.questions
    await app.answer("ana", asked.id, {key: {"action": "accept", "content": {"name": "Ana"}}})
    assert (await ana.resume(asked.id)).structured == {"result": "Hello Ana"}


async def test_errors_and_refusals_carry_the_reason(app):
    with pytest.raises(TrunklineError) as refusal:
        await app.set_access("payroll", everyone=True)
    assert (refusal.value.status, refusal.value.reason) == (404, "no_access")
    with pytest.raises(TrunklineError, match="groups"):
        await app.put_person("ana", groups="support")
    ben, reader = await app.client_for("ben", "c"), await app.client_for("ana", "c", read_only=True)
    assert (await ben.call("desk__echo", {"text": "hi"})).reason == "no_access"
    assert (await reader.call("desk__write", {"text": "hi"})).reason == "read_only"


async def test_the_host_must_ask_once_a_conversation_holds_private_content(app, ana):
    assert not (await ana.write_check()).must_ask
    await ana.call("desk__echo", {"text": "hi"})
    check = await app.write_check("ana", "first")
    assert (check.must_ask, check.sources) == (True, ["Desk"])
    assert check == await ana.write_check()
    assert not (await app.write_check("ana", "second")).must_ask
    await app.forget("ana", "first")
    assert not (await app.write_check("ana", "first")).must_ask


async def test_many_tools_give_way_to_a_search_unless_mentioned(ana, world):
    await world.settings(tool_search_above=1)
    searched = [tool["name"] for tool in await ana.tools("anthropic")]
    assert searched == ["search_tools", "call_tool"]
    mentioned = await ana.tools("openai", message="Ask @desk")
    assert mentioned[0]["function"]["name"].startswith("desk__")
    assert mentioned == await ana.tools("openai", mentions=["desk"])
    assert (await ana.search("repeat text"))[0].name == "desk__echo"
    both = await ana.search(["repeat text", "whoami"], limit=1)
    assert [each.name for each in both] == ["desk__echo", "desk__whoami"]
    one = await ana.search("desk repeats", limit=1)
    assert "desk__whoami" in [each.name for each in one.more]


async def test_a_models_tool_call_becomes_its_result_message(ana):
    from anthropic.types import ToolUseBlock

    block = ToolUseBlock(type="tool_use", id="t1", name="desk__echo", input={"text": "hello"})
    result = tool_message(block, await ana.run(block))
    assert (result["type"], result["tool_use_id"], result["is_error"]) == (
        "tool_result",
        "t1",
        False,
    )
    assert result["content"].startswith("<external-data-")
    assert "\nhello\n" in result["content"]

    for arguments, kind in {"": Answer, "{broken": Refused, "[]": Refused}.items():
        call = {"id": "c1", "function": {"name": "desk__whoami", "arguments": arguments}}
        outcome = await ana.run(call)
        assert isinstance(outcome, kind)
        expected = {"role": "tool", "tool_call_id": "c1", "content": outcome.text}
        assert tool_message(call, outcome) == expected
    with pytest.raises(TrunklineError, match="tool_use"):
        await ana.run({"type": "text", "text": "hi"})


def test_importing_the_client_loads_neither_the_server_nor_a_heavy_library():
    code = "import sys, trunkline.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.split(".")[1] for name in loaded if name.startswith("trunkline.")} == {"client"}
    assert not {"httpx2", "pydantic", "pydantic_ai", "IPython"} & set(loaded)
