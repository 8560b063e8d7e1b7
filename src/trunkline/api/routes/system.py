"""Routes for the whole installation: settings, the model, setup files and imports."""

import asyncio
from typing import Any

import msgspec
from msgspec import UNSET, Struct, field
from msgspec.structs import asdict, replace

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.schemas import Body, Page, Paging, showing, shown
from trunkline.assistant import model_choice
from trunkline.errors import NotFound
from trunkline.identity.names import clean_name
from trunkline.provisioning import applying, documents, exporting, import_history, importing
from trunkline.provisioning.import_history import ImportState
from trunkline.provisioning.redaction import shown_url
from trunkline.provisioning.sections import SECTIONS, save_settings
from trunkline.settings import Settings

route = Router("System", {"/admin": Audience.ADMIN})
setup_route = Router("Setup files", {"/admin": Audience.ADMIN})
WITH_ESCAPES = 41  # megabytes: room for a 20 MB file, escaped as a JSON string


def change_of(section: str) -> Any:
    """Define the PATCH body for one section of a setup file. Null resets a key to its default."""
    fields = [(name, kind | None, UNSET) for name, kind in SECTIONS[section].keys.items()]
    return msgspec.defstruct(f"{section.title()}Change", fields, bases=(Body,))


SettingsChange: Any = change_of("settings")
ModelChange: Any = change_of("model")


class SavedModel(Struct):
    api: str
    name: str
    shown_address: str
    has_key: bool
    tenant: str
    client_id: str


@route("GET", "/settings")
async def settings(by: AsPerson) -> Settings:
    """The settings. A password in `proxy` is replaced by an ellipsis."""
    current = await by.core.settings()
    return replace(current, proxy=current.proxy and shown_url(current.proxy))


@route("PATCH", "/settings")
async def change_settings(by: AsPerson, body: SettingsChange) -> Settings:
    """Set what is given. Null brings back the default."""
    given = given_in(body)
    if given.get("proxy", UNSET) == (await settings(by)).proxy:
        del given["proxy"]  # the redacted URL was sent back: keep the saved password
    await by.db.write(save_settings, given)
    return await settings(by)


@route("GET", "/model")
async def model(by: AsPerson) -> SavedModel:
    """The assistant's model."""
    saved = await _saved(by)
    return SavedModel(
        saved.api,
        saved.name,
        shown_url(saved.address),
        bool(saved.key),
        saved.tenant,
        saved.client_id,
    )


@route("PATCH", "/model")
async def change_model(by: AsPerson, body: ModelChange) -> SavedModel:
    """Set what is given. A saved key is never sent to a different address."""
    await by.db.write(SECTIONS["model"].apply, given_in(body))
    return await model(by)


@route("POST", "/model/test")
async def test_model(by: AsPerson) -> None:
    """Send the model one short request."""
    await by.features.assistant.model.test(await _saved(by))


@route("DELETE", "/model")
async def remove_model(by: AsPerson) -> None:
    """Remove the model and its key."""
    await by.db.write(model_choice.remove)


async def _saved(by: AsPerson) -> model_choice.ModelChoice:
    if saved := await by.db.read(model_choice.section.read):
        return saved
    raise NotFound("No model is set.")


def given_in(body: Struct) -> dict[str, Any]:
    return {name: value for name, value in asdict(body).items() if value is not UNSET}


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


@setup_route("POST", "/apply", megabytes=WITH_ESCAPES)
async def apply(by: AsPerson, body: File) -> Applied:
    """Apply a setup file, all or nothing. Each mistake in it is in the error's `details`."""
    document = await asyncio.to_thread(documents.parse, "setup", body.text.encode())
    changes = await applying.apply(by.core, document, body.variables, dry_run=body.dry_run)
    return Applied(await asyncio.to_thread(list, map(showing(SetupChange), changes)))


@setup_route("GET", "/export")
async def export(by: AsPerson) -> Exported:
    """The whole setup as a YAML file."""
    exported = await by.db.read(exporting.export)
    return Exported(await asyncio.to_thread(exported.as_yaml), exported.variables)


@setup_route("POST", "/imports", megabytes=WITH_ESCAPES)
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


@setup_route("GET", "/imports")
async def imports(by: AsPerson, paging: Paging) -> Page[PastImport]:
    """The imports that can be undone."""
    return paging.of_all(await by.db.read(import_history.listed), showing(PastImport))


@setup_route("DELETE", "/imports/{id}")
async def undo(by: AsPerson, id: str) -> None:
    """Undo an import."""
    await import_history.undo(by.db, id)
