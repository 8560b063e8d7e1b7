"""What every gateway under test shares: a scratch folder, a core, and the server behind it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from secrets import token_urlsafe
from tempfile import TemporaryDirectory

import trustme

from bench.processes import Child, environment, listening, split_cores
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


@contextmanager
def staged(revision: str, streamed: bool = False, tls: bool = False) -> Iterator[Stage]:
    core, bearer = split_cores(), token_urlsafe()
    env = environment(BENCH_BEARER=bearer)
    command = [sys.executable, "-m", "bench.server", "--revision", revision]
    if streamed:
        command.append("--streamed")
    with TemporaryDirectory(prefix="trunkline-bench-") as scratch:
        folder, authority = Path(scratch), None
        if tls:
            issuer, authority, chain = trustme.CA(), folder / "ca.pem", folder / "server.pem"
            issuer.cert_pem.write_to_path(authority)
            issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(chain)
            command += ["--certificate", str(chain)]
            env["SSL_CERT_FILE"] = str(authority)
        with listening("server", command, env) as server:
            yield Stage(folder, core, server, bearer, authority, env)
