"""The ways a request to a service fails. Messages are in our own words, never the server's."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from trunkline import protocol
from trunkline.backends.interface import Target
from trunkline.egress import EgressError, Response
from trunkline.egress.urls import keys_in
from trunkline.errors import Problem
from trunkline.wording import counted

_SCOPE = re.compile(r'(?:^|[\s,])scope\s*=\s*(?:"([^"]*)"|([^\s,]+))', re.IGNORECASE)
_BEFORE_RUNNING = {
    protocol.PARSE_ERROR,
    protocol.INVALID_REQUEST,
    protocol.METHOD_NOT_FOUND,
    protocol.INVALID_PARAMS,
    protocol.HEADER_MISMATCH,
    protocol.MISSING_CAPABILITY,
    protocol.UNSUPPORTED_VERSION,
    protocol.URL_ELICITATION_REQUIRED,
}
_EXPLAINED = {
    protocol.HEADER_MISMATCH: "The server wants other headers than this tool's definition names. "
    "An admin can read the connector's tools again, and accept what has changed.",
    protocol.MISSING_CAPABILITY: "The server needs something that Trunkline does not offer, "
    "such as sampling or roots.",
    protocol.UNSUPPORTED_VERSION: "The server speaks no revision of MCP that Trunkline knows. "
    "Update Trunkline.",
}


class UpstreamError(Problem):
    """A request failed. `may_have_run` is false only if the server cannot have acted on it."""

    cause = "upstream"  # For the activity log.
    may_have_run = True

    def drop_advice(self) -> None:
        """Keep only the first sentence, since the rest invites repeating a change."""
        self.message = self.message.partition(". ")[0].removesuffix(".") + "."


class NetworkFailed(UpstreamError):
    """Wraps an `EgressError`, and keeps its cause."""

    def __init__(self, error: EgressError) -> None:
        super().__init__(error.message)
        self.cause = error.cause
        self.may_have_run = error.sent


class TimedOut(UpstreamError):
    cause = "timeout"

    def __init__(self, seconds: float, *, sent: bool) -> None:
        limit = counted(seconds, "second")
        super().__init__(
            f"The server did not answer within {limit}. "
            "If it needs longer, an admin can raise the connector's time limit."
            if sent
            else f"The server was too slow or too busy to take the request within {limit}. "
            "Try again later."
        )


class TooLarge(UpstreamError):
    cause = "too_large"


class Interrupted(UpstreamError):
    cause = "disconnected"

    def __init__(self) -> None:
        super().__init__("The server's stream ended before it had answered.")


class Nonsense(UpstreamError):
    cause = "bad_answer"

    def __init__(self, what: str) -> None:
        super().__init__(f"The server {what}. Check that the address is that of an MCP server.")


class ServerFailed(UpstreamError):
    cause = "server_error"

    def __init__(self, status: int) -> None:
        super().__init__(f"The server had an error of its own (HTTP {status}). Try again later.")
        self.status = status


class Rejected(UpstreamError):
    """The server turned the request away with an HTTP status."""

    cause = "rejected"
    may_have_run = False

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Redirected(Rejected):
    cause = "redirected"

    def __init__(self, status: int, advice: str) -> None:
        super().__init__(f"The server redirects (HTTP {status}). {advice}", status)
        self.may_have_run = status in (302, 303)  # These also follow a change that was made.


class Misunderstood(Rejected):
    """The status suggests that the server speaks another revision or transport of MCP."""


class SessionLost(Misunderstood):
    cause = "session_lost"

    def __init__(self, status: int) -> None:
        super().__init__("The server keeps forgetting its session. Try again later.", status)


class Unauthorized(Rejected):
    cause = "unauthorized"

    def __init__(self) -> None:
        super().__init__(
            "The server wants a sign-in, or did not accept the credential (HTTP 401).", 401
        )


class NeedsScope(Rejected):
    cause = "needs_scope"

    def __init__(self, scope: str) -> None:
        super().__init__("The server wants more permissions for this. Connect again.", 403)
        self.scope = scope


class Denied(Rejected):
    cause = "forbidden"

    def __init__(self) -> None:
        super().__init__(
            "The server does not allow this (HTTP 403). Check the credential and its permissions.",
            403,
        )


class RateLimited(Rejected):
    cause = "rate_limited"

    def __init__(self, retry_after: int | None) -> None:
        when = "later" if not retry_after else f"in {counted(retry_after, 'second')}"
        super().__init__(f"The server has had too many requests. Try again {when}.", 429)


class ServerRefused(UpstreamError):
    """A JSON-RPC error. `detail` and `data` are the server's: external data, never to be logged."""

    cause = "server_refused"

    def __init__(self, code: int, detail: str, data: Any = None) -> None:
        super().__init__(_EXPLAINED.get(code, f"The server answered with an error (code {code})."))
        self.code = code
        self.detail = detail
        self.data = data
        self.may_have_run = code not in _BEFORE_RUNNING


def challenge_of(response: Response) -> str:
    return ", ".join(response.headers.getall("WWW-Authenticate", ()))


def scope_demand(response: Response) -> NeedsScope | None:
    """Return the error for a response that asks for more scope (RFC 6750, 3.1), if this is one."""
    if response.status != 403 or "insufficient_scope" not in (challenge := challenge_of(response)):
        return None
    scope = _SCOPE.search(challenge)
    return NeedsScope((scope[1] or scope[2] or "") if scope else "")


def secrets_of(target: Target) -> list[str]:
    """Return the target's secrets, to redact from errors that quote the request."""
    words = [word for value in target.headers.values() for word in value.split()]
    return [*words, *keys_in(target.url)]


def redact(text: str, secrets: Iterable[str]) -> str:
    """Hide each secret in `text`, including its URL-escaped and JSON-escaped forms.

    Secrets under eight characters are left alone, since they may be ordinary words.
    """
    for secret in secrets:
        if len(secret) > 7:
            for spelling in {secret, quote(secret, safe=""), secret.replace("/", "\\/")}:
                text = text.replace(spelling, "[hidden]")
    return text
