"""The processes of a run: PostgreSQL, the service, three nodes, and nginx before them."""

import asyncio
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from secrets import token_urlsafe
from tempfile import TemporaryDirectory

import psutil

from bench.processes import ROOT, BenchError, Command, environment, free_port
from soak.database import Replicated
from trunkline.settings import Environment

NODES = 3
READY_SECONDS = 120

# The `trunkline` command, with the debug lines that tell which token refreshes it has under way.
NODE = """
import logging, sys, trunkline.cli
logging.getLogger("trunkline.connections.refresh").setLevel(logging.DEBUG)
sys.exit(trunkline.cli.main())
"""
REFRESH = re.compile(r"^(\S+) DEBUG \S+ Token refresh (began|ended): (\w+)$", re.MULTILINE)

# Without `non_idempotent`, nginx tries another node only for a POST that it has not yet sent.
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{ worker_connections 2048; }}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream nodes {{ {servers} keepalive 64; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://nodes;
            proxy_next_upstream error timeout;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header Host $http_host;
            proxy_buffering off;
        }}
    }}
}}
"""


@dataclass
class Program:
    """A server that comes back on the same port after it is killed."""

    command: Command
    port: int
    env: Mapping[str, str]
    log: Path
    process: psutil.Popen | None = None
    log_offset: int = 0  # where the latest process began to write

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def start(self) -> None:
        with self.log.open("a") as log:
            self.log_offset = log.tell()
            self.process = psutil.Popen(
                self.command, env=self.env, cwd=ROOT, stdout=log, stderr=subprocess.STDOUT
            )
        for _ in range(READY_SECONDS * 10):
            if self.process.poll() is not None:
                break
            try:
                (await asyncio.open_connection("127.0.0.1", self.port))[1].close()
                return
            except OSError:
                await asyncio.sleep(0.1)
        raise BenchError(f"{self.log.stem} did not start:\n{self.log.read_text()[-3000:]}")

    def kill(self) -> None:
        process, self.process = self.process, None
        if process and process.poll() is None:
            process.kill()
            process.wait()

    def unfinished_refreshes(self) -> dict[str, float]:
        """When each token refresh began that the latest process has not ended, by connection.

        Its open sockets cannot tell: a socket goes back to the pool before the tokens are saved,
        and the next call on it may close it.
        """
        began: dict[str, float] = {}
        logged = self.log.read_bytes()[self.log_offset :].decode()
        for at, event, connection_id in REFRESH.findall(logged):
            if event == "began":
                began[connection_id] = datetime.fromisoformat(at).timestamp()
            else:
                began.pop(connection_id, None)
        return began

    def check_alive(self) -> None:
        if self.process and self.process.poll() is not None:
            raise BenchError(f"{self.log.stem} ended by itself. See {self.log}.")

    def megabytes(self) -> float:
        assert self.process
        return float(self.process.memory_info().rss / 1e6)


@dataclass
class Cluster:
    environment: Environment
    postgres: Replicated
    service: Program
    journal: Path
    nodes: list[Program]
    nginx: Program


@contextmanager
def prepared(output: Path) -> Iterator[Cluster]:
    """Only PostgreSQL is running yet. Whatever runs when the block ends is ended."""
    if not (nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        raise BenchError("The soak needs nginx: apt-get install nginx")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="trunkline-soak-")))
        postgres = stack.enter_context(Replicated())
        key, journal = token_urlsafe(32), folder / "journal"
        env = environment(
            TRUNKLINE_DATA_DIR=str(folder),
            TRUNKLINE_DATABASE_URL=postgres.url(),
            TRUNKLINE_SECRET_KEY=key,
        )

        def program(name: str, port: int, *command: str | Path) -> Program:
            (log := output / f"{name}.log").write_text("")
            stack.callback((made := Program(command, port, env, log)).kill)
            return made

        def server(name: str, *command: str | Path) -> Program:
            return program(name, port := free_port(), *command, "--port", str(port))

        service = server("service", sys.executable, "-m", "soak.service", journal)
        nodes = [server(f"node-{n + 1}", sys.executable, "-c", NODE, "serve") for n in range(NODES)]
        servers = " ".join(f"server 127.0.0.1:{node.port} max_fails=0;" for node in nodes)
        port, configuration = free_port(), folder / "nginx.conf"
        configuration.write_text(NGINX.format(servers=servers, port=port))
        front = program("nginx", port, nginx, "-e", "stderr", "-p", folder, "-c", configuration)
        settings = Environment(folder, postgres.url(), key)
        yield Cluster(settings, postgres, service, journal, nodes, front)
