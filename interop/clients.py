"""The nine clients, each as a context that yields the tools it lists and a way to call them.

Each takes a home, the address of `/mcp` and a token. With no token it uses its own sign-in.
"""

import asyncio
import json
import subprocess
from collections.abc import Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from interop.coding_agents import AGENTS, Model
from interop.programs import SDK1, SDK2, log_of, run, running, script
from tests.support.mcp_servers import serve_http
from tests.support.ports import free_port


class Client(NamedTuple):
    tools: list[str]  # under the names that the client gives them
    call: Callable  # returns the text that the client's model or caller gets


def _header_option(token):
    return ["--header", f"Authorization: Bearer {token}"] if token else []


@asynccontextmanager
async def agent(name, home, url, token):
    start, api = AGENTS[name]
    async with serve_http(model := Model(api)) as model_url, asyncio.TaskGroup() as group:
        group.create_task(start(home, model_url, url, token))
        await model.has_tools.wait()
        yield Client(list(model.tools), model.call)
        await model.calls.put(None)


@asynccontextmanager
async def library(name, home, url, token):
    command = [(SDK2 if name == "fastmcp" else SDK1) / "python", script("library_client")]
    command += [name, url, token] if token else [name, url]
    async with running(home, *command, stdin=subprocess.PIPE) as process:

        async def call(*tool_and_arguments):
            process.stdin.write(json.dumps(tool_and_arguments).encode() + b"\n")
            return json.loads(await process.stdout.readline())

        yield Client(json.loads(await process.stdout.readline()), call)


@asynccontextmanager
async def mcp_remote(home, url, token):
    command = ["mcp-remote", url, free_port(), "--allow-http", *_header_option(token)]
    async with running(home, *command, stdin=subprocess.PIPE) as process:

        async def send(method, **params):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            process.stdin.write(json.dumps(message).encode() + b"\n")
            while "id" not in (reply := json.loads(await process.stdout.readline())):
                pass
            return reply

        async def call(name, arguments):
            return json.dumps(await send("tools/call", name=name, arguments=arguments))

        about = {"name": "host", "version": "1"}
        await send("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=about)
        yield Client([tool["name"] for tool in (await send("tools/list"))["result"]["tools"]], call)


def inspector_command(url, token):
    return [
        "mcp-inspector",
        "--cli",
        url,
        "--transport",
        "http",
        *_header_option(token),
        "--method",
    ]


@asynccontextmanager
async def inspector(home, url, token):
    command = inspector_command(url, token)

    async def call(name, arguments):
        pairs = [f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in arguments.items()]
        options = ["tools/call", "--tool-name", name, "--tool-arg", *pairs]
        async with running(home, *command, *options) as process:  # it fails on a tool's error
            return (await process.communicate())[0].decode() + log_of(home).read_text()

    listed = json.loads(await run(home, *command, "tools/list", "--strict"))
    yield Client([tool["name"] for tool in listed["tools"]], call)


CLIENTS = {name: partial(agent, name) for name in AGENTS}
CLIENTS |= {name: partial(library, name) for name in ("openai-agents", "langchain", "fastmcp")}
CLIENTS |= {"mcp-remote": mcp_remote, "inspector": inspector}
