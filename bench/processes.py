"""Child processes that are pinned to a core, measured, and always ended."""

import os
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "build" / "bench"
READY_SECONDS, BUSY_SECONDS = 60, 300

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

    def own_cpu_seconds(self) -> float:
        """Exact, where /proc counts in 10 ms. The clock's id is `clock_getcpuclockid`'s."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def megabytes(self) -> float:
        return sum(process.memory_info().rss for process in self._family()) / 1e6

    def wait_until_idle(self) -> None:
        deadline = time.monotonic() + BUSY_SECONDS
        while self.process.cpu_percent(0.5) > 5:
            if time.monotonic() > deadline:
                raise BenchError(f"Trunkline was still busy after {BUSY_SECONDS} s.")

    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


@contextmanager
def split_cores() -> Iterator[int]:
    """Keeps this process, and so its children, on one core. Gives another for the gateways."""
    if sys.platform != "linux" or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        raise BenchError("This benchmark needs Linux and two cores.")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # one for each connection
    os.sched_setaffinity(0, {cores[0]})
    try:
        yield cores[-1]
    finally:
        os.sched_setaffinity(0, cores)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="trunkline-bench-") as folder:
        yield Path(folder)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def environment(**extra: str) -> dict[str, str]:
    """The shell's variables, without any that lead to a real installation or off loopback.

    Python may keep its bytecode, as in any installation. Without it, a start is mostly compiling.
    """
    dropped = ("TRUNKLINE_", "FASTMCP_", "PYTHONDONTWRITEBYTECODE")
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(dropped) and not name.lower().endswith("_proxy")
    } | extra


def output_of(command: Command, env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise BenchError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


@contextmanager
def listening(
    name: str, command: Command, env: Mapping[str, str], core: int | None = None, health: str = ""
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
        while not _is_ready(port, health):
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


def _is_ready(port: int, health: str) -> bool:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=READY_SECONDS)) as probe:
            probe.connect()
            if not health:
                return True
            probe.request("GET", health)
            return probe.getresponse().status == 200
    except OSError:
        return False
