"""Manage the URLs that services post events to."""

import typer

from trunkline.automations.events import inboxes
from trunkline.cli.options import ConnectorId
from trunkline.cli.output import say
from trunkline.cli.running import with_core
from trunkline.core import Core

app = typer.Typer()


@app.command()
@with_core
async def url(core: Core, connector: ConnectorId) -> None:
    """Print a new inbound URL. It cannot be shown again, and the one before stops working."""
    say(await core.db.write(lambda tx: inboxes.new_url(tx, inboxes.of_connector(tx, connector))))


@app.command()
@with_core
async def remove(core: Core, connector: ConnectorId) -> None:
    """Remove a connector's inbound URL."""
    await core.db.write(lambda tx: inboxes.remove(tx, inboxes.of_connector(tx, connector)))
