"""Find a server's authorization server: as the SDK does, then at other URLs that providers use."""

from typing import Any

import httpx2
from mcp.client.oauth import (
    AuthorizationServerMetadata,
    Discovery,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    ServerSettings,
    StepContext,
)

from trunkline.connections.oauth import Profile, metadata
from trunkline.connections.oauth.errors import CLIENT_ERRORS
from trunkline.connections.oauth.transport import EgressTransport, TokenTransport, json_object, read
from trunkline.egress import Egress, Reach, origin

OAUTH = "/.well-known/oauth-authorization-server"
OPENID = "/.well-known/openid-configuration"
ENDPOINTS = ("authorization_endpoint", "token_endpoint", "revocation_endpoint")


async def discover(egress: Egress, profile: Profile) -> Discovery:
    """Discover the metadata. Endpoints from an admin or the catalog override published ones."""
    facts, transport = profile.facts, _DiscoveryTransport(egress, profile)
    entered: dict[str, Any] = {name: url for name in ENDPOINTS if (url := getattr(facts, name))}
    if profile.registration_endpoint:
        entered["registration_endpoint"] = profile.registration_endpoint
    complete = facts.token_endpoint and (facts.authorization_endpoint or not profile.asks_consent)
    if complete:
        entered["code_challenge_methods_supported"] = ("S256",)
    try:
        found = await _discover(transport, facts.issuer, facts.resource)
    except OAuthError as error:
        unavailable = isinstance(error, OAuthUnavailableError)
        if not complete or (unavailable and not profile.from_catalog):
            raise
        issuer = facts.issuer or origin(facts.authorization_endpoint or entered["token_endpoint"])
        found = Discovery(
            authorization_server=AuthorizationServerMetadata(issuer=issuer, **entered),
            resource=facts.resource or transport.covering_resource() or profile.url,
            scopes=transport.listed("scopes_supported"),
        )
    server = found.authorization_server
    if not (transport.found_server_metadata or facts.token_endpoint):
        await _check_default_endpoint(TokenTransport(egress, profile), server.token_endpoint)
    # The client secret was entered for this token endpoint. So ignore a discovered revocation
    # endpoint on another origin, which would receive the secret too.
    if facts.token_endpoint and server.revocation_endpoint and not facts.issuer:
        same_host = origin(server.revocation_endpoint) == origin(facts.token_endpoint)
        entered.setdefault("revocation_endpoint", server.revocation_endpoint if same_host else None)
    server = server.model_copy(update=entered)
    if profile.asks_consent:
        _check_people_can_sign_in(server, assume_pkce=facts.assume_pkce_support)
    return found.model_copy(update={"authorization_server": server})


async def _discover(
    transport: "_DiscoveryTransport", issuer: str | None, resource: str | None
) -> Discovery:
    settings = ServerSettings(
        issuer=issuer,
        resource=resource,
        skip_issuer_metadata_validation=transport.profile.facts.issuer_varies,
        allow_insecure_http=True,  # `egress` decides where plain http is allowed
    )
    context = StepContext(
        server_url=transport.profile.url, settings=settings, http_client_factory=transport.client
    )
    try:
        return await OAuthSteps().discover(context)
    except OAuthError as error:
        if error.reason == "resource_mismatch" and (parent := transport.covering_resource()):
            return await _discover(transport, issuer, parent)
        # The SDK refuses a discovered issuer on plain http or a private address, even one in
        # `internal_hosts`. So retry with the issuer configured explicitly.
        if (
            error.reason == "unsafe_url"
            and not issuer
            and (internal := transport.internal_issuer())
        ):
            return await _discover(transport, internal, resource)
        raise


async def _check_default_endpoint(transport: TokenTransport, token_endpoint: str) -> None:
    """Check that a guessed token endpoint exists, by sending it a request with no grant.

    With no metadata, the SDK takes any 401 to mean the default endpoints of MCP 2025-03-26. A real
    token endpoint answers with an error (RFC 6749, 5.2) and issues nothing.
    """
    try:
        async with transport.client() as http:
            response = await http.post(token_endpoint, data={"grant_type": ""})
    except httpx2.HTTPError as failure:
        raise OAuthUnavailableError from failure
    reply = response.json()
    is_absent = response.status_code in (401, 403, 404, 405) or (response.is_success and not reply)
    if is_absent and reply.get("error") not in CLIENT_ERRORS:
        raise OAuthError(reason="no_oauth")


def _check_people_can_sign_in(server: AuthorizationServerMetadata, *, assume_pkce: bool) -> None:
    """Require an authorization endpoint and PKCE now. The SDK checks only during a sign-in."""
    if not server.authorization_endpoint:
        raise OAuthError(reason="no_authorization_endpoint")
    methods = server.code_challenge_methods_supported
    if "S256" not in methods and (methods or not assume_pkce):
        raise OAuthError(reason="pkce_not_advertised")


class _DiscoveryTransport(EgressTransport):
    """A transport that remembers the resource metadata, and tries more URLs than the SDK."""

    def __init__(self, egress: Egress, profile: Profile) -> None:
        super().__init__(egress, profile)
        self._resource_metadata: dict[str, Any] = {}
        self.found_server_metadata = False

    def listed(self, name: str) -> tuple[str, ...]:
        values = self._resource_metadata.get(name)
        return tuple(v for v in values if isinstance(v, str)) if isinstance(values, list) else ()

    def covering_resource(self) -> str | None:
        """Return the published resource, if it is the server's address or a parent of it.

        RFC 9728, 3.3 requires the exact address, but some servers, such as Front, give their
        origin.
        """
        resource = self._resource_metadata.get("resource")
        return resource if metadata.covers(resource, self.profile.url) else None

    def internal_issuer(self) -> str | None:
        for issuer in self.listed("authorization_servers")[:1]:
            may_be_internal = self.profile.reach_of(self.egress, issuer) is Reach.LISTED
            if may_be_internal and self.egress.is_internal(issuer):
                return issuer
        return None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method != "GET":
            return await super().handle_async_request(request)
        status, document = await self._get(request, str(request.url))
        if "authorization_servers" in document:
            document = metadata.of_resource(document, self.profile.url, self.profile.facts.resource)
            self._resource_metadata = document
        elif str(request.url).endswith(OPENID) and "token_endpoint" not in document:
            # The SDK has no more URLs to try, so try others. It still checks the issuer in
            # whichever document is returned.
            found = await self._search_other_urls(request, str(request.url).removesuffix(OPENID))
            if found:
                status, document = 200, found
        self.found_server_metadata |= "token_endpoint" in document
        return httpx2.Response(status, json=document)

    async def _search_other_urls(
        self, request: httpx2.Request, issuer: str
    ) -> dict[str, Any] | None:
        urls = [issuer + OAUTH, origin(issuer) + OAUTH, origin(issuer) + OPENID]
        for listed in self.listed("authorization_servers")[:1] if self.profile.facts.issuer else ():
            root = origin(listed)
            urls.append(root + OAUTH + listed.removeprefix(root).rstrip("/"))
        for url in dict.fromkeys(urls):
            _, document = await self._get(request, url)
            # Only the issuer's own host may say where an admin's client secret goes.
            speaks_for_issuer = origin(url) == origin(issuer) or not self.profile.has_client
            endpoint = str(document.get("token_endpoint", ""))
            if endpoint and (speaks_for_issuer or endpoint.startswith(origin(issuer) + "/")):
                return document
        return None

    async def _get(self, like: httpx2.Request, url: str) -> tuple[int, dict[str, Any]]:
        request = httpx2.Request("GET", url, extensions=like.extensions)
        request.headers.update({name: like.headers[name] for name in ("Accept", "User-Agent")})
        response = await super().handle_async_request(request)
        content = await read(response)
        document = json_object(content) if response.is_success else {}
        return response.status_code, metadata.of_server(document, url)
