"""Child processes that are pinned to a core, measured, and always ended."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "build" / "bench"
READY_SECONDS = 60

Command = Sequence[str | Path]


class BenchError(Exception):
    """The run proves nothing, for the reason given."""


@dataclass
class Child:
    process: psutil.Process
    port: int
    ready_seconds: float

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._family())

    def megabytes(self) -> float:
        return sum(process.memory_info().rss for process in self._family()) / 1e6

    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


def split_cores() -> int:
    """Keep this process, and so its children, on one core. Return another for the gateways."""
    if sys.platform != "linux" or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        raise BenchError("This benchmark needs Linux and two cores.")
    os.sched_setaffinity(0, {cores[0]})
    return cores[-1]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def environment(**extra: str) -> dict[str, str]:
    """The shell's variables, without any that lead to a real installation or off loopback."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("TRUNKLINE_", "FASTMCP_")) and not name.lower().endswith("_proxy")
    } | extra


def output_of(command: Command, env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise BenchError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


@contextmanager
def listening(
    name: str, command: Command, env: Mapping[str, str], core: int | None = None
) -> Iterator[Child]:
    """Run `command --port N` until the block ends. Its output goes to build/bench/NAME.log."""
    port, log, started = free_port(), OUTPUT / f"{name}.log", time.monotonic()
    pinned = [] if core is None else ["taskset", "--cpu-list", str(core)]
    OUTPUT.mkdir(parents=True, exist_ok=True)
    with log.open("w") as output:
        process = subprocess.Popen(
            [*pinned, *command, "--port", str(port)],
            env=env,
            cwd=ROOT,
            stdout=output,
            stderr=output,
        )
    try:
        while not _accepts(port):
            if process.poll() is not None or time.monotonic() - started > READY_SECONDS:
                raise BenchError(f"{name} did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.02)
        yield Child(psutil.Process(process.pid), port, time.monotonic() - started)
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
