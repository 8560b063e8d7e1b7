"""Samples a running process with py-spy."""

import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.processes import BenchError


@contextmanager
def profiling(pid: int, file: Path) -> Iterator[None]:
    """Write a flame graph if `file` ends in .svg, and otherwise one line for each stack."""
    spy = shutil.which("py-spy", path=Path(sys.executable).parent) or shutil.which("py-spy")
    if not spy:
        raise BenchError("--profile needs py-spy. Install it with `pip install py-spy`.")
    style = "flamegraph" if file.suffix == ".svg" else "raw"
    command = [spy, "record", "--nonblocking", "--pid", str(pid), "-f", style, "-o", str(file)]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGINT)
        _, complaint = process.communicate()
    if process.returncode:
        raise BenchError(f"py-spy failed: {complaint}")
