"""What is kept of a provider's answers. All of it is stored sealed."""

from typing import Literal

from msgspec import Struct

from trunkline.connectors import Credential


class Server(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The addresses that receive a client's secret. They are fixed along with it."""

    issuer: str
    token_endpoint: str
    revocation_endpoint: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()


class Client(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: Literal["entered", "metadata_document", "dynamic"]
    id: str
    server: Server | None  # None only while the connector is unchecked, and so off
    secret: str | None = None
    auth_method: str | None = None
    redirect_uri: str | None = None  # None for an entered one, whose URI follows `public_url`
    own_path: bool = False  # an entered one is registered with a redirect URI for its issuer alone
    scopes: tuple[str, ...] | None = None  # set where the registration is limited to them
    expires_at: float | None = None

    def __repr__(self) -> str:
        return f"Client({self.id!r}, ...)"

    def is_same(self, other: "Client") -> bool:
        mine, theirs = (c.server and c.server.token_endpoint for c in (self, other))
        return (self.id, mine) == (other.id, theirs)


class Setback(Struct, frozen=True, kw_only=True):
    """The latest of `count` renewals that failed in a row. No node tries again before `until`."""

    count: int
    until: float
    message: str
    is_outage: bool


class Grant(Credential, frozen=True, kw_only=True, omit_defaults=True):
    """A call opens only the `Credential` part.

    It has its own copy of the client, so that it outlives a new registration and the connector.
    """

    client: Client
    refresh_token: str | None = None
    resource: str | None = None
    scopes: tuple[str, ...] = ()  # as asked for
    setback: Setback | None = None

    def __repr__(self) -> str:
        return f"Grant({self.origin!r}, ...)"


def same_issuer(one: str, other: str) -> bool:
    """RFC 8414, 3.3 allows no difference, but Google's two documents differ by a last slash."""
    return one.rstrip("/") == other.rstrip("/")
