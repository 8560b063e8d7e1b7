"""Serve the OAuth 2.1 endpoints that a client calls itself, so it needs only the `/mcp` URL.

metadata ──▶ /oauth/register, or the client's own metadata document
         ──▶ /authorize (a page in `web`): the person signs in and consents ──▶ code
         ──▶ /oauth/token: code or refresh token ──▶ an access token like any other
"""

import base64
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl, unquote_plus

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from trunkline.core import Core
from trunkline.errors import Unavailable
from trunkline.gateway import client_governance, oauth_clients, oauth_grants, oauth_validation
from trunkline.gateway.oauth_validation import OAuthError
from trunkline.identity import signing
from trunkline.identity.passwords import network_of
from trunkline.protocol import Json
from trunkline.protocol.bodies import BodyCutShort, BodyTooLarge, lingering, read_body

SERVER_METADATA = "/.well-known/oauth-authorization-server"
RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
# Cookies are ignored here, so a page of any origin may call.
HEADERS = {
    "access-control-allow-origin": "*",
    "access-control-allow-methods": "GET, POST",
    "access-control-allow-headers": "authorization, content-type, mcp-protocol-version",
    "cache-control": "no-store",
    "pragma": "no-cache",  # RFC 6749, 5.1
    "x-content-type-options": "nosniff",
}


class OAuthServer:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._posts: dict[str, Callable[[Request, str], Awaitable[Response]]] = {
            "/oauth/register": self._register,
            "/oauth/token": self._token,
            "/oauth/revoke": self._revoke,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except OAuthError as error:
            response = _refusal(error)
        except BodyCutShort:
            return
        except BodyTooLarge as problem:
            response = _refusal(OAuthError("invalid_request", problem.message))
            send = lingering(receive, send)
        except Unavailable as problem:
            response = _refusal(OAuthError("temporarily_unavailable", problem.message))
        response.headers.update(HEADERS)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        path, issuer = request.scope["path"], (await self._core.settings()).public_url
        post, document = self._posts.get(path), _metadata(path, issuer)
        if path == signing.JWKS_PATH:
            keys = await signing.keys(self._core.db, self._core.cache)
            document = keys.published(self._core.clock.now())
        if not (post or document):
            return JSONResponse({"error": "not_found"}, 404)
        if request.method == "OPTIONS":
            return Response(status_code=204)
        allowed = "POST" if post else "GET"
        if request.method != allowed:
            return JSONResponse({"error": "invalid_request"}, 405, {"allow": allowed})
        if document and path == SERVER_METADATA:
            offered = await oauth_clients.advertises_documents(self._core)
            document["client_id_metadata_document_supported"] = offered
        return await post(request, issuer) if post else JSONResponse(document)

    async def _register(self, request: Request, issuer: str) -> Response:
        description = oauth_clients.parse_metadata(await _body(request))
        await self._core.db.read(client_governance.check, "", description.redirect_uris)
        address = request.client.host if request.client else ""
        network = self._core.vault.fingerprint(network_of(address))
        registered = await self._core.db.write(oauth_clients.register, description, network)
        return JSONResponse(registered, 201)

    async def _token(self, request: Request, issuer: str) -> Response:
        client_id, form = await self._authenticated(request)
        issued = await self._core.db.write(oauth_grants.redeem, client_id, form, issuer)
        return _refusal(issued) if isinstance(issued, OAuthError) else JSONResponse(issued)

    async def _revoke(self, request: Request, issuer: str) -> Response:
        client_id, form = await self._authenticated(request)
        await self._core.db.write(
            oauth_grants.revoke_token, client_id, oauth_grants.required(form, "token")
        )
        return Response()

    async def _authenticated(self, request: Request) -> tuple[str, dict[str, str]]:
        form = oauth_grants.each_once(parse_qsl((await _body(request)).decode(errors="replace")))
        in_form = form.get("client_id", ""), form.get("client_secret", "")
        client_id, secret = _basic_credentials(request) or in_form
        await self._core.db.read(oauth_clients.authenticate, client_id, secret)
        return client_id, form


async def _body(request: Request) -> bytes:
    return await read_body(request.scope, request.receive, oauth_clients.LARGEST_METADATA)


def _basic_credentials(request: Request) -> tuple[str, str] | None:
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return None
    try:
        client_id, _, secret = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        raise OAuthError("invalid_client", "The Authorization header cannot be read.") from None
    return unquote_plus(client_id), unquote_plus(secret)


def _refusal(error: OAuthError) -> Response:
    headers = {401: {"www-authenticate": 'Basic realm="Trunkline"'}, 429: {"retry-after": "3600"}}
    return JSONResponse(error.fields(), error.status, headers.get(error.status))


def _metadata(path: str, public_url: str) -> Json | None:
    """Return the well-known document at `path`, if any.

    Every well-formed connector id gets resource metadata, to hide which connectors exist.
    """
    if path == SERVER_METADATA:
        return _server_metadata(public_url)
    below = path.removeprefix(RESOURCE_METADATA)
    return (
        _resource_metadata(public_url, below)
        if oauth_validation.RESOURCE_PATH.fullmatch(below or "/mcp")
        else None
    )


def _resource_metadata(public_url: str, path: str) -> Json:
    """Describe the exact address that was asked for, or clients discard it (RFC 9728, 3.3)."""
    return {
        "resource": public_url + path,
        "resource_name": "Trunkline",
        "authorization_servers": [public_url],
        "bearer_methods_supported": ["header"],
    }


def _server_metadata(public_url: str) -> Json:
    """Describe this server (RFC 8414). It has no scopes: the person chooses what is allowed."""
    return {
        "issuer": public_url,
        "authorization_endpoint": public_url + "/authorize",
        "token_endpoint": public_url + "/oauth/token",
        "registration_endpoint": public_url + "/oauth/register",
        "revocation_endpoint": public_url + "/oauth/revoke",
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": oauth_clients.GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": oauth_clients.AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": oauth_clients.AUTH_METHODS,
        "authorization_response_iss_parameter_supported": True,
    }
