"""The company's OpenID Connect provider, and which account there belongs to which person.

An account is identified by issuer and subject. Only that pair is stable, since an email address may
pass to someone else (OpenID Connect Core 5.7).
"""

from collections.abc import Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, select

from trunkline.egress import clean_url
from trunkline.errors import Problem
from trunkline.identity import audit
from trunkline.identity.names import clean_name
from trunkline.identity.tables import identities
from trunkline.settings import Section, clean_domain
from trunkline.store import Tx, as_struct

# A placeholder issuer for identities from release 0.1.0, which stored no subject. The migration
# cannot read the sealed provider settings, so the real issuer is filled in when the provider is
# next saved, and the subject at the person's next sign-in.
SAVED_ISSUER = ""


CALLBACK_PATH = "/signin/provider/callback"
GOOGLE = "https://accounts.google.com"
GROUPS_CLAIM = "groups"
WELL_KNOWN = "/.well-known/openid-configuration"


class Endpoints(msgspec.Struct, frozen=True, kw_only=True):
    """The provider's discovery document.

    It is fetched only when an admin saves, so nothing that the provider publishes later can
    redirect the client secret.
    """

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
    trust_email: bool = False  # accept any email at `domains`, verified or not
    set_by: str | None = None  # who chose this issuer and client, or turned on `trust_email`

    def __repr__(self) -> str:
        return f"Provider({self.endpoints.issuer})"


class Identity(Struct, frozen=True):
    """A person's account at one issuer."""

    person_id: str
    subject: str | None
    client_id: str | None  # with pairwise subjects, `subject` depends on the client (Core 8.1)
    trusted: bool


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
    trust_email: bool | None = None,
) -> None:
    """Store the provider's settings.

    An empty `client_secret` keeps the saved secret, provided that the token endpoint is the same. A
    `groups_claim` of None keeps the saved claim, and "" means that groups are managed in Trunkline.
    A `trust_email` of None keeps the saved choice, unless the issuer changes.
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
    if trust_email is None:
        trust_email = bool(before and before.trust_email)
        trust_email &= bool(before and before.endpoints.issuer == endpoints.issuer)
    if trust_email and not domains:
        raise Problem("List the domains that the provider vouches for.", field="domains")
    set_by: str | None = audit.actor.get()
    if before:
        pin_issuer(tx, before.endpoints.issuer)
        if (before.endpoints, before.client_id) == (endpoints, client_id) and (
            before.trust_email or not trust_email
        ):
            set_by = before.set_by
    provider = Provider(
        name=clean_name(name, required=False) or "single sign-on",
        endpoints=endpoints,
        client_id=client_id,
        client_secret=client_secret,
        domains=tuple(dict.fromkeys(map(clean_domain, domains))),
        groups_claim=groups_claim.strip(),
        trust_email=trust_email,
        set_by=set_by,
    )
    if provider == before:
        return
    saved.write(tx, provider)
    admitted = ", ".join(provider.domains) or "none"
    admitted += "; unverified addresses are trusted" if trust_email else ""
    audit.record(tx, "set the sign-in provider", endpoints.issuer, f"allowed domains: {admitted}")


def issuer_of(text: str) -> str:
    """Return the issuer from a pasted URL, which may end in a slash or be the discovery URL."""
    return clean_url(text).removesuffix(WELL_KNOWN).rstrip("/")


def identity_by_subject(tx: Tx, issuer: str, subject: str) -> Identity | None:
    return _first_identity(tx, identities.c.issuer == issuer, identities.c.subject == subject)


def identity_of_person(tx: Tx, person_id: str, issuer: str) -> Identity | None:
    return _first_identity(tx, _at(person_id, issuer))


def bind_identity(tx: Tx, person_id: str, issuer: str, subject: str, client_id: str) -> None:
    """Make this the person's only account at the issuer."""
    tx.execute(identities.delete().where(_at(person_id, issuer)))
    row = {"person_id": person_id, "issuer": issuer, "subject": subject, "client_id": client_id}
    tx.insert(identities, [row | {"trusted": True}])


def distrust_identities(tx: Tx, person_id: str) -> None:
    """Stop accepting the person's provider accounts as proof, after an account recovery.

    The subjects are kept, so that a reused address can still be told from its earlier holder.
    """
    tx.execute(identities.update().filter_by(person_id=person_id).values(trusted=False))


def forget_unbound_identity(tx: Tx, person_id: str) -> None:
    """Delete an identity from release 0.1.0, which has no subject and would match by email."""
    tx.execute(identities.delete().filter_by(person_id=person_id, subject=None))


def pin_issuer(tx: Tx, issuer: str) -> None:
    """Fill in the issuer of identities from release 0.1.0. Call it before the provider changes."""
    tx.execute(identities.update().filter_by(issuer=SAVED_ISSUER).values(issuer=issuer))


def _at(person_id: str, issuer: str) -> ColumnElement[bool]:
    return (identities.c.person_id == person_id) & identities.c.issuer.in_((issuer, SAVED_ISSUER))


def _first_identity(tx: Tx, *conditions: ColumnElement[bool]) -> Identity | None:
    row = tx.first(select(identities).where(*conditions))
    return as_struct(row, Identity) if row else None
