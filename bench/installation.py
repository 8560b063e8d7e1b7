"""A scratch Trunkline, set up and started through its public commands."""

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any

import sqlalchemy as sa

from bench.processes import BenchError, Child, listening, output_of
from bench.stage import Gateway, Stage
from bench.tools import TOOLSETS
from bench.workloads import Endpoint

TRUNKLINE = Path(sys.executable).with_name("trunkline")
CALLS_PER_MINUTE = 1_000_000  # Counted at every call, and never reached.


class Installation:
    def __init__(self, stage: Stage, database_url: str | None = None) -> None:
        self.stage = stage
        data = stage.folder / "trunkline"
        self.database_url = database_url or f"sqlite:///{data / 'trunkline.db'}"
        self.env = stage.env | {"TRUNKLINE_DATA_DIR": str(data)}
        if database_url:
            self.env["TRUNKLINE_DATABASE_URL"] = database_url

    def run(self, *arguments: str) -> str:
        return output_of([TRUNKLINE, *arguments], self.env)

    def apply(self, setup: dict[str, Any]) -> None:
        file = self.stage.folder / "setup.json"
        file.write_text(json.dumps(setup))
        self.run("apply", str(file))

    def serving(self) -> AbstractContextManager[Child]:
        return listening("trunkline", [TRUNKLINE, "serve"], self.env, self.stage.core)

    def activity_rows(self) -> int:
        with sa.create_engine(self.database_url, poolclass=sa.NullPool).connect() as database:
            return int(database.execute(sa.text("SELECT count(*) FROM activity")).scalar_one())

    def trust_changes(self, connector: str) -> None:
        """Only a person can choose this, so no command does it."""
        trust = (
            "INSERT INTO preferences (person_id, connector_id, enabled, reads, changes, tools_off) "
            "SELECT id, :connector, true, 'trusted', 'trusted', '[]' FROM people"
        )
        with sa.create_engine(self.database_url, poolclass=sa.NullPool).begin() as database:
            database.execute(sa.text(trust), {"connector": connector})

    @contextmanager
    def gateway(self) -> Iterator[Gateway]:
        """Each toolset as a connector on a shared credential, granted to one member."""
        members = {toolset: f"{toolset}@example.com" for toolset in TOOLSETS}
        admin = {"email": "admin@example.com", "role": "admin"}
        settings = {"internal_hosts": [self.stage.host_port], "calls_per_minute": CALLS_PER_MINUTE}
        if self.stage.authority:
            settings["ca_certificates"] = self.stage.authority.read_text()
        people = [admin, *({"email": email} for email in members.values())]
        connectors = [
            {
                "id": toolset,
                "name": f"{toolset.title()} tools",
                "url": self.stage.url(toolset),
                "auth": {"kind": "shared", "bearer": self.stage.bearer},
                "access": {"people": [email]},
            }
            for toolset, email in members.items()
        ]
        connectors[0]["tools"] = {"make_change": {"enabled": True, "ask_first": False}}
        self.apply({"settings": settings, "people": people, "connectors": connectors})
        self.trust_changes("few")
        tokens = {toolset: self.run("token", "create", email) for toolset, email in members.items()}
        with self.serving() as child:
            yield {
                "few": (child, Endpoint("/mcp", tokens["few"], tool_prefix="few__")),
                "many": (child, Endpoint("/mcp/many", tokens["many"])),
            }


@contextmanager
def scratch_database(server_url: str) -> Iterator[str]:
    """A new database on that PostgreSQL server, so that none of its data is touched."""
    url, name = sa.make_url(server_url), f"trunkline_bench_{token_hex(4)}"
    engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")

    def execute(statement: str) -> None:
        try:
            with engine.connect() as database:
                database.execute(sa.text(statement))
        except sa.exc.DBAPIError as error:
            raise BenchError(f"`{statement}` failed on {url}: {error.orig}") from None

    execute(f"CREATE DATABASE {name}")
    try:
        yield url.set(database=name).render_as_string(hide_password=False)
    finally:
        execute(f"DROP DATABASE {name} WITH (FORCE)")
