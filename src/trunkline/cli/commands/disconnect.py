"""Forget a person's account at a connector."""

from typing import Annotated

import typer

from trunkline.cli.options import ConnectorId, Email
from trunkline.cli.output import say
from trunkline.cli.running import with_core
from trunkline.connections import registry as connections
from trunkline.connectors import registry
from trunkline.core import Core
from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts
from trunkline.store import Tx

app = typer.Typer()


@app.command()
@with_core
async def disconnect(
    core: Core,
    email: Email,
    connector: ConnectorId,
    label: Annotated[str | None, typer.Option(help="Which of several accounts.")] = None,
) -> None:
    def end(tx: Tx) -> str:
        person, found = accounts.by_email(tx, email), registry.named(tx, connector)
        held = connections.of_person(tx, person.id).get(found.id, [])
        if not held:
            raise NotFound(f"{person.label} has not connected {found.name}.")
        is_plain = label is None and len(held) == 1
        meant = held[0] if is_plain else connections.labelled(held, label or "")
        if meant is None:
            raise Problem(f"Set --label to one of: {', '.join(c.label for c in held)}.")
        connections.revoke(tx, found.id, meant.id)
        return f"Disconnected {person.label} from {found.name} ({meant.name})."

    say(await core.db.write(end))
