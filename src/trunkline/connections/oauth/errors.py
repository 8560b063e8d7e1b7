"""The errors that an OAuth provider can cause, with advice on who can fix each and how."""

from typing import Literal

from trunkline.backends import ServerRefused, Unauthorized, UpstreamError
from trunkline.connectors import Connector

Who = Literal["admin", "person", "provider_admin"]

# Prefixes of a connector's `attention` message. A later success clears a message that has one of
# them.
SIGN_IN_FAILS = "Sign-in is failing. "
REFRESH_FAILS = "Sign-ins cannot be renewed. "
CLIENT_ERRORS = ("invalid_client", "unauthorized_client")


class ProviderError(UpstreamError):
    """A failure before the call was sent. Never show or log `detail`, the provider's own text."""

    cause = "sign_in"
    may_have_run = False
    retry_after: float | None = None  # seconds, where the provider has named them

    def __init__(
        self, message: str, code: str | None = None, *, who: Who = "admin", detail: str = ""
    ) -> None:
        super().__init__(message)
        self.code = code
        self.who = who
        self.detail = detail


class ProviderUnavailable(ProviderError):
    """The provider is down or slow. Nothing is known to be wrong with the grant or the client."""

    cause = "sign_in_unavailable"


class ClientRefused(ProviderError):
    """The provider rejected the client's id or secret."""


class GrantRefused(ProviderError):
    """The provider rejected the authorization code or the refresh token."""


class ParameterRefused(ProviderError):
    """The provider objected to an optional `parameter`. A sign-in without it may work."""

    def __init__(self, parameter: str, refusal: ProviderError) -> None:
        super().__init__(refusal.message, refusal.code, who=refusal.who, detail=refusal.detail)
        self.parameter = parameter


class CannotRegister(ProviderError):
    def __init__(
        self, why: str = "This server cannot register Trunkline by itself.", redirect_uri: str = ""
    ) -> None:
        to_register = f" The redirect URI to register is {redirect_uri}" if redirect_uri else ""
        super().__init__(
            f"{why} Register a client at the provider and enter its client ID and secret, or let "
            f"each person use a token.{to_register}"
        )
        self.field = "client_id"


def advice(connector: Connector, problem: UpstreamError) -> tuple[str, Who]:
    """Return the problem's message, with the catalog's remedy if one fits, and who can act."""
    text = problem.message
    who: Who = "admin"
    if isinstance(problem, ProviderError):
        text, who = f"{problem.code} {problem.detail} {text}", problem.who
    elif isinstance(problem, Unauthorized):
        text += " invalid_token"  # what a 401 to a token that was sent means (RFC 6750, 3.1)
    elif isinstance(problem, ServerRefused):
        text += f" {problem.detail}"
    if remedy := connector.entry and connector.entry.remedy_for(text):
        return f"{problem.message} {remedy.text}", remedy.who
    return problem.message, who
