"""Send requests to the sign-in provider, and validate the ID tokens that it returns.

Authlib does the validating, and is imported on first use.
"""

import base64
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus, urlencode

import msgspec

from trunkline.egress import Egress, Reach
from trunkline.errors import Problem
from trunkline.identity.provider import GOOGLE, Provider
from trunkline.protocol import Json

# Public-key algorithms only: never "none", and never one keyed by the client secret.
ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
CLOCK_SKEW = 120


class ProviderError(Problem):
    """The provider answered with an error. `code` is its OAuth error code, if it gave one."""

    def __init__(self, message: str, code: object = None, status: int = 400) -> None:
        super().__init__(message)
        self.code = code
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """Tell whether the provider is up and said no, as opposed to failing."""
        return self.status in (400, 401, 403)

    @property
    def refuses_the_person(self) -> bool:
        """Tell whether the refusal concerns this person, rather than Trunkline's client."""
        about_them = ("invalid_grant", "interaction_required", "access_denied")
        return self.is_refusal and self.code in about_them


async def get_json(
    egress: Egress, what: str, url: str, headers: Mapping[str, str] | None = None
) -> Json:
    """Fetch a JSON object. `what` names it in an error message."""
    return await _exchange(egress, what, url, headers or {}, None)


async def request_tokens(egress: Egress, provider: Provider, grant: Mapping[str, str]) -> Json:
    """Post a grant to the token endpoint, authenticated as Trunkline's client."""
    endpoints, form = provider.endpoints, dict(grant)
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    if "client_secret_basic" in endpoints.token_endpoint_auth_methods_supported:
        pair = f"{quote_plus(provider.client_id)}:{quote_plus(provider.client_secret)}"
        headers["Authorization"] = "Basic " + base64.b64encode(pair.encode()).decode()
    else:
        form |= {"client_id": provider.client_id, "client_secret": provider.client_secret}
    body = urlencode(form).encode()
    return await _exchange(egress, "tokens", endpoints.token_endpoint, headers, body)


def id_token_claims(
    provider: Provider, tokens: Json, keys: Any, now: float, nonce: str | None = None
) -> Json:
    """Validate the ID token in a token response, and return its claims.

    Omit `nonce` only for an ID token from a token refresh (OpenID Connect Core 12.2).
    """
    from authlib.oidc.core import CodeIDToken
    from joserfc import jwt
    from joserfc.errors import JoseError
    from joserfc.jwk import KeySet
    from joserfc.jws import JWSRegistry

    client_id, issuer = provider.client_id, provider.endpoints.issuer
    issuers = [issuer, "accounts.google.com"] if issuer == GOOGLE else [issuer]
    expected = {
        "iss": {"essential": True, "values": issuers},
        # Extra audiences are allowed if `azp` is this client: ZITADEL adds its project id.
        "aud": {"essential": True, "value": client_id},
    }
    sent = {"nonce": nonce, "client_id": client_id, "access_token": tokens.get("access_token")}
    registry = JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)
    try:
        token = jwt.decode(tokens["id_token"], KeySet.import_key_set(keys), registry=registry)
        CodeIDToken(token.claims, token.header, expected, sent).validate(int(now), CLOCK_SKEW)
    except (JoseError, KeyError, TypeError, ValueError) as error:
        cause = str(error)[:100] if isinstance(error, JoseError) else "malformed"
        raise Problem(f"The provider's ID token is not valid ({cause}). Tell an admin.") from None
    return token.claims


async def with_user_info(
    egress: Egress, provider: Provider, claims: Json, access_token: str
) -> Json:
    """Fill in the claims that an ID token lacks, from the UserInfo endpoint."""
    url = provider.endpoints.userinfo_endpoint
    wanted = {"email", "email_verified", provider.groups_claim} - {""}
    if not url or wanted <= claims.keys():
        return claims
    more = await get_json(egress, "user info", url, {"Authorization": f"Bearer {access_token}"})
    if more.get("sub") != claims["sub"]:  # OpenID Connect Core 5.3.2
        raise Problem("The provider's user info is about someone else.")
    if claims.get("email") != more.get("email"):
        unused = more if "email" in claims else claims
        # Drop the verification claims of the email that is not used. The ID token's email takes
        # precedence.
        for verdict in ("email_verified", "xms_edov"):
            unused.pop(verdict, None)
    return more | claims


def cause_of(answer: Mapping[str, object]) -> str:
    """Return an OAuth error's code and description, as one line."""
    said = (answer.get("error"), answer.get("error_description"))
    return ": ".join(str(part)[:200] for part in said if part)


async def _exchange(
    egress: Egress, what: str, url: str, headers: Mapping[str, str], body: bytes | None
) -> Json:
    headers = {"Accept": "application/json", **headers}
    method = "POST" if body else "GET"
    answer = await egress.fetch(method, url, reach=Reach.ANY, headers=headers, body=body)
    try:
        document = msgspec.json.decode(answer.body, type=Json)
    except (msgspec.DecodeError, RecursionError):
        document = {}
    if answer.status == 200 and document:
        return document
    cause = cause_of(document) or f"HTTP {answer.status}"
    message = f"The provider gave no {what} at {url} ({cause})."
    if document.get("error") == "invalid_client":
        message = "The provider refused Trunkline's client ID or secret. Tell an admin."
    raise ProviderError(message, document.get("error"), answer.status)
