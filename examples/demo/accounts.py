"""A service's OAuth grants, in memory. The SDK serves the endpoints and checks PKCE."""

import time
from dataclasses import dataclass, field
from secrets import token_urlsafe

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.shared.auth import OAuthClientInformationFull as Client
from mcp.shared.auth import OAuthToken

ANA, BEN = "ana@example.com", "ben@example.com"
PEOPLE = {ANA: "Ana", BEN: "Ben"}
CODE_SECONDS = 60


class Grant(RefreshToken):
    """One consent: its current refresh token, and the access tokens issued under it."""

    access_tokens: list[str]


@dataclass
class Accounts(OAuthAuthorizationServerProvider[AuthorizationCode, Grant, AccessToken]):
    token_seconds: int
    refreshes: int = 0
    clients: dict[str, Client] = field(default_factory=dict)
    sign_ins: dict[str, tuple[Client, AuthorizationParams]] = field(default_factory=dict)
    codes: dict[str, AuthorizationCode] = field(default_factory=dict)
    access_tokens: dict[str, AccessToken] = field(default_factory=dict)
    refresh_tokens: dict[str, Grant] = field(default_factory=dict)

    async def register_client(self, client_info: Client) -> None:
        self.clients[client_info.client_id] = client_info

    async def get_client(self, client_id: str) -> Client | None:
        return self.clients.get(client_id)

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        sign_in = token_urlsafe()
        self.sign_ins[sign_in] = (client, params)
        return f"/sign-in/{sign_in}"

    def finish_sign_in(self, sign_in: str, person: str | None) -> str:
        """Return the address that takes the browser back. With no person, it is a refusal."""
        client, params = self.sign_ins.pop(sign_in)
        back = str(params.redirect_uri)
        if person is None:
            return construct_redirect_uri(back, error="access_denied", state=params.state)
        code = token_urlsafe()
        self.codes[code] = AuthorizationCode(
            code=code,
            subject=person,
            client_id=client.client_id,
            scopes=params.scopes or (client.scope or "").split(),
            expires_at=time.time() + CODE_SECONDS,
            **params.model_dump(exclude={"state", "scopes"}),
        )
        return construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(
        self, client: Client, authorization_code: str
    ) -> AuthorizationCode | None:
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(
        self, client: Client, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        return self._issue(authorization_code, authorization_code.scopes, earlier=[])

    async def load_refresh_token(self, client: Client, refresh_token: str) -> Grant | None:
        return self.refresh_tokens.get(refresh_token)

    async def exchange_refresh_token(
        self, client: Client, refresh_token: Grant, scopes: list[str]
    ) -> OAuthToken:
        del self.refresh_tokens[refresh_token.token]
        self.refreshes += 1
        return self._issue(refresh_token, scopes, earlier=refresh_token.access_tokens)

    async def load_access_token(self, token: str) -> AccessToken | None:
        return self.access_tokens.get(token)

    async def revoke_token(self, token: AccessToken | Grant) -> None:
        """End the whole grant, whichever of its tokens is presented (RFC 7009, section 2.1)."""
        for grant in list(self.refresh_tokens.values()):
            if token.token in (grant.token, *grant.access_tokens):
                del self.refresh_tokens[grant.token]
                for access_token in grant.access_tokens:
                    del self.access_tokens[access_token]

    def _issue(
        self, consent: AuthorizationCode | Grant, scopes: list[str], earlier: list[str]
    ) -> OAuthToken:
        access, refresh = token_urlsafe(), token_urlsafe()
        holder = consent.model_dump(include={"client_id", "subject", "resource"})
        self.access_tokens[access] = AccessToken(
            token=access, scopes=scopes, expires_at=int(time.time()) + self.token_seconds, **holder
        )
        self.refresh_tokens[refresh] = Grant(
            token=refresh, scopes=consent.scopes, access_tokens=[*earlier, access], **holder
        )
        return OAuthToken(
            access_token=access,
            refresh_token=refresh,
            expires_in=self.token_seconds,
            scope=" ".join(scopes),
        )
