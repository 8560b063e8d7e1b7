"""Read and write Trunkline's cookies: the session secret, the device cookie and flash messages."""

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
# A session's expiry is in the database. The cookie only has to last at least as long.
COOKIE_SECONDS = 90 * DAY
LONGEST_FLASH = 600


@dataclass(frozen=True)
class Flash:
    message: str
    tone: str


class Browser:
    """The cookies of one request, and those to set on its response.

    Every browser holds a random secret, which also keys its CSRF token. Signing in replaces it with
    the secret of a session in the database.
    """

    def __init__(self, request: Request, *, https: bool) -> None:
        self._https = https
        self._prefix = "__Host-" if https else ""
        self._cookies = request.cookies
        # Only a GET may create a secret. A cross-site POST arrives without the session cookie, and
        # setting a new cookie then would sign the person out.
        self._may_start = request.method == "GET"
        self._outgoing: dict[str, str] = {}
        self.secret = self._cookies.get(self._prefix + SESSION, "")
        self.device = self._cookies.get(self._prefix + DEVICE, "")

    @property
    def id(self) -> str:
        """An id for this browser that is safe to store. It changes at sign-in and sign-out."""
        return self._sign("id")

    def csrf_token(self) -> str:
        return self._sign("csrf")

    def issued(self, csrf_token: str) -> bool:
        """Return whether this CSRF token was issued to this browser."""
        return bool(self.secret) and _same(csrf_token, self.csrf_token())

    def replace_secret(self, secret: str | None = None) -> None:
        self.secret = self._outgoing[SESSION] = secret or secrets.token_urlsafe(32)

    def remember_device(self, cookie: str) -> None:
        """Set the cookie that proves an earlier sign-in. It is kept after signing out."""
        self.device = self._outgoing[DEVICE] = cookie

    def flash(self, message: str, tone: str) -> None:
        """Set a message for the next page to show. It is signed, so nobody else can plant one."""
        as_json = json.dumps([message[:LONGEST_FLASH], tone], ensure_ascii=False)
        body = base64.urlsafe_b64encode(as_json.encode()).decode().rstrip("=")
        self._outgoing[FLASH] = f"{body}.{self._sign('flash ' + body)}"

    def take_flash(self) -> Flash | None:
        """Return the pending flash message if its signature is valid, and clear it."""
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
        """Return an HMAC of `purpose` under the browser's secret, which a GET creates if needed.

        With no secret, a throwaway key is used, so the result matches nothing.
        """
        if not self.secret and self._may_start:
            self.replace_secret()
        key = self.secret or secrets.token_urlsafe(32)
        return hmac.new(key.encode(), purpose.encode(), hashlib.sha256).hexdigest()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
