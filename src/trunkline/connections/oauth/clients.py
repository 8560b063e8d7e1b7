"""The one OAuth client of each connector, and the addresses at which providers know Trunkline."""

import hashlib
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import Row, select

from trunkline.connections.oauth.records import Client, Grant, Server
from trunkline.connections.oauth.tables import clients
from trunkline.connectors import Connector, catalog
from trunkline.connectors import registry as connectors
from trunkline.egress import origin
from trunkline.errors import Problem
from trunkline.identity import audit
from trunkline.settings import Settings
from trunkline.store import Tx

CLIENT_NAME = "Trunkline"


class Summary(NamedTuple):
    kind: str
    client_id: str
    issuer: str | None
    token_endpoint: str | None
    redirect_uri: str | None


def redirect_uri(public_url: str, issuer: str | None = None) -> str:
    """A path for each issuer keeps one from passing off another's answer (RFC 9700, 4.4.2.2)."""
    below = "/" + hashlib.sha256(issuer.rstrip("/").encode()).hexdigest()[:32] if issuer else ""
    return f"{public_url}/connectors/callback{below}"


def redirect_uri_of(public_url: str, client: Client) -> str:
    """The redirect URI that this client is registered with."""
    server = client.server if client.own_path else None
    return client.redirect_uri or entered_redirect_uri(public_url, server)


def entered_redirect_uri(public_url: str, server: Server | None) -> str:
    """The redirect URI to register by hand at this server. With none, the catalog's shared one.

    An MCP server can name any issuer while the code goes to an entered token endpoint. So a token
    endpoint on another origin goes into the path too, and cannot borrow the issuer's.
    """
    if server is None:
        return redirect_uri(public_url)
    issuer, redeemer = server.issuer.rstrip("/"), origin(server.token_endpoint)
    is_its_own = f"{issuer}/".startswith(f"{redeemer}/")
    return redirect_uri(public_url, issuer if is_its_own else f"{issuer} {redeemer}")


def gets_own_path(connector: Connector, earlier: Client | None) -> bool:
    """Whether a client that is entered for this connector gets a redirect URI for its issuer.

    `earlier` is the client that it has had at the same origin. If that was registered with the
    shared URI, the provider's records still say so, and a new secret must not break sign-in.
    """
    keeps_shared = earlier is not None and earlier.kind == "entered" and not earlier.own_path
    return connector.catalog_id is None and not keeps_shared


def document_url(settings: Settings) -> str | None:
    """Where providers can fetch Trunkline's client ID metadata document, if they can."""
    reachable = settings.providers_can_reach_us and settings.public_url.startswith("https://")
    return f"{settings.public_url}/client-metadata.json" if reachable else None


def document(tx: Tx, settings: Settings) -> dict[str, Any]:
    url, held = document_url(settings), [_open(tx, row) for row in tx.all(select(clients))]
    in_use = {client.redirect_uri for client in held if client.id == url and client.redirect_uri}
    return {
        "client_id": url,
        "client_name": CLIENT_NAME,
        "client_uri": settings.public_url,
        "redirect_uris": sorted({redirect_uri(settings.public_url), *in_use}),
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


def own(tx: Tx, connector_id: str) -> Client | None:
    row = tx.first(select(clients).filter_by(connector_id=connector_id))
    return _open(tx, row) if row else None


def of(tx: Tx, connector: Connector) -> Client | None:
    """Its own client, or the one that it borrows."""
    return own(tx, connector.auth.client_of or connector.id)


def entered_uri(tx: Tx, public_url: str, connector_id: str) -> str | None:
    """The redirect URI of a connector's entered client, if it has one and that is known."""
    client = of(tx, connectors.get(tx, connector_id))
    if client is None or client.kind != "entered" or (client.own_path and not client.server):
        return None
    return redirect_uri_of(public_url, client)


def with_latest_secret(tx: Tx, connector: Connector, grant: Grant) -> Grant:
    """An admin may have changed the secret, or how it is sent, and so mended what was failing."""
    latest = of(tx, connector)
    if latest is None or not latest.is_same(grant.client):
        return grant
    client = grant.client if latest.secret == grant.client.secret else latest
    if client.secret and connector.auth.token_auth_method:
        client = replace(client, auth_method=connector.auth.token_auth_method)
    return grant if client == grant.client else replace(grant, client=client, setback=None)


def keep(tx: Tx, connector_id: str, client: Client) -> None:
    secret = tx.vault.seal(clients.c.secret, connector_id, client)
    tx.upsert(clients, connector_id=connector_id, secret=secret)


def forget(tx: Tx, connector_id: str, only: Client | None = None) -> None:
    if only is None or ((held := own(tx, connector_id)) and held.is_same(only)):
        tx.execute(clients.delete().filter_by(connector_id=connector_id))


def register_again(tx: Tx, connector_id: str) -> None:
    """The next sign-in registers afresh. Connections that work go on with the old client."""
    connector = connectors.get(tx, connector_id)
    if connector.auth.client_id or connector.auth.client_of:
        raise Problem(f"The client of {connector.name} was entered by hand. Edit it instead.")
    forget(tx, connector_id)
    connectors.flag(tx, connector_id, None)
    audit.record(tx, "reset the registration of", connector_id)


def describe(tx: Tx, connector: Connector) -> Summary | None:
    if (client := of(tx, connector)) is None:
        return None
    server = client.server
    issuer, token_endpoint = (server.issuer, server.token_endpoint) if server else (None, None)
    return Summary(client.kind, client.id, issuer, token_endpoint, client.redirect_uri)


def can_lend(connector: Connector) -> bool:
    return bool(connector.auth.client_id) and connector.owner_id is None


def lenders(tx: Tx, entry: catalog.Entry) -> list[Connector]:
    """The connectors whose client would serve this entry too."""
    return [
        connector
        for connector in connectors.by_id(tx).values()
        if can_lend(connector) and connector.entry and entry.client_group
        if connector.entry.client_group == entry.client_group
    ]


def hand_over(tx: Tx, lender: Connector) -> None:
    """Before a connector loses its client, the first of those that borrow it takes it on."""
    borrowers = [c for c in connectors.by_id(tx).values() if c.auth.client_of == lender.id]
    if not borrowers or (client := own(tx, lender.id)) is None:
        return
    heir, *others = borrowers
    keep(tx, heir.id, client)
    entered = {"client_id": client.id, "client_secret": lender.auth.client_secret}
    connectors.update(tx, heir.id, auth=replace(heir.auth, client_of=None, **entered))
    for other in others:
        connectors.update(tx, other.id, auth=replace(other.auth, client_of=heir.id))


def _open(tx: Tx, row: Row[Any]) -> Client:
    return tx.vault.open(clients.c.secret, row.connector_id, row.secret, Client)
