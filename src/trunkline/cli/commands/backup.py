"""Write the whole database to a file, while Trunkline goes on serving."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from trunkline.cli.output import progress, say, tell
from trunkline.cli.running import with_core
from trunkline.core import Core
from trunkline.operations import backup as backups

app = typer.Typer()


@app.command()
@with_core
async def backup(core: Core, file: Annotated[Path, typer.Argument(help="A new file.")]) -> None:
    with progress("Backing up") as show:
        rows = await asyncio.to_thread(backups.write, core.db, file, show)
    say(f"Wrote {rows:,} rows to {file}.")
    key = "TRUNKLINE_SECRET_KEY" if core.environment.secret_key else core.environment.key_file
    tell(f"It cannot be restored without the secret key. Keep {key} too, in another place.")
