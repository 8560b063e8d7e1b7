"""Call a provider's OAuth endpoints through the SDK's `OAuthSteps`. Load it with `provider_for`.

The SDK's `OAuthApp` is not used, because it reads its own token store on each call. Here tokens
live in the connection's row, which is cached, and which a disconnect deletes in one transaction.
"""

import contextlib
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qs, urlsplit

import httpx2
import msgspec
from mcp.client.oauth import (
    AuthorizationServerMetadata,
    Discovery,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    PendingAuthorization,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    Tokens,
)
from msgspec.structs import replace

from trunkline.clock import Clock
from trunkline.connections.oauth import (
    CLIENT_NAME,
    AuthorizationServer,
    Client,
    Grant,
    Profile,
    client_keys,
    metadata,
)
from trunkline.connections.oauth.discovery import discover
from trunkline.connections.oauth.errors import (
    CLIENT_ERRORS,
    CannotRegister,
    ClientRefused,
    GrantRefused,
    ParameterRefused,
    ProviderError,
    ProviderUnavailable,
)
from trunkline.connections.oauth.transport import EgressTransport, TokenTransport, json_object
from trunkline.connectors.catalog import OAuthFacts
from trunkline.egress import Blocked, Egress, origin, retry_after

_ENTER_ISSUER = "If that is as it should be, enter the provider's issuer in the connector."
_BY_REASON = {
    "metadata_not_found": "The server does not say how to sign in to it. Check its address, or "
    "enter the provider's endpoints and a client.",
    "no_oauth": "The server offers no OAuth sign-in, so it probably takes a key or a token. Choose "
    "one of those, or enter the provider's endpoints and a client.",
    "resource_mismatch": "The server's sign-in metadata is for another address than its own. If "
    "that is as it should be, enter the resource in the connector.",
    "pkce_not_advertised": "The provider does not say that it supports PKCE, which keeps a sign-in "
    "from being stolen. If it does, enter its authorization and token endpoints.",
    "no_authorization_endpoint": "The provider names no page where people sign in. Enter its "
    "authorization endpoint, or use client credentials.",
    "iss_mismatch": f"The answer came from another provider than was asked. {_ENTER_ISSUER}",
    "iss_missing": "The provider's answer does not name its issuer, as it had promised to.",
    "redirect_uri_mismatch": "The provider's answer came back to the wrong address.",
}

REFRESH_SECONDS_EARLY = 60
TOKEN_SECONDS = 15
OTHER_METHOD = {
    "client_secret_basic": "client_secret_post",
    "client_secret_post": "client_secret_basic",
}
_STEPS = OAuthSteps()
# Providers' own words for `invalid_grant`, which may come with HTTP 200.
_DEAD_GRANT = re.compile(
    r"invalid_(grant|code)|bad_verification_code|(bad|invalid|expired|revoked)_refresh_token"
    r"|(refresh_)?token_(expired|revoked|not_found)",
    re.IGNORECASE,
)
_REGISTRATION_DETAILS = ("invalid_client_metadata", "invalid_scope", "insufficient_scope")
_NO_CONSENT_PAGE = ("consent_required", "interaction_required", "admin_consent_required")


class Provider:
    """One connector's authorization server, in terms of Trunkline's own types and errors."""

    def __init__(self, egress: Egress, clock: Clock, profile: Profile) -> None:
        self._egress = egress
        self._clock = clock
        self.profile = profile

    async def discover(self) -> Discovery:
        with _translated_errors(self.profile.facts):
            return await discover(self._egress, self.profile)

    def server_of(self, found: Discovery) -> AuthorizationServer:
        return msgspec.convert(
            found.authorization_server, AuthorizationServer, from_attributes=True
        )

    async def scopes(self, found: Discovery, more: Sequence[str]) -> list[str]:
        context = self._context(additional=(*self.profile.facts.additional_scopes, *more))
        return await _STEPS.select_scopes(context, found)

    async def register(self, found: Discovery, scopes: Sequence[str], redirect_uri: str) -> Client:
        with _translated_errors(self.profile.facts):
            try:
                client = await _STEPS.get_client(self._context(redirect_uri), found, scopes)
            except OAuthError as error:
                if error.error_code not in _REGISTRATION_DETAILS:
                    raise
                # Retry with no scopes and an explicit authentication method: some providers reject
                # `scope`, and some reject their own default method.
                server = found.authorization_server
                methods = server.token_endpoint_auth_methods_supported or ("none",)
                server = server.model_copy(
                    update={"token_endpoint_auth_methods_supported": methods}
                )
                plain = found.model_copy(update={"authorization_server": server})
                client = await _STEPS.get_client(self._context(redirect_uri), plain, ())
        limited_to = client.extra.get("scope")
        return Client(
            kind="dynamic",
            id=client.client_id,
            server=self.server_of(found),
            secret=client.client_secret,
            auth_method=client.token_endpoint_auth_method,
            redirect_uri=redirect_uri,
            scopes=(*scopes, *limited_to.split()) if isinstance(limited_to, str) else None,
            expires_at=client.client_secret_expires_at,
        )

    async def start(
        self,
        found: Discovery,
        client: Client,
        scopes: Sequence[str],
        redirect_uri: str,
        without: Sequence[str] = (),
    ) -> PendingAuthorization:
        """Build the authorization request. `without` names parameters that were refused."""
        omitted: dict[str, None] = dict.fromkeys(without)
        if not self.profile.sends_resource:
            omitted["resource"] = None
        # The SDK adds prompt=consent to offline_access. Entra then ignores an admin's consent.
        is_entra = metadata.is_entra(found.authorization_server.model_extra or {})
        if is_entra and "prompt" not in self.profile.facts.authorize_params:
            omitted["prompt"] = None
        with _translated_errors(self.profile.facts):
            context, registered = self._context(redirect_uri), _sdk_client(client)
            return await _STEPS.start_authorization(context, found, registered, scopes, **omitted)

    async def exchange(self, started: str, client: Client, callback_url: str) -> Grant:
        """Redeem the authorization code. `started` is the JSON of what `start` returned."""
        pending = PendingAuthorization.model_validate_json(started)
        published = pending.discovery.authorization_server
        # The issuer stays as it was published, since `iss` is compared with it byte for byte.
        pinned = published.model_copy(update=_sdk_metadata(client).model_dump(exclude_unset=True))
        pinned = pinned.model_copy(update={"issuer": published.issuer})
        found = pending.discovery.model_copy(update={"authorization_server": pinned})

        asked = parse_qs(urlsplit(pending.url.rpartition("#")[2]).query)
        params: dict[str, str | None] = {} if "resource" in asked else {"resource": None}

        def request(context: StepContext, registered: RegisteredClient) -> Awaitable[Tokens]:
            registered = registered.model_copy(update={"issuer": published.issuer})
            flow = pending.model_copy(update={"discovery": found, "client": registered})
            return _STEPS.finish_authorization(context, flow, callback_url, **params)

        try:
            grant = await self._request_grant(client, request)
        except ProviderError as refusal:
            if self._objects_to_resource(refusal, client) and "resource" in asked:
                params["resource"] = None
                try:
                    grant = await self._request_grant(client, request)
                except ProviderError:  # the authorization was refused, or the code is spent
                    raise ParameterRefused("resource", refusal) from None
            elif self._objects_to_prompt(refusal) and "prompt" in asked:
                raise ParameterRefused("prompt", refusal) from None
            elif _misses_scope(refusal) and pending.scopes:
                params["scope"] = " ".join(pending.scopes)
                grant = await self._request_grant(client, request)
            else:
                raise
        return replace(grant, resource=None) if "resource" in params else grant

    def _objects_to_resource(self, refusal: ProviderError, client: Client) -> bool:
        """Tell whether the provider refused `resource`, and it is safe to retry without it.

        `invalid_target` is also how a provider withholds tokens from an MCP server that it does not
        know. So retry only if an admin entered the client, or the token endpoint and the MCP server
        share an origin.
        """
        same_origin = origin(_sdk_metadata(client).token_endpoint) == origin(self.profile.url)
        paired = self.profile.has_client or same_origin
        return refusal.code == "invalid_target" and paired

    def _objects_to_prompt(self, refusal: ProviderError) -> bool:
        is_ours = "prompt" not in self.profile.facts.authorize_params
        by_entra = refusal.code == "access_denied" and "AADSTS" in refusal.detail
        return is_ours and (by_entra or refusal.code in _NO_CONSENT_PAGE)

    async def request_without_consent(
        self,
        client: Client,
        resource: str,
        scopes: Sequence[str],
        grant: Mapping[str, str] | None = None,
    ) -> Grant:
        """Request tokens with no consent page: by client credentials, or by the given `grant`."""
        form = grant or {"grant_type": "client_credentials"}
        found = Discovery(authorization_server=_sdk_metadata(client), resource=resource)

        def request(**params: str | None) -> Awaitable[Grant]:
            return self._request_grant(
                client,
                lambda context, registered: _STEPS.request_tokens(
                    context, found, registered, scopes, **form, **params
                ),
            )

        try:
            return await (request() if self.profile.sends_resource else request(resource=None))
        except ProviderError as refusal:
            if not (self.profile.sends_resource and self._objects_to_resource(refusal, client)):
                raise
        return await request(resource=None)

    async def refresh(self, grant: Grant) -> Grant:
        if self.profile.uses_client_credentials:
            resource = grant.resource or self.profile.url
            return await self.request_without_consent(grant.client, resource, grant.scopes)
        if not grant.refresh_token:
            raise GrantRefused("The provider gave no way to renew this sign-in.")
        if not (self.profile.facts.resource_on_refresh and self.profile.sends_resource):
            grant = replace(grant, resource=None)
        # Some providers need `resource` or `scope` in a refresh, and others refuse them, so try
        # each combination. The new grant records the one that worked.
        *attempts, plainest = (
            replace(grant, resource=resource, refresh_scope=scope)
            for scope in dict.fromkeys((grant.refresh_scope, None))
            for resource in dict.fromkeys((grant.resource, None))
        )
        for attempt in attempts:
            try:
                return await self._refresh(attempt)
            except GrantRefused as refusal:
                if _is_dead_grant(refusal.code, self.profile.facts):
                    raise
        return await self._refresh(plainest)

    async def revoke(self, grant: Grant) -> None:
        """Revoke the access and refresh tokens, since one may outlive the other (RFC 7009, 2.1)."""
        style, transport = (
            self.profile.facts.revocation_style,
            TokenTransport(self._egress, self.profile),
        )
        if style == "rfc7009":
            both = (grant, replace(grant, refresh_token=None)) if grant.refresh_token else (grant,)
            for one in both:
                with contextlib.suppress(GrantRefused), _translated_errors(self.profile.facts):
                    await _STEPS.revoke(self._context(), _sdk_tokens(one, _sdk_client(one.client)))
        elif style == "token_only":
            await _post_tokens(transport, grant)
        elif not await _delete_token(transport, grant) and grant.refresh_token:
            # This style needs a valid access token, and revokes the refresh token with it. The
            # access token was invalid, so refresh it and delete the new one.
            with contextlib.suppress(GrantRefused):
                await _delete_token(transport, await self.refresh(grant))

    async def _refresh(self, grant: Grant) -> Grant:
        params = {"scope": grant.refresh_scope} if grant.refresh_scope else {}
        refreshed = await self._request_grant(
            grant.client,
            lambda context, client: _STEPS.refresh(context, _sdk_tokens(grant, client), **params),
        )
        return replace(refreshed, refresh_scope=grant.refresh_scope)

    async def _request_grant(
        self, client: Client, request: Callable[[StepContext, RegisteredClient], Awaitable[Tokens]]
    ) -> Grant:
        """Request tokens. If client authentication fails, retry once with `OTHER_METHOD`."""
        context, now = self._context(transport=TokenTransport, client=client), self._clock.now()
        try:
            with _translated_errors(self.profile.facts):
                tokens = await request(context, _sdk_client(client))
        except ClientRefused:
            other = OTHER_METHOD.get(client.auth_method or "")
            if not (other and client.secret) or self.profile.facts.token_auth_method:
                raise
            with _translated_errors(self.profile.facts):
                tokens = await request(context, _sdk_client(replace(client, auth_method=other)))
        lifetime = tokens.expires_at and tokens.expires_at - tokens.issued_at
        refreshable = tokens.refresh_token or not self.profile.asks_consent
        early = min(REFRESH_SECONDS_EARLY, lifetime / 2) if lifetime and refreshable else 0
        method = tokens.client and tokens.client.token_endpoint_auth_method
        # `token_type` is not checked (RFC 6749, 7.1): Slack calls its bearer tokens "user".
        return Grant(
            origin(self.profile.url),
            token=tokens.access_token,
            expires_at=lifetime and now + lifetime,
            renew_at=lifetime and now + lifetime - early,
            client=replace(client, auth_method=method),
            refresh_token=tokens.refresh_token,
            resource=tokens.resource,
            scopes=tokens.requested_scopes,
            refresh_scope=None if self.profile.from_catalog else _granted_scope(tokens),
        )

    def _context(
        self,
        redirect_uri: str | None = None,
        *,
        additional: Sequence[str] = (),
        transport: type[EgressTransport] = EgressTransport,
        client: Client | None = None,
    ) -> StepContext:
        facts = self.profile.facts
        for_tokens: dict[str, Any] = {}
        if client:
            for_tokens = {
                "issuer": _sdk_metadata(client).issuer,
                "token_params": facts.token_params,
            }
        method = facts.token_auth_method
        settings = ServerSettings(
            scopes=self.profile.scopes,
            redirect_uri=redirect_uri,
            allow_fixed_redirect_uri=True,  # `clients.redirect_uri` prevents mix-up attacks
            allow_insecure_http=True,  # `egress` decides where plain http is allowed
            authorization_params=facts.authorize_params,
            registration_params={"token_endpoint_auth_method": method} if method else {},
            assume_pkce_support=facts.assume_pkce_support,
            token_timeout=TOKEN_SECONDS,
            **for_tokens,
        )
        return StepContext(
            server_url=self.profile.url,
            settings=settings,
            client_name=CLIENT_NAME,
            additional_scopes=additional,
            http_client_factory=transport(self._egress, self.profile).client,
        )


def _granted_scope(tokens: Tokens) -> str | None:
    """Return the scope to send in a refresh. Without it, Entra issues for another audience."""
    granted = " ".join(tokens.scopes).replace(",", " ").split()
    offline = [scope for scope in tokens.requested_scopes if scope == "offline_access" and granted]
    return " ".join(dict.fromkeys((*granted, *offline))) or None


def _misses_scope(refusal: ProviderError) -> bool:
    """Tell whether the token endpoint wants the scope again with the code, as Azure's may."""
    return (
        isinstance(refusal, GrantRefused)
        and refusal.code in ("invalid_request", "invalid_scope")
        and "scope" in f"{refusal.code} {refusal.detail}".lower()
    )


def _is_dead_grant(code: str | None, facts: OAuthFacts) -> bool:
    return code in facts.refused_grant_errors or bool(_DEAD_GRANT.fullmatch(code or ""))


def _sdk_metadata(client: Client) -> AuthorizationServerMetadata:
    if client.server is None:
        raise ProviderError("The connector that holds the client is unchecked. Turn it on first.")
    return AuthorizationServerMetadata(**msgspec.structs.asdict(client.server))


def _sdk_client(client: Client) -> RegisteredClient:
    async def sign(audience: str) -> str:
        return client_keys.assertion(client.secret or "", client.id, audience)

    if client_keys.is_key(client.secret):
        issuer = _sdk_metadata(client).issuer
        return RegisteredClient(issuer=issuer, client_id=client.id, assertion_provider=sign)
    return RegisteredClient(
        issuer=_sdk_metadata(client).issuer,
        client_id=client.id,
        client_secret=client.secret,
        token_endpoint_auth_method=client.auth_method if client.secret else "none",
    )


def _sdk_tokens(grant: Grant, registered: RegisteredClient) -> Tokens:
    return Tokens(
        access_token=grant.token or "",
        refresh_token=grant.refresh_token,
        requested_scopes=grant.scopes,
        authorization_server=_sdk_metadata(grant.client),
        resource=grant.resource,
        client=registered,
    )


async def _post_tokens(transport: TokenTransport, grant: Grant) -> None:
    for token in filter(None, (grant.token, grant.refresh_token)):
        await _send_revocation(transport, "POST", grant.client, data={"token": token})


async def _delete_token(transport: TokenTransport, grant: Grant) -> bool:
    """Revoke in the `delete_json` style. Returns False if the access token was already invalid."""
    login, body = (grant.client.id, grant.client.secret or ""), {"access_token": grant.token}
    return await _send_revocation(transport, "DELETE", grant.client, auth=login, json=body)


async def _send_revocation(
    transport: TokenTransport, method: str, client: Client, **request: Any
) -> bool:
    url = (_sdk_metadata(client).revocation_endpoint or "").replace("{client_id}", client.id)
    try:
        async with transport.client() as http:
            reply = await http.request(method, url, **request)
    except httpx2.HTTPError as failure:
        raise ProviderUnavailable(str(failure)) from None
    error = reply.json().get("error")
    if reply.status_code == 404 or error in transport.profile.facts.refused_grant_errors:
        return False
    if error or not reply.is_success:
        refusal = ProviderError(f"The provider did not revoke it (HTTP {reply.status_code}).")
        refusal.retry_after = retry_after(reply.headers)
        raise refusal
    return True


@contextmanager
def _translated_errors(facts: OAuthFacts) -> Iterator[None]:
    """Raise the SDK's errors as `ProviderError`, with a message that people can act on."""
    try:
        yield
    except OAuthError as error:
        explained = _provider_error(error, facts)
        explained.retry_after = error.retry_after
        raise explained from None


def _provider_error(error: OAuthError, facts: OAuthFacts) -> ProviderError:
    code, detail = error.error_code, error.description or ""
    status = error.response.status_code if error.response else None
    said = code or f"HTTP {status}"
    if isinstance(error, PreRegistrationRequiredError) or error.reason == "registration_refused":
        refusal = CannotRegister(f"The provider refused to register Trunkline ({said}).")
        refusal.code, refusal.detail = code, f"{detail} HTTP {status}"
        return refusal if status else CannotRegister()
    if isinstance(error, OAuthUnavailableError):
        cause = error.__cause__
        if cause and isinstance(cause.__cause__, Blocked):
            return ProviderError(f"The sign-in service may not be reached. {cause}")
        why = str(cause) if cause else f"{error}. Try again later."
        return ProviderUnavailable(
            f"The sign-in service is not available. {why}", code, who="person"
        )
    if error.reason == "access_denied":
        declined = "The sign-in was cancelled or declined."
        return ProviderError(declined, code, who="person", detail=detail)
    if code in CLIENT_ERRORS:
        message = f"The provider does not accept Trunkline's client ({code})."
        return ClientRefused(message, code, detail=detail)
    if error.reason.endswith("_refused"):
        message = f"The provider refused ({said if code or status else 'it gave no reason'})."
        # An unknown error under HTTP 200 may be a rate limit, and a bare page a firewall's.
        refused = status in (400, 401) and error.response and json_object(error.response.content)
        if code == "invalid_target":
            message += " If this server takes its tokens, set the connector's resource to none."
        if refused or _is_dead_grant(code, facts):
            return GrantRefused(message, code, detail=detail)
        return ProviderError(message, code, detail=detail)
    if error.reason == "issuer_mismatch":
        return ProviderError(f"{error}. {_ENTER_ISSUER}")
    return ProviderError(_BY_REASON.get(error.reason, f"{error}."), code, detail=detail)
