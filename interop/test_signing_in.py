"""Real clients sign in by themselves, to a Trunkline that has no internet access."""

import asyncio
import json
import re
import subprocess
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest

from interop.coding_agents import codex_config
from interop.programs import SDK2, listening, running
from tests.support.ports import free_port
from trunkline.identity import sessions

AUTHORIZE = re.compile(rb"http://127\.0\.0\.1:\d+/authorize\?[\w%&=.+~*:/-]+(?=[^\w%&=.+~*:/-])")
FASTMCP = """
import asyncio, sys
from fastmcp import Client
async def main():
    async with Client(sys.argv[1], auth="oauth") as client:
        await client.list_tools()
asyncio.run(main())
"""


def in_terminal(command):
    return ["script", "--quiet", "--flush", "--command", f"stty cols 2000; {command}", "/dev/null"]


def codex(home, url):
    codex_config(home, "http://127.0.0.1:1", url)
    return ["codex", "mcp", "login", "trunkline"]


def claude_code(home, url):
    servers = {"trunkline": {"type": "http", "url": url}}
    (home / ".claude.json").write_text(json.dumps({"mcpServers": servers}))
    # It remembers the client id that it first chose, until it is logged out.
    return in_terminal("claude mcp logout trunkline; claude mcp login trunkline")


def opencode(home, url):
    servers = {"trunkline": {"type": "remote", "url": url}}
    (home / "opencode.json").write_text(json.dumps({"mcp": servers}))
    return ["opencode", "mcp", "auth", "trunkline"]


COMMANDS = {
    "codex": codex,
    "claude-code": claude_code,
    "opencode": opencode,
    "mcp-remote": lambda _, url: ["mcp-remote", url, free_port(), "--allow-http"],
    "inspector": lambda _, url: in_terminal(
        f"mcp-inspector --cli {url} --transport http --method tools/list"
    ),
    "fastmcp": lambda _, url: [SDK2 / "python", "-c", FASTMCP, url],
}


async def attempt(trunkline, home, command):
    """Runs a client's sign-in as its person. Returns whether there was anything to consent to."""
    output = home / "errors.log"
    output.write_text("")
    (opener := home / "xdg-open").write_text(f'#!/bin/sh\necho "$1" >> {output}\n')
    opener.chmod(0o755)
    shell = ["sh", "-c", 'PATH=$HOME:$PATH exec "$@" >&2', "sh", *command]
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1, "OPENCODE_DISABLE_MODELS_FETCH": 1}
    session = await trunkline.db.write(sessions.start, trunkline.member.id)
    async with (
        running(
            home, *shell, stdin=subprocess.PIPE, BROWSER=opener, COLUMNS=2000, **quiet
        ) as process,
        httpx2.AsyncClient(cookies={"trunkline_session": session}, timeout=60) as browser,
    ):
        while not (found := AUTHORIZE.search(output.read_bytes())):
            assert process.returncode is None, output.read_text()
            await asyncio.sleep(0.1)
        page = (await browser.get(address := found[0].decode())).text
        if "register instead" in page:
            return False
        headers = {"x-csrf-token": re.search(r'"csrf-token" content="(\w+)"', page)[1]}
        form = {"decision": "allow", "access": "changes"}
        [callback] = parse_qs(urlsplit(address).query)["redirect_uri"]
        await listening(process, urlsplit(callback).port)
        await browser.post(address, data=form, headers=headers, follow_redirects=True)
        await trunkline.has_issued_a_token.wait()
        return True


@pytest.mark.parametrize("client", COMMANDS)
async def test_it_signs_in(client, trunkline, tmp_path):
    command = COMMANDS[client](tmp_path, trunkline.url)
    if client in ("codex", "claude-code"):  # these first choose a metadata document
        assert not await attempt(trunkline, tmp_path, command)
    assert await attempt(trunkline, tmp_path, command)
