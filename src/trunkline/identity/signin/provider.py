"""The company's OpenID Connect provider, as an admin has set it up."""

from collections.abc import Sequence

import msgspec

from trunkline.egress import clean_url
from trunkline.errors import Problem
from trunkline.identity import audit
from trunkline.identity.names import clean_name
from trunkline.identity.signin import identities
from trunkline.settings import Section
from trunkline.settings.system import clean_domain
from trunkline.store import Tx

CALLBACK_PATH = "/signin/provider/callback"
GOOGLE = "https://accounts.google.com"
GROUPS_CLAIM = "groups"
WELL_KNOWN = "/.well-known/openid-configuration"


class Endpoints(msgspec.Struct, frozen=True, kw_only=True):
    """Read when the provider is saved, so nothing it publishes later can redirect the secret."""

    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: tuple[str, ...] = ()
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)
    authorization_response_iss_parameter_supported: bool = False


class Provider(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    endpoints: Endpoints
    client_id: str
    client_secret: str
    domains: tuple[str, ...]
    groups_claim: str
    set_by: str | None = None  # who chose this issuer and client

    def __repr__(self) -> str:
        return f"Provider({self.endpoints.issuer})"


saved = Section("sign_in_provider", Provider)


def save(
    tx: Tx,
    endpoints: Endpoints,
    *,
    name: str,
    client_id: str,
    client_secret: str,
    domains: Sequence[str],
    groups_claim: str | None,
) -> None:
    """An empty secret keeps the saved one, as long as it would go to the same place.

    With None the groups claim stays as it is. Empty, groups are managed here.
    """
    client_id, client_secret = client_id.strip(), client_secret.strip()
    if not client_id:
        raise Problem("Enter the client ID that the provider gave you.", field="client_id")
    before = saved.read(tx)
    if before and before.endpoints.token_endpoint == endpoints.token_endpoint:
        client_secret = client_secret or before.client_secret
    if not client_secret:
        raise Problem("Enter the client secret for this provider.", field="client_secret")
    if groups_claim is None:
        groups_claim = before.groups_claim if before else GROUPS_CLAIM
    set_by: str | None = audit.actor.get()
    if before:
        identities.pin_issuer(tx, before.endpoints.issuer)
        if (before.endpoints, before.client_id) == (endpoints, client_id):
            set_by = before.set_by
    provider = Provider(
        name=clean_name(name, required=False) or "single sign-on",
        endpoints=endpoints,
        client_id=client_id,
        client_secret=client_secret,
        domains=tuple(dict.fromkeys(map(clean_domain, domains))),
        groups_claim=groups_claim.strip(),
        set_by=set_by,
    )
    if provider == before:
        return
    saved.write(tx, provider)
    admitted = ", ".join(provider.domains) or "none"
    audit.record(tx, "set the sign-in provider", endpoints.issuer, f"allowed domains: {admitted}")


def issuer_of(text: str) -> str:
    """People paste the issuer with or without a last slash, or its discovery address."""
    return clean_url(text).removesuffix(WELL_KNOWN).rstrip("/")
