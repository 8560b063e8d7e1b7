"""Create, list and revoke the personal keys that manage things through the REST API."""

from typing import Annotated

import typer

from trunkline.cli.options import Email
from trunkline.cli.output import AsJson, say, show, tell, timestamp
from trunkline.cli.running import with_core
from trunkline.clock import DAY
from trunkline.core import Core
from trunkline.identity import accounts, keys

app = typer.Typer()


@app.command()
@with_core
async def create(
    core: Core,
    email: Email,
    name: Annotated[str, typer.Option(help="To tell it apart.")] = "API key",
    days: Annotated[
        int | None, typer.Option(min=1, max=36_500, help="Let it expire after this many days.")
    ] = None,
) -> None:
    """Print a new key. It is for scripts: give an assistant a token instead."""
    person = await core.db.read(accounts.by_email, email)
    say(await core.db.write(keys.create_personal, person.id, name, days and days * DAY))


@app.command("list")
@with_core
async def list_keys(core: Core, email: Email, as_json: AsJson = False) -> None:
    """List a person's keys."""
    person = await core.db.read(accounts.by_email, email)
    held = await core.db.read(keys.listed, person_id=person.id)
    rows = [
        {
            "id": key.id,
            "name": key.name,
            "created": timestamp(key.created_at),
            "expires": timestamp(key.expires_at),
        }
        for key in held
    ]
    show(rows, as_json, empty=f"{person.label} has no keys.")


@app.command()
@with_core
async def revoke(
    core: Core, email: Email, key_id: Annotated[str, typer.Argument(help="From `apikey list`.")]
) -> None:
    """Revoke one of a person's keys."""
    person = await core.db.read(accounts.by_email, email)
    await core.db.write(keys.revoke, key_id, person_id=person.id)
    tell("The key is revoked.")
