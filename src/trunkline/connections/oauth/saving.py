"""What saving a connector means for its OAuth client."""

from typing import NamedTuple

from msgspec.structs import replace

from trunkline.clock import Clock
from trunkline.connections.oauth import clients
from trunkline.connections.oauth.failures import CannotRegister, ProviderError, advice
from trunkline.connections.oauth.identity import check_issuer, must_be_entered, way_of
from trunkline.connections.oauth.profile import profile_of
from trunkline.connections.oauth.provider import provider_for
from trunkline.connections.oauth.records import Client, Grant
from trunkline.connectors import Auth, Connector
from trunkline.connectors import registry as connectors
from trunkline.connectors.auth import clean_secret
from trunkline.egress import Egress, Reach
from trunkline.errors import Problem
from trunkline.settings import Settings
from trunkline.store import Tx


class Checked(NamedTuple):
    client: Client | None
    grant: Grant | None = None  # of a service account


def entered_client(
    given: Auth | None, before: Connector | None, after: Connector, stored: Client | None
) -> Client | None:
    """A secret that is kept, or given again unchanged, stays with the endpoint it was saved for."""
    if not after.auth.client_id:
        return None
    stored = stored if stored and stored.kind == "entered" else None
    unmoved = before is not None and _destination(before) == _destination(after)
    secret = given.client_secret if given else ""
    if secret:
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
    if stored and unmoved and stored.secret == (secret or None):
        return replace(stored, auth_method=method or stored.auth_method)
    same_origin = before is not None and before.origin == after.origin
    return Client(
        kind="entered",
        id=after.auth.client_id,
        server=None,
        secret=secret or None,
        auth_method=method,
        own_path=clients.gets_own_path(after, stored if same_origin else None),
    )


async def redirect_uri_to_register(
    egress: Egress, clock: Clock, public_url: str, connector: Connector, earlier: Client | None
) -> str:
    """Finds the redirect URI that a client would get if it were entered for this connector now."""
    if not clients.gets_own_path(connector, earlier):
        return clients.redirect_uri(public_url)
    provider = await provider_for(egress, clock, replace(profile_of(connector), has_client=True))
    return clients.entered_redirect_uri(public_url, provider.server_of(await provider.discover()))


async def check(
    egress: Egress, clock: Clock, settings: Settings, connector: Connector, client: Client | None
) -> Checked:
    """Learns whether people will be able to sign in, and pins a new client to its endpoints."""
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
        if way_of(profile, found, settings) == "impossible":
            server = provider.server_of(found) if clients.gets_own_path(connector, None) else None
            uri = clients.entered_redirect_uri(settings.public_url, server)
            raise CannotRegister(redirect_uri=uri)
        if not profile.has_client:
            return Checked(None)
        if client is None:  # it is borrowed, from a connector that is being saved too
            return Checked(None)
        if client.server is None and not connector.auth.client_of:
            client = replace(client, server=provider.server_of(found))
        check_issuer(client, found)
        if not profile.service_account:
            return Checked(client)
        grant = await provider.sign_in_as_service(client, found.resource, profile.scopes or ())
        return Checked(client, grant)
    except CannotRegister:
        raise
    except ProviderError as error:
        raise Problem(advice(connector, error)[0], field="auth") from None


def commit(tx: Tx, before: Connector | None, after: Connector, client: Client | None) -> None:
    """`client` is a newly entered one."""
    if before and _destination(before) != _destination(after):
        if not after.auth.client_id or before.origin != after.origin:
            clients.hand_over(tx, before)
        clients.forget(tx, after.id)
    if client:
        clients.keep(tx, after.id, client)
    if lender_id := after.auth.client_of:
        lender = connectors.find(tx, lender_id)
        if lender is None or not clients.can_lend(lender):
            raise Problem(
                f"There is no connector called {lender_id[:64]} with a client of its own. In a "
                "file, list it before those that use its client.",
                field="client_of",
            )


def _destination(connector: Connector) -> tuple[object, ...]:
    """Everything that has a say in where a client's secret goes."""
    auth = connector.auth
    named = (auth.issuer, auth.token_endpoint, auth.revocation_endpoint)
    return (connector.origin, auth.kind, auth.client_id, auth.client_of, *named)
