"""The `clients` commands: MCP clients that are registered by hand, and those of one person."""

from typing import Annotated

import typer

from trunkline.calls import clients
from trunkline.cli.common import Email, ListsByDefault, with_core
from trunkline.cli.terminal import AsJson, say, show, tell, timestamp
from trunkline.core import Core
from trunkline.gateway import client_governance
from trunkline.identity import accounts

ClientId = Annotated[str, typer.Argument(metavar="ID", help="From `clients list`.")]

app = typer.Typer()
clients_app = typer.Typer(cls=ListsByDefault)
app.add_typer(clients_app, name="clients")


@clients_app.command("list")
@with_core
async def list_clients(
    core: Core,
    of: Annotated[
        str | None, typer.Option(metavar="EMAIL", help="List this person's clients and tokens.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the clients that were registered by hand, or those that act for one person."""
    if of is None:
        registered = await core.db.read(client_governance.listed)
        rows = [
            {"id": each.id, "name": each.name, "redirect_uris": " ".join(each.redirect_uris)}
            for each in registered
        ]
        show(rows, as_json, empty="None is registered by hand.")
        return
    person = await core.db.read(accounts.by_email, of)
    theirs = [
        {
            "id": client.caller.client_id,
            "name": client.caller.client_name,
            "read_only": client.caller.read_only,
            "created": timestamp(client.created_at),
        }
        for client in await core.db.read(clients.listed, person.id)
    ]
    show(theirs, as_json, empty=f"{person.label} has no clients or tokens.")


@clients_app.command()
@with_core
async def register(
    core: Core,
    name: Annotated[str, typer.Argument(help="People see this when they allow it.")],
    redirect_uri: Annotated[list[str], typer.Option(help="Repeat it for several.")],
    secret: Annotated[bool, typer.Option("--secret", help="Also print a client secret.")] = False,
) -> None:
    """Register a client, and print its client ID."""
    new = await core.db.write(client_governance.register, name, redirect_uri, confidential=secret)
    for line in filter(None, new):
        say(line)


@clients_app.command()
@with_core
async def remove(core: Core, client_id: ClientId) -> None:
    """Remove a registered client, and end its access for everyone."""
    await core.db.write(client_governance.remove, client_id.strip())
    tell("The client is removed.")


@clients_app.command()
@with_core
async def revoke(core: Core, email: Email, client_id: ClientId) -> None:
    """Stop one of a person's clients at once."""
    person = await core.db.read(accounts.by_email, email)
    tell(f"Revoked {await core.db.write(clients.revoke_listed, person.id, client_id.strip())}.")
