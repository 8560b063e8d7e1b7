"""MERGED (rewrite this docstring)

A connector as a call sees it: its settings, and who it is granted to.
Reading and writing connectors. To add or edit one, use `connections.Setup`, which checks it.
"""

import base64
from collections import defaultdict
from collections.abc import Awaitable
from functools import cached_property
from typing import Any

from msgspec import Struct
from sqlalchemy import select

from trunkline.connectors import catalog, tools
from trunkline.connectors.auth import Auth, AuthKind, clean_secret, clean_token
from trunkline.connectors.tables import connectors, grants, icons
from trunkline.egress import Reach, origin
from trunkline.egress.urls import keys_in
from trunkline.errors import NotFound, Problem, suggestion
from trunkline.identity import Person, audit
from trunkline.policy import DEFAULT_SURFACES, Access, Surface
from trunkline.policy.addresses import normal_host
from trunkline.store import Cache, Tx, as_struct

DEFAULT_TIMEOUT = 120.0


def everyone_of(app_id: str | None) -> str:
    """A grant to everyone stops at the edge of an app, in both directions."""
    return f"everyone:{app_id}" if app_id else "everyone"


class Connector(Struct, frozen=True, kw_only=True, dict=True):
    id: str
    name: str
    url: str
    auth: Auth
    description: str = ""
    catalog_id: str | None = None
    owner_id: str | None = None  # set for a member's own connector
    secret: bytes | None = None  # the sealed `Credential` of shared auth
    enabled: bool = True
    open_web: bool = False
    surfaces: frozenset[Surface] = DEFAULT_SURFACES
    timeout: float = DEFAULT_TIMEOUT
    accept_changes: bool = False  # of tool definitions, without an admin
    allow_changes: bool = False  # whether sign-in asks for the catalog's write scopes
    checked: bool = False  # whether the server has answered at this address
    proven: bool = True  # false until a server that lists tools for anyone has taken the key
    attention: str | None = None  # what an admin needs to look at
    dialect: str | None = None
    capabilities: dict[str, Any] = {}
    listing: str | None = None  # its tools, where they are not read per connection
    tools_read_at: float | None = None
    created_at: float = 0.0
    has_icon: bool = False
    subjects: frozenset[str] = frozenset()

    @cached_property
    def origin(self) -> str:
        return origin(self.url) if self.url else ""

    @cached_property
    def reach(self) -> Reach:
        return Reach.PUBLIC if self.owner_id else Reach.LISTED

    @cached_property
    def returns_private_content(self) -> bool:
        if self.auth.per_person or not self.open_web:
            return True
        # A key in the address may open somebody's account, though the connector has no sign-in.
        has_key = self.auth.kind is AuthKind.NONE and bool(keys_in(self.url))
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
    def icon_path(self) -> str | None:
        return f"/connectors/{self.id}/icon" if self.has_icon else None

    def token_headers(self, token: str) -> dict[str, str]:
        """How a person's token, or a shared API key, travels."""
        header, entry = (self.auth.header or "").strip(), self.entry
        if not header:
            return {"Authorization": "Bearer " + token}
        prefix = entry.header_prefix if entry and entry.header == header else ""
        return {header: prefix + token.removeprefix(prefix)}

    def shared_headers(self, auth: Auth) -> dict[str, str]:
        """The headers for shared `auth` that still holds its secrets."""
        if auth.bearer is not None:
            return self.token_headers(clean_token(auth.bearer, "bearer"))
        if auth.api_key is not None:
            return self.token_headers(clean_secret(auth.api_key, "api_key"))
        if auth.username is not None:
            pair = base64.b64encode(f"{auth.username}:{auth.password}".encode()).decode()
            return {"Authorization": f"Basic {pair}"}
        pairs = (auth.headers or {}).items()
        return {name.strip(): clean_secret(value, "headers") for name, value in pairs}

    def managed_by(self, person: Person) -> bool:
        """Who may change it and see its tools. An admin can also list and remove a personal one."""
        return person.id == self.owner_id if self.owner_id else person.is_admin

    def granted_to(self, person: Person) -> bool:
        """In any workspace, as an editor or a viewer."""
        return self.access(person) is not Access.NONE

    def access(self, person: Person, workspace_id: str | None = None) -> Access:
        if not person.active:
            return Access.NONE
        if self.owner_id or person.is_admin:
            return Access.FULL if self.managed_by(person) else Access.NONE
        subjects = self.subjects
        if everyone_of(person.app_id) in subjects or person.id in subjects:
            return Access.FULL
        workspaces = subjects if workspace_id is None else subjects & {workspace_id}
        if not (subjects.isdisjoint(person.groups) and workspaces.isdisjoint(person.editor_of)):
            return Access.FULL
        return Access.NONE if workspaces.isdisjoint(person.viewer_of) else Access.VIEWER


SCOPE = "connectors"


def cached(cache: Cache) -> Awaitable[dict[str, Connector]]:
    return cache.get(SCOPE, by_id)


async def managed(cache: Cache, person: Person, connector_id: str) -> Connector:
    """Someone else's connector looks the same as one that does not exist."""
    connector = (await cached(cache)).get(connector_id)
    if connector and connector.managed_by(person):
        return connector
    raise NotFound("There is no such connector, or it is not yours to manage.")


def by_id(tx: Tx, only: str | None = None) -> dict[str, Connector]:
    has_icon = connectors.c.id.in_(select(icons.c.connector_id)).label("has_icon")
    rows = select(connectors, has_icon).order_by(connectors.c.id)
    granted = select(grants.c.connector_id, grants.c.subject)
    if only is not None:
        rows = rows.where(connectors.c.id == only)
        granted = granted.where(grants.c.connector_id == only)
    subjects = defaultdict(list)
    for connector_id, subject in tx.all(granted):
        subjects[connector_id].append(subject)
    return {
        row.id: as_struct(
            row,
            Connector,
            subjects=subjects[row.id],
            url=tx.vault.open(connectors.c.url, row.id, row.url, str),
        )
        for row in tx.all(rows)
    }


def find(tx: Tx, connector_id: str) -> Connector | None:
    return by_id(tx, connector_id).get(connector_id)


def get(tx: Tx, connector_id: str) -> Connector:
    if connector := find(tx, connector_id):
        return connector
    raise NotFound(f"There is no connector called {connector_id[:64]}.")


def named(tx: Tx, text: str) -> Connector:
    """For an admin who typed the id: forgives its case, and suggests a near one."""
    if connector := find(tx, text.strip().lower()):
        return connector
    hint = suggestion(text.lower(), tx.scalars(select(connectors.c.id)))
    raise NotFound(f"There is no connector called {text[:64]}. {hint}".strip())


def lock(tx: Tx, connector_id: str) -> None:
    """Whoever changes a connector, its tools or its set of connections takes this first."""
    tx.lock("connector:" + connector_id)


def insert(tx: Tx, connector: Connector) -> None:
    values = {name: getattr(connector, name) for name in connectors.c.keys()}  # noqa: SIM118
    if not tx.insert_new(connectors, **_stored(tx, connector.id, values) | {"created_at": tx.now}):
        raise Problem(
            f"There is already a connector with the id {connector.id}. Give this one another id.",
            field="id",
        )
    tx.touch(SCOPE)


def update(tx: Tx, /, connector_id: str, **values: Any) -> None:
    tx.execute(
        connectors.update()
        .where(connectors.c.id == connector_id)
        .values(_stored(tx, connector_id, values))
    )
    tx.touch(SCOPE)


def flag(tx: Tx, connector_id: str, attention: str | None) -> None:
    """Tells admins that the connector needs them, or with None that it no longer does."""
    connector = find(tx, connector_id)
    if connector and connector.attention != attention:
        update(tx, connector_id, attention=attention)


def delete(tx: Tx, connector: Connector) -> None:
    tx.execute(connectors.delete().where(connectors.c.id == connector.id))
    tx.touch(SCOPE, tools.scope(connector.id))
    audit.record(tx, "deleted the connector", connector.id)


def _stored(tx: Tx, connector_id: str, values: dict[str, Any]) -> dict[str, Any]:
    if "url" in values:
        values["url"] = tx.vault.seal(connectors.c.url, connector_id, values["url"])
    return values
