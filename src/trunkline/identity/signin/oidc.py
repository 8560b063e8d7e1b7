"""The OpenID Connect code flow. Authlib checks the ID token, and is imported on first use."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote_plus, urlencode

import msgspec

from trunkline.egress import Egress, Reach, clean_url
from trunkline.errors import Problem
from trunkline.identity.signin.attempts import Attempt
from trunkline.identity.signin.provider import GOOGLE, WELL_KNOWN, Endpoints, Provider, issuer_of
from trunkline.protocol import Json

# Public-key algorithms only: never "none", and never one keyed by the client secret.
ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
CLOCK_SKEW = 120


async def discover(egress: Egress, text: str) -> Endpoints:
    try:
        issuer = issuer_of(text)
        document = await _json(egress, "discovery document", issuer + WELL_KNOWN)
        endpoints = msgspec.convert(document, Endpoints)
        if "{tenantid}" in endpoints.issuer:
            own = endpoints.issuer[:200].replace("{tenantid}", "<your tenant's ID>")
            raise Problem(f"That address speaks for every organization. Enter your own: {own}")
        if issuer_of(endpoints.issuer) != issuer:  # OpenID Connect Discovery 4.3
            raise Problem(f"The provider calls itself {endpoints.issuer[:200]}. Enter that issuer.")
        used = (endpoints.authorization_endpoint, endpoints.token_endpoint, endpoints.jwks_uri)
        for url in filter(None, (*used, endpoints.userinfo_endpoint)):
            if not clean_url(url).startswith("https:") and issuer.startswith("https:"):
                raise Problem(f"The provider names an endpoint without https: {url[:200]}")
    except msgspec.ValidationError as error:
        raise Problem(f"That is no OpenID Connect provider: {error}.", field="issuer") from None
    except Problem as problem:
        raise Problem(problem.message, field="issuer") from None
    return endpoints


@dataclass(frozen=True)
class Client:
    egress: Egress
    provider: Provider
    redirect_uri: str

    def authorization_url(self, attempt: Attempt, *, another_account: bool = False) -> str:
        """With `another_account`, the provider asks who it is even if it knows already."""
        from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
        from authlib.oauth2.rfc7636 import create_s256_code_challenge

        endpoints = self.provider.endpoints
        scopes = ["openid", "email", "profile"]
        if self.provider.groups_claim and "groups" in endpoints.scopes_supported:
            scopes.append("groups")
        # Providers must support "login" (OpenID Connect Core 15.1); Google has its chooser.
        prompt = "select_account" if endpoints.issuer == GOOGLE else "login"
        url: str = prepare_grant_uri(
            endpoints.authorization_endpoint,
            self.provider.client_id,
            "code",
            self.redirect_uri,
            scopes,
            attempt.state,
            nonce=attempt.nonce,
            prompt=prompt if another_account else None,
            code_challenge=create_s256_code_challenge(attempt.verifier),
            code_challenge_method="S256",
        )
        return url

    async def claims(self, attempt: Attempt, answer: Mapping[str, str], now: float) -> Json:
        """What the provider vouches for, given the query with which the browser came back."""
        endpoints = self.provider.endpoints
        names_itself = "iss" in answer or endpoints.authorization_response_iss_parameter_supported
        if names_itself and answer.get("iss") != endpoints.issuer:  # RFC 9207, 2.4
            raise Problem("The answer does not name the provider that was asked. Tell an admin.")
        if "code" not in answer:
            raise Problem(f"The provider did not sign you in ({_cause(answer) or 'no reason'}).")
        tokens = await self._redeem(answer["code"], attempt.verifier)
        keys = await _json(self.egress, "keys", endpoints.jwks_uri)
        claims = self._verified(tokens, keys, attempt.nonce, now)
        wanted = {"email", "email_verified", self.provider.groups_claim} - {""}
        if not endpoints.userinfo_endpoint or wanted <= claims.keys():
            return claims
        bearer = {"Authorization": f"Bearer {tokens.get('access_token')}"}
        more = await _json(self.egress, "user info", endpoints.userinfo_endpoint, bearer)
        if more.get("sub") != claims["sub"]:  # OpenID Connect Core 5.3.2
            raise Problem("The provider's user info is about someone else.")
        if claims.get("email") != more.get("email"):
            unused = more if "email" in claims else claims
            for verdict in ("email_verified", "xms_edov"):  # they speak of another address
                unused.pop(verdict, None)
        return more | claims

    async def _redeem(self, code: str, verifier: str) -> Json:
        provider, endpoints = self.provider, self.provider.endpoints
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": verifier,
            "redirect_uri": self.redirect_uri,
        }
        if "client_secret_basic" in endpoints.token_endpoint_auth_methods_supported:
            pair = f"{quote_plus(provider.client_id)}:{quote_plus(provider.client_secret)}"
            headers["Authorization"] = "Basic " + base64.b64encode(pair.encode()).decode()
        else:
            form |= {"client_id": provider.client_id, "client_secret": provider.client_secret}
        body = urlencode(form).encode()
        return await _json(self.egress, "tokens", endpoints.token_endpoint, headers, body)

    def _verified(self, tokens: Json, keys: Any, nonce: str, now: float) -> Json:
        from authlib.oidc.core import CodeIDToken
        from joserfc import jwt
        from joserfc.errors import JoseError
        from joserfc.jwk import KeySet
        from joserfc.jws import JWSRegistry

        client_id, issuer = self.provider.client_id, self.provider.endpoints.issuer
        issuers = [issuer, "accounts.google.com"] if issuer == GOOGLE else [issuer]
        expected = {
            "iss": {"essential": True, "values": issuers},
            # Further audiences pass where `azp` is this client: ZITADEL adds its project.
            "aud": {"essential": True, "value": client_id},
        }
        sent = {"nonce": nonce, "client_id": client_id, "access_token": tokens.get("access_token")}
        registry = JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)
        try:
            token = jwt.decode(tokens["id_token"], KeySet.import_key_set(keys), registry=registry)
            CodeIDToken(token.claims, token.header, expected, sent).validate(int(now), CLOCK_SKEW)
        except (JoseError, KeyError, TypeError, ValueError) as error:
            cause = str(error)[:100] if isinstance(error, JoseError) else "malformed"
            raise Problem(
                f"The provider's ID token is not valid ({cause}). Tell an admin."
            ) from None
        return token.claims


async def _json(
    egress: Egress,
    what: str,
    url: str,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
) -> Json:
    headers = {"Accept": "application/json", **(headers or {})}
    method = "POST" if body else "GET"
    answer = await egress.fetch(method, url, reach=Reach.ANY, headers=headers, body=body)
    try:
        document = msgspec.json.decode(answer.body, type=Json)
    except (msgspec.DecodeError, RecursionError):
        document = {}
    if answer.status == 200 and document:
        return document
    if document.get("error") == "invalid_client":
        raise Problem("The provider refused Trunkline's client ID or secret. Tell an admin.")
    cause = _cause(document) or f"HTTP {answer.status}"
    raise Problem(f"The provider gave no {what} at {url} ({cause}).")


def _cause(answer: Mapping[str, object]) -> str:
    said = (answer.get("error"), answer.get("error_description"))
    return ": ".join(str(part)[:200] for part in said if part)
