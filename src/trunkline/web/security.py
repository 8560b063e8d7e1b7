"""Security headers, and the checks against cross-site requests and open redirects."""

import re
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# `form-action` also covers the redirects after a POST, so use `Page.leave` to go to another site.
# Cross-Origin-Opener-Policy is left out: it would cut a connect popup off from its opener.
HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "media-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class SecurityHeaders:
    """Middleware that adds each of `HEADERS` that a response has not set itself."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await self.app(scope, receive, send_with_headers)


def comes_from_another_site(request: Request, public_url: str) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    if origin := request.headers.get("origin"):
        ours = (request.headers.get("host"), urlsplit(public_url).netloc)
        return origin.partition("://")[2] not in ours
    return False


def local_path(target: str | None, otherwise: str = "/") -> str:
    """Return `target` if it is a path on this site, and `otherwise` if not.

    Browsers read a slash followed by another slash or a backslash as the start of a host, even with
    a tab between them.
    """
    if target and re.fullmatch(r"/(?!/)[^\\\x00-\x20\x7f]*", target):
        return target
    return otherwise
