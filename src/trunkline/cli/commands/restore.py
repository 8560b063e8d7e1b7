"""Fill an empty database from a backup."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from trunkline.cli.output import progress, say
from trunkline.clock import Clock
from trunkline.errors import Problem
from trunkline.operations import backup
from trunkline.settings import Environment
from trunkline.store import Database
from trunkline.vault import Vault, load_keys

app = typer.Typer()


@app.command()
def restore(file: Annotated[Path, typer.Argument(help="Made by `trunkline backup`.")]) -> None:
    environment = Environment.from_process()
    environment.make_data_dir()
    if environment.secret_key is None and not environment.key_file.exists():
        raise Problem(
            f"A backup needs the key that it was made with. Put that at {environment.key_file}, "
            "or in TRUNKLINE_SECRET_KEY."
        )
    vault = Vault(load_keys(environment.secret_key, environment.key_file))
    db = Database(environment.database_url, vault, Clock())
    with closing(db), progress("Restoring") as show:
        say(f"Restored {backup.restore(db, file, show):,} rows.")
