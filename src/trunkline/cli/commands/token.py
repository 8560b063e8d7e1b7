"""Create, list and revoke the tokens with which MCP clients act for a person."""

from typing import Annotated, Any

import typer

from trunkline.calls import clients
from trunkline.cli.options import Email, Workspace, workspace_id
from trunkline.cli.output import AsJson, say, show, tell, timestamp
from trunkline.cli.running import with_core
from trunkline.clock import DAY
from trunkline.core import Core
from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts, teams, tokens
from trunkline.policy import Surface
from trunkline.store import Tx

app = typer.Typer()


@app.command()
@with_core
async def create(
    core: Core,
    email: Email,
    name: Annotated[str, typer.Option(help="Shown in activity and on approvals.")] = "MCP client",
    workspace: Workspace = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
    list_all: Annotated[
        bool, typer.Option("--list-all", help="List every tool, for a client that searches itself.")
    ] = False,
    surface: Annotated[
        Surface, typer.Option(case_sensitive=False, help="Where its calls count as made.")
    ] = Surface.AGENT,
    days: Annotated[
        int | None, typer.Option(min=1, max=36_500, help="Let it expire after this many days.")
    ] = None,
) -> None:
    """Print a new token. It cannot be shown again."""

    def mint(tx: Tx) -> str:
        person = accounts.by_email(tx, email)
        return tokens.create(
            tx,
            person.id,
            name,
            surface=surface,
            workspace_id=workspace_id(tx, workspace),
            read_only=read_only,
            list_all=list_all,
            lifetime=days and days * DAY,
        )

    say(await core.db.write(mint))


@app.command("list")
@with_core
async def list_(core: Core, email: Email, as_json: AsJson = False) -> None:
    """List a person's tokens."""

    def rows(tx: Tx) -> list[dict[str, Any]]:
        return [
            {
                "id": caller.client_id.removeprefix(tokens.PERSONAL),
                "name": caller.client_name,
                "surface": caller.surface,
                "workspace": caller.workspace_id and teams.get(tx, caller.workspace_id).name,
                "read_only": caller.read_only,
                "list_all": caller.list_all,
                "created": timestamp(created_at),
                "expires": timestamp(expires_at),
            }
            for caller, created_at, expires_at in tokens.personal(
                tx, accounts.by_email(tx, email).id
            )
        ]

    show(await core.db.read(rows), as_json, empty="No tokens. `trunkline token create` makes one.")


@app.command()
@with_core
async def revoke(
    core: Core,
    email: Email,
    token: Annotated[str | None, typer.Argument(help="The token's id or name.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Revoke all that `list` shows.")] = False,
) -> None:
    """End a token at once."""
    if every == (token is not None):
        raise Problem("Give a token's id or name, or else --all.")
    wanted = (token or "").strip().casefold()

    def end(tx: Tx) -> list[str]:
        person = accounts.by_email(tx, email)
        found = [
            caller
            for caller, *_ in tokens.personal(tx, person.id)
            if every
            or caller.client_name.casefold() == wanted
            or caller.client_id.casefold() == tokens.PERSONAL + wanted
        ]
        see = f"`trunkline token list {person.label}` shows their ids."
        if not (found or every):
            raise NotFound(f"{person.label} has no token with that id or name. {see}")
        if len(found) > 1 and not every:
            raise Problem(f"{len(found)} tokens have that name. {see}")
        for caller in found:
            clients.revoke(tx, person.id, caller.client_id)
        return [f"Revoked {caller.client_name}." for caller in found]

    tell(*await core.db.write(end) or ["There were no tokens to revoke."])
