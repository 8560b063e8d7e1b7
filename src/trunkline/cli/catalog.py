"""MERGED (rewrite this docstring)

Browse and check the services that Trunkline knows how to connect.
Try each step from a server's address to its tools, and say how to mend what fails.
"""

from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from trunkline.cli.common import Account, with_core
from trunkline.cli.terminal import AsJson, progress, show
from trunkline.connectors import catalog
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.provisioning.doctor import examine, subject_named

if TYPE_CHECKING:
    from trunkline.core import Core

FIELDS = ("id", "name", "category", "auth", "description", "url", "open_web", "checked")
app = typer.Typer()
catalog_app = typer.Typer()


@catalog_app.command("list")
def list_(
    words: Annotated[list[str] | None, typer.Argument(help="Words to search for.")] = None,
    category: Annotated[str | None, typer.Option(help="Only this category.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the entries. An id goes in `connectors add`, or after `catalog:` in a setup file."""
    found = catalog.search(" ".join(words or ()), category)
    rows = [{name: getattr(entry, name) for name in FIELDS} for entry in found]
    empty = f"Nothing matches. The categories are: {', '.join(catalog.categories())}."
    show(rows, as_json, columns=FIELDS[:5], empty=empty)


@catalog_app.command()
def check(
    ids: Annotated[list[str] | None, typer.Argument(help="Entries. Without any, all.")] = None,
    as_json: AsJson = False,
) -> None:
    """Try the steps of `doctor` that need no credential. This contacts each provider."""
    # Imported here, so that listing the catalog does not wait for the core.
    from trunkline.cli.common import with_core
    from trunkline.provisioning.doctor import examine_catalog

    async def run(core: "Core") -> None:
        with progress("Trying the catalog") as say_progress:
            reports = await examine_catalog(ids or (), core, say_progress)
        rows = []
        for entry_id, report in reports.items():
            worst = report.first("failed") or report.first("warning")
            summary = msgspec.to_builtins(worst) or {"step": None, "status": "ok", "detail": None}
            rows.append({"id": entry_id, **summary, "steps": report.findings})
        show(rows, as_json, columns=("id", "status", "step", "detail"))
        if failed := sum(row["status"] == "failed" for row in rows):
            raise Problem(f"{failed} of {len(rows)} failed.")

    with_core(run)()


app.add_typer(catalog_app, name="catalog", no_args_is_help=True)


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
