"""Validate the resource and the redirect URI of an OAuth request, and define its errors."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlencode, urlsplit

from trunkline.egress.guard import LOOPBACK_NAMES
from trunkline.errors import Problem

RESOURCE_PATH = re.compile(r"/mcp(?:/([a-z0-9_-]{1,64}))?/*", re.A | re.I)
LONGEST_URI = 1000

# Only the characters of RFC 3986, and no fragment, so that we and a browser read it alike.
_URI = re.compile(r"[a-z][a-z0-9+.-]*:[\w.~:/?\[\]@!$&'()*+,;=%-]+", re.A)
_HTTPS = re.compile(r"https://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?([/?].*)?")
_LOOPBACK = re.compile(r"(http://(?:localhost|127\.0\.0\.1|\[::1\]))(?::\d{1,5})?([/?].*)?")
# Schemes that a browser or the system acts on itself, where no app of the client's would listen.
# RFC 8252, 8.4 would refuse every scheme with no dot, and with it Cursor's `cursor://`.
_NOT_AN_APP = re.compile(
    r"(https?|javascript|vbscript|data|blob|file|filesystem|about|view-source|s?ftps?|wss?|smb"
    r"|mailto|tel|sms|intent|jar|chrome.*|edge|microsoft-edge|x-safari-.*|search-ms|ms-.*)"
)
_STATUSES = {"invalid_client": 401, "too_many_requests": 429, "temporarily_unavailable": 503}


class OAuthError(Problem):
    """A refusal, with its OAuth error code."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.status = _STATUSES.get(code, 400)

    def fields(self) -> dict[str, str]:
        return {"error": self.code, "error_description": self.message}


def connector_of(resource: str, public_url: str) -> str | None:
    """Return the connector that a resource indicator (RFC 8707) names, or None for all."""
    origin, path = resource[: len(public_url)], resource[len(public_url) :]
    found = RESOURCE_PATH.fullmatch(path.rstrip("/") or "/mcp")
    if origin.lower() != public_url or not found:
        raise OAuthError(
            "invalid_target",
            f"Tokens from here are only for {public_url}/mcp. Give the client that address.",
        )
    return found[1] and found[1].lower()


def is_acceptable(uri: str) -> bool:
    """Tell whether a redirect URI is https, http on loopback, or an app's own scheme."""
    if len(uri) > LONGEST_URI or not _URI.fullmatch(uri):
        return False
    try:
        scheme = urlsplit(uri).scheme
    except ValueError:
        return False
    return bool(_HTTPS.fullmatch(uri) or is_loopback(uri)) or not _NOT_AN_APP.fullmatch(scheme)


def is_registered(uri: str, registered: Iterable[str]) -> bool:
    """Match a redirect URI exactly, except for a loopback port (RFC 8252, 7.3)."""
    return is_acceptable(uri) and _without_loopback_port(uri) in map(
        _without_loopback_port, registered
    )


def is_loopback(uri: str) -> bool:
    return bool(_LOOPBACK.fullmatch(uri))


def is_on_device(uri: str) -> bool:
    """Tell whether a redirect URI leads to the person's device, where any program can claim it."""
    parts = urlsplit(uri)
    return parts.scheme != "https" or parts.hostname in LOOPBACK_NAMES


def destination(uri: str) -> str:
    """Return where the code goes, for display. A host after an app's scheme means nothing."""
    parts = urlsplit(uri)
    return parts.netloc if parts.scheme in ("http", "https") else parts.scheme + "://"


def with_query(uri: str, answer: Mapping[str, str]) -> str:
    return uri + ("&" if "?" in uri else "?") + urlencode(answer)


def _without_loopback_port(uri: str) -> str:
    found = _LOOPBACK.fullmatch(uri)
    return found[1] + (found[2] or "/") if found else uri
