"""MERGED (rewrite this docstring)

Run Trunkline: the pages, /mcp and the background work.
Manage the secret key, which encrypts what Trunkline stores.
"""

import logging
from functools import partial
from typing import Annotated

import typer
import uvloop

from trunkline.cli.terminal import progress, say, tell
from trunkline.server import serving
from trunkline.server import serving as worker_processes
from trunkline.settings import DEFAULT_PORT, Environment
from trunkline.vault import generate_key

app = typer.Typer()
key_app = typer.Typer()
app.add_typer(key_app, name="key", no_args_is_help=True)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port.")] = DEFAULT_PORT,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes, one per core.")] = 1,
) -> None:
    environment = Environment.from_process()
    serving.prepare_process(environment)
    with serving.bind(host, port) as listener:
        announce = partial(_announce, environment)
        if workers == 1:
            uvloop.run(serving.serve(environment, listener, on_ready=announce))
        else:
            worker_processes.supervise(environment, listener, workers, on_ready=announce)


def _announce(environment: Environment, ready: serving.Ready) -> None:
    tell = logging.getLogger("trunkline").info if environment.log_format == "json" else say
    tell(f"Trunkline is running at {ready.public_url}")
    if link := ready.first_admin_link:
        tell(f"Open this link to create the first admin. It works once:\n{link}")


@key_app.command()
def generate() -> None:
    """Print a new key for TRUNKLINE_SECRET_KEY. Nothing is changed."""
    say(generate_key())


@key_app.command()
def rotate() -> None:
    """Encrypt everything again under a new key, while Trunkline goes on serving."""
    # Imported here, so that `generate` stays quick.
    from trunkline.cli.common import with_core
    from trunkline.core import Core
    from trunkline.operations import rotation

    async def run(core: Core) -> None:
        with progress("Rotating the key") as show:
            done = await rotation.rotate(core, show)
        say(f"{done.values:,} values are now sealed with the new key.")
        if done.retired_keys:
            tell(
                f"Back up {core.environment.key_file} now. The old key is in {done.retired_keys}: "
                "keep it only as long as the backups that were made with it."
            )
        else:
            tell(
                "TRUNKLINE_SECRET_KEY now needs only its first key. Older backups need the old one."
            )

    with_core(run)()
