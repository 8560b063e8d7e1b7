"""Run Trunkline: the pages, /mcp and the background work."""

import logging
from typing import Annotated

import typer
import uvloop

from trunkline.app import server
from trunkline.cli.output import say
from trunkline.settings import DEFAULT_PORT, Environment

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port.")] = DEFAULT_PORT,
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", force=True)
    logging.getLogger("trunkline").setLevel(logging.INFO)
    uvloop.run(server.serve(Environment.from_process(), host, port, _announce))


def _announce(public_url: str, first_admin_link: str | None) -> None:
    say(f"Trunkline is running at {public_url}")
    if first_admin_link:
        say("", "Open this link to create the first admin. It works once:", first_admin_link, "")
