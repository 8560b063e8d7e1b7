"""Fill an empty database from a backup."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from trunkline.cli.output import progress, say, tell
from trunkline.clock import Clock
from trunkline.errors import Problem
from trunkline.operations import backup
from trunkline.settings import Environment
from trunkline.store import Database
from trunkline.vault import Vault, load_keys

app = typer.Typer()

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
