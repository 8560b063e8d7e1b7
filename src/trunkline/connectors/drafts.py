"""Turn a request to add or edit a connector into a `Connector`, and check who may make it."""

import re
import secrets
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from trunkline.backends.openapi_source import Operations
from trunkline.connectors import catalog
from trunkline.connectors.auth import Auth, AuthKind
from trunkline.connectors.catalog import variables
from trunkline.connectors.connectors import Connector
from trunkline.connectors.naming import fit_connector_id, suggest_name
from trunkline.egress import Network, clean_url
from trunkline.egress.urls import host_and_port, parse_url
from trunkline.errors import Forbidden, NotFound, Problem, at_field, suggestion
from trunkline.identity import Person
from trunkline.identity.names import clean_name
from trunkline.policy import Surface
from trunkline.settings import Settings

CONNECTOR_ID = re.compile(r"(?!.*__)[a-z_][a-z0-9_-]{0,39}(?<!_)")
LONGEST_TIMEOUT = 3600
PLAIN_FIELDS = (
    "enabled",
    "open_web",
    "surfaces",
    "timeout",
    "accept_changes",
    "allow_changes",
    "send_identity",
)


class Draft(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The requested settings. A field left as None is kept, or gets its default when adding."""

    id: str | None = None
    catalog: str | None = None
    name: str | None = None
    description: str | None = None
    variables: dict[str, str | int] | None = None  # the catalog entry's, such as a tenant
    url: str | None = None
    openapi: str | None = None  # the address of a REST API's document; `url` is then its base
    openapi_document: str | None = None  # or the document itself
    operations: Operations | None = None
    auth: Auth | None = None
    enabled: bool | None = None
    open_web: bool | None = None
    surfaces: frozenset[Surface] | None = None
    timeout: Annotated[float, Meta(gt=0, le=LONGEST_TIMEOUT)] | None = None
    accept_changes: bool | None = None
    allow_changes: bool | None = None
    send_identity: bool | None = None

    def connector_id(self) -> str:
        if self.id is None:
            return fit_connector_id(self.catalog or self.name or suggest_name(self.address()))
        if not CONNECTOR_ID.fullmatch(connector_id := self.id.strip().lower()):
            raise Problem(
                "An id starts with a letter, and has up to 40 letters, digits, hyphens and single "
                f"underscores. Try {fit_connector_id(self.id)}.",
                field="id",
            )
        return connector_id

    def address(self) -> str:
        if not (self.url and self.url.strip()):
            if self.openapi or self.openapi_document:
                raise Problem("Give the API's base URL.", field="url")
            raise Problem("Give the server's address, or a catalog entry.", field="url")
        with at_field("url"):
            return clean_url(self.url)


def with_variables(draft: Draft, before: Connector | None) -> Draft:
    """Fill in the catalog entry's address, headers and OAuth endpoints from `draft.variables`.

    The variables themselves are not stored, so a draft that gives its `url` needs no variables.
    """
    entry = _entry(draft.catalog) if draft.catalog else before and before.entry
    if draft.variables is None and (before or draft.url or not entry):
        return draft
    if not entry:
        raise Problem("Only a catalog entry has variables.", field="variables")
    given = {name: str(value) for name, value in (draft.variables or {}).items()}
    if not (values := variables.checked(entry.variables, given, entry.url)):
        return draft
    url = variables.fill(entry.url, values)
    if draft.url and draft.address() != url:
        raise Problem("Give the address or its variables, not both.", field="url")
    auth = draft.auth or (before.auth if before else Auth(kind=AuthKind(entry.auth)))
    headers = {name: variables.fill(text, values) for name, text in entry.headers.items()}
    others = {name: text for name, text in (auth.headers or {}).items() if name not in headers}
    changes: dict[str, Any] = {"headers": others | {n: v for n, v in headers.items() if v} or None}
    if auth.kind is AuthKind.OAUTH:
        for name, template in entry.endpoints.items():
            entered = draft.auth and getattr(draft.auth, name)
            changes[name] = entered or variables.fill(template, values)
    auth = msgspec.structs.replace(auth, **changes)
    return msgspec.structs.replace(draft, url=url, auth=auth, variables=None)


def new_connector(draft: Draft, by: Person | None) -> Connector:
    """Start a connector from a draft. One that a member adds is personal to them."""
    if by is None or by.is_admin:
        return with_defaults(draft, draft.connector_id(), None)
    if draft.catalog:
        raise Forbidden("Only an admin can add a connector from the catalog.")
    # The suffix keeps a member from taking, or probing for, an id that an admin would use.
    own_id = f"{draft.connector_id()[:33].rstrip('_')}-{secrets.token_hex(3)}"
    return with_defaults(draft, own_id, by.id)


def revise(connector: Connector, draft: Draft) -> Connector:
    changes: dict[str, Any] = {
        name: value for name in PLAIN_FIELDS if (value := getattr(draft, name)) is not None
    }
    if draft.catalog is not None and _entry(draft.catalog).id != connector.catalog_id:
        raise Problem(
            f"The id {connector.id} belongs to another connector. Choose a different id.",
            field="id",
        )
    if not 0 < changes.get("timeout", 1) <= LONGEST_TIMEOUT:
        message = f"The timeout must be more than 0 seconds, and at most {LONGEST_TIMEOUT}."
        raise Problem(message, field="timeout")
    if draft.name is not None:
        changes["name"] = clean_name(draft.name)
    if draft.description is not None:
        changes["description"] = " ".join(draft.description.split())[:500]
    if draft.url is not None:
        changes["url"] = draft.address()
    if draft.auth is not None:
        draft.auth.check()
        changes["auth"] = draft.auth.blanked()
    after = msgspec.structs.replace(connector, **changes)
    if draft.accept_changes is None and after.origin != connector.origin and is_custom(after):
        return msgspec.structs.replace(after, accept_changes=False)  # the new host is not trusted
    return after


def check_allowed(
    before: Connector | None, after: Connector, by: Person | None, system: Settings
) -> None:
    if by and not after.managed_by(by):
        raise NotFound(f"There is no connector called {after.id}.")
    was_cleared = before and not before.open_web and before.origin == after.origin
    if by and after.owner_id and not (after.open_web or was_cleared):
        raise Forbidden("Only an admin can clear the open web mark.", field="open_web")
    # An identity token would bypass the grants for that server.
    if after.owner_id and after.send_identity:
        raise Forbidden("Only an admin's connector can send identity.", field="send_identity")
    for_everyone = after.auth.uses_connections and not after.auth.per_person
    if after.owner_id and (after.auth.client_of or for_everyone):
        raise Forbidden(
            "A personal connector signs in as its owner, with its own client.", field="auth"
        )
    if is_custom(after) and not (before and before.origin == after.origin):
        check_may_add_custom(system, is_personal=after.owner_id is not None)


def check_may_add_custom(system: Settings, *, is_personal: bool) -> None:
    """Apply `custom_connectors`. A personal connector is one that a member adds."""
    if system.custom_connectors == "off":
        raise Forbidden("Custom connectors are off (custom_connectors). Choose from the catalog.")
    if is_personal and system.custom_connectors != "everyone":
        raise Forbidden("Only admins can add a custom connector here.")


def is_custom(connector: Connector) -> bool:
    """Tell whether a connector is custom: not from the catalog, or pointed at another host."""
    entry = connector.entry
    return entry is None or not (entry.url_help or entry.is_at(connector.origin))


def default_open_web(before: Connector | None, after: Connector, network: Network) -> bool:
    """Return the default for `open_web`, which is on for a public custom server with no auth."""
    if after.owner_id:  # an admin's clearing of `open_web` holds only for the same origin
        return after.open_web or before is None or before.origin != after.origin
    if not is_custom(after):
        return after.open_web
    if before and _host_and_auth(before) == _host_and_auth(after):
        return after.open_web
    if _is_open_to_anyone(after, network):
        return True
    return after.open_web and not (before and _is_open_to_anyone(before, network))


def with_defaults(draft: Draft, connector_id: str, owner_id: str | None) -> Connector:
    """Build a new connector with its defaults, for `revise` to fill in."""
    if draft.catalog is None:
        name = draft.name or (draft.id or "").strip() or suggest_name(draft.address())
        auth = Auth(kind=AuthKind.NONE)
        return Connector(
            id=connector_id,
            name=clean_name(name),
            url="",
            auth=auth,
            owner_id=owner_id,
            open_web=owner_id is not None,
        )
    entry = _entry(draft.catalog)
    if entry.auth == "shared" and draft.auth is None:
        raise Problem(f"{entry.name} needs a shared key. {entry.token_help}", field="auth")
    return Connector(
        id=connector_id,
        name=entry.name,
        description=entry.description,
        url="" if "{" in entry.url else entry.url,  # a template is filled by `with_variables`
        catalog_id=entry.id,
        auth=Auth(
            kind=AuthKind(entry.auth), header=entry.header if entry.auth == "token" else None
        ),
        open_web=entry.open_web,
        accept_changes=True,
    )


def _host_and_auth(connector: Connector) -> tuple[str, AuthKind, bool]:
    return connector.origin, connector.auth.kind, bool(connector.auth.headers)


def _is_open_to_anyone(connector: Connector, network: Network) -> bool:
    if connector.send_identity:
        return False
    auth = connector.auth
    anonymous = auth.kind is AuthKind.NONE and not auth.headers and bool(connector.url)
    return anonymous and host_and_port(parse_url(connector.url)) not in network.listed()


def _entry(name: str) -> catalog.Entry:
    if entry := catalog.find(name.strip().lower()):
        return entry
    known = [entry.id for entry in catalog.entries()]
    hint = suggestion(name.lower(), known, "`trunkline catalog list` shows them all.")
    raise Problem(f"The catalog has no entry called {name[:64]}. {hint}", field="catalog")
