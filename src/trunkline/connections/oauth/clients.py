"""Choose, register and store each connector's OAuth client, and work out its redirect URI.

A sign-in uses the client that an admin entered, or else Trunkline's client ID metadata document, or
else dynamic client registration.
"""

import asyncio
import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace
from sqlalchemy import Row, select

from trunkline.clock import Clock
from trunkline.connections.oauth import (
    CLIENT_NAME,
    AuthorizationServer,
    Client,
    Grant,
    Profile,
    check_unedited,
    client_keys,
    profile_of,
    provider_for,
    same_issuer,
    sign_in_settings,
)
from trunkline.connections.oauth.errors import CannotRegister, ProviderError, advice
from trunkline.connections.tables import oauth_clients
from trunkline.connectors import Auth, Connector, catalog, connectors
from trunkline.connectors.auth import clean_secret
from trunkline.egress import Egress, Reach, origin
from trunkline.errors import Problem
from trunkline.identity import audit
from trunkline.settings import Settings
from trunkline.store import Database, Tx, matching

if TYPE_CHECKING:
    from mcp.client.oauth import Discovery

    from trunkline.connections.oauth.provider import Provider


RegistrationMethod = Literal["entered", "metadata_document", "dynamic", "impossible"]


class Summary(NamedTuple):
    kind: str
    client_id: str
    issuer: str | None
    token_endpoint: str | None
    redirect_uri: str | None


def own(tx: Tx, connector_id: str) -> Client | None:
    row = matching(tx, oauth_clients, connector_id=connector_id).first()
    return _open(tx, row) if row else None


def of(tx: Tx, connector: Connector) -> Client | None:
    """Return the connector's own client, or the one that it borrows through `client_of`."""
    return own(tx, connector.auth.client_of or connector.id)


def keep(tx: Tx, connector_id: str, client: Client) -> None:
    secret = tx.vault.seal(oauth_clients.c.secret, connector_id, client)
    tx.upsert(oauth_clients, connector_id=connector_id, secret=secret)


def forget(tx: Tx, connector_id: str, only: Client | None = None) -> None:
    if only is None or ((held := own(tx, connector_id)) and held.is_same(only)):
        tx.execute(oauth_clients.delete().filter_by(connector_id=connector_id))


def with_latest_secret(tx: Tx, connector: Connector, grant: Grant) -> Grant:
    """Return the grant with its client's current secret, which an admin may have corrected."""
    latest = of(tx, connector)
    if latest is None or not latest.is_same(grant.client):
        return grant
    client = grant.client if latest.secret == grant.client.secret else latest
    if client.secret and connector.auth.token_auth_method:
        client = replace(client, auth_method=connector.auth.token_auth_method)
    return grant if client == grant.client else replace(grant, client=client, backoff=None)


def register_again(tx: Tx, connector_id: str) -> None:
    """Delete a registered client, so that the next sign-in registers again.

    Existing connections keep working, because each grant holds a copy of its client.
    """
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
    """Return the connectors whose client this catalog entry could borrow."""
    return [
        connector
        for connector in connectors.by_id(tx).values()
        if can_lend(connector) and connector.entry and entry.client_group
        if connector.entry.client_group == entry.client_group
    ]


def hand_over(tx: Tx, lender: Connector) -> None:
    """Move a connector's client to its first borrower, before the lender drops the client."""
    borrowers = [c for c in connectors.by_id(tx).values() if c.auth.client_of == lender.id]
    if not borrowers or (client := own(tx, lender.id)) is None:
        return
    heir, *others = borrowers
    keep(tx, heir.id, client)
    entered = {"client_id": client.id, "client_secret": lender.auth.client_secret}
    connectors.update(tx, heir.id, auth=replace(heir.auth, client_of=None, **entered))
    for other in others:
        connectors.update(tx, other.id, auth=replace(other.auth, client_of=heir.id))


class Registrar:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def client(
        self,
        connector: Connector,
        provider: "Provider",
        found: "Discovery",
        scopes: Sequence[str],
        settings: Settings,
    ) -> Client:
        """Return the client for a sign-in, registering one if the stored one does not fit."""
        if provider.profile.has_client:
            return check_issuer(await self._db.read(of, connector), found)
        server, document = found.authorization_server, usable_document(found, settings)
        async with self._locks.setdefault(connector.id, asyncio.Lock()):
            held = await self._db.read(own, connector.id)
            uri = own_redirect_uri(provider.profile, found, settings, held)
            if document:
                pinned = provider.server_of(found)
                new = Client(kind="metadata_document", id=document, server=pinned, redirect_uri=uri)
            elif held and self._still_fits(held, server.issuer, uri, scopes):
                return held
            else:
                # Register with enough scopes for a later step-up, since some providers limit a
                # client to its registered scopes.
                known = held and held.server and same_issuer(held.server.issuer, server.issuer)
                before = held.scopes or () if held and known else ()
                wide = dict.fromkeys((*scopes, *before, *provider.profile.facts.scopes_write))
                new = await provider.register(found, list(wide), uri)
            return new if new == held else await self._db.write(_keep_first, connector, held, new)

    def _still_fits(self, client: Client, issuer: str, uri: str, scopes: Sequence[str]) -> bool:
        return (
            client.kind == "dynamic"
            and client.server is not None
            and same_issuer(client.server.issuer, issuer)
            and client.redirect_uri == uri
            and (client.scopes is None or set(scopes) <= set(client.scopes))
            and (client.expires_at is None or client.expires_at > self._db.clock.now())
        )


def registration_method(
    profile: Profile, found: "Discovery", settings: Settings
) -> RegistrationMethod:
    if profile.has_client:
        return "entered"
    if must_be_entered(profile):
        return "impossible"
    if usable_document(found, settings):
        return "metadata_document"
    return "dynamic" if found.authorization_server.registration_endpoint else "impossible"


def must_be_entered(profile: Profile) -> bool:
    """Tell whether the catalog says that an admin must enter a client, and none has."""
    return profile.facts.needs_client and profile.from_catalog and not profile.has_client


def usable_document(found: "Discovery", settings: Settings) -> str | None:
    server = found.authorization_server
    methods = server.token_endpoint_auth_methods_supported
    wants_a_secret = methods and "none" not in methods and server.registration_endpoint
    supported = server.client_id_metadata_document_supported and not wants_a_secret
    return document_url(settings) if supported else None


def check_issuer(client: Client | None, found: "Discovery") -> Client:
    """Return an entered client, or raise if its issuer is not the one that was discovered."""
    if client is None:
        raise CannotRegister("The connector has no client.")
    issuer = found.authorization_server.issuer
    if client.server and not same_issuer(client.server.issuer, issuer):
        raise ProviderError(
            f"The server signs people in at {issuer[:200]}, but its client was registered at "
            f"{client.server.issuer}. Enter a client of the server's provider."
        )
    return client


def document_url(settings: Settings) -> str | None:
    """Return the URL of Trunkline's client ID metadata document, if providers can reach it."""
    reachable = settings.providers_can_reach_us and settings.public_url.startswith("https://")
    return f"{settings.public_url}/client-metadata.json" if reachable else None


def document(tx: Tx, settings: Settings) -> dict[str, Any]:
    url, held = document_url(settings), [_open(tx, row) for row in tx.all(select(oauth_clients))]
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


def redirect_uri(public_url: str, issuer: str | None = None) -> str:
    """Build a redirect URI. A path per issuer prevents mix-up attacks (RFC 9700, 4.4.2.2)."""
    below = "/" + hashlib.sha256(issuer.rstrip("/").encode()).hexdigest()[:32] if issuer else ""
    return f"{public_url}/connectors/callback{below}"


def redirect_uri_of(public_url: str, client: Client) -> str:
    """Return the redirect URI that this client is registered with."""
    server = client.server if client.own_path else None
    return client.redirect_uri or entered_redirect_uri(public_url, server)


def own_redirect_uri(
    profile: Profile, found: "Discovery", settings: Settings, held: Client | None
) -> str:
    """Return the redirect URI of a client that no admin entered. `held` is the current client.

    A custom connector that already uses the shared URI keeps it while its provider sends `iss`,
    which also prevents a mix-up (RFC 9207).
    """
    server, shared = found.authorization_server, redirect_uri(settings.public_url)
    sends_iss = server.authorization_response_iss_parameter_supported
    if profile.from_catalog or (sends_iss and held and held.redirect_uri == shared):
        return shared
    return redirect_uri(settings.public_url, server.issuer)


def entered_redirect_uri(public_url: str, server: AuthorizationServer | None) -> str:
    """Return the redirect URI to register by hand at `server`, or the shared one for None.

    An MCP server can name any issuer, while the code goes to the token endpoint that was entered.
    So if that endpoint is not on the issuer's origin, its origin is hashed into the path too. It
    then cannot receive codes sent to the issuer's own redirect URI.
    """
    if server is None:
        return redirect_uri(public_url)
    issuer, redeemer = server.issuer.rstrip("/"), origin(server.token_endpoint)
    is_its_own = f"{issuer}/".startswith(f"{redeemer}/")
    return redirect_uri(public_url, issuer if is_its_own else f"{issuer} {redeemer}")


def gets_own_path(connector: Connector, earlier: Client | None) -> bool:
    """Tell whether a client entered for this connector gets a redirect URI for its issuer.

    `earlier` is the connector's previous client at the same origin. If that client was registered
    with the shared URI, the URI is kept: the provider still has it on record, and entering a new
    secret must not break sign-in.
    """
    keeps_shared = earlier is not None and earlier.kind == "entered" and not earlier.own_path
    return not (profile_of(connector).from_catalog or keeps_shared)


def entered_uri(tx: Tx, public_url: str, connector_id: str) -> str | None:
    """Return the redirect URI of a connector's entered client, if it has one and that is known."""
    client = of(tx, connectors.get(tx, connector_id))
    if client is None or client.kind != "entered" or (client.own_path and not client.server):
        return None
    return redirect_uri_of(public_url, client)


async def redirect_uri_to_register(
    egress: Egress, clock: Clock, public_url: str, connector: Connector, earlier: Client | None
) -> str:
    """Find the redirect URI that a client would get if it were entered for this connector now."""
    if not gets_own_path(connector, earlier):
        return redirect_uri(public_url)
    provider = await provider_for(egress, clock, replace(profile_of(connector), has_client=True))
    return entered_redirect_uri(public_url, provider.server_of(await provider.discover()))


def entered_client(
    given: Auth | None, before: Connector | None, after: Connector, stored: Client | None
) -> Client | None:
    """Return the client entered in an edit. If its secret is unchanged, so are its endpoints."""
    if not after.auth.client_id:
        return None
    stored = stored if stored and stored.kind == "entered" else None
    unmoved = before is not None and _destination(before) == _destination(after)
    secret = given.client_secret if given else ""
    if secret and client_keys.is_key(secret):
        secret = client_keys.as_jwk(secret)
    elif secret:
        secret = clean_secret(secret, "client_secret")
    elif secret is not None and stored and stored.secret:
        if not unmoved:
            raise Problem(
                "Enter the client secret again: it never follows a change of host, client or "
                "endpoint.",
                field="client_secret",
            )
        secret = stored.secret
    method = profile_of(after).facts.token_auth_method
    if method == client_keys.METHOD and not client_keys.is_key(secret):
        raise Problem("Enter the private key as the client secret.", field="client_secret")
    if stored and unmoved and stored.secret == (secret or None):
        return replace(stored, auth_method=method or stored.auth_method)
    same_origin = before is not None and before.origin == after.origin
    return Client(
        kind="entered",
        id=after.auth.client_id,
        server=None,
        secret=secret or None,
        auth_method=method,
        own_path=gets_own_path(after, stored if same_origin else None),
    )


async def check_sign_in(
    egress: Egress, clock: Clock, settings: Settings, connector: Connector, client: Client | None
) -> tuple[Client | None, Grant | None]:
    """Check that sign-in can work.

    Return the entered client with its endpoints pinned, and a grant if the connector uses client
    credentials.
    """
    profile = profile_of(connector)
    if must_be_entered(profile):
        raise CannotRegister(f"{connector.name} cannot register Trunkline by itself.")
    page = profile.facts.authorization_endpoint or "https://"
    if not (
        page.startswith("https://")
        or (connector.reach is Reach.LISTED and egress.is_internal(page))
    ):
        raise Problem("The address must start with https://.", field="authorization_endpoint")
    provider = await provider_for(egress, clock, profile)
    try:
        found = await provider.discover()
        if registration_method(profile, found, settings) == "impossible":
            server = provider.server_of(found) if gets_own_path(connector, None) else None
            uri = entered_redirect_uri(settings.public_url, server)
            raise CannotRegister(redirect_uri=uri)
        # With `has_client`, `client` is None if it is borrowed from a connector that is being saved
        # in the same change.
        if not profile.has_client or client is None:
            return None, None
        if client.server is None and not connector.auth.client_of:
            client = replace(client, server=provider.server_of(found))
        check_issuer(client, found)
        if not profile.uses_client_credentials:
            return client, None
        grant = await provider.request_without_consent(client, found.resource, profile.scopes or ())
        return client, grant
    except CannotRegister:
        raise
    except ProviderError as error:
        raise Problem(advice(connector, error)[0], field="auth") from None


def commit_edit(tx: Tx, before: Connector | None, after: Connector, client: Client | None) -> None:
    """Update the stored client when a connector is saved. `client` is a newly entered one."""
    if before and _destination(before) != _destination(after):
        if not after.auth.client_id or before.origin != after.origin:
            hand_over(tx, before)
        forget(tx, after.id)
    if client:
        keep(tx, after.id, client)
    if lender_id := after.auth.client_of:
        lender = connectors.find(tx, lender_id)
        if lender is None or not can_lend(lender):
            raise Problem(
                f"There is no connector called {lender_id[:64]} with a client of its own. In a "
                "file, list it before those that use its client.",
                field="client_of",
            )


def _open(tx: Tx, row: Row[Any]) -> Client:
    return tx.vault.open(oauth_clients.c.secret, row.connector_id, row.secret, Client)


def _keep_first(tx: Tx, connector: Connector, seen: Client | None, new: Client) -> Client:
    """Store a new client, unless another node has just stored one. Returns the one to use."""
    connectors.lock(tx, connector.id)
    check_unedited(connectors.get(tx, connector.id), sign_in_settings(connector))
    held = own(tx, connector.id)
    if held and held != seen:
        return held
    keep(tx, connector.id, new)
    return new


def _destination(connector: Connector) -> tuple[object, ...]:
    """Return every setting that affects where a client's secret is sent."""
    auth = connector.auth
    named = (auth.issuer, auth.token_endpoint, auth.revocation_endpoint)
    return (connector.origin, auth.kind, auth.client_id, auth.client_of, *named)
