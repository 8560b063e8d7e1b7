"""Copy everything into another, empty database, such as from SQLite to PostgreSQL."""

import asyncio
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from trunkline.cli.output import progress, say
from trunkline.cli.running import with_core
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.operations import backup, nodes
from trunkline.store import Database

app = typer.Typer()


@app.command()
@with_core
async def move(
    core: Core, database_url: Annotated[str, typer.Argument(help="postgresql://user@host/name")]
) -> None:
    if running := await core.db.read(nodes.alive):
        raise Problem(
            f"Trunkline is running on {running[0].name}. Stop it first: what it wrote after the "
            "copy began would be left behind."
        )
    with (
        closing(Database(database_url, core.vault, core.clock)) as target,
        tempfile.TemporaryDirectory(dir=core.environment.data_dir) as folder,
        progress("Moving") as show,
    ):
        await asyncio.to_thread(backup.write, core.db, Path(folder, "backup"), show)
        rows = await asyncio.to_thread(backup.restore, target, Path(folder, "backup"), show)
    say(
        f"Copied {rows:,} rows. The old database is as it was.",
        "Set TRUNKLINE_DATABASE_URL to the new one, keep the same secret key, and start Trunkline.",
    )
