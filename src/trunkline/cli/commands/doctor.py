"""Try each step from a server's address to its tools, and say how to mend what fails."""

from typing import Annotated

import msgspec
import typer

from trunkline.cli.options import Account
from trunkline.cli.output import AsJson, progress, show
from trunkline.cli.running import with_core
from trunkline.core import Core
from trunkline.provisioning.doctor import examine, subject_named

app = typer.Typer()


@app.command()
@with_core
async def doctor(
    core: Core,
    target: Annotated[str, typer.Argument(help="A server's URL, or a connector's id.")],
    email: Annotated[
        str | None, typer.Option("--as", metavar="EMAIL", help="Try this person's account.")
    ] = None,
    account: Account = None,
    as_json: AsJson = False,
) -> None:
    """Try each step from a server's address to its tools. Nothing is changed or registered."""
    subject = await subject_named(core, target, email, account)
    with progress(f"Trying {subject.connector.origin}"):
        report = await examine(subject, await core.settings(), core.clock)
    show(msgspec.to_builtins(report.findings), as_json)
    if report.first("failed"):
        raise typer.Exit(1)
