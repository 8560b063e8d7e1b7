"""Decide which MCP clients may sign in, and keep those that an admin registers by hand.

A client chooses its own name, so `allowed_clients` never goes by that. It goes by where the
client's metadata document is published, or where its authorization code is sent.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct
from sqlalchemy import select

from trunkline import settings
from trunkline.calls import clients
from trunkline.errors import NotFound, Problem
from trunkline.gateway import oauth_clients, oauth_validation
from trunkline.gateway.oauth_validation import OAuthError
from trunkline.gateway.tables import client_registrations as registrations
from trunkline.identity import audit, consents, tokens
from trunkline.identity.names import clean_name
from trunkline.store import Tx, new_id
from trunkline.vault import digest, new_secret

NEVER = 1e12  # the expiry of a registration that an admin made
MOST_REDIRECT_URIS = 20


class Registered(Struct, frozen=True):
    id: str
    name: str
    redirect_uris: tuple[str, ...]
    has_secret: bool


class NewClient(NamedTuple):
    id: str
    secret: str | None


def check(tx: Tx, client_id: str, redirect_uris: Sequence[str]) -> None:
    """Refuse a client unless it is allowed, or one of these redirect URIs is."""
    if not (allowed := settings.read(tx).allowed_clients):
        return
    names = {_name_of(uri) for uri in redirect_uris}
    if oauth_clients.has_document(client_id):
        names |= {client_id, _name_of(client_id)}
    elif tx.first(select(registrations.c.id).filter_by(id=client_id, by_admin=True)):
        return
    if names.isdisjoint(allowed):
        known_as = client_id if oauth_clients.has_document(client_id) else min(names)
        raise OAuthError(
            "unauthorized_client",
            "This MCP client is not among those that your company allows. An admin can allow it "
            f"by adding {known_as[:200]} to the allowed clients.",
        )


def stop_unlisted(tx: Tx, allowed_before: Sequence[str]) -> None:
    """Revoke the access tokens of the clients that a change to `allowed_clients` has left out.

    A consent holds only a digest of its client's id, so a client that is allowed only by its
    metadata document's host cannot be recognized here, and loses its access tokens too. Its consent
    stays, so it can refresh them, and `check` then allows it.
    """
    allowed = set(settings.read(tx).allowed_clients)
    if not allowed or (allowed_before and allowed.issuperset(allowed_before)):
        return
    ids = [*filter(oauth_clients.has_document, allowed), *(each.id for each in listed(tx))]
    by_id = set(map(oauth_clients.caller_id, ids))
    unlisted = defaultdict(set)
    for row in consents.lock_all(tx):
        if row.client_id not in by_id and _name_of(row.redirect_uri) not in allowed:
            unlisted[row.client_id].add(row.person_id)
    for client_id, person_ids in sorted(unlisted.items()):
        tokens.revoke_for_people(tx, person_ids, client_id)


def listed(tx: Tx) -> list[Registered]:
    rows = tx.all(select(registrations).filter_by(by_admin=True).order_by("name", "id"))
    return [Registered(r.id, r.name, tuple(r.redirect_uris), bool(r.secret_digest)) for r in rows]


def register(
    tx: Tx, name: str, redirect_uris: Sequence[str], *, confidential: bool = False
) -> NewClient:
    """Register a client under a new id. Only a `confidential` one gets a secret."""
    new = NewClient(new_id(), new_secret() if confidential else None)
    save(tx, new.id, name, redirect_uris, new.secret)
    return new


def save(tx: Tx, id: str, name: str, redirect_uris: Sequence[str], secret: str | None) -> bool:
    """Add or change a client, and return whether anything changed. None keeps a saved secret."""
    if not oauth_clients.REGISTERED_ID.fullmatch(id):
        raise Problem("An id has up to 64 letters, digits, dots and hyphens.", field="id")
    if secret is not None and len(secret) < 32:  # it is stored as SHA-256, not a slow hash
        raise Problem("Use a random secret of at least 32 characters.", field="secret")
    before = tx.first(select(registrations).filter_by(id=id))
    values = {
        "name": clean_name(name),
        "redirect_uris": _clean_uris(redirect_uris),
        "secret_digest": digest(secret) if secret else before and before.secret_digest,
        "by_admin": True,
    }
    if before and all(getattr(before, key) == value for key, value in values.items()):
        return False
    tx.upsert(registrations, id=id, network=None, expires_at=NEVER, **values)
    action = "changed the MCP client" if before else "registered the MCP client"
    audit.record(tx, action, clean_name(name), " ".join(_clean_uris(redirect_uris)))
    return True


def remove(tx: Tx, client_id: str) -> None:
    """Delete a registration, and end the client's access for everyone who had allowed it."""
    theirs = registrations.delete().filter_by(id=client_id, by_admin=True)
    if (name := tx.scalar(theirs.returning(registrations.c.name))) is None:
        raise NotFound("No client with that id was registered by hand.")
    caller_id = oauth_clients.caller_id(client_id)
    for person_id in consents.people_of(tx, caller_id):
        clients.revoke(tx, person_id, caller_id)
    audit.record(tx, "removed the MCP client", name)


def _name_of(uri: str) -> str:
    """Return the entry of `allowed_clients` that covers a URI."""
    if oauth_validation.is_loopback(uri):
        return "localhost"
    parts = urlsplit(uri)
    return parts.hostname or "" if parts.scheme == "https" else f"{parts.scheme}://"


def _clean_uris(typed: Sequence[str]) -> list[str]:
    uris = list(dict.fromkeys(uri for text in typed for uri in re.findall(r"\S+", text)))
    if not 0 < len(uris) <= MOST_REDIRECT_URIS:
        raise Problem(f"Give 1 to {MOST_REDIRECT_URIS} redirect URIs.", field="redirect_uris")
    for uri in uris:
        if not oauth_validation.is_acceptable(uri):
            raise Problem(
                f"{uri[:100]} is not a redirect URI. Each must be https, http on localhost, or the "
                "app's own scheme, with no user name and no fragment.",
                field="redirect_uris",
            )
    return uris
