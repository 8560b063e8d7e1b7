"""The real `trunkline` command, in processes of its own, on the test's database."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, STDOUT
from dataclasses import dataclass
from pathlib import Path

from tests.support.ports import free_port

COMMAND = str(Path(sys.executable).with_name("trunkline"))


def command_with(constants):
    if not constants:
        return [COMMAND]
    lines = [f"import {it.rpartition('.')[0]}; {it} = {constants[it]!r}" for it in constants]
    return [sys.executable, "-c", "\n".join([*lines, "import trunkline.cli; trunkline.cli.main()"])]


@dataclass
class Served:
    process: asyncio.subprocess.Process
    url: str
    log: Path

    async def kill(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()


class Processes:
    def __init__(self, environment):
        self.folder = environment.data_dir
        self.variables = os.environ | {
            "TRUNKLINE_DATA_DIR": str(environment.data_dir),
            "TRUNKLINE_DATABASE_URL": environment.database_url,
            "TRUNKLINE_SECRET_KEY": environment.secret_key,
        }
        self.served = []

    async def run(self, *arguments, stdin="", **variables):
        """Runs a command that must succeed, and returns its standard output."""
        process = await asyncio.create_subprocess_exec(
            COMMAND,
            *map(str, arguments),
            env=self.variables | variables,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
        )
        output, errors = await process.communicate(stdin.encode())
        assert process.returncode == 0, errors.decode()
        return output.decode()

    async def serve(self, *arguments, port=None, constants=None, **variables):
        """`constants` replaces some of Trunkline's, by dotted name, such as to shorten a wait."""
        port = port or free_port()
        log = self.folder / f"serve-{len(self.served)}.log"
        with log.open("w") as output:
            command = (*command_with(constants), "serve", "--port", str(port), *arguments)
            process = await asyncio.create_subprocess_exec(
                *command, env=self.variables | variables, stdout=output, stderr=STDOUT
            )
        served = Served(process, f"http://127.0.0.1:{port}", log)
        self.served.append(served)
        async with asyncio.timeout(120):
            while True:
                assert process.returncode is None, log.read_text()
                try:
                    (await asyncio.open_connection("127.0.0.1", port))[1].close()
                    return served
                except OSError:
                    await asyncio.sleep(0.05)

    async def stop_all(self):
        for served in self.served:
            await served.kill()
