"""Runs the Node peers in tests/node, confined to loopback and with nothing of our environment."""

import asyncio
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import require
from tests.support.ports import free_port

NODE_DIR = Path(__file__).parents[1] / "node"
NODE_MODULES = NODE_DIR / "node_modules"


def node_command(script, *arguments):
    require("nodejs")
    node = shutil.which("node")
    assert node and NODE_MODULES.exists(), "Install Node.js, then run `npm install` in tests/node"
    return [node, "--require", str(NODE_DIR / "loopback.cjs"), str(script), *map(str, arguments)]


async def node_output(name, *arguments):
    """Runs a script of tests/node that must succeed, and returns what it printed."""
    command, pipe = node_command(NODE_DIR / name, *arguments), subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe, env={})
    output, errors = await process.communicate()
    assert process.returncode == 0, errors.decode()
    return output.decode()


@contextmanager
def node_server(script, *arguments, port=None, env=None):
    """Runs a script that listens on $PORT, and yields its origin once it does."""
    port = port or free_port()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            node_command(script, *arguments),
            cwd=NODE_DIR,
            env={"PORT": str(port), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        try:
            deadline = time.monotonic() + 90
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise RuntimeError(f"{script} did not start:\n{output.read().decode()}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
            process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def server_everything(transport="streamableHttp", port=None):
    """Yields the MCP address of the reference server, on `streamableHttp` or `sse`."""
    script = NODE_MODULES / "@modelcontextprotocol/server-everything/dist/index.js"
    with node_server(script, transport, port=port) as origin:
        yield origin + ("/sse" if transport == "sse" else "/mcp")
