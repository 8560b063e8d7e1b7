import asyncio

import pytest
from mcp import MCPError

from tests.support.mcp_clients import EVERY_MODE, answering, reason, said, waits_as
from tests.support.mcp_servers import until
from trunkline.calls import clients, inbox, kept_answers, taint
from trunkline.errors import Problem
from trunkline.identity import tokens

NOTE = {"text": "hello"}
on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


@pytest.fixture
def approve(world, ben):
    return lambda approval_id: world.db.write(inbox.approve, approval_id, ben.id)


@pytest.fixture
def waits(core, monkeypatch):
    """The ids for which a request is waiting."""
    begun, wait = [], core.pipeline.wait_for_decision

    async def noted(caller, approval_id, seconds):
        begun.append(approval_id)
        try:
            return await wait(caller, approval_id, seconds)
        finally:
            begun.remove(approval_id)

    monkeypatch.setattr(core.pipeline, "wait_for_decision", noted)
    return begun


def why_not(result):
    return result.get("data", result)["_meta"]["trunkline/reason"]


@on_sqlite
async def test_any_client_gets_a_link_and_resumes(sdk, desk, base_url, approve, waits):
    async with sdk() as client:
        asked = await client.call_tool("desk__write", NOTE)
        assert (asked.is_error, reason(asked)) == (True, "ask_first")
        assert f"{base_url}/approvals/{waits_as(asked)}" in said(asked)
        resuming = asyncio.create_task(client.call_tool("resume_call", {"id": waits_as(asked)}))
        await until(lambda: waits)
        assert desk.calls == []
        await approve(waits_as(asked))
        assert said(await resuming) == "hello"
    assert desk.called("write") == [NOTE]


@on_sqlite
@pytest.mark.parametrize("mode", ["auto"])
async def test_a_modern_client_opens_the_card_and_its_call_waits(sdk, desk, approve, waits):
    opened = []

    async def person(page):
        opened.append(page.url)
        return {"action": "accept"}

    async with sdk(**answering(person)) as client:
        calling = asyncio.create_task(client.call_tool("desk__write", NOTE))
        await until(lambda: waits)
        assert desk.calls == []
        await approve(opened[0].rpartition("/")[2])
        assert said(await calling) == "hello"
    assert (len(opened), desk.called("write")) == (1, [NOTE])


@on_sqlite
@pytest.mark.parametrize("mode", ["legacy"])
async def test_a_legacy_client_gets_a_url_elicitation_and_repeats(sdk, desk, approve):
    async with sdk(**answering(None)) as client:
        with pytest.raises(MCPError) as raised:
            await client.call_tool("desk__write", NOTE)
        assert raised.value.code == -32042
        [page] = raised.value.data["elicitations"]
        await approve(page["url"].rpartition("/")[2])
        assert said(await client.call_tool("desk__write", NOTE)) == "hello"


@on_sqlite
async def test_a_client_can_decline_and_never_approve(plain, desk, monkeypatch):
    monkeypatch.setattr("trunkline.gateway.waiting.RESUME_SECONDS", 0)
    client = plain(capabilities=EVERY_MODE)
    state = (await client.call("desk__write", NOTE))["requestState"]
    yes = {"action": "accept", "content": {"approve": True}}
    await plain(revision="2025-11-25").post({"jsonrpc": "2.0", "id": state + "/", "result": yes})

    def repeat(**responses):
        return client.call("desk__write", NOTE, requestState=state, inputResponses=responses)

    for still_waiting in (await repeat(trunkline=yes), await repeat(other=yes)):
        assert still_waiting["resultType"] == "input_required"
        assert "inputRequests" not in still_waiting
    assert "/approvals/" in (await repeat(trunkline={"action": "cancel"}))["content"][0]["text"]
    assert why_not(await repeat(trunkline={"action": "decline"})) == "denied"
    assert desk.calls == []


async def test_an_approval_serves_nobody_and_nothing_else(plain, desk, world, ben, approve, clock):
    client = plain(capabilities=EVERY_MODE)
    await approve(state := (await client.call("desk__write", NOTE))["requestState"])
    changed = await client.call("desk__write", {"text": "other"}, requestState=state)
    assert (changed["code"], why_not(changed)) == (-32602, "no_such_approval")
    for person in (ben, await world.person("ana", admin=True)):
        other = plain(token=await world.token(person))
        assert why_not(await other.call("desk__write", NOTE)) == "ask_first"
        assert why_not(await other.call("resume_call", {"id": state})) == "no_such_approval"
        repeated = await other.call("desk__write", NOTE, requestState=state)
        assert why_not(repeated) == "no_such_approval"
    await world.grant("desk")
    assert why_not(await client.call("resume_call", {"id": state})) == "no_access"
    await world.grant("desk", ben)
    assert why_not(await client.call("desk__write", NOTE, requestState=state)) == "approval_used"
    assert desk.calls == []

    await approve(state := (await client.call("desk__write", NOTE))["requestState"])
    await client.call("desk__write", NOTE, requestState=state)
    assert why_not(await client.call("desk__write", NOTE, requestState=state)) == "approval_used"
    await approve(late := (await client.call("desk__write", NOTE))["requestState"])
    clock.advance(301)
    assert why_not(await client.call("resume_call", {"id": late})) == "approval_expired"
    assert desk.called("write") == [NOTE]


@on_sqlite
async def test_a_token_revoked_while_it_waits_makes_no_call(
    plain, desk, world, ben, approve, waits
):
    client = plain()
    asked = (await client.call("desk__write", NOTE))["_meta"]["trunkline/approval"]
    resuming = asyncio.create_task(
        client.send("tools/call", name="resume_call", arguments={"id": asked})
    )
    await until(lambda: waits)
    [token] = await world.db.read(tokens.personal, ben.id)
    await world.db.write(tokens.revoke, ben.id, token.caller.client_id)
    with pytest.raises(Problem):
        await approve(asked)
    assert ((await resuming).status_code, desk.calls) == (401, [])


@on_sqlite
@pytest.mark.parametrize("revision", ["2025-03-26", "2026-07-28"])
async def test_a_client_that_hangs_up_leaves_its_approval(plain, desk, approve, waits, revision):
    client = plain(revision=revision)
    which = {"id": (await client.call("desk__write", NOTE))["_meta"]["trunkline/approval"]}
    impatient = asyncio.create_task(client.call("resume_call", which))
    await until(lambda: waits)
    impatient.cancel()
    await until(lambda: not waits)
    await approve(which["id"])
    assert (await client.call("resume_call", which))["content"][0]["text"] == "hello"


async def test_two_processes_send_once_and_a_kill_leaves_unknown(
    plain, desk, world, approve, processes, clock
):
    impatient = {"trunkline.calls.kept_answers.WAIT_SECONDS": 2}
    nodes = await asyncio.gather(processes.serve(), processes.serve(constants=impatient))
    first, second = (plain(url=node.url + "/mcp") for node in nodes)

    async def approved(arguments):
        asked = (await first.call("desk__write", arguments))["_meta"]["trunkline/approval"]
        await approve(asked)
        return {"id": asked}

    notes = [{"text": str(number)} for number in range(5)]
    for note in notes:
        which = await approved(note)
        racing = [client.call("resume_call", which) for client in (first, second) * 3]
        answers = [
            r["content"][-1]["text"] for r in await asyncio.gather(*racing) if not r.get("isError")
        ]
        assert sum(kept_answers.REPLAYED not in notice for notice in answers) == 1
    assert desk.called("write") == notes

    which = await approved(slow := {"text": "wait"})
    lost = asyncio.create_task(first.call("resume_call", which))
    await until(lambda: slow in desk.called("write"))
    await nodes[0].kill()
    await asyncio.gather(lost, return_exceptions=True)
    assert (await world.activity())[-1].outcome == "unknown"
    repeats = second.call("resume_call", which), second.call("desk__write", slow)
    assert list(map(why_not, await asyncio.gather(*repeats))) == ["unknown_outcome"] * 2
    clock.advance(3600)
    assert why_not(await plain().call("desk__write", slow)) == "ask_first"
    assert why_not(await plain().call("resume_call", which)) == "unknown_outcome"
    assert desk.called("write") == [*notes, slow]


async def test_private_content_makes_a_trusted_call_ask(plain, world, ben, start_desk):
    mail, others = await start_desk({"secret": "ben"}), await start_desk()
    await world.connector("mail", mail.url, name="Mail", auth={"kind": "token"})
    await world.core.linker.connect_token(ben.id, "mail", "secret")
    await world.connector("tickets", others.url)
    await world.connector("web", others.url, open_web=True)
    for connector_id in ("mail", "tickets"):
        await world.trust(ben, connector_id, "write")
    client, elsewhere = plain(), plain(token=await world.token(ben))

    async def asking(client):
        results = {n: await client.call(n, NOTE) for n in ("web__echo", "tickets__write")}
        return [name for name, result in results.items() if result.get("isError")]

    assert await asking(client) == []
    [token] = [each for each in await world.db.read(clients.listed, ben.id) if each.state.sources]
    await world.db.write(taint.clear, ben.id, token.caller.client_id)
    await client.call("mail__whoami")
    assert await asking(client) == ["web__echo", "tickets__write"]
    assert len(others.calls) == 2
    asked = await client.call("tickets__write", NOTE)
    assert why_not(asked) == "private_content"
    assert "private content from Mail" in asked["content"][0]["text"]
    assert not (await client.call("mail__write", NOTE)).get("isError")
    assert await asking(elsewhere) == []

    context = (await world.db.read(inbox.listed, ben.id))[0].context
    await world.db.write(taint.clear, ben.id, context)
    assert await asking(client) == []
    await world.db.write(taint.set_waived, ben.id, context, True)
    await client.call("mail__whoami")
    assert await asking(client) == []
    await world.db.write(taint.set_waived, ben.id, context, False)
    assert await asking(client) == ["web__echo", "tickets__write"]
