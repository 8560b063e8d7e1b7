"""Installs and starts FastMCP, the fastest Python gateway that was measured."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from secrets import token_urlsafe

from bench.processes import OUTPUT, listening, output_of
from bench.stage import Gateway, Stage
from bench.workloads import Endpoint

VERSION = "4.2.12"
PACKAGES = [f"fastmcp[code-mode]=={VERSION}", "uvloop", "httptools"]


def installed_python() -> Path:
    venv = OUTPUT / f"fastmcp-{VERSION}"
    python, finished = venv / "bin" / "python", venv / "installed"
    if not finished.exists() or finished.read_text().split() != PACKAGES:
        print(f"Installing FastMCP {VERSION} into {venv}", file=sys.stderr)
        if uv := shutil.which("uv"):
            output_of([uv, "venv", "--clear", "--python", sys.executable, venv])
            output_of([uv, "pip", "install", "--python", python, *PACKAGES])
        else:
            output_of([sys.executable, "-m", "venv", "--clear", venv])
            output_of([python, "-m", "pip", "install", *PACKAGES])
        finished.write_text(" ".join(PACKAGES))
    return python


def peer_environment(stage: Stage, token: str) -> dict[str, str]:
    return stage.env | {
        "BENCH_TOKEN": token,
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "FASTMCP_TELEMETRY_MODE": "off",
        "FASTMCP_LOG_LEVEL": "WARNING",
        "FASTMCP_HOME": str(stage.folder / "fastmcp"),
    }


@contextmanager
def fastmcp(stage: Stage, toolsets: Iterable[str], *options: str) -> Iterator[Gateway]:
    """One proxy for each toolset, so that a long tool list does not slow its calls."""
    python, endpoint = installed_python(), Endpoint("/mcp", token_urlsafe())
    env = peer_environment(stage, endpoint.token)
    with ExitStack() as proxies:
        gateway = {}
        for toolset in toolsets:
            command = [str(python), "-m", "bench.fastmcp_proxy", stage.url(toolset), *options]
            proxy = listening(f"fastmcp-{toolset}", command, env, stage.core)
            gateway[toolset] = proxies.enter_context(proxy), endpoint
        yield gateway
