"""Makes this version's sample of stored data: `python -m tests.release.fill`.

A sample is an uncompressed backup with every kind of row, and beside it the facts that open it.
Make one for each release. Never change one that has been released.
"""

import asyncio
import gzip
import json
import logging
import re
import tempfile
import tomllib
from pathlib import Path

from sqlalchemy import select

import trunkline
from tests.fixtures import embedding, loopback  # noqa: F401  (both keep the process on loopback)
from tests.release import company, machines, notices, rest_api, signin, work
from tests.release.stage import PASSWORD, SAMPLE_KEY, open_stage
from trunkline.assistant import conversations
from trunkline.automations import runs
from trunkline.calls import pending
from trunkline.connections import connections
from trunkline.operations import backup, rotation
from trunkline.store import all_tables, metadata

# Not the installed version, which may be a released one whose sample must not be overwritten.
VERSION = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"][
    "version"
]

SAMPLES = Path(__file__).with_name("samples")
SCENES = (
    company.people,
    signin.provider_tokens,
    signin.a_second_factor,
    signin.scim,
    company.connectors,
    rest_api.an_openapi_connector,
    company.a_deleted_connector,
    company.an_import,
    work.an_expired_approval,
    company.clients,
    company.an_unfetched_document,
    company.an_app,
    work.cards,
    work.rules_and_an_allowance,
    work.a_paused_script,
    work.chats,
    work.chat_apps,
    work.automations,
    work.under_way,
    work.waiting_jobs,
    notices.slack,
    machines.credentials,
    notices.waiting_mail,
    notices.waiting_notices,
)


async def fill(sample):
    with tempfile.TemporaryDirectory() as folder:
        async with open_stage(Path(folder)) as stage:
            for scene in SCENES:
                await scene(stage)
            if gaps := await stage.db.read(missing, stage.core.worker):
                raise LookupError(f"Add a scene to tests/release that leaves: {', '.join(gaps)}")
            backup.write(stage.db, Path(folder, "backup"), lambda _progress: None)
        sample.write_bytes(gzip.decompress(Path(folder, "backup").read_bytes()))
    facts = {"key": SAMPLE_KEY, "at": stage.core.clock.at, "password": PASSWORD, **stage.facts}
    sample.with_suffix(".json").write_text(json.dumps(facts, indent=2) + "\n")


def missing(tx, worker):
    tables = [table for table in all_tables() if table.name not in backup.LEFT_OUT]
    gaps = [f"a row in {table}" for table in tables if tx.first(select(table)) is None]
    gaps += [f"a value in {c}" for c in rotation.sealed_columns() if not any(tx.scalars(select(c)))]
    source = "".join(p.read_text("utf-8") for p in Path(trunkline.__file__).parent.rglob("*.py"))
    for (table, column), wanted in {
        ("settings", "name"): re.findall(r'\bSection\("(\w+)"', source),
        ("jobs", "kind"): [name for name, kind in worker._kinds.items() if not kind.period],
        ("approvals", "state"): pending.State,
        ("connections", "state"): connections.AccountState,
        ("conversations", "state"): conversations.ConversationState,
        ("task_runs", "state"): set(runs.RunState) - {runs.RunState.STOPPED},  # which holds nothing
    }.items():
        found = set(tx.scalars(select(metadata.tables[table].c[column])))
        gaps += [f"{table}.{column} = {value}" for value in wanted if value not in found]
    return gaps


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # some scenes fail on purpose
    asyncio.run(fill(path := SAMPLES / f"{VERSION}.jsonl"))
    print(f"Wrote {path}")
