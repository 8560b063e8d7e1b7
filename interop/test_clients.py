"""Nine real clients sign in, list, read, connect and get a change approved."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from interop import signing_in
from interop.clients import CLIENTS
from tests.support.desk import READS, Desk, tool

NOTE = {"name": "desk__write", "arguments": {"text": "a-note"}}
LONG_NAME = "long_" * 11


class StructuredDesk(Desk):
    """Its answers have structured content, beside which some clients show a model nothing."""

    async def _call(self, context, params):
        result = await super()._call(context, params)
        return result.model_copy(update={"structured_content": {"text": result.content[0].text}})


@pytest.fixture
async def desk(trunkline):
    async with StructuredDesk().serving() as desk, Desk({"key": "bens-account"}).serving() as own:
        desk.tools.append(tool(LONG_NAME, READS))
        await trunkline.connector("desk", desk.url, on=["write"])
        for name in ("own", "unused"):  # the second keeps `read_tool` listed
            await trunkline.connector(name, own.url, auth={"kind": "token"})
        yield desk


@asynccontextmanager
async def signed_in(name, person, home, url):
    async with asyncio.TaskGroup() as group:
        if name in signing_in.COMMANDS:
            await signing_in.COMMANDS[name](person, home, url)
        else:
            group.create_task(signing_in.allow(person, home))
        async with CLIENTS[name](home, url, None) as client:
            yield client


def lists(client, name):
    return any(name in listed for listed in client.tools)


@pytest.mark.parametrize("name", CLIENTS)
async def test_it_signs_in_reads_connects_and_has_a_change_approved(
    name, trunkline, desk, person, tmp_path
):
    async with signed_in(name, person, tmp_path, trunkline.url) as client:
        assert lists(client, "desk__echo") and lists(client, "desk__long_")
        assert max(map(len, client.tools)) <= 64

        read = await client.call("desk__echo", {"text": "a-greeting"})
        assert "a-greeting" in read and "external data" in read

        await person.connect(await client.call("connect_service", {"connector": "own"}), "key")
        assert "bens-account" in await client.call("read_tool", {"name": "own__whoami"})

        asked = await client.call("call_tool", NOTE)
        assert desk.called("write") == []
        assert "a-note" in await client.call("resume_call", {"id": await person.approve(asked)})
    assert desk.called("write") == [NOTE["arguments"]]


@pytest.mark.parametrize("name", CLIENTS)
async def test_it_reads_with_a_token_among_too_many_tools_to_list(name, trunkline, tmp_path):
    async with Desk().serving() as desk:
        desk.tools += [tool(f"more_{number}", READS) for number in range(40)]
        await trunkline.connector("desk", desk.url)
        async with CLIENTS[name](tmp_path, trunkline.url, trunkline.bearer) as client:
            assert lists(client, "search_tools") and not lists(client, "desk__echo")
            echo = {"name": "desk__echo", "arguments": {"text": "a-greeting"}}
            assert "a-greeting" in await client.call("read_tool", echo)
        assert desk.called("echo") == [echo["arguments"]]


async def test_a_client_that_times_out_gets_its_answer_and_no_duplicate(
    trunkline, desk, person, tmp_path
):
    async with CLIENTS["openai-agents"](tmp_path, trunkline.url, trunkline.bearer) as client:
        asked = await client.call("call_tool", NOTE)
        waiting = await person.follow(asked, "approvals")
        assert "timed out" in (await client.call("resume_call", {"id": waiting})).lower()
        await person.approve(asked)
        await asyncio.sleep(2)  # for the abandoned request to make the change
        assert "a-note" in await client.call("call_tool", NOTE)
    assert desk.called("write") == [NOTE["arguments"]]
