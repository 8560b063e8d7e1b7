"""What every gateway under test shares: a scratch folder, a core, and the server behind it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from secrets import token_urlsafe
from typing import Any

import trustme

from bench.processes import Child, environment, listening, scratch_folder, split_cores
from bench.tools import LEGACY
from bench.workloads import Endpoint

# For each toolset, the process that serves it and how to reach it there.
Gateway = dict[str, tuple[Child, Endpoint]]


@dataclass
class Stage:
    folder: Path
    core: int
    server: Child
    bearer: str
    authority: Path | None
    env: dict[str, str]

    @property
    def host_port(self) -> str:
        return f"127.0.0.1:{self.server.port}"

    def url(self, toolset: str) -> str:
        return f"{'https' if self.authority else 'http'}://{self.host_port}/{toolset}/mcp"

    def connector(self, toolset: str) -> dict[str, Any]:
        """As a setup file has it."""
        auth = {"kind": "shared", "bearer": self.bearer}
        return {"id": toolset, "name": toolset.title(), "url": self.url(toolset), "auth": auth}

    @contextmanager
    def holding_calls(self) -> Iterator["Stage"]:
        """With a second server, which answers no call until it gets SIGUSR1."""
        command = [sys.executable, "-m", "bench.server", "--hold"]
        with listening("slow-server", command, self.env) as server:
            yield replace(self, server=server)


@contextmanager
def staged(
    revision: str = LEGACY, streamed: bool = False, tls: bool = False, server: str = "server"
) -> Iterator[Stage]:
    bearer, authority = token_urlsafe(), None
    env = environment(BENCH_BEARER=bearer)
    command = [sys.executable, "-m", f"bench.{server}", "--revision", revision]
    if streamed:
        command.append("--streamed")
    with split_cores() as core, scratch_folder() as folder:
        if tls:
            issuer, authority, chain = trustme.CA(), folder / "ca.pem", folder / "server.pem"
            issuer.cert_pem.write_to_path(authority)
            issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(chain)
            command += ["--certificate", str(chain)]
            env["SSL_CERT_FILE"] = str(authority)
        with listening(server, command, env) as child:
            yield Stage(folder, core, child, bearer, authority, env)
