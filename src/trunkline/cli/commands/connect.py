"""Connect a person's account with a token, or print the link at which they sign in."""

from typing import Annotated

import typer

from trunkline.cli.options import ConnectorId, Email, secret
from trunkline.cli.output import progress, say, tell
from trunkline.cli.running import with_core
from trunkline.connections.links import connect_path
from trunkline.connections.slots import slot_for
from trunkline.connectors import AuthKind, registry
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.identity import accounts, audit

app = typer.Typer()


@app.command()
@with_core
async def connect(
    core: Core,
    email: Email,
    connector: ConnectorId,
    label: Annotated[str, typer.Option(help="Tells several accounts apart.")] = "",
) -> None:
    """Connect a person's account. The token is asked for, or read from the input.

    For a connector that uses OAuth, this prints the link at which the person signs in.
    """
    person = await core.db.read(accounts.by_email, email)
    found = await core.db.read(registry.named, connector)
    if not found.granted_to(person):
        raise Problem(f"{person.label} does not have access to {found.id}. Grant it first.")
    await core.db.read(slot_for, person.id, found.id, label)
    if found.auth.kind is AuthKind.OAUTH:
        tell(f"{person.label} signs in to {found.name} at this link, which works only for them:")
        path = connect_path(found.id, person.id, label=label)
        return say((await core.settings()).public_url + path)
    token = secret(f"{found.name} token")
    with progress("Checking the token"):
        connection = await core.linker.connect_token(person.id, found.id, token, label)
    await core.db.write(audit.record, "connected an account for", person.label, found.id)
    return say(f"Connected {person.label} to {found.name} as {connection.name}.")
