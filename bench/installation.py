"""A scratch Trunkline, set up and started through its public commands."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from bench.processes import Child, environment, listening, output_of
from bench.stage import Gateway, Stage
from bench.workloads import Endpoint
from trunkline.settings import Environment

TRUNKLINE = Path(sys.executable).with_name("trunkline")
CALLS_PER_MINUTE = 1_000_000  # Counted at every call, and never reached.


class Installation:
    """With a stage, it calls that server and has a core to itself."""

    def __init__(self, folder: Path, database_url: str | None, stage: Stage | None) -> None:
        self.folder, self.stage = folder, stage
        data = folder / "trunkline"
        self.where = Environment(data, database_url or f"sqlite:///{data / 'trunkline.db'}", None)
        self.env = (stage.env if stage else environment()) | {
            "TRUNKLINE_DATA_DIR": str(data),
            "TRUNKLINE_DATABASE_URL": self.where.database_url,
            "TRUNKLINE_EMBEDDING_MODEL": "off",  # or a search would download it
        }

    def run(self, *arguments: str) -> str:
        return output_of([TRUNKLINE, *arguments], self.env)

    def setup_file(self, setup: dict[str, Any]) -> str:
        file = self.folder / "setup.json"
        file.write_text(json.dumps(setup))
        return str(file)

    def apply(self, setup: dict[str, Any]) -> None:
        self.run("apply", self.setup_file(setup))

    @contextmanager
    def serving(self) -> Iterator[Child]:
        """Once it is idle: after a start it compiles its templates, and does its periodic jobs."""
        with self.just_started() as child:
            child.wait_until_idle()
            yield child

    def just_started(self) -> AbstractContextManager[Child]:
        core = self.stage.core if self.stage else None
        return listening("trunkline", [TRUNKLINE, "serve"], self.env, core, health="/healthz")

    def count(self, table: str) -> int:
        with self._transaction() as database:
            counting = sa.select(sa.func.count()).select_from(sa.table(table))
            return database.execute(counting).scalar_one()

    @contextmanager
    def gateway(self, toolsets: Sequence[str] = ("few",), **settings: Any) -> Iterator[Gateway]:
        """Each toolset as a connector on a shared credential, granted to one member."""
        stage = self.stage
        assert stage
        members = {toolset: f"{toolset}@example.com" for toolset in toolsets}
        admin = {"email": "admin@example.com", "role": "admin"}
        settings |= {"internal_hosts": [stage.host_port], "calls_per_minute": CALLS_PER_MINUTE}
        if stage.authority:
            settings["ca_certificates"] = stage.authority.read_text()
        people = [admin, *({"email": email} for email in members.values())]
        connectors = {
            toolset: stage.connector(toolset) | {"access": {"people": [email]}}
            for toolset, email in members.items()
        }
        if "few" in connectors:
            connectors["few"]["tools"] = {"make_change": {"enabled": True, "ask_first": False}}
        self.apply({"settings": settings, "people": people, "connectors": [*connectors.values()]})
        self.trust_changes()
        tokens = {toolset: self.run("token", "create", email) for toolset, email in members.items()}
        with self.serving() as child:
            yield {
                toolset: (child, Endpoint("/mcp", token, tool_prefix="few__"))
                if toolset == "few"
                else (child, Endpoint(f"/mcp/{toolset}", token))
                for toolset, token in tokens.items()
            }

    def trust_changes(self) -> None:
        """Only a person can choose this, so no command does it."""
        trust = (
            "INSERT INTO preferences (person_id, connector_id, enabled, reads, changes, tools_off) "
            "SELECT people.id, connectors.id, true, 'trusted', 'trusted', '[]' "
            "FROM people, connectors"
        )
        with self._transaction() as database:
            database.execute(sa.text(trust))

    def _transaction(self) -> AbstractContextManager[sa.Connection]:
        return sa.create_engine(self.where.database_url, poolclass=sa.NullPool).begin()
