"""The `scim` commands, which turn provisioning from the company's provider on and off."""

import typer

from trunkline.cli.common import with_core
from trunkline.cli.terminal import AsJson, say, show, tell, timestamp
from trunkline.core import Core
from trunkline.identity import scim_token

app = typer.Typer()
scim_app = typer.Typer()
app.add_typer(scim_app, name="scim", no_args_is_help=True)


@scim_app.command()
@with_core
async def token(core: Core) -> None:
    """Print a new bearer token, in place of any earlier one. It cannot be shown again."""
    say(await core.db.write(scim_token.create))
    tell(f"Give it to your provider, with the URL {await _url(core)}")


@scim_app.command()
@with_core
async def status(core: Core, as_json: AsJson = False) -> None:
    """Show the URL, and who made the token and when."""
    rows = []
    if saved := await core.db.read(scim_token.saved.read):
        made = {"made_by": saved.made_by, "made": timestamp(saved.made_at)}
        rows.append({"url": await _url(core), **made})
    show(rows, as_json, empty="SCIM is off. `trunkline scim token` turns it on.")


@scim_app.command()
@with_core
async def off(core: Core) -> None:
    """Revoke the token. The people and groups that SCIM made stay."""
    tell("SCIM is off." if await core.db.write(scim_token.revoke) else "SCIM was off already.")


async def _url(core: Core) -> str:
    return (await core.settings()).public_url + scim_token.PATH
