"""The ways an outbound request fails.

Messages name a host at most, because a path or query may hold a secret.
"""

from enum import StrEnum

from trunkline.errors import Problem
from trunkline.wording import counted


class Refusal(StrEnum):
    METADATA = "metadata"
    LOOPBACK = "loopback"
    PRIVATE = "private"
    LINK_LOCAL = "link_local"
    RESERVED = "reserved"
    NOT_HTTPS = "not_https"
    REDIRECT = "redirect"


class EgressError(Problem):
    """A request failed. `sent` is false only when the server cannot have received it."""

    cause = "network"

    def __init__(self, message: str, *, sent: bool = False) -> None:
        super().__init__(message)
        self.sent = sent


class Blocked(EgressError):
    cause = "blocked"

    def __init__(self, message: str, reason: Refusal) -> None:
        super().__init__(message)
        self.reason = reason


class Unreachable(EgressError):
    cause = "unreachable"


class TlsFailed(EgressError):
    cause = "tls"


class TimedOut(EgressError):
    cause = "timeout"

    def __init__(self, host: str, seconds: float, *, sent: bool) -> None:
        limit = counted(seconds, "second")
        super().__init__(f"{host} did not answer within {limit}. Try again later.", sent=sent)


class Disconnected(EgressError):
    cause = "disconnected"

    def __init__(self, host: str) -> None:
        super().__init__(
            f"{host} closed the connection, or sent something unreadable, before it had answered.",
            sent=True,
        )


class TooLarge(EgressError):
    cause = "too_large"

    def __init__(self, host: str, limit: int) -> None:
        size = f"{limit / 2**20:.3g} MB" if limit >= 2**20 else counted(limit, "byte")
        super().__init__(f"The answer from {host} is over {size}. Ask for less.", sent=True)
