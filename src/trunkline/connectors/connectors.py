"""Store and query connectors, and decide who has access to each.

To add or edit a connector, use `connections.Setup`, which checks it against its server first.
"""

import base64
from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, func, select

from trunkline.backends import IN_QUERY
from trunkline.backends.openapi_source import OpenApiSource
from trunkline.connectors import catalog, tools
from trunkline.connectors.auth import Auth, AuthKind, Credential, clean_secret, clean_token
from trunkline.connectors.tables import (
    argument_rules,
    connectors,
    deleted_connectors,
    grants,
    icons,
)
from trunkline.egress import Reach, origin
from trunkline.egress.urls import keys_in
from trunkline.errors import NotFound, Problem, suggestion
from trunkline.identity import Person, accounts, audit
from trunkline.policy import DEFAULT_SURFACES, Access, Surface
from trunkline.policy.addresses import normal_host
from trunkline.policy.rules import Rule
from trunkline.store import Cache, Tx, as_struct, matching
from trunkline.vault import Vault

DEFAULT_TIMEOUT = 120.0

SCOPE = "connectors"
# Personal connectors are cached apart, so that a member's edit reloads nothing for anyone else.
PERSONAL_SCOPE = "personal connectors"

_SECRET = connectors.c.secret
_HAS_ICON = connectors.c.id.in_(select(icons.c.connector_id)).label("has_icon")
_CONNECTORS = (
    select(connectors, _HAS_ICON, argument_rules.c.rules)
    .outerjoin(argument_rules)
    .order_by(connectors.c.id)
)
# Join each connector's subjects into one row, since it can be granted to thousands of people. A
# space is a safe separator, because no id contains one.
_GRANTED = (
    select(grants.c.connector_id, func.aggregate_strings(grants.c.subject, " "))
    .join(connectors)
    .group_by(grants.c.connector_id)
)
_OWNERS = select(connectors.c.owner_id)


def everyone_of(app_id: str | None) -> str:
    """Return the grant subject for everyone in an app or, with None, everyone outside any app."""
    return f"everyone:{app_id}" if app_id else "everyone"


class Connector(Struct, frozen=True, kw_only=True, dict=True):
    id: str
    name: str
    url: str
    auth: Auth
    description: str = ""
    catalog_id: str | None = None
    owner_id: str | None = None  # set for a member's own connector
    secret: bytes | None = None  # the sealed `Credential`: a shared key and fixed headers
    fixed_headers: dict[str, str] = {}  # opened from `secret`, and sent beside any credential
    openapi: OpenApiSource | None = None  # set for a REST API, whose base is `url`
    enabled: bool = True
    open_web: bool = False
    surfaces: frozenset[Surface] = DEFAULT_SURFACES
    timeout: float = DEFAULT_TIMEOUT
    accept_changes: bool = False  # whether changed tool definitions are accepted without review
    allow_changes: bool = False  # whether sign-in asks for the catalog's write scopes
    send_identity: bool = False
    identity_token: str | None = None  # never stored: see `Credentials.identified`
    checked: bool = False  # whether the server has answered at this address
    proven: bool = True  # false while no request that needs the shared key has succeeded
    attention: str | None = None  # a message about a problem that needs an admin
    dialect: str | None = None
    capabilities: dict[str, Any] = {}
    listing: str | None = None  # the digest of its tool list, unless each connection has one
    tools_read_at: float | None = None
    created_at: float = 0.0
    has_icon: bool = False
    subjects: frozenset[str] = frozenset()  # who it is granted to: see `tables.grants`
    rules: tuple[Rule, ...] = ()

    def __repr__(self) -> str:
        return f"Connector({self.id!r}, ...)"  # the URL and the headers may be secret

    @cached_property
    def origin(self) -> str:
        return origin(self.url) if self.url else ""

    @cached_property
    def reach(self) -> Reach:
        return Reach.PUBLIC if self.owner_id else Reach.LISTED

    @cached_property
    def returns_private_content(self) -> bool:
        if self.auth.per_person or self.send_identity or not self.open_web:
            return True
        # A key in the address or a header may open somebody's account, even with no sign-in.
        has_key = self.auth.kind is AuthKind.NONE and bool(keys_in(self.url) or self.auth.headers)
        return has_key and not (self.entry and self.entry.open_web)

    @cached_property
    def service_hosts(self) -> frozenset[str]:
        """The web hosts of the connector's own service, such as linear.app for mcp.linear.app.

        Other subdomains do not count, because many services hand those out to their customers.
        """
        host = normal_host(self.origin.partition("://")[2])
        first, _, site = host.partition(".")
        sites = (site, "www." + site) if first in ("mcp", "api") and "." in site else ()
        return frozenset((host, *sites, *(self.entry.service_hosts if self.entry else ())))

    @cached_property
    def entry(self) -> catalog.Entry | None:
        return catalog.find(self.catalog_id) if self.catalog_id else None

    @property
    def page_path(self) -> str:
        """The page on which this connector is managed."""
        return f"{'/settings/connectors' if self.owner_id else '/admin/connectors'}/{self.id}"

    @property
    def logo(self) -> str | None:
        """Its catalog entry's logo, as SVG. This is shown in place of the server's own icon."""
        return catalog.logo(self.entry.logo) if self.entry else None

    @property
    def icon_path(self) -> str | None:
        return f"/connectors/{self.id}/icon" if self.has_icon or self.logo else None

    def open_secret(self, vault: Vault) -> Credential | None:
        """Decrypt the shared key and the fixed headers, if there are any."""
        if self.secret is None:
            return None
        return vault.open(_SECRET, self.id, self.secret, Credential)

    def lacking_secrets(self, secret: Credential | None) -> list[str]:
        """Return the headers that an import named without a value, and that still have none."""
        named = [self.auth.has_key and self.auth.credential_header, *(self.auth.headers or ())]
        held = secret.headers if secret else {}
        return [] if self.checked else [name for name in named if name and name not in held]

    def with_fixed_headers(self, secret: Credential | None) -> "Connector":
        """Return a copy that holds the values of `auth.headers`, if they are for this origin."""
        names = {name.strip() for name in self.auth.headers or ()}
        applies = secret and secret.origin == self.origin and not self.auth.headers_are_the_key
        held = secret.headers if secret and applies else {}
        return replace(self, fixed_headers={n: v for n, v in held.items() if n in names})

    def token_headers(self, token: str) -> dict[str, str]:
        """Return the headers that carry a person's token or a shared API key."""
        if self.auth.query:
            return {IN_QUERY + self.auth.query.strip(): token}
        header, entry = (self.auth.header or "").strip(), self.entry
        if not header:
            return {"Authorization": "Bearer " + token}
        prefix = entry.header_prefix if entry and entry.header == header else ""
        return {header: prefix + token.removeprefix(prefix)}

    def key_headers(self, auth: Auth) -> dict[str, str]:
        """Return the header for a shared key or password. `auth` must still hold the secret."""
        if auth.bearer is not None:
            return self.token_headers(clean_token(auth.bearer, "bearer"))
        if auth.api_key is not None:
            return self.token_headers(clean_secret(auth.api_key, "api_key"))
        if auth.username is not None:
            pair = base64.b64encode(f"{auth.username}:{auth.password}".encode()).decode()
            return {"Authorization": f"Basic {pair}"}
        return {}

    def rules_for(self, person: Person) -> tuple[Rule, ...]:
        """Select the rules on arguments that are for everyone, this person or their groups."""
        ids = {person.id, *person.groups}
        return tuple(rule for rule in self.rules if rule.subjects is None or rule.subjects & ids)

    def managed_by(self, person: Person) -> bool:
        """Tell whether a person may edit it. Admins can only list and remove a personal one."""
        return person.id == self.owner_id if self.owner_id else person.is_admin

    def granted_to(self, person: Person) -> bool:
        """Tell whether a person has any access, in any workspace, even as a viewer."""
        return self.access(person) is not Access.NONE

    def access(self, person: Person, workspace_id: str | None = None) -> Access:
        if not person.has_access:
            return Access.NONE
        if self.owner_id or person.is_admin:
            return Access.FULL if self.managed_by(person) else Access.NONE
        subjects = self.subjects
        if person.id in subjects or (
            everyone_of(person.app_id) in subjects and not person.owner_id
        ):
            return Access.FULL
        workspaces = subjects if workspace_id is None else subjects & {workspace_id}
        if not (subjects.isdisjoint(person.groups) and workspaces.isdisjoint(person.editor_of)):
            return Access.FULL
        return Access.NONE if workspaces.isdisjoint(person.viewer_of) else Access.VIEWER


class DeletedConnector(Struct, frozen=True):
    """The latest connector to be deleted under an id, which another may have taken since."""

    id: str
    name: str
    deleted_at: float


async def cached(cache: Cache) -> dict[str, Connector]:
    return merged(
        await cache.get(SCOPE, owned_by, None), await cache.get(PERSONAL_SCOPE, _personal)
    )


def merged(shared: dict[str, Connector], personal: dict[str, Connector]) -> dict[str, Connector]:
    return dict(sorted((shared | personal).items())) if personal else shared


def owned_by(tx: Tx, person_id: str | None) -> dict[str, Connector]:
    """Return a person's own connectors or, for None, those that admins have added."""
    return _where(tx, owner_id=person_id)


def _personal(tx: Tx) -> dict[str, Connector]:
    return _where(tx, connectors.c.owner_id.is_not(None))


def touch(tx: Tx, connector_id: str) -> None:
    """Drop a connector from every node's cache, when the transaction commits."""
    owner_id = matching(tx, _OWNERS, id=connector_id).scalar()
    tx.touch(*((PERSONAL_SCOPE, accounts.scope(owner_id)) if owner_id else (SCOPE,)))


async def managed(cache: Cache, person: Person, connector_id: str) -> Connector:
    """Return a connector that this person manages. Any other is reported as not found."""
    connector = (await cached(cache)).get(connector_id)
    if connector and connector.managed_by(person):
        return connector
    raise NotFound("There is no such connector, or it is not yours to manage.")


def by_id(tx: Tx, only: str | None = None) -> dict[str, Connector]:
    return _where(tx) if only is None else _where(tx, id=only)


def _where(tx: Tx, *conditions: ColumnElement[bool], **equal: Any) -> dict[str, Connector]:
    granted = matching(tx, _GRANTED, *conditions, **equal).all()
    subjects = {connector_id: joined.split(" ") for connector_id, joined in granted}
    found = {
        row.id: as_struct(
            row,
            Connector,
            subjects=subjects.get(row.id, ()),
            rules=row.rules or (),
            url=tx.vault.open(connectors.c.url, row.id, row.url, str),
            openapi=row.openapi
            and tx.vault.open(connectors.c.openapi, row.id, row.openapi, OpenApiSource),
        )
        for row in matching(tx, _CONNECTORS, *conditions, **equal).all()
    }
    with_headers = (each for each in found.values() if each.auth.headers)
    return found | {c.id: c.with_fixed_headers(c.open_secret(tx.vault)) for c in with_headers}


def find(tx: Tx, connector_id: str) -> Connector | None:
    return by_id(tx, connector_id).get(connector_id)


def get(tx: Tx, connector_id: str) -> Connector:
    if connector := find(tx, connector_id):
        return connector
    raise NotFound(f"There is no connector called {connector_id[:64]}.")


def named(tx: Tx, text: str) -> Connector:
    """Find a connector by a typed id, ignoring case, or raise with a suggestion."""
    if connector := find(tx, text.strip().lower()):
        return connector
    hint = suggestion(text.lower(), tx.scalars(select(connectors.c.id)))
    raise NotFound(f"There is no connector called {text[:64]}. {hint}".strip())


def lock(tx: Tx, connector_id: str) -> None:
    """Take the lock that guards changes to a connector, its tools and its set of connections."""
    tx.lock("connector:" + connector_id)


def prevent_deletion(tx: Tx, connector_id: str) -> bool:
    """Keep a connector from being deleted until `tx` ends. Returns False if it is already gone."""
    row = select(connectors.c.id).filter_by(id=connector_id)
    return tx.first(row.with_for_update(read=True, key_share=True)) is not None


def insert(tx: Tx, connector: Connector) -> None:
    values = {name: getattr(connector, name) for name in connectors.c.keys()}  # noqa: SIM118
    if not tx.insert_new(connectors, **_stored(tx, connector.id, values) | {"created_at": tx.now}):
        raise Problem(
            f"There is already a connector with the id {connector.id}. Give this one another id.",
            field="id",
        )
    touch(tx, connector.id)


def update(tx: Tx, /, connector_id: str, **values: Any) -> None:
    stored = _stored(tx, connector_id, values)
    if "owner_id" in values:  # also invalidate the previous owner's cache scope
        touch(tx, connector_id)
    tx.execute(connectors.update().filter_by(id=connector_id).values(stored))
    touch(tx, connector_id)


def set_secret(tx: Tx, connector_id: str, credential: Credential) -> None:
    update(tx, connector_id, secret=tx.vault.seal(connectors.c.secret, connector_id, credential))


def flag(tx: Tx, connector_id: str, attention: str | None) -> None:
    """Set the message that asks admins to look at a connector, or clear it with None."""
    connector = find(tx, connector_id)
    if connector and connector.attention != attention:
        update(tx, connector_id, attention=attention)


def delete(tx: Tx, connector: Connector) -> None:
    touch(tx, connector.id)
    tx.execute(connectors.delete().where(connectors.c.id == connector.id))
    tx.touch(tools.scope(connector.id))
    tx.upsert(deleted_connectors, id=connector.id, name=connector.name, deleted_at=tx.now)
    audit.record(tx, "deleted the connector", connector.id)


def deleted(tx: Tx, only: str | None = None) -> dict[str, DeletedConnector]:
    query = select(deleted_connectors).filter_by(**({"id": only} if only else {}))
    return {row.id: as_struct(row, DeletedConnector) for row in tx.all(query)}


def forget_deleted_before(tx: Tx, moment: float) -> None:
    tx.execute(deleted_connectors.delete().where(deleted_connectors.c.deleted_at < moment))


def _stored(tx: Tx, connector_id: str, values: dict[str, Any]) -> dict[str, Any]:
    if "url" in values:
        values["url"] = tx.vault.seal(connectors.c.url, connector_id, values["url"])
    if values.get("openapi"):
        values["openapi"] = tx.vault.seal(connectors.c.openapi, connector_id, values["openapi"])
    return values
