"""Nine real clients list, read, connect and get a change approved."""

import asyncio
import json
import re
import subprocess
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import pytest

from interop.coding_agents import AGENTS, Model
from interop.programs import SDK1, SDK2, run, running
from tests.support.desk import Desk
from tests.support.mcp_servers import serve_http
from trunkline.calls import inbox

NOTE = {"name": "desk__write", "arguments": {"text": "a-note"}}


@asynccontextmanager
async def agent(name, home, url, token):
    start, api = AGENTS[name]
    async with serve_http(model := Model(api)) as model_url, asyncio.TaskGroup() as group:
        group.create_task(start(home, model_url, url, token))
        yield model.call
        await model.calls.put(None)
    assert max(map(len, model.tools)) <= 64


@asynccontextmanager
async def library(name, home, url, token):
    python = (SDK2 if name == "fastmcp" else SDK1) / "python"
    script = Path(__file__).with_name("library_client.py")
    async with running(home, python, script, name, url, token, stdin=subprocess.PIPE) as process:

        async def call(*tool_and_arguments):
            process.stdin.write(json.dumps(tool_and_arguments).encode() + b"\n")
            return json.loads(await process.stdout.readline())

        assert "read_tool" in json.loads(await process.stdout.readline())
        yield call


@asynccontextmanager
async def mcp_remote(home, url, token):
    command = ["mcp-remote", url, "--allow-http", "--header", f"Authorization: Bearer {token}"]
    async with running(home, *command, stdin=subprocess.PIPE) as process:

        async def send(method, **params):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            process.stdin.write(json.dumps(message).encode() + b"\n")
            while "id" not in (reply := json.loads(await process.stdout.readline())):
                pass
            return json.dumps(reply)

        about = {"name": "host", "version": "1"}
        await send("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=about)
        assert "read_tool" in await send("tools/list")
        yield lambda name, arguments: send("tools/call", name=name, arguments=arguments)


@asynccontextmanager
async def inspector(home, url, token):
    command = ["mcp-inspector", "--cli", url, "--transport", "http"]
    command += ["--header", f"Authorization: Bearer {token}", "--method"]

    async def call(name, arguments):
        pairs = [f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in arguments.items()]
        options = ["tools/call", "--tool-name", name, "--tool-arg", *pairs]
        async with running(home, *command, *options) as process:  # it fails on a tool's error
            return (await process.communicate())[0].decode() + (home / "errors.log").read_text()

    assert "read_tool" in await run(home, *command, "tools/list", "--strict")
    yield call


CLIENTS = {name: partial(agent, name) for name in AGENTS}
CLIENTS |= {name: partial(library, name) for name in ("openai-agents", "langchain", "fastmcp")}
CLIENTS |= {"mcp-remote": mcp_remote, "inspector": inspector}


class StructuredDesk(Desk):
    """Its answers have structured content, beside which some clients show a model nothing."""

    async def _call(self, context, params):
        result = await super()._call(context, params)
        return result.model_copy(update={"structured_content": {"text": result.content[0].text}})


@pytest.fixture
async def desk(trunkline):
    async with StructuredDesk().serving() as desk, Desk({"key": "bens-account"}).serving() as own:
        await trunkline.connector("desk", desk.url, on=["write"])
        for name in ("own", "unused"):  # the second keeps `read_tool` listed
            await trunkline.connector(name, own.url, auth={"kind": "token"})
        yield desk


async def approve(trunkline, shown):
    asked = re.search(r"/approvals/(\w+)", shown)
    assert asked, shown
    await trunkline.db.write(inbox.approve, asked[1], trunkline.member.id)
    return asked[1]


@pytest.mark.parametrize("client", CLIENTS)
async def test_it_reads_connects_and_has_a_change_approved(client, trunkline, desk, tmp_path):
    async with CLIENTS[client](tmp_path, trunkline.url, trunkline.bearer) as call:
        read = await call("desk__echo", {"text": "a-greeting"})
        assert "a-greeting" in read and "external data" in read
        assert "/connect" in await call("connect_service", {"connector": "own"})
        await trunkline.core.linker.connect_token(trunkline.member.id, "own", "key")
        assert "bens-account" in await call("read_tool", {"name": "own__whoami"})
        asked = await call("call_tool", NOTE)
        assert desk.called("write") == []
        assert "a-note" in await call("resume_call", {"id": await approve(trunkline, asked)})
    assert desk.called("write") == [NOTE["arguments"]]


async def test_a_client_that_times_out_gets_its_answer_and_no_duplicate(trunkline, desk, tmp_path):
    async with library("openai-agents", tmp_path, trunkline.url, trunkline.bearer) as call:
        asked = await call("call_tool", NOTE)
        waiting = re.search(r"/approvals/(\w+)", asked)[1]
        assert "timed out" in (await call("resume_call", {"id": waiting})).lower()
        await approve(trunkline, asked)
        await asyncio.sleep(2)  # for the abandoned request to make the change
        assert "a-note" in await call("call_tool", NOTE)
    assert desk.called("write") == [NOTE["arguments"]]
