"""Runs other people's programs, each with a new home and only the variables that it is given."""

import asyncio
import os
import signal
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

INSTALLED = Path(__file__).parents[1] / "build/interop"
SDK1, SDK2 = INSTALLED / "sdk1/bin", INSTALLED / "sdk2/bin"


@asynccontextmanager
async def running(home, *command, stdin=subprocess.DEVNULL, **variables):
    """Yields the process. It has a process group of its own, which ends with it."""
    variables = {"PATH": os.environ["PATH"], "HOME": home, "PWD": home, **variables}
    with (home / "errors.log").open("a") as errors:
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
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def run(home, *command, **variables):
    """Runs a command that must succeed, and returns its standard output."""
    async with running(home, *command, **variables) as process:
        output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output + (home / "errors.log").read_text()[-3000:]
    return output


async def listening(process, port):
    while process.returncode is None:
        with suppress(OSError):
            (await asyncio.open_connection("127.0.0.1", port))[1].close()
            return
        await asyncio.sleep(0.1)
    raise AssertionError("The server ended before it listened. See errors.log in its home.")
