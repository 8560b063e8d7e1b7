"""Print the whole setup as a file for `apply`, with ${NAME} in place of each secret."""

import typer

from trunkline.cli.output import AsJson, say, say_json
from trunkline.cli.running import with_core
from trunkline.core import Core
from trunkline.provisioning import exporting

app = typer.Typer()


@app.command()
@with_core
async def export(core: Core, as_json: AsJson = False) -> None:
    exported = await core.db.read(exporting.export)
    if as_json:
        say_json(exported.setup)
    else:
        say(exported.as_yaml().removesuffix("\n"))
