"""Get a person's token for a server from their sign-in to Trunkline, with no consent page.

`enterprise` is MCP's enterprise-managed authorization: the company's provider trades the ID token
for an ID-JAG, which the server's own authorization server redeems. With `token_exchange` (RFC 8693)
and Entra's `on_behalf_of`, the provider issues the server's token itself. A refresh repeats the
exchange, so the provider decides again each time.
"""

from msgspec.structs import replace

from trunkline.connections.oauth import (
    AuthorizationServer,
    Client,
    Grant,
    clients,
    profile_of,
    provider_for,
)
from trunkline.connections.oauth.errors import GrantRefused, ProviderError, ProviderUnavailable
from trunkline.connectors import Connector, connectors, preferences
from trunkline.egress import Egress
from trunkline.errors import Problem, Unavailable
from trunkline.identity import accounts, provider, provider_requests, provider_tokens
from trunkline.identity.provider import Provider
from trunkline.identity.provider_tokens import ProviderTokens, SignInNeeded
from trunkline.protocol import Json
from trunkline.store import Database, Tx

JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
TOKEN_TYPE = "urn:ietf:params:oauth:token-type:"
ASSUMED_LIFETIME = 300
REFRESH_SECONDS_EARLY = 60


async def obtain(
    db: Database, egress: Egress, connector: Connector, person_id: str, held: Grant | None = None
) -> Grant:
    """Exchange the person's sign-in tokens for a grant. `held` is the grant being replaced."""
    try:
        tokens = await provider_tokens.fresh(db, egress, person_id)
        if (company := await db.read(provider.saved.read)) is None:
            raise SignInNeeded
        if connector.auth.grant == "enterprise":
            return await _by_id_jag(db, egress, connector, company, tokens, held)
        return await _from_provider(db, egress, connector, company, tokens)
    except SignInNeeded as problem:
        raise GrantRefused(problem.message, "invalid_grant", who="person") from None
    except Unavailable as problem:
        raise ProviderUnavailable(problem.message, who="person") from None


def wanted(tx: Tx, person_id: str) -> list[Connector]:
    """List the connectors that a person's sign-in should connect them to."""
    chosen = preferences.of_person(tx, person_id)
    return [
        connector
        for person in accounts.by_ids(tx, [person_id]).values()  # they may have been erased
        for connector in connectors.by_id(tx).values()
        if connector.auth.is_delegated and connector.enabled and connector.granted_to(person)
        if chosen.get(connector.id, preferences.DEFAULT).enabled
    ]


async def _by_id_jag(
    db: Database,
    egress: Egress,
    connector: Connector,
    company: Provider,
    tokens: ProviderTokens,
    held: Grant | None,
) -> Grant:
    server = await provider_for(egress, db.clock, profile_of(connector))
    client, resource = await db.read(clients.of, connector), held and held.resource
    if not (client and resource):
        found = await server.discover()
        client, resource = clients.check_issuer(client, found), found.resource
    if client.server is None:
        raise ProviderError("The connector's client is unchecked. Turn the connector on first.")
    subject, kind = tokens.id_token, "id_token"
    if tokens.id_expires_at <= db.clock.now() and tokens.refresh_token:
        subject, kind = tokens.refresh_token, "refresh_token"  # a refresh gave no new ID token
    scopes = server.profile.scopes or ()
    issued = await _request(
        egress,
        company,
        grant_type=TOKEN_EXCHANGE,
        requested_token_type=TOKEN_TYPE + "id-jag",
        subject_token=subject,
        subject_token_type=TOKEN_TYPE + kind,
        audience=connector.auth.audience or client.server.issuer,
        resource=resource,
        scope=" ".join(scopes),
    )
    if issued.get("issued_token_type") != TOKEN_TYPE + "id-jag":  # never pass on any other token
        raise ProviderError(f"{company.name} does not offer enterprise-managed authorization.")
    redeem = {"grant_type": JWT_BEARER, "assertion": issued["access_token"]}
    grant = await server.request_without_consent(client, resource, scopes, redeem)
    return replace(grant, refresh_token=None)


async def _from_provider(
    db: Database, egress: Egress, connector: Connector, company: Provider, tokens: ProviderTokens
) -> Grant:
    auth, now = connector.auth, db.clock.now()
    scopes = profile_of(connector).scopes or ()
    form: dict[str, str | None]
    if auth.grant == "on_behalf_of":
        assertion = await _token_for_trunkline(egress, company, tokens)
        form = {"grant_type": JWT_BEARER, "assertion": assertion}
        form["requested_token_use"] = "on_behalf_of"
    else:
        form = {
            "grant_type": TOKEN_EXCHANGE,
            "subject_token": tokens.access_token,
            "subject_token_type": TOKEN_TYPE + "access_token",
            "audience": auth.audience,
            "resource": auth.resource or (None if auth.audience else connector.url),
        }
    form = {**(auth.token_params or {}), **form, "scope": " ".join(scopes)}
    issued = await _request(egress, company, **form)
    lifetime = provider_tokens.lifetime_of(issued.get("expires_in")) or ASSUMED_LIFETIME
    at = company.endpoints
    server = AuthorizationServer(issuer=at.issuer, token_endpoint=at.token_endpoint)
    return Grant(
        connector.origin,
        token=issued["access_token"],
        expires_at=now + lifetime,
        renew_at=now + lifetime - min(REFRESH_SECONDS_EARLY, lifetime / 2),
        client=Client(kind="entered", id=company.client_id, server=server),
        scopes=scopes,
    )


async def _token_for_trunkline(egress: Egress, company: Provider, tokens: ProviderTokens) -> str:
    """Get an access token whose audience is Trunkline's own app, as on-behalf-of requires.

    The access token from the sign-in is for Microsoft Graph. The new refresh token need not be
    stored, because Entra keeps the old one valid after use.
    """
    if not tokens.refresh_token:
        raise SignInNeeded
    refresh = {"grant_type": "refresh_token", "refresh_token": tokens.refresh_token}
    issued = await _request(egress, company, scope=f"{company.client_id}/.default", **refresh)
    return str(issued["access_token"])


async def _request(egress: Egress, company: Provider, /, **form: str | None) -> Json:
    """Request a token from the company's provider. An error says who can fix its cause."""
    given = {name: value for name, value in form.items() if value}
    try:
        issued = await provider_requests.request_tokens(egress, company, given)
    except Problem as problem:
        if not (isinstance(problem, provider_requests.ProviderError) and problem.is_refusal):
            message = f"{company.name} could not be asked. {problem.message}"
            raise ProviderUnavailable(message, who="person") from None
        code = str(problem.code or "no reason given")[:60]
        if problem.refuses_the_person:
            message = f"{company.name} does not let you use this ({code}). Ask an admin there."
            raise GrantRefused(message, code, who="provider_admin") from None
        raise ProviderError(f"{company.name} refused the exchange ({code}).", code) from None
    token = issued.get("access_token")
    if not (isinstance(token, str) and token.isascii() and token.isprintable() and token):
        raise ProviderError(f"{company.name} answered with no token.")
    return issued
