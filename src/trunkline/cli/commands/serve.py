"""Run Trunkline: the pages, /mcp and the background work."""

import logging
from functools import partial
from typing import Annotated

import typer
import uvloop

from trunkline.cli.output import say
from trunkline.server import server
from trunkline.server import workers as worker_processes
from trunkline.settings import DEFAULT_PORT, Environment

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port.")] = DEFAULT_PORT,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes, one per core.")] = 1,
) -> None:
    environment = Environment.from_process()
    server.prepare_process(environment)
    with server.bind(host, port) as listener:
        announce = partial(_announce, environment)
        if workers == 1:
            uvloop.run(server.serve(environment, listener, on_ready=announce))
        else:
            worker_processes.supervise(environment, listener, workers, on_ready=announce)


def _announce(environment: Environment, ready: server.Ready) -> None:
    tell = logging.getLogger("trunkline").info if environment.log_format == "json" else say
    tell(f"Trunkline is running at {ready.public_url}")
    if link := ready.first_admin_link:
        tell(f"Open this link to create the first admin. It works once:\n{link}")
