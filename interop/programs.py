"""Runs other people's programs, each with a new home and only the variables that it is given."""

import asyncio
import os
import re
import signal
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

INSTALLED = Path(__file__).parents[1] / "build/interop"
SDK1, SDK2 = INSTALLED / "sdk1/bin", INSTALLED / "sdk2/bin"
PATIENCE = 120  # seconds for a program to start, on a busy machine


def script(name):
    """One of this folder's scripts that run in another environment."""
    return Path(__file__).with_name(f"{name}.py")


def log_of(home):
    """What the latest program in this home has written to standard error, or asked to open."""
    return home / "errors.log"


@asynccontextmanager
async def running(home, *command, stdin=subprocess.DEVNULL, **variables):
    """Yields the process. It has a process group of its own, which ends with it."""
    (browser := home / "xdg-open").write_text(f'#!/bin/sh\necho "$1" >> {log_of(home)}\n')
    browser.chmod(0o755)
    variables = {
        **dict.fromkeys(("HOME", "PWD", "XDG_RUNTIME_DIR"), home),
        "PATH": f"{home}:{os.environ['PATH']}",
        "BROWSER": browser,
        "COLUMNS": 2000,  # so that no link is wrapped
        "DBUS_SESSION_BUS_ADDRESS": f"unix:path={home}/none",  # so that it finds no real keychain
        "MCP_INSPECTOR_SECRET_STORE": "file",
        **variables,
    }
    log_of(home).write_text("")
    with log_of(home).open("a") as errors:
        process = await asyncio.create_subprocess_exec(
            *map(str, command),
            cwd=home,
            env={name: str(value) for name, value in variables.items()},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
    try:
        yield process
    except Exception as error:
        error.add_note(f"{command[0]} wrote:\n{log_of(home).read_text(errors='replace')[-3000:]}")
        raise
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def run(home, *command, **variables):
    """Runs a command that must succeed, and returns its standard output."""
    async with running(home, *command, **variables) as process:
        output = (await process.communicate())[0].decode()
        assert process.returncode == 0, output
    return output


async def printed(home, pattern):
    """Waits until the log has a match, and returns it."""
    async with asyncio.timeout(PATIENCE):
        while True:
            text = log_of(home).read_text(errors="replace") if log_of(home).exists() else ""
            if found := re.search(pattern, text):
                return found[0]
            await asyncio.sleep(0.1)


async def listening(port):
    async with asyncio.timeout(PATIENCE):
        while True:
            with suppress(OSError):
                (await asyncio.open_connection("127.0.0.1", port))[1].close()
                return
            await asyncio.sleep(0.1)
