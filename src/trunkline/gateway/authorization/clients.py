"""What a client says of itself, in a registration or in a metadata document."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from trunkline.gateway.authorization import redirects
from trunkline.gateway.authorization.errors import OAuthError
from trunkline.vault import digest

LARGEST_DESCRIPTION = 16 * 1024
LONGEST_NAME = 80


class Client(Struct, frozen=True):
    id: str
    name: str
    redirect_uris: tuple[str, ...]


class Description(Struct, frozen=True):
    redirect_uris: Annotated[tuple[str, ...], Meta(min_length=1, max_length=20)]
    client_id: str | None = None
    client_name: str | None = None
    token_endpoint_auth_method: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()

    def as_client(self, client_id: str) -> Client:
        drawn = "".join(filter(str.isprintable, " ".join((self.client_name or "").split())))
        name = drawn[:LONGEST_NAME].strip() or "Unnamed client"
        return Client(client_id, name, self.redirect_uris)


def described(body: bytes) -> Description:
    try:
        description = msgspec.json.decode(body, type=Description)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        message = f"The client's description cannot be read: {error}."
        raise OAuthError("invalid_client_metadata", message) from None
    if not all(map(redirects.is_acceptable, description.redirect_uris)):
        raise OAuthError(
            "invalid_redirect_uri",
            "Each redirect URI must be https, http on localhost, or the app's own scheme, "
            "with no user name and no fragment.",
        )
    return description


def has_document(client_id: str) -> bool:
    return client_id.startswith("https://")


def caller_id(client_id: str) -> str:
    """The same at each sign-in, so that a client cannot shed its private-content mark that way."""
    return "oauth:" + digest(client_id)[:32]
