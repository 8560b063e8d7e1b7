"""Browse the services that Trunkline knows how to connect."""

from typing import Annotated

import typer

from trunkline.cli.output import AsJson, show
from trunkline.connectors import catalog

FIELDS = ("id", "name", "category", "auth", "description", "url", "open_web", "checked")

app = typer.Typer()


@app.command("list")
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
