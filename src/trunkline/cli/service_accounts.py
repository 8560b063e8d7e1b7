"""The `service-accounts` commands. `token` and `connect` take a service account's id too."""

from typing import Annotated, Any

import typer

from trunkline.cli.common import ListsByDefault, Yes, confirm, with_core
from trunkline.cli.terminal import AsJson, show, tell
from trunkline.core import Core
from trunkline.identity import service_accounts, teams
from trunkline.store import Tx

AccountId = Annotated[str, typer.Argument(metavar="ID", help="As in triage-bot.")]

app = typer.Typer()
accounts_app = typer.Typer(cls=ListsByDefault)
app.add_typer(accounts_app, name="service-accounts")


@accounts_app.command("list")
@with_core
async def list_accounts(core: Core, as_json: AsJson = False) -> None:
    """List the service accounts."""

    def rows(tx: Tx) -> list[dict[str, Any]]:
        listed = service_accounts.listed(tx)
        owners = service_accounts.owners(tx, listed)
        return [
            {
                "id": account.label,
                "owner": owners[account.label].label,
                "groups": ", ".join(team.name for team in teams.by_ids(tx, account.groups)),
            }
            for account in listed
        ]

    show(await core.db.read(rows), as_json, empty="There are no service accounts.")


@accounts_app.command()
@with_core
async def add(
    core: Core,
    account_id: AccountId,
    owner: Annotated[str, typer.Option(metavar="EMAIL", help="Who decides the calls that ask.")],
    group: Annotated[list[str] | None, typer.Option(help="Repeat it for several.")] = None,
) -> None:
    """Add a service account."""

    def save(tx: Tx) -> str:
        group_ids = [teams.id_of(tx, "group", name) for name in group or ()]
        return service_accounts.add(tx, account_id, owner, group_ids).label

    tell(f"Added. `trunkline token create {await core.db.write(save)}` prints a token for it.")


@accounts_app.command()
@with_core
async def delete(core: Core, account_id: AccountId, yes: Yes = False) -> None:
    """Stop a service account at once, and erase its data."""
    account = await core.db.read(service_accounts.get, account_id)
    confirm(f"This erases {account.label}, with its tokens, connections and activity.", yes)
    await core.db.write(service_accounts.delete, account.label)
    tell("The service account is deleted.")
