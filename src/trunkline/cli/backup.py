"""MERGED (rewrite this docstring)

Write the whole database to a file, while Trunkline goes on serving.
Fill an empty database from a backup.
Copy everything into another, empty database, such as from SQLite to PostgreSQL.
"""

import asyncio
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from trunkline.cli.common import with_core
from trunkline.cli.terminal import progress, say, tell
from trunkline.clock import Clock
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.operations import backup, nodes
from trunkline.operations import backup as backups
from trunkline.settings import Environment
from trunkline.store import Database
from trunkline.vault import Vault, load_keys

app = typer.Typer()


@app.command("backup")
@with_core
async def back_up(core: Core, file: Annotated[Path, typer.Argument(help="A new file.")]) -> None:
    with progress("Backing up") as show:
        rows = await asyncio.to_thread(backups.write, core.db, file, show)
    say(f"Wrote {rows:,} rows to {file}.")
    key = "TRUNKLINE_SECRET_KEY" if core.environment.secret_key else core.environment.key_file
    tell(f"It cannot be restored without the secret key. Keep {key} too, in another place.")


QUESTION = (
    "Whatever was revoked after this backup would work again. End all tokens, keys, event URLs "
    "and chat links, and stop the connectors until an admin has checked who has access?"
)
ENDED = (
    "All tokens, API keys, event URLs and chat links have ended, and the connectors are stopped. "
    "Repeat the deactivations and changes of access made since the backup, then turn the "
    "connectors on under Admin › System."
)
KEPT = (
    "Tokens, keys, people and grants are as they were in the backup, so any that were revoked "
    "since work again. Revoke those before serving, or restore with --end-access."
)


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="Made by `trunkline backup`.")],
    end_access: Annotated[
        bool | None,
        typer.Option(
            "--end-access/--keep-access",
            help="End all tokens and keys, as some may have been revoked since. A terminal asks.",
        ),
    ] = None,
) -> None:
    environment = Environment.from_process()
    environment.make_data_dir()
    if environment.secret_key is None and not environment.key_file.exists():
        raise Problem(
            f"A backup needs the key that it was made with. Put that at {environment.key_file}, "
            "or in TRUNKLINE_SECRET_KEY."
        )
    if end_access is None:
        end_access = sys.stdin.isatty() and typer.confirm(QUESTION, default=True, err=True)
    then = backup.end_all_access if end_access else backup.end_short_lived_access
    vault = Vault(load_keys(environment.secret_key, environment.key_file))
    db = Database(environment.database_url, vault, Clock())
    with closing(db), progress("Restoring") as show:
        say(f"Restored {backup.restore(db, file, show, then):,} rows.")
    tell(ENDED if end_access else KEPT)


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
