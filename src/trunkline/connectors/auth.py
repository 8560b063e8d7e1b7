"""A connector's authentication settings, their validation, and the credential that they produce."""

import re
from enum import StrEnum, auto
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec import Struct

from trunkline.backends import IN_QUERY
from trunkline.backends.interface import IDENTITY_HEADER
from trunkline.backends.mcp.session import PROTOCOL_HEADERS
from trunkline.egress import clean_url
from trunkline.egress.http1 import FRAMING_HEADERS, HEADER_NAME
from trunkline.errors import Problem, at_field

HEADER_VALUE = re.compile(r"[\x20-\x7e]+")
OTHER_RESOURCE = re.compile(r"(?!https?:)[\w:/.-]+", re.I | re.ASCII)  # such as api://… or urn:…
RESERVED_HEADER = re.compile(
    "|".join([*FRAMING_HEADERS, *PROTOCOL_HEADERS, IDENTITY_HEADER, "content-.*", "mcp-.*"]), re.I
)


class AuthKind(StrEnum):
    OAUTH = auto()
    TOKEN = auto()
    SHARED = auto()
    NONE = auto()


class Credential(Struct, frozen=True, omit_defaults=True):
    """A secret for one server. It names that server's origin, and is never sent to another."""

    origin: str
    headers: dict[str, str] = {}
    token: str | None = None
    expires_at: float | None = None
    renew_at: float | None = None  # when to refresh the token; `renew_at` is a stored name


class Auth(
    Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, dict=True
):
    """How a connector authenticates. Secrets are stored blank, and a blank one means "keep it"."""

    kind: AuthKind
    header: str | None = None
    query: str | None = None  # for a REST API: the query parameter to use in place of a header
    headers: dict[str, str] | None = None  # fixed ones, such as a tenant, for any kind

    bearer: str | None = None
    api_key: str | None = None
    username: str | None = None
    password: str | None = None

    shared: bool = False
    grant: Literal[
        "authorization_code", "client_credentials", "enterprise", "token_exchange", "on_behalf_of"
    ] = "authorization_code"
    client_id: str | None = None
    client_secret: str | None = None
    client_of: str | None = None  # another connector, whose registered client this one reuses
    issuer: str | None = None
    resource: str | None = None
    audience: str | None = None
    scopes: tuple[str, ...] | None = None
    authorization_endpoint: str | None = None
    token_endpoint: str | None = None
    revocation_endpoint: str | None = None
    registration_endpoint: str | None = None
    token_auth_method: str | None = None
    authorize_params: dict[str, str] | None = None
    token_params: dict[str, str] | None = None

    @cached_property
    def uses_connections(self) -> bool:
        return self.kind is AuthKind.OAUTH or self.kind is AuthKind.TOKEN

    @cached_property
    def per_person(self) -> bool:
        return self.uses_connections and not self.shared and self.grant != "client_credentials"

    @property
    def is_delegated(self) -> bool:
        """Tell whether people's tokens come from their sign-in to Trunkline."""
        return self.grant == "enterprise" or self.is_issued_by_company

    @property
    def is_issued_by_company(self) -> bool:
        """Tell whether the company's sign-in provider issues the server's tokens directly."""
        return self.grant in ("token_exchange", "on_behalf_of")

    @cached_property
    def has_key(self) -> bool:
        """Whether it names a shared bearer token, API key or password."""
        return (self.bearer, self.api_key, self.password) != (None, None, None)

    @property
    def headers_are_the_key(self) -> bool:
        """Whether `headers` is the shared credential itself, and not sent beside another."""
        return self.kind is AuthKind.SHARED and not self.has_key

    @cached_property
    def credential_header(self) -> str | None:
        """The header that carries the token or key, if there is one."""
        if not (self.uses_connections or self.has_key):
            return None
        if self.query:
            return IN_QUERY + self.query.strip()
        return (self.header or "").strip() or "Authorization"

    def blanked(self) -> "Auth":
        """Return the form that is stored: secrets blanked, and the other fields trimmed."""
        changes: dict[str, Any] = {n: "" for n in SECRET_FIELDS if getattr(self, n) is not None}
        for name in ("client_id", "client_of", "token_auth_method", *ADDRESS_FIELDS):
            changes[name] = (getattr(self, name) or "").strip() or None
        if not changes["client_id"]:
            changes["client_secret"] = None
        if self.scopes is not None:
            changes["scopes"] = tuple(
                dict.fromkeys(" ".join(self.scopes).replace(",", " ").split())
            )
        headers = self.headers and dict.fromkeys(map(str.strip, self.headers), "")
        return msgspec.structs.replace(self, headers=headers, **changes)

    def check(self) -> None:
        given = msgspec.to_builtins(self).keys() - {"kind", "headers"}
        for field in sorted(given - FIELDS_OF[self.kind]):
            raise Problem(f"{field} does not belong to auth of kind {self.kind}.", field=field)
        only_headers = self.headers is not None and not given
        if self.kind is AuthKind.SHARED and not (given in SHARED_FORMS or only_headers):
            raise Problem(
                "Shared auth takes one of: bearer, api_key with header or query, username with "
                "password, or headers.",
                field="auth",
            )
        if self.headers == {}:
            raise Problem("Give at least one header.", field="headers")
        if ":" in (self.username or ""):
            raise Problem("A username cannot hold a colon.", field="username")
        if self.query is not None:
            _check_query_name(self.query.strip(), self.header)
        if self.header is not None:
            check_header_name(self.header.strip(), "header")
        taken = {(self.credential_header or "").lower()}
        for name in map(str.strip, self.headers or ()):
            check_header_name(name, "headers")
            if name.lower() in taken:
                raise Problem(f"The {name} header would be sent twice.", field="headers")
            taken.add(name.lower())
        if self.kind is AuthKind.OAUTH:
            _check_oauth(self.blanked(), has_secret=bool(self.client_secret))


SECRET_FIELDS = ("bearer", "api_key", "password", "client_secret")
ADDRESS_FIELDS = (
    "issuer",
    "resource",
    "authorization_endpoint",
    "token_endpoint",
    "revocation_endpoint",
    "registration_endpoint",
)
AUTH_METHODS = ("client_secret_basic", "client_secret_post", "private_key_jwt", "none")
OWN_PARAMETERS = {
    *("client_id", "client_secret", "redirect_uri", "response_type", "scope", "state", "resource"),
    *("grant_type", "code", "code_challenge", "code_challenge_method", "code_verifier"),
    "refresh_token",
}
SHARED_FORMS = ({"bearer"}, {"api_key", "header"}, {"api_key", "query"}, {"username", "password"})
_SHARED_FIELDS = set[str]().union(*SHARED_FORMS)
FIELDS_OF = {
    AuthKind.NONE: set[str](),
    AuthKind.TOKEN: {"query", "header"},
    AuthKind.SHARED: _SHARED_FIELDS,
    AuthKind.OAUTH: set(Auth.__struct_fields__) - _SHARED_FIELDS,
}


def clean_secret(text: str, field: str) -> str:
    secret = text.strip()
    if not secret:
        raise Problem("Enter the key or token.", field=field)
    if not HEADER_VALUE.fullmatch(secret):
        raise Problem(
            "The key or token holds a line break or another character that cannot be sent. "
            "Copy it again.",
            field=field,
        )
    return secret


def clean_token(text: str, field: str) -> str:
    """Clean a pasted token, dropping the word "Bearer" that people often copy with it."""
    return clean_secret(re.sub(r"^\s*bearer\s+", "", text, flags=re.I), field)


def _check_delegation(auth: Auth) -> None:
    if auth.is_delegated and auth.shared:
        raise Problem(f"With {auth.grant}, each person connects as themselves.", field="shared")
    if auth.is_issued_by_company and (auth.client_id or auth.client_of):
        raise Problem(f"{auth.grant} uses the sign-in provider's client.", field="client_id")
    if auth.grant == "on_behalf_of" and not auth.scopes:
        raise Problem("Give the server's scopes, as in api://wiki/.default.", field="scopes")
    if auth.audience and auth.grant not in ("enterprise", "token_exchange"):
        raise Problem("Only enterprise and token_exchange take an audience.", field="audience")


def _check_oauth(auth: Auth, *, has_secret: bool) -> None:
    _check_delegation(auth)
    if auth.client_id and auth.client_of:
        raise Problem(
            "Give a client ID or another connector's client, not both.", field="client_of"
        )
    if not auth.client_id and (
        has_secret or (auth.grant in ("client_credentials", "enterprise") and not auth.client_of)
    ):
        raise Problem("Enter the client ID.", field="client_id")
    if auth.client_id and not HEADER_VALUE.fullmatch(auth.client_id):
        raise Problem("The client ID holds a character that cannot be sent.", field="client_id")
    if auth.token_auth_method not in (None, *AUTH_METHODS):
        raise Problem(f"Choose one of: {', '.join(AUTH_METHODS)}.", field="token_auth_method")
    if {".", ".."} & set(re.split(r"[/?]|%2f", (auth.resource or "").lower().replace("%2e", "."))):
        raise Problem("Write the resource without . or .. in its path.", field="resource")
    for name in ADDRESS_FIELDS:
        address = getattr(auth, name)
        with at_field(name):
            if address and not (name == "resource" and OTHER_RESOURCE.fullmatch(address)):
                clean_url(address)
    for name in ("authorize_params", "token_params"):
        for own in sorted(OWN_PARAMETERS.intersection(getattr(auth, name) or ())):
            raise Problem(f"Trunkline sets the {own} parameter itself.", field=name)


def _check_query_name(name: str, header: str | None) -> None:
    if header is not None:
        raise Problem("Give a header or a query parameter, not both.", field="query")
    if not re.fullmatch(r"[\w.$\[\]-]{1,100}", name, re.ASCII):
        raise Problem(f"{name[:60]!r} is not a parameter's name, such as api_key.", field="query")


def check_header_name(name: str, field: str) -> None:
    if not HEADER_NAME.fullmatch(name):
        raise Problem(f"{name[:60]!r} is not a header name, such as X-Api-Key.", field=field)
    if RESERVED_HEADER.fullmatch(name):
        raise Problem(f"Trunkline sets the {name} header itself.", field=field)
