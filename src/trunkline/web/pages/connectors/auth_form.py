"""Read the authentication fields of a connector's form. An empty secret keeps the stored one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from trunkline.connectors import Auth, AuthKind
from trunkline.connectors.auth import ADDRESS_FIELDS
from trunkline.errors import Problem
from trunkline.provisioning.redaction import HIDDEN
from trunkline.web.forms import Form

OAUTH_TEXTS = ("client_id", *ADDRESS_FIELDS, "token_auth_method")
DESTINATIONS = ("issuer", "authorization_endpoint", "token_endpoint")
SECRET_OF = {"bearer": "bearer", "api_key": "api_key", "basic": "password", "headers": "headers"}


def read(form: Form, stored: Auth | None = None, lacking: Sequence[str] = ()) -> Auth:
    """Build an `Auth` from the form.

    `lacking` names the stored headers that an import left without a value.
    """
    kind = AuthKind(form.choice("kind", *AuthKind))
    saved_headers = stored.headers if stored and not stored.headers_are_the_key else None
    stored = stored if stored and stored.kind is kind else Auth(kind=kind)
    match kind:
        case AuthKind.OAUTH:
            auth = _oauth(form, stored)
        case AuthKind.TOKEN:
            auth = Auth(
                kind=kind,
                header=form.text("token_header") or None,
                query=form.text("token_query") or None,
            )
        case AuthKind.SHARED:
            auth = _shared(form, stored, lacking)
        case _:
            auth = Auth(kind=kind)
    kept = None if form.flag("drop_headers") else saved_headers
    fixed = (kept or {}) | form.pairs("fixed_headers", ":")
    return replace(auth, headers=fixed | (auth.headers or {})) if fixed else auth


@contextmanager
def errors_at_its_fields(form: Form) -> Iterator[None]:
    """Point a `Problem` about an `Auth` field at the form input that would fix it."""
    try:
        yield
    except Problem as problem:
        kind = form.text("kind")
        if problem.field == "auth":
            problem.field = SECRET_OF.get(form.text("scheme")) if kind == "shared" else "kind"
        elif problem.field in ("header", "query") and kind == "token":
            problem.field = f"token_{problem.field}"
        elif problem.field == "headers" and (kind, form.text("scheme")) != ("shared", "headers"):
            problem.field = "fixed_headers"
        raise


def _shared(form: Form, stored: Auth, lacking: Sequence[str]) -> Auth:
    given: dict[str, Any]
    match form.choice("scheme", *SECRET_OF):
        case "bearer":
            given = {"bearer": form.text("bearer")}
        case "api_key":
            query = form.text("query") or None
            header = form.text("header") or (None if query else "")
            given = {"api_key": form.text("api_key"), "header": header, "query": query}
        case "basic":
            given = {"username": form.text("username"), "password": form.raw("password")}
        case _:
            kept = stored.headers if stored.headers_are_the_key else None
            typed = form.pairs("headers", ":")
            # Typed headers replace the saved ones, unless an import left some without a value.
            # Then the other saved headers stay: an empty value keeps the stored secret.
            if typed and lacking:
                typed = {name: "" for name in kept or () if name not in lacking} | typed
            given = {"headers": typed or kept or {}}
    return Auth(kind=AuthKind.SHARED, **given)


def _oauth(form: Form, stored: Auth) -> Auth:
    given: dict[str, Any] = {name: form.text(name) or None for name in OAUTH_TEXTS}
    same_client = stored.client_secret is not None and stored.client_id == given["client_id"]
    given["client_secret"] = form.text("client_secret") or ("" if same_client else None)
    if lender := form.text("client_of"):
        given |= {"client_of": lender, "client_id": None, "client_secret": None}
    if form.text("signs_in") == "client":
        given["grant"] = "client_credentials"
    same_place = all(given[name] == getattr(stored, name) for name in DESTINATIONS)
    for name in ("authorize_params", "token_params"):
        given[name] = _parameters(form, name, (same_place and getattr(stored, name)) or {}) or None
    return Auth(
        kind=AuthKind.OAUTH,
        header=stored.header,
        shared=form.text("signs_in") == "admin",
        scopes=tuple(form.words("scopes")) or (() if stored.scopes == () else None),
        **given,
    )


def _parameters(form: Form, field: str, stored: dict[str, str]) -> dict[str, str]:
    """Read `name=value` lines, restoring each stored value that the form showed as hidden."""
    pairs = form.pairs(field, "=")
    for name in (name for name, value in pairs.items() if value == HIDDEN):
        if name not in stored:
            raise Problem(f"Enter the value of {name}: {HIDDEN} stands for a secret.", field=field)
        pairs[name] = stored[name]
    return pairs
