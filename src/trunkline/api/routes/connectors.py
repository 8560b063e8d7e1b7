"""Routes for managing connectors: the catalog, settings, tool review, grants and connections.

An admin manages the shared connectors, and a member their own.
"""

from typing import Literal

from msgspec import UNSET, Raw, Struct, UnsetType, field
from msgspec.structs import asdict

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.schemas import ApiError, Body, Page, Paging, showing, shown
from trunkline.backends.openapi_source import Operations, Survey
from trunkline.connections import connections, openapi, roster
from trunkline.connections.oauth import clients
from trunkline.connectors import Connector, Draft, catalog, connectors, grants, registry, review
from trunkline.connectors.auth import AuthKind
from trunkline.connectors.catalog.variables import Variable
from trunkline.connectors.tool_rules import ToolChange
from trunkline.errors import NotFound
from trunkline.policy import Surface, ToolClass
from trunkline.protocol import Json
from trunkline.provisioning import access_review
from trunkline.provisioning.redaction import shown_url

MANAGERS = {"/admin/connectors": Audience.ADMIN, "/me/own-connectors": Audience.MEMBER}
route = Router("Connectors", MANAGERS)
admin = Router("Connectors", {"/admin": Audience.ADMIN})
tool_route = Router(
    "Reviewing tools", {f"{p}/{{connector}}/tools": who for p, who in MANAGERS.items()}
)
access_route = Router("Access", {"/admin/connectors/{connector}": Audience.ADMIN})
View = Literal["all", "on", "off", "new", "changed", "locked", "reads", "changes", "destructive"]


class SignInMethod(Struct):
    kind: AuthKind
    shared: bool
    grant: str
    header: str | None
    query: str | None
    client_id: str | None
    client_of: str | None
    scopes: tuple[str, ...] | None


class SavedOpenApi(Struct):
    """A REST API's document. It has no `shown_address` if it was uploaded."""

    shown_address: str | None
    operations: Operations


class GivenDocument(Body, frozen=True):
    """An OpenAPI document: its address, or its text."""

    openapi: str | None = None
    openapi_document: str | None = None


class SavedConnector(Struct):
    """Secrets are never shown. In `shown_url`, whatever may be one is replaced by an ellipsis."""

    id: str
    name: str
    description: str
    shown_url: str
    openapi: SavedOpenApi | None
    auth: SignInMethod
    catalog_id: str | None
    owner_id: str | None
    enabled: bool
    open_web: bool
    surfaces: frozenset[Surface]
    timeout: float
    accept_changes: bool
    allow_changes: bool
    send_identity: bool
    proven: bool
    attention: str | None
    tools_read_at: float | None


class Registration(Struct):
    """What to register at the provider, before adding the connector with its client."""

    redirect_uri: str
    warning: str | None
    scopes: tuple[str, ...]
    scopes_for_changes: tuple[str, ...]


class CatalogEntry(Struct):
    id: str
    name: str
    category: str
    description: str
    url: str
    auth: str
    alternatives: tuple[str, ...]
    steps: tuple[str, ...]
    notes: tuple[str, ...]
    unconfirmed: tuple[str, ...]
    variables: dict[str, Variable]
    rank: int | None
    url_help: str | None
    token_help: str | None
    registration: Registration | None


@admin("GET", "/catalog")
async def browse(by: AsPerson, paging: Paging, q: str = "") -> Page[CatalogEntry]:
    """The catalog. Add an entry by giving its id as `catalog`."""
    public_url = (await by.core.settings()).public_url
    return paging.of_all(catalog.search(q), lambda entry: _entry(entry, public_url))


@admin("GET", "/registry")
async def search_registry(by: AsPerson, q: str = "", cursor: str = "") -> registry.RegistryPage:
    """Unvetted servers from the registry at `registry_url`. Add one by its remote's `url`."""
    return await registry.search(by.core.egress, await by.core.settings(), q, cursor)


@route("GET")
async def listed(by: AsPerson, paging: Paging) -> Page[SavedConnector]:
    """The connectors that you manage. An admin also sees members' own, and can delete them."""
    known = (await connectors.cached(by.core.cache)).values()
    return paging.of_all(
        [c for c in known if by.person.is_admin or c.managed_by(by.person)], _saved
    )


@route("POST", megabytes=30)
async def add(by: AsPerson, body: Draft) -> SavedConnector:
    """Check that the server answers and accepts the credential, and then save it, read-only."""
    return _saved(await by.core.setup.add(body, by.person))


@route("POST", "/openapi-preview", megabytes=30)
async def preview_openapi(by: AsPerson, body: GivenDocument) -> Survey:
    """Read an OpenAPI document: its operations, and a base URL and sign-in to confirm."""
    draft = Draft(openapi=body.openapi, openapi_document=body.openapi_document)
    return await openapi.preview(by.core.egress, await by.core.settings(), draft, by.person)


@route("GET", "/{connector}/operations")
async def list_operations(by: AsPerson, connector: str) -> Survey:
    """A REST API's operations: which are picked, and why any cannot be used."""
    core, found = by.core, await _managed(by, connector)
    await core.settings()
    return await openapi.survey(core.db, core.egress, core.credentials, found, by.person.id)


@route("GET", "/{connector}")
async def one(by: AsPerson, connector: str) -> SavedConnector:
    """One connector."""
    return _saved(await _managed(by, connector))


@route("PATCH", "/{connector}", megabytes=30)
async def edit(by: AsPerson, connector: str, body: Draft) -> SavedConnector:
    """Set what is given. A new origin drops the connector's credentials."""
    return _saved(await by.core.setup.edit((await _managed(by, connector)).id, body, by.person))


@route("DELETE", "/{connector}")
async def delete(by: AsPerson, connector: str) -> None:
    """Delete a connector, with its settings, connections and stored tokens."""
    await by.core.setup.delete(connector, by.person)


@route("DELETE", "/{connector}/registration")
async def register_again(by: AsPerson, connector: str) -> None:
    """Have Trunkline register at the provider anew, at the next sign-in."""
    await by.db.write(clients.register_again, (await _managed(by, connector)).id)


def _entry(entry: catalog.Entry, public_url: str) -> CatalogEntry:
    registration = None
    if entry.oauth and entry.oauth.needs_client:
        registration = Registration(
            clients.redirect_uri(public_url),
            catalog.redirect_warning(entry, public_url),
            entry.oauth.scopes(allow_changes=False) or (),
            entry.oauth.scopes_write,
        )
    return shown(CatalogEntry, entry, registration=registration)


def _saved(connector: Connector) -> SavedConnector:
    auth, source = shown(SignInMethod, connector.auth), connector.openapi
    api = source and SavedOpenApi(shown_url(source.address) or None, source.operations)
    return shown(
        SavedConnector, connector, shown_url=shown_url(connector.url), openapi=api, auth=auth
    )


class ReviewedTool(Struct, kw_only=True):
    """Assistants see `accepted`. `pending` holds changed definitions, by their hashes."""

    name: str
    exposed_name: str
    title: str
    kind: ToolClass = field(name="class")
    enabled: bool
    locked: bool
    ask_first: bool
    ask_every_time: bool
    is_new: bool
    accepted: Json
    pending: dict[str, Json]


class BulkChange(Body, frozen=True):
    names: list[str]
    change: ToolChange
    confirmed: tuple[str, ...] = ()


class Objections(Struct):
    """Why some tools were not changed, such as locked tools that are not in `confirmed`."""

    objections: list[str]


class Hashes(Body, frozen=True):
    hashes: list[str]


@tool_route("GET")
async def list_tools(
    by: AsPerson, connector: str, paging: Paging, q: str = "", show: View = "all"
) -> Page[ReviewedTool]:
    """The connector's tools, with their classes and switches."""
    await _managed(by, connector)
    names = paging.of_all(await by.db.read(review.tool_names, connector, q, show), str)
    found = await by.db.read(review.listed, connector, names.items, most_diffs=None)
    return Page(list(map(_reviewed, found)), names.next)


class ServerNotes(Struct):
    """Assistants get `instructions`. `pending` holds changed ones, by the hashes to accept."""

    instructions: list[str]
    pending: dict[str, str]
    left_out: list[str]


@route("GET", "/{connector}/notes")
async def notes(by: AsPerson, connector: str) -> ServerNotes:
    """The server's instructions, and the tools that it lists but that cannot be offered."""
    await _managed(by, connector)
    return ServerNotes(*await by.db.read(review.current_notes, connector))


@tool_route("PATCH")
async def change_many(by: AsPerson, connector: str, body: BulkChange) -> Objections:
    """Change several tools. Name in `confirmed` each destructive or locked one to loosen."""
    await _managed(by, connector)
    return Objections(
        await review.change_in_batches(by.db, connector, body.names, body.change, body.confirmed)
    )


@tool_route("PATCH", "/{tool}")
async def change_tool(by: AsPerson, connector: str, tool: str, body: ToolChange) -> None:
    """Change one tool, by the server's own name for it."""
    await _managed(by, connector)
    await by.db.write(review.change, connector, tool, body)


@tool_route("POST", "/accept")
async def accept(by: AsPerson, connector: str, body: Hashes) -> None:
    """Accept changed definitions."""
    await _managed(by, connector)
    await by.db.write(review.accept, connector, body.hashes)


@tool_route("POST", "/read")
async def read_again(by: AsPerson, connector: str) -> None:
    """Read the server's tools again."""
    await _managed(by, connector)
    await by.core.linker.read_again(connector, by.person.id)


def _reviewed(tool: review.ToolReview) -> ReviewedTool:
    pending = {body_hash: Raw(text) for body_hash, text in tool.pending_json.items()}
    return shown(ReviewedTool, tool, pending=pending, **asdict(tool.rules))


class Granted(Body, frozen=True):
    """Who is granted a connector, by id. It is replaced whole. `teams` are groups or workspaces."""

    everyone: bool = False
    people: frozenset[str] = frozenset()
    teams: frozenset[str] = frozenset()


class ToolGain(Struct):
    """`digest` identifies the whole list, and is the same in each of its items."""

    who: str
    tools: list[str]
    summary: str
    digest: str


class SeenGains(Body, frozen=True):
    """Send the `digest` of the gains you saw, or an empty one if there were none.

    If it is left out, nothing is checked.
    """

    digest: str | UnsetType = UNSET


class Holder(Struct):
    id: str
    person_id: str | None
    person: str | None
    label: str
    account: str | None
    state: str
    last_used_at: float | None


class Unconnected(Struct):
    person_id: str
    person: str


@access_route("GET", "/access")
async def granted(by: AsPerson, connector: str) -> Granted:
    """Who is granted the connector. Apps keep grants of their own."""
    await _managed(by, connector)
    return Granted(**asdict(await by.db.read(grants.read, connector)))


@access_route("PUT", "/access")
async def grant(by: AsPerson, connector: str, body: Granted) -> Granted:
    """Set who is granted the connector."""
    await _managed(by, connector)
    await by.db.write(grants.replace, connector, grants.Grants(**asdict(body)))
    return body


@access_route("GET", "/access/review")
async def gains(by: AsPerson, connector: str, paging: Paging) -> Page[ToolGain]:
    """After an import: who would gain which tools."""
    await _managed(by, connector)
    found = await by.db.read(access_review.gains, connector)
    digest = access_review.digest(found)
    return paging.of_all(found, lambda gain: shown(ToolGain, gain, digest=digest))


@access_route("POST", "/access/review")
async def confirm(by: AsPerson, connector: str, body: SeenGains) -> None:
    """Agree to who gains which tools by an import. This releases the tools held for review."""
    await _managed(by, connector)
    seen = None if body.digest is UNSET else body.digest
    if await by.db.write(access_review.save_access, connector, lambda same: same, seen):
        raise ApiError(409, "The gains have changed since you read them. Read them again.")


@access_route("GET", "/connections")
async def holders(
    by: AsPerson, connector: str, paging: Paging, q: str = "", broken: bool = False
) -> Page[Holder]:
    """Who has connected or, with `broken`, only those who need to reconnect."""
    await _managed(by, connector)
    rows, _ = await by.db.read(
        roster.connected, connector, q, paging.wanted, paging.offset, only_broken=broken
    )
    return paging.of_wanted(rows, showing(Holder))


@access_route("GET", "/not-connected")
async def not_connected(
    by: AsPerson, connector: str, paging: Paging, q: str = ""
) -> Page[Unconnected]:
    """Who is granted the connector, and has yet to connect."""
    found = await _managed(by, connector)
    if found.owner_id or not found.auth.per_person:
        return Page([], None)
    rows, _ = await by.db.read(roster.not_connected, connector, q, paging.wanted, paging.offset)
    return paging.of_wanted(rows, lambda row: Unconnected(*row))


@access_route("DELETE", "/connections")
async def revoke_all(by: AsPerson, connector: str) -> None:
    """End everyone's connections, and tell the provider."""
    await _managed(by, connector)
    await connections.revoke_all(by.db, connector)


@access_route("DELETE", "/connections/{id}")
async def revoke(by: AsPerson, connector: str, id: str) -> None:
    """End one connection, and tell the provider."""
    await _managed(by, connector)
    if not await by.db.write(connections.revoke, connector, id):
        raise NotFound("There is no such connection.")


async def _managed(by: AsPerson, connector_id: str) -> Connector:
    return await connectors.managed(by.core.cache, by.person, connector_id)
