"""Applying and exporting a setup file, and importing another product's configuration."""

import asyncio

from msgspec import Struct, field

from trunkline.api.admission import AsPerson, Audience
from trunkline.api.paging import Page, Paging
from trunkline.api.routing import Router
from trunkline.api.shapes import Body, showing, shown
from trunkline.identity.names import clean_name
from trunkline.provisioning import applying, documents, exporting, import_history, importing
from trunkline.provisioning.import_history import ImportState

route = Router("Setup files", {"/admin": Audience.ADMIN})

WITH_ESCAPES = 41  # megabytes: a file of 20, as a JSON string


class File(Body, frozen=True):
    """`variables` fill the file's placeholders. The server's own environment never does."""

    text: str
    variables: dict[str, str] = field(default_factory=dict)
    dry_run: bool = False


class ImportFile(File, frozen=True):
    name: str = "configuration"
    access_csv: str | None = None


class SetupChange(Struct):
    action: str
    kind: str
    name: str
    detail: str


class Applied(Struct):
    changes: list[SetupChange]


class Exported(Struct):
    """Secrets are replaced by the placeholders in `variables`."""

    text: str
    variables: list[str]


class ImportedServer(Struct):
    id: str
    name: str
    state: ImportState
    tools: int | None
    access: str
    note: str


class Imported(Struct):
    id: str | None
    servers: list[ImportedServer]
    new_people: list[str]
    new_groups: list[str]


class PastImport(Struct):
    id: str
    source: str
    created_at: float
    connectors: list[str]


@route("POST", "/apply", megabytes=WITH_ESCAPES)
async def apply(by: AsPerson, body: File) -> Applied:
    """Apply a setup file, all or nothing. Each mistake in it is in the error's `details`."""
    document = await asyncio.to_thread(documents.parse, "setup", body.text.encode())
    changes = await applying.apply(by.core, document, body.variables, dry_run=body.dry_run)
    return Applied([shown(SetupChange, change) for change in changes])


@route("GET", "/export")
async def export(by: AsPerson) -> Exported:
    """The whole setup as a YAML file."""
    exported = await by.db.read(exporting.export)
    return Exported(await asyncio.to_thread(exported.as_yaml), exported.variables)


@route("POST", "/imports", megabytes=WITH_ESCAPES)
async def run_import(by: AsPerson, body: ImportFile) -> Imported:
    """Copy in the MCP servers of a Claude, Cursor, VS Code, LibreChat or LiteLLM configuration."""
    source = importing.Source(
        name=clean_name(body.name),
        content=body.text.encode(),
        sheet_name="access.csv",
        sheet=None if body.access_csv is None else body.access_csv.encode(),
        answers=body.variables,
    )
    done = await importing.run(by.core, source, dry_run=body.dry_run)
    return shown(Imported, done, servers=[shown(ImportedServer, each) for each in done.outcomes])


@route("GET", "/imports")
async def imports(by: AsPerson, paging: Paging) -> Page[PastImport]:
    """The imports that can be undone."""
    return paging.of_all(await by.db.read(import_history.listed), showing(PastImport))


@route("DELETE", "/imports/{id}")
async def undo(by: AsPerson, id: str) -> None:
    """Undo an import."""
    await by.db.write(import_history.undo, id)
