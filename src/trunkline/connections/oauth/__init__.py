"""The types that OAuth sign-in, token refresh and revocation share.

`Client` and `Grant` are stored encrypted. A `Profile` is derived from a connector when needed.
"""

import asyncio
import importlib
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trunkline.clock import Clock
from trunkline.connectors import Connector, Credential
from trunkline.connectors.catalog import OAuthFacts
from trunkline.egress import Egress, Reach, origin
from trunkline.errors import Problem

if TYPE_CHECKING:
    from trunkline.connections.oauth.provider import Provider


CLIENT_NAME = "Trunkline"
NO_RESOURCE = "none"  # as `auth.resource`, for a provider that refuses the parameter
ADDRESSES = ("issuer", "authorization_endpoint", "token_endpoint", "revocation_endpoint")


class AuthorizationServer(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The endpoints that receive a client's secret, pinned when that secret is saved."""

    issuer: str
    token_endpoint: str
    revocation_endpoint: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()


class Client(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Trunkline's OAuth client at one provider."""

    kind: Literal["entered", "metadata_document", "dynamic"]
    id: str
    server: AuthorizationServer | None  # None until the connector is checked; it is off until then
    secret: str | None = None
    auth_method: str | None = None
    redirect_uri: str | None = None  # None for an entered client: derived from `public_url`
    own_path: bool = False  # whether an entered client has a per-issuer redirect URI
    scopes: tuple[str, ...] | None = None  # set where the registration is limited to them
    expires_at: float | None = None

    def __repr__(self) -> str:
        return f"Client({self.id!r}, ...)"

    def is_same(self, other: "Client") -> bool:
        mine, theirs = (c.server and c.server.token_endpoint for c in (self, other))
        return (self.id, mine) == (other.id, theirs)


class Backoff(Struct, frozen=True, kw_only=True):
    """The state after `count` refreshes failed in a row. No node tries again before `until`."""

    count: int
    until: float
    message: str
    is_outage: bool


class Grant(Credential, frozen=True, kw_only=True, omit_defaults=True):
    """An account's OAuth tokens. A call decodes only the `Credential` fields.

    A grant holds a copy of its client, so it can be refreshed or revoked even after the connector's
    client has been replaced.
    """

    client: Client
    refresh_token: str | None = None
    resource: str | None = None
    scopes: tuple[str, ...] = ()  # as asked for
    refresh_scope: str | None = None  # as granted; None where a refresh names no scope
    # "setback" is its stored name.
    backoff: Backoff | None = msgspec.field(default=None, name="setback")

    def __repr__(self) -> str:
        return f"Grant({self.origin!r}, ...)"


def same_issuer(one: str, other: str) -> bool:
    """Compare issuers. RFC 8414, 3.3 allows no difference, but Google's differ by a last slash."""
    return one.rstrip("/") == other.rstrip("/")


class Profile(Struct, frozen=True, kw_only=True):
    """How to sign in to one connector: the catalog's facts, overridden by an admin's settings."""

    url: str
    reach: Reach
    facts: OAuthFacts
    scopes: tuple[str, ...] | None  # None follows the server's suggestion
    from_catalog: bool
    registration_endpoint: str | None = None
    has_client: bool = False  # entered by an admin
    uses_client_credentials: bool = False
    asks_consent: bool = True  # false where tokens are issued with no page at the provider
    sends_resource: bool = True
    fixed_headers: dict[str, str] = {}  # for the server's own origin only

    def reach_of(self, egress: Egress, url: str) -> Reach:
        """Decide whether a request to `url` may reach an internal address.

        A configured origin has the connector's reach. A URL that a public server named must be
        public.
        """
        named = (getattr(self.facts, name) for name in ADDRESSES)
        entered = filter(None, (self.url, self.registration_endpoint, *named))
        if origin(url) in map(origin, entered):
            return self.reach
        return egress.reach_named_by(self.url, self.reach)


def profile_of(connector: Connector) -> Profile:
    """Build the profile of a connector, which need not be saved."""
    auth, entry = connector.auth, connector.entry
    facts = (entry and entry.oauth) or OAuthFacts()
    from_catalog = entry is not None and entry.is_hosted_at(connector.origin)
    if not from_catalog:  # the provider's tokens are not for a server on another host
        facts = replace(facts, resource=None, account=None, **dict.fromkeys(ADDRESSES))
    if auth.client_secret is not None and facts.token_auth_method == "none":
        facts = replace(facts, token_auth_method=None)  # "none" is only for public clients
    overridable = (*ADDRESSES, "resource", "token_auth_method")
    facts = replace(
        facts,
        **{name: value for name in overridable if (value := getattr(auth, name))},
        authorize_params=facts.authorize_params | (auth.authorize_params or {}),
        token_params=facts.token_params | (auth.token_params or {}),
    )
    sends_resource = (facts.resource or "").lower() != NO_RESOURCE
    if not sends_resource:  # the SDK requires a resource, though no request will send it
        facts = replace(facts, resource=connector.url.partition("?")[0])
    suggested = facts.scopes(allow_changes=connector.allow_changes)
    return Profile(
        url=connector.url,
        reach=connector.reach,
        facts=facts,
        scopes=suggested if auth.scopes is None else auth.scopes,
        from_catalog=from_catalog,
        registration_endpoint=auth.registration_endpoint,
        has_client=bool(auth.client_id or auth.client_of),
        uses_client_credentials=auth.grant == "client_credentials",
        asks_consent=auth.grant == "authorization_code",
        sends_resource=sends_resource,
        fixed_headers=connector.fixed_headers,
    )


def sign_in_settings(connector: Connector) -> str:
    return msgspec.json.encode((connector.url, connector.auth), order="sorted").decode()


def check_unedited(connector: Connector, settings_then: str) -> None:
    """Refuse to go on if the connector was edited, since it may now name another server."""
    if sign_in_settings(connector) != settings_then:
        raise Problem(f"{connector.name} was edited meanwhile. Try again.")


async def provider_for(egress: Egress, clock: Clock, profile: Profile) -> "Provider":
    """Create a `Provider`. The SDK takes a second to import, so a thread does it on first use."""
    module = await asyncio.to_thread(importlib.import_module, f"{__name__}.provider")
    provider: Provider = module.Provider(egress, clock, profile)
    return provider
