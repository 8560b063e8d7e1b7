"""How a client that has a sign-in command is signed in, to a Trunkline with no internet access."""

import subprocess
from urllib.parse import parse_qs, urlsplit

from interop import coding_agents
from interop.programs import listening, printed, running

AUTHORIZE = r"http://(127\.0\.0\.1|localhost):\d+/authorize\?[\w%&=.+~*:/-]+(?=[^\w%&=.+~*:/-])"


async def allow(person, home):
    """Opens the address that a client asks for, and allows it. Returns False if it cannot be."""
    await person.page.goto(address := await printed(home, AUTHORIZE))
    if "register instead" in await person.page.content():
        return False
    [callback] = parse_qs(urlsplit(address).query)["redirect_uri"]
    await listening(urlsplit(callback).port)
    await person.press("Allow")
    return True


def in_terminal(home, command, **variables):
    """Runs a command in a wide terminal, whose screen goes to the log."""
    terminal = 'exec script --quiet --flush --return --command "$0" /dev/null >&2'
    command = f"stty cols 2000 rows 50; {command}"
    return running(home, "sh", "-c", terminal, command, stdin=subprocess.PIPE, **variables)


async def attempt(person, home, command, **variables):
    """Runs a sign-in command to its end. Returns False if there was nothing to allow."""
    async with in_terminal(home, command, **variables) as process:
        if was_allowed := await allow(person, home):
            assert await process.wait() == 0
    return was_allowed


async def after_a_metadata_document_fails(person, home, command, **variables):
    assert not await attempt(person, home, command, **variables)
    assert await attempt(person, home, command, **variables)


async def codex(person, home, url):
    coding_agents.codex_config(home, "http://127.0.0.1:1", url)
    await after_a_metadata_document_fails(person, home, "codex mcp login trunkline")


async def claude_code(person, home, url):
    coding_agents.claude_code_config(home, url)
    # It remembers the client id that it first chose, until it is logged out.
    command = "claude mcp logout trunkline; claude mcp login trunkline"
    await after_a_metadata_document_fails(person, home, command, **coding_agents.CLAUDE_CODE)


async def gemini(person, home, url):
    coding_agents.gemini_config(home, url)
    variables = coding_agents.GEMINI | {"GOOGLE_GEMINI_BASE_URL": "http://127.0.0.1:1"}
    command = "gemini --screen-reader --prompt-interactive '/mcp auth trunkline'"
    async with in_terminal(home, command, **variables) as process:
        await printed(home, "Do you want to continue")
        process.stdin.write(b"\r")
        assert await allow(person, home)
        await printed(home, "Successfully authenticated")


async def opencode(person, home, url):
    coding_agents.opencode_config(home, "http://127.0.0.1:1", url)
    assert await attempt(person, home, "opencode mcp auth trunkline", **coding_agents.OPENCODE)


async def inspector(person, home, url):
    command = f"mcp-inspector --cli {url} --transport http --method tools/list"
    assert await attempt(person, home, command)


# The other clients sign in when the server first refuses them.
COMMANDS = {
    "codex": codex,
    "claude-code": claude_code,
    "gemini": gemini,
    "opencode": opencode,
    "inspector": inspector,
}
