"""Read what a document says about its base URL and sign-in, for an admin to confirm."""

import re
from contextlib import suppress
from typing import Any

from trunkline.backends.openapi import swagger
from trunkline.backends.openapi.document import Document, Unusable, items, mapping, text
from trunkline.egress import resolve_link
from trunkline.errors import Problem
from trunkline.protocol import Json


def server_urls(document: Document, servers: Any = None) -> list[str]:
    """Return the URLs of these servers, or of the document's, with variables at their defaults.

    A relative one is resolved against the document's address. With no address, it stays relative.
    """
    if servers is None:
        root = document.root
        servers = swagger.servers(root) if document.is_swagger else root.get("servers")
    return [_server_url(document, mapping(server)) for server in items(servers)[:20] or [{}]]


def _server_url(document: Document, server: Json) -> str:
    def default(found: re.Match[str]) -> str:
        variable = mapping(mapping(server.get("variables")).get(found[1]))
        return str(variable.get("default", found[0]))[:200]

    url = re.sub(r"\{([^{}]*)\}", default, text(server.get("url"))) or "/"
    return (_absolute(document.address, url) or url).rstrip("/")


def security_schemes(document: Document) -> dict[str, Json]:
    if document.is_swagger:
        old = mapping(document.root.get("securityDefinitions"))
        return {name: swagger.security_scheme(scheme) for name, scheme in old.items()}
    found = {}
    components = mapping(document.root.get("components"))
    for name, scheme in mapping(components.get("securitySchemes")).items():
        with suppress(Unusable):
            found[name] = document.followed(scheme)
    return found


def sign_in(document: Document, base_url: str) -> Json:
    """Propose a connector's `auth`, without secrets. Each person's own sign-in is preferred."""
    offers = (_offer(scheme, base_url) for scheme in security_schemes(document).values())
    best = min(filter(None, offers), key=lambda offer: offer[0], default=None)
    return best[1] if best else {"kind": "none"}


def _offer(scheme: Json, base_url: str) -> tuple[int, Json] | None:
    """Return a security scheme's rank, lowest first, and the `auth` that it amounts to."""
    kind, name, flows = scheme.get("type"), text(scheme.get("name")), mapping(scheme.get("flows"))
    http_scheme = text(scheme.get("scheme")).lower() if kind == "http" else ""
    place = scheme.get("in") if kind == "apiKey" else None
    if kind == "oauth2" and "authorizationCode" in flows:
        return 0, _oauth(mapping(flows["authorizationCode"]), base_url)
    if kind == "openIdConnect":
        issuer = _absolute(base_url, text(scheme.get("openIdConnectUrl")))
        return 1, {"kind": "oauth", "issuer": issuer.partition("/.well-known/")[0] or None}
    if http_scheme == "bearer" or (place == "header" and name.lower() == "authorization"):
        return 2, {"kind": "token"}
    if place in ("header", "query"):
        return (3 if place == "header" else 4), {"kind": "token", place: name}
    if kind == "oauth2" and "clientCredentials" in flows:
        flow = mapping(flows["clientCredentials"])
        return 5, _oauth(flow, base_url) | {"grant": "client_credentials"}
    if http_scheme == "basic":
        return 6, {"kind": "shared", "username": ""}
    return (7, {"kind": "token"}) if kind == "oauth2" else None


def _oauth(flow: Json, base_url: str) -> Json:
    return {
        "kind": "oauth",
        "authorization_endpoint": _absolute(base_url, text(flow.get("authorizationUrl"))) or None,
        "token_endpoint": _absolute(base_url, text(flow.get("tokenUrl"))) or None,
        "scopes": list(mapping(flow.get("scopes")))[:50] or None,
    }


def _absolute(base: str, link: str) -> str:
    try:
        return link and resolve_link(base, link)
    except Problem:
        return ""
