"""Which client a sign-in uses: an admin's, then the metadata document, then a registration."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal
from weakref import WeakValueDictionary

from trunkline.connections.oauth import clients
from trunkline.connections.oauth.failures import CannotRegister, ProviderError
from trunkline.connections.oauth.profile import Profile, check_unedited, sign_in_settings
from trunkline.connections.oauth.records import Client, same_issuer
from trunkline.connectors import Connector
from trunkline.connectors import registry as connectors
from trunkline.settings import Settings
from trunkline.store import Database, Tx

if TYPE_CHECKING:
    from mcp.client.oauth import Discovery

    from trunkline.connections.oauth.provider.steps import Provider

Way = Literal["entered", "metadata_document", "dynamic", "impossible"]


def usable_document(found: "Discovery", settings: Settings) -> str | None:
    server = found.authorization_server
    methods = server.token_endpoint_auth_methods_supported
    wants_a_secret = methods and "none" not in methods and server.registration_endpoint
    supported = server.client_id_metadata_document_supported and not wants_a_secret
    return clients.document_url(settings) if supported else None


def must_be_entered(profile: Profile) -> bool:
    """The catalog knows that this provider takes only a client that an admin has registered."""
    return profile.facts.needs_client and profile.from_catalog and not profile.has_client


def way_of(profile: Profile, found: "Discovery", settings: Settings) -> Way:
    if profile.has_client:
        return "entered"
    if must_be_entered(profile):
        return "impossible"
    if usable_document(found, settings):
        return "metadata_document"
    return "dynamic" if found.authorization_server.registration_endpoint else "impossible"


def own_redirect_uri(
    profile: Profile, found: "Discovery", settings: Settings, held: Client | None
) -> str:
    """The redirect URI of a client that no admin entered. `held` is the connector's present one.

    A custom connector that already uses the shared URI keeps it while its provider sends `iss`,
    which stops a mix-up as well (RFC 9207).
    """
    server, shared = found.authorization_server, clients.redirect_uri(settings.public_url)
    sends_iss = server.authorization_response_iss_parameter_supported
    if profile.from_catalog or (sends_iss and held and held.redirect_uri == shared):
        return shared
    return clients.redirect_uri(settings.public_url, server.issuer)


def check_issuer(client: Client | None, found: "Discovery") -> Client:
    """An entered client is used only where it was registered."""
    if client is None:
        raise CannotRegister("The connector has no client.")
    issuer = found.authorization_server.issuer
    if client.server and not same_issuer(client.server.issuer, issuer):
        raise ProviderError(
            f"The server signs people in at {issuer[:200]}, but its client was registered at "
            f"{client.server.issuer}. Enter a client of the server's provider."
        )
    return client


class Identities:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def client(
        self,
        connector: Connector,
        provider: "Provider",
        found: "Discovery",
        scopes: Sequence[str],
        settings: Settings,
    ) -> Client:
        if provider.profile.has_client:
            return check_issuer(await self._db.read(clients.of, connector), found)
        server, document = found.authorization_server, usable_document(found, settings)
        async with self._turns.setdefault(connector.id, asyncio.Lock()):
            held = await self._db.read(clients.own, connector.id)
            uri = own_redirect_uri(provider.profile, found, settings, held)
            if document:
                pinned = provider.server_of(found)
                new = Client(kind="metadata_document", id=document, server=pinned, redirect_uri=uri)
            elif held and self._still_fits(held, server.issuer, uri, scopes):
                return held
            else:
                # Wide enough for a later step-up, where the provider holds a client to its scopes.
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


def _keep_first(tx: Tx, connector: Connector, seen: Client | None, new: Client) -> Client:
    """If another node has registered meanwhile, both use its client."""
    connectors.lock(tx, connector.id)
    check_unedited(connectors.get(tx, connector.id), sign_in_settings(connector))
    held = clients.own(tx, connector.id)
    if held and held != seen:
        return held
    clients.keep(tx, connector.id, new)
    return new
