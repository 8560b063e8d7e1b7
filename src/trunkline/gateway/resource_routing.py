"""Route resource URIs and prompt names to the connector and account that own them.

On `/mcp`, a listed URI or name carries its source as a prefix. A resource link in an answer reaches
the client unchanged, so its source is stored: trying each server in turn would show them one
another's URIs. The page of an MCP App must keep its `ui://` scheme, so its prefix goes after the
scheme.
"""

from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, unquote

from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from trunkline.calls import Answer, Call, CallerContext
from trunkline.clock import DAY
from trunkline.connectors import Connector
from trunkline.errors import Unavailable
from trunkline.gateway.requests import Request
from trunkline.gateway.tables import resource_links
from trunkline.protocol import Json, mcp_apps
from trunkline.store import Tx

SCHEME = "trunkline://"
LINKS_KEPT_SECONDS = 30 * DAY


class Source(NamedTuple):
    """A connector, with the label of an account if the person has several."""

    connector: str
    account: str | None = None

    def uri(self, own_uri: str) -> str:
        """Namespace a server's URI. It only adds a prefix, so that a template still expands."""
        account = f"{quote(self.account, safe='')}@" if self.account else ""
        if own_uri.startswith(mcp_apps.SCHEME):
            path = own_uri.removeprefix(mcp_apps.SCHEME)
            return f"{mcp_apps.SCHEME}{account}{self.connector}/{path}"
        return f"{SCHEME}{account}{self.connector}/{own_uri}"

    def name(self, own_name: str) -> str:
        return f"{self.connector}__{own_name}"

    def read(self, method: str, params: Json) -> Call:
        return replace(Call.read(self.connector, method, params), account=self.account)


def usable_sources(context: CallerContext, connector: Connector) -> list[Source]:
    judged = context.judge_accounts(connector)
    return [
        Source(connector.id, each.connection.label if each.connection and len(judged) > 1 else None)
        for each in judged
        if each.decision.usable
    ]


def route_prompt(request: Request, name: str) -> tuple[Source, str]:
    """Return a prompt's source, and the server's own name for it."""
    if request.connector:
        return _first(request.context, request.connector), name
    connector_id, _, own_name = name.partition("__")
    return _first(request.context, connector_id), own_name


async def route_resource(request: Request, uri: str) -> tuple[Source | None, str]:
    """Return a resource's source if that is known, and the server's own URI for it."""
    if uri.startswith(SCHEME) and not request.connector:
        return _split(uri.removeprefix(SCHEME))
    source = await request.core.db.read(_recall, request.context.person.id, uri)
    if uri.startswith(mcp_apps.SCHEME) and not request.connector:
        named, path = _split(uri.removeprefix(mcp_apps.SCHEME))
        # The prefix takes precedence over a stored link. Otherwise one server could return a link
        # that takes over another server's App page.
        if request.context.connector(named.connector):
            source = named if named.account else _first(request.context, named.connector)
            return source, mcp_apps.SCHEME + path
    if request.connector and (source is None or source.connector != request.connector):
        source = _first(request.context, request.connector)
    return source, uri


async def remember_links(request: Request, answer: Answer, blocks: list[Json]) -> None:
    if uris := {block["uri"] for block in blocks if block["type"] == "resource_link"}:
        connector = request.context.connector(answer.connector)
        if connector and "resources" in connector.capabilities:
            source = Source(answer.connector, answer.account)
            with suppress(Unavailable, IntegrityError):  # the answer matters more than its links
                await request.core.db.write(_remember, request.context.person.id, source, uris)


def forget_old_links(tx: Tx) -> None:
    old = resource_links.c.given_at < tx.now - LINKS_KEPT_SECONDS
    tx.execute(resource_links.delete().where(old))


def _split(prefixed: str) -> tuple[Source, str]:
    authority, _, rest = prefixed.partition("/")
    account, _, connector_id = authority.rpartition("@")
    return Source(connector_id, unquote(account) or None), rest


def _first(context: CallerContext, connector_id: str) -> Source:
    connector = context.connector(connector_id)
    return next(iter(usable_sources(context, connector) if connector else ()), Source(connector_id))


def _remember(tx: Tx, person_id: str, source: Source, uris: set[str]) -> None:
    tx.lock("links:" + person_id)
    fingerprints = [tx.vault.fingerprint(uri) for uri in uris]
    known = resource_links.c.fingerprint.in_(fingerprints)
    tx.execute(resource_links.delete().filter_by(person_id=person_id).where(known))
    row = {"person_id": person_id, "connector_id": source.connector, "account": source.account}
    tx.insert(resource_links, [row | {"fingerprint": f, "given_at": tx.now} for f in fingerprints])


def _recall(tx: Tx, person_id: str, uri: str) -> Source | None:
    query = select(resource_links.c.connector_id, resource_links.c.account)
    row = tx.first(query.filter_by(person_id=person_id, fingerprint=tx.vault.fingerprint(uri)))
    return Source(*row) if row else None
