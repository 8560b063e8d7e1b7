"""What Trunkline keeps in a browser: its secret, a device cookie, and the next page's message."""

import base64
import hashlib
import hmac
import json
import secrets
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response

from trunkline.clock import DAY

SESSION = "trunkline_session"
DEVICE = "trunkline_device"
FLASH = "trunkline_flash"
# The session's own row decides when it ends; the cookie only has to outlast it.
COOKIE_SECONDS = 90 * DAY
LONGEST_FLASH = 600


@dataclass(frozen=True)
class Flash:
    message: str
    tone: str


class Browser:
    """Every browser holds a random secret. Signing in replaces it with one the database knows."""

    def __init__(self, request: Request, *, https: bool) -> None:
        self._https = https
        self._prefix = "__Host-" if https else ""
        self._cookies = request.cookies
        # A post from another site arrives without our cookie, and must not replace it.
        self._may_start = request.method == "GET"
        self._outgoing: dict[str, str] = {}
        self.secret = self._cookies.get(self._prefix + SESSION, "")
        self.device = self._cookies.get(self._prefix + DEVICE, "")

    @property
    def id(self) -> str:
        """Names this browser until it signs in or out. Safe to store; works for strangers too."""
        return self._sign("id")

    def csrf_token(self) -> str:
        return self._sign("csrf")

    def issued(self, csrf_token: str) -> bool:
        return bool(self.secret) and _same(csrf_token, self.csrf_token())

    def replace_secret(self, secret: str | None = None) -> None:
        self.secret = self._outgoing[SESSION] = secret or secrets.token_urlsafe(32)

    def remember_device(self, cookie: str) -> None:
        """Keeps the proof of an earlier sign-in, which outlasts signing out."""
        self.device = self._outgoing[DEVICE] = cookie

    def flash(self, message: str, tone: str) -> None:
        as_json = json.dumps([message[:LONGEST_FLASH], tone], ensure_ascii=False)
        body = base64.urlsafe_b64encode(as_json.encode()).decode().rstrip("=")
        self._outgoing[FLASH] = f"{body}.{self._sign('flash ' + body)}"

    def take_flash(self) -> Flash | None:
        body, _, signature = self._cookies.get(self._prefix + FLASH, "").partition(".")
        if not body:
            return None
        self._outgoing.setdefault(FLASH, "")
        if not _same(signature, self._sign("flash " + body)):
            return None
        return Flash(*json.loads(base64.urlsafe_b64decode(body + "==")))

    def write_cookies(self, response: Response) -> None:
        for name, value in self._outgoing.items():
            seconds = (60 if name == FLASH else COOKIE_SECONDS) if value else 0
            response.set_cookie(
                self._prefix + name, value, seconds, httponly=True, secure=self._https
            )

    def _sign(self, purpose: str) -> str:
        if not self.secret and self._may_start:
            self.replace_secret()
        key = self.secret or secrets.token_urlsafe(32)
        return hmac.new(key.encode(), purpose.encode(), hashlib.sha256).hexdigest()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
