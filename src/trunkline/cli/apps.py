"""The `apps` commands, which manage the host products that embed Trunkline, and their keys."""

from typing import Annotated

import typer
from msgspec.structs import asdict

from trunkline import apps
from trunkline.cli.common import Yes, confirm, with_core
from trunkline.cli.terminal import AsJson, say, show, tell, timestamp
from trunkline.core import Core
from trunkline.identity import tokens

app = typer.Typer()
apps_app = typer.Typer()
app.add_typer(apps_app, name="apps", no_args_is_help=True)

AppId = Annotated[str, typer.Argument(metavar="APP", help="The app's id.")]
ReturnUrls = Annotated[
    list[str] | None,
    typer.Option("--return-url", help="Where browsers go back to after connecting. Repeatable."),
]
Connectors = Annotated[
    list[str] | None, typer.Option("--connector", help="One that it may grant. Repeatable.")
]


@apps_app.command()
@with_core
async def create(
    core: Core,
    name: Annotated[str, typer.Argument(help="Shown to its people, and in activity.")],
    return_urls: ReturnUrls = None,
    connectors: Connectors = None,
) -> None:
    """Add an app, and print its first key. The key cannot be shown again."""
    added, key = await core.db.write(apps.add_with_key, name, return_urls or (), connectors or ())
    tell(f"Added the app {added.id}.")
    say(key)


@apps_app.command("list")
@with_core
async def list_apps(core: Core, as_json: AsJson = False) -> None:
    """List the apps."""
    rows = [asdict(each) for each in await core.db.read(apps.listed)]
    columns = ["id", "name", "connectors", "return_urls"]
    show(rows, as_json, columns=columns, empty="There are no apps.")


@apps_app.command()
@with_core
async def edit(
    core: Core,
    app_id: AppId,
    name: Annotated[str | None, typer.Option(help="A new name.")] = None,
    return_urls: ReturnUrls = None,
    connectors: Connectors = None,
) -> None:
    """Change an app. A list that is given replaces the saved one."""
    lists = {"return_urls": return_urls or None, "connectors": connectors or None}
    saved = await core.db.write(apps.update, app_id, name=name, **lists)
    tell(f"Saved {saved.id}.")


@apps_app.command()
@with_core
async def delete(core: Core, app_id: AppId, yes: Yes = False) -> None:
    """Delete an app with its keys and people, and end their connections."""
    found = await core.db.read(apps.get, app_id)
    confirm(f"Delete {found.name}, its people and their connections?", yes)
    await apps.delete_in_batches(core.db, found.id)
    tell(f"Deleted {found.id}.")


@apps_app.command("keys")
@with_core
async def list_keys(core: Core, app_id: AppId, as_json: AsJson = False) -> None:
    """List an app's keys."""
    held = await core.db.read(lambda tx: tokens.list_keys(tx, app_id=apps.get(tx, app_id).id))
    rows = [{"id": k.id, "name": k.name, "created": timestamp(k.created_at)} for k in held]
    show(rows, as_json, empty="It has no keys.")


@apps_app.command()
@with_core
async def add_key(
    core: Core, app_id: AppId, name: Annotated[str, typer.Option(help="To tell it apart.")] = "Key"
) -> None:
    """Print another key for an app. It cannot be shown again."""
    say(await core.db.write(lambda tx: tokens.create_app_key(tx, apps.get(tx, app_id).id, name)))


@apps_app.command()
@with_core
async def revoke_key(
    core: Core, app_id: AppId, key_id: Annotated[str, typer.Argument(help="From `apps keys`.")]
) -> None:
    """Revoke one of an app's keys."""
    await core.db.write(lambda tx: tokens.revoke_key(tx, key_id, app_id=apps.get(tx, app_id).id))
    tell("The key is revoked.")
