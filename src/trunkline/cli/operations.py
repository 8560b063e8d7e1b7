"""Commands that operate an installation: serve, download-model, backup, restore, move."""

import asyncio
import logging
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated
from urllib.request import getproxies

import typer

from trunkline.cli.common import with_core
from trunkline.cli.terminal import progress, say, tell
from trunkline.clock import Clock
from trunkline.core import Core
from trunkline.egress import Network
from trunkline.errors import Problem
from trunkline.operations import backup, nodes
from trunkline.settings import DEFAULT_PORT, Environment
from trunkline.store import Database
from trunkline.vault import Vault, load_keys

app = typer.Typer()
ASK_TO_END_ACCESS = (
    "Whatever was revoked after this backup would work again. End all tokens, keys, event URLs "
    "and chat links, and stop the connectors until an admin has checked who has access?"
)
ACCESS_ENDED = (
    "All tokens, API keys, event URLs and chat links have ended, and the connectors are stopped. "
    "Repeat the deactivations and changes of access made since the backup, then turn the "
    "connectors on under Admin › System."
)
ACCESS_KEPT = (
    "Tokens, keys, people and grants are as they were in the backup, so any that were revoked "
    "since work again. Revoke those before serving, or restore with --end-access."
)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port.")] = DEFAULT_PORT,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes, one per core.")] = 1,
) -> None:
    import uvloop

    from trunkline.server import serving  # slow: loads every page and feature

    environment = Environment.from_process()

    def announce(ready: serving.Ready) -> None:
        write = logging.getLogger("trunkline").info if environment.log_format == "json" else say
        write(f"Trunkline is running at {ready.public_url}")
        if link := ready.first_admin_link:
            write(f"Open this link to create the first admin. It works once:\n{link}")

    serving.prepare_process(environment)
    with serving.bind(host, port) as listener:
        if workers == 1:
            uvloop.run(serving.serve(environment, listener, on_ready=announce))
        else:
            serving.supervise(environment, listener, workers, on_ready=announce)


@app.command()
def download_model(
    folder: Annotated[Path, typer.Argument(help="Set TRUNKLINE_EMBEDDING_MODEL to it.")],
) -> None:
    try:
        from trunkline.search.semantic import MODEL, download

        # No database is open here, so HTTPS_PROXY stands in for the `proxy` setting.
        download(folder, Network(proxy=getproxies().get("https")))
    except ImportError:
        raise Problem("The search model needs Trunkline's `semantic` extra. Install it.") from None
    except Problem:
        raise
    except Exception as error:  # huggingface_hub and its HTTP client share no narrower class
        raise Problem(
            f"The model could not be downloaded ({type(error).__name__}). Check that {folder} "
            "can be written, and that this machine reaches Hugging Face or has HTTPS_PROXY set."
        ) from None
    say(f"{MODEL} is in {folder}")


@app.command("backup")
@with_core
async def back_up(core: Core, file: Annotated[Path, typer.Argument(help="A new file.")]) -> None:
    with progress("Backing up") as show:
        rows = await asyncio.to_thread(backup.write, core.db, file, show)
    say(f"Wrote {rows:,} rows to {file}.")
    key = "TRUNKLINE_SECRET_KEY" if core.environment.secret_key else core.environment.key_file
    tell(f"It cannot be restored without the secret key. Keep {key} too, in another place.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="Made by `trunkline backup`.")],
    end_access: Annotated[
        bool | None,
        typer.Option(
            "--end-access/--keep-access",
            help="End all tokens and keys, as some may have been revoked. Scripts must choose.",
        ),
    ] = None,
) -> None:
    if end_access is None and not sys.stdin.isatty():
        raise Problem(
            "Whatever was revoked after this backup would work again. Add --end-access to end all "
            "tokens and keys, or --keep-access if none was revoked. Nothing was restored."
        )
    environment = Environment.from_process()
    environment.make_data_dir()
    if environment.secret_key is None and not environment.key_file.exists():
        raise Problem(
            f"A backup needs the key that it was made with. Put that at {environment.key_file}, "
            "or in TRUNKLINE_SECRET_KEY."
        )
    if end_access is None:
        end_access = typer.confirm(ASK_TO_END_ACCESS, default=True, err=True)
    then = backup.end_all_access if end_access else backup.end_short_lived_access
    vault = Vault(load_keys(environment.secret_key, environment.key_file))
    db = Database(environment.database_url, vault, Clock())
    with closing(db), progress("Restoring") as show:
        say(f"Restored {backup.restore(db, file, show, then):,} rows.")
    tell(ACCESS_ENDED if end_access else ACCESS_KEPT)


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
