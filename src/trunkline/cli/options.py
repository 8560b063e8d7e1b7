"""Arguments and options that several commands take."""

from typing import Annotated

import typer

from trunkline.people import teams
from trunkline.store import Tx

Email = Annotated[str, typer.Argument(metavar="EMAIL", help="The person's address.")]
ConnectorId = Annotated[str, typer.Argument(metavar="CONNECTOR", help="The connector's id.")]
Workspace = Annotated[
    str | None, typer.Option(metavar="NAME", help="Count the grants of this workspace only.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan, and change nothing.")]


def workspace_id(tx: Tx, name: str | None) -> str | None:
    return None if name is None else teams.id_of(tx, "workspace", name)
