"""The `catalog` commands, which list and check the providers that Trunkline knows."""

from typing import Annotated

import msgspec
import typer

from trunkline.cli.terminal import AsJson, progress, show
from trunkline.connectors import catalog
from trunkline.errors import Problem

FIELDS = ("id", "name", "category", "auth", "description", "url", "open_web", "checked")
app = typer.Typer()
catalog_app = typer.Typer()
app.add_typer(catalog_app, name="catalog", no_args_is_help=True)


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
    from trunkline.core import Core
    from trunkline.provisioning.doctor import examine_catalog

    async def run(core: Core) -> None:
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
