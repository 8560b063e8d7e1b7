"""The `trunkline` command, in processes of its own, on the test's database.

Most of a command's time goes into imports. So a process can also be forked from a fork server
that has done them, in place of starting the installed command.
"""

import asyncio
import itertools
import multiprocessing
import os
import pkgutil
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.ports import free_port

COMMAND = str(Path(sys.executable).with_name("trunkline"))

fork_server = multiprocessing.get_context("forkserver")
fork_server.set_forkserver_preload(["tests.support.preloaded"])


def command_with(constants):
    if not constants:
        return [COMMAND]
    lines = [f"import {it.rpartition('.')[0]}; {it} = {constants[it]!r}" for it in constants]
    return [sys.executable, "-c", "\n".join([*lines, "import trunkline.cli; trunkline.cli.main()"])]


def run_in_fork(arguments, variables, constants, streams):
    import trunkline.cli
    from tests.support import preloaded

    for descriptor, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    sys.stdin = os.fdopen(0)  # multiprocessing has closed it
    os.environ.clear()
    os.environ.update(preloaded.SET_BY_IMPORTS | variables)
    for name, value in constants.items():
        module, _, constant = name.rpartition(".")
        setattr(pkgutil.resolve_name(module), constant, value)
    sys.argv = [COMMAND, *arguments]
    trunkline.cli.main()


class Fork(fork_server.Process):
    """A forked process that can be waited for like one of asyncio's."""

    @property
    def returncode(self):
        return self.exitcode

    async def wait(self):
        while self.exitcode is None:
            await asyncio.sleep(0.005)
        return self.exitcode


@dataclass
class Served:
    process: asyncio.subprocess.Process | Fork
    url: str
    log: Path

    async def kill(self):
        await kill(self.process)


async def kill(process):
    if process.returncode is None:
        process.kill()
    await process.wait()


class Processes:
    def __init__(self, environment, *, forked):
        self.folder = environment.data_dir
        self.variables = os.environ | {
            "TRUNKLINE_DATA_DIR": str(environment.data_dir),
            "TRUNKLINE_DATABASE_URL": environment.database_url,
            "TRUNKLINE_SECRET_KEY": environment.secret_key,
        }
        self.forked = forked
        self._started = []
        self._numbers = itertools.count()

    async def run(self, *arguments, stdin="", **variables):
        """Runs a command that must succeed, and returns its standard output."""
        given, output, errors = self._file(stdin), self._file(), self._file()
        process = await self._start(arguments, variables, {}, (given, output, errors))
        assert await process.wait() == 0, errors.read_text()
        return output.read_text()

    async def serve(self, *arguments, port=None, constants=None, **variables):
        """`constants` replaces some of Trunkline's, by dotted name, such as to shorten a wait."""
        port, log = port or free_port(), self._file()
        arguments = ("serve", "--port", port, *arguments)
        process = await self._start(arguments, variables, constants or {}, (self._file(), log, log))
        async with asyncio.timeout(120):
            while True:
                assert process.returncode is None, log.read_text()
                try:
                    (await asyncio.open_connection("127.0.0.1", port))[1].close()
                    return Served(process, f"http://127.0.0.1:{port}", log)
                except OSError:
                    await asyncio.sleep(0.02)

    async def stop_all(self):
        for process in self._started:
            await kill(process)

    def _file(self, text=""):
        path = self.folder / f"process-{next(self._numbers)}.log"
        path.write_text(text)
        return path

    async def _start(self, arguments, variables, constants, streams):
        """`streams` are the files for standard input, output and error."""
        arguments, variables = [*map(str, arguments)], self.variables | variables
        if self.forked:
            process = Fork(target=run_in_fork, args=(arguments, variables, constants, streams))
            process.start()
        else:
            given, output, errors = streams
            with given.open() as stdin, output.open("a") as stdout, errors.open("a") as stderr:
                process = await asyncio.create_subprocess_exec(
                    *command_with(constants),
                    *arguments,
                    env=variables,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                )
        self._started.append(process)
        return process
