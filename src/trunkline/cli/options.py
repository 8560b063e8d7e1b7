"""Arguments and options that several commands take, and the questions that they ask."""

import getpass
import sys
from typing import Annotated

import typer

from trunkline.cli.output import inert
from trunkline.errors import Problem
from trunkline.identity import teams
from trunkline.store import Tx

LONGEST_SECRET = 1 << 20

Email = Annotated[str, typer.Argument(metavar="EMAIL", help="The person's address.")]
ConnectorId = Annotated[str, typer.Argument(metavar="CONNECTOR", help="The connector's id.")]
ToolName = Annotated[str, typer.Argument(metavar="TOOL", help="As in tickets__create_ticket.")]
Account = Annotated[str | None, typer.Option(metavar="LABEL", help="Which of several accounts.")]
Workspace = Annotated[
    str | None, typer.Option(metavar="NAME", help="Count the grants of this workspace only.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before going ahead.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan, and change nothing.")]


def workspace_id(tx: Tx, name: str | None) -> str | None:
    return None if name is None else teams.id_of(tx, "workspace", name)


def confirm(question: str, yes: bool) -> None:
    """For what cannot be taken back. A script must say --yes, and is never left waiting."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise Problem(f"{question} Add --yes to go ahead.")
    typer.confirm(inert(f"{question} Go ahead?"), abort=True, err=True)


def secret(prompt: str) -> str:
    """From a hidden prompt or the input, so that it is in no command line or shell history."""
    if sys.stdin.isatty():
        return getpass.getpass(inert(f"{prompt}: "))
    return sys.stdin.read(LONGEST_SECRET).removeprefix("\ufeff")
