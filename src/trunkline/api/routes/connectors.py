"""Adding, changing and deleting connectors, and the catalog that they come from."""

from msgspec import Struct

from trunkline.api.admission import AsPerson, Audience
from trunkline.api.managed import MANAGERS, managed
from trunkline.api.paging import Page, Paging
from trunkline.api.routing import Router
from trunkline.api.shapes import shown
from trunkline.connections import setup
from trunkline.connections.oauth import clients
from trunkline.connectors import Connector, Draft, catalog, connectors
from trunkline.connectors.auth import AuthKind
from trunkline.policy import Surface
from trunkline.provisioning.redaction import shown_url

route = Router("Connectors", MANAGERS)
admin = Router("Connectors", {"/admin": Audience.ADMIN})


class SignInMethod(Struct):
    kind: AuthKind
    shared: bool
    grant: str
    header: str | None
    client_id: str | None
    client_of: str | None
    scopes: tuple[str, ...] | None


class SavedConnector(Struct):
    """Secrets are never shown. In `shown_url`, whatever may be one is replaced by an ellipsis."""

    id: str
    name: str
    description: str
    shown_url: str
    auth: SignInMethod
    catalog_id: str | None
    owner_id: str | None
    enabled: bool
    open_web: bool
    surfaces: frozenset[Surface]
    timeout: float
    accept_changes: bool
    allow_changes: bool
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
    url_help: str | None
    token_help: str | None
    registration: Registration | None


@admin("GET", "/catalog")
async def browse(by: AsPerson, paging: Paging, q: str = "") -> Page[CatalogEntry]:
    """The catalog. Add an entry by giving its id as `catalog`."""
    public_url = (await by.core.settings()).public_url
    return paging.of_all(catalog.search(q), lambda entry: _entry(entry, public_url))


@route("GET")
async def listed(by: AsPerson, paging: Paging) -> Page[SavedConnector]:
    """The connectors that you manage. An admin also sees members' own, and can delete them."""
    known = (await connectors.cached(by.core.cache)).values()
    return paging.of_all(
        [c for c in known if by.person.is_admin or c.managed_by(by.person)], _saved
    )


@route("POST")
async def add(by: AsPerson, body: Draft) -> SavedConnector:
    """Check that the server answers and accepts the credential, and then save it, read-only."""
    return _saved(await by.core.setup.add(body, by.person))


@route("GET", "/{connector}")
async def one(by: AsPerson, connector: str) -> SavedConnector:
    """One connector."""
    return _saved(await managed(by, connector))


@route("PATCH", "/{connector}")
async def edit(by: AsPerson, connector: str, body: Draft) -> SavedConnector:
    """Set what is given. A new origin drops the connector's credentials."""
    return _saved(await by.core.setup.edit((await managed(by, connector)).id, body, by.person))


@route("DELETE", "/{connector}")
async def delete(by: AsPerson, connector: str) -> None:
    """Delete its settings, connections and stored tokens."""
    await by.db.write(setup.delete, connector, by.person)


@route("DELETE", "/{connector}/registration")
async def register_again(by: AsPerson, connector: str) -> None:
    """Have Trunkline register at the provider anew, at the next sign-in."""
    await by.db.write(clients.register_again, (await managed(by, connector)).id)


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
    auth = shown(SignInMethod, connector.auth)
    return shown(SavedConnector, connector, shown_url=shown_url(connector.url), auth=auth)
