"""Dynamic client registration (RFC 7591). Anyone may register, so what is unused is bounded."""

import hmac
import re
from typing import Any

from sqlalchemy import func, select

from trunkline.clock import HOUR
from trunkline.gateway.authorization import clients
from trunkline.gateway.authorization.clients import Client, Description
from trunkline.gateway.authorization.errors import OAuthError
from trunkline.identity.authorization_tables import client_registrations as registrations
from trunkline.protocol import Json
from trunkline.store import Tx, as_struct, new_id
from trunkline.vault import digest, new_secret

AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post")
GRANT_TYPES = ("authorization_code", "refresh_token")

UNUSED_SECONDS = 24 * HOUR
USED_SECONDS = 365 * 24 * HOUR
MOST_UNUSED_IN_AN_HOUR = 60  # from one network; one that a person allows no longer counts
MOST_UNUSED = 5000


def register(tx: Tx, description: Description, network: str) -> Json:
    method = description.token_endpoint_auth_method or "client_secret_basic"
    if method not in AUTH_METHODS:
        message = f"token_endpoint_auth_method must be one of: {', '.join(AUTH_METHODS)}."
        raise OAuthError("invalid_client_metadata", message)
    _make_room(tx, network)
    client, secret = description.as_client(new_id()), None if method == "none" else new_secret()
    tx.insert_new(
        registrations,
        id=client.id,
        name=client.name,
        redirect_uris=client.redirect_uris,
        secret_digest=secret and digest(secret),
        network=network,
        expires_at=tx.now + UNUSED_SECONDS,
    )
    return {
        "client_id": client.id,
        "client_id_issued_at": int(tx.now),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    } | ({"client_secret": secret, "client_secret_expires_at": 0} if secret else {})


def get(tx: Tx, client_id: str) -> Client:
    return as_struct(_row(tx, client_id), Client)


def authenticate(tx: Tx, client_id: str, secret: str) -> None:
    """A client with a metadata document is public: its code verifier is all its proof."""
    expected = None if clients.has_document(client_id) else _row(tx, client_id).secret_digest
    if expected and not hmac.compare_digest(expected, digest(secret)):
        raise OAuthError("invalid_client", "The client secret is wrong or missing.")


def keep(tx: Tx, client_id: str) -> None:
    if not clients.has_document(client_id):
        in_use = {"network": None, "expires_at": tx.now + USED_SECONDS}
        tx.execute(registrations.update().filter_by(id=client_id).values(in_use))


def delete_expired(tx: Tx) -> None:
    tx.execute(registrations.delete().where(registrations.c.expires_at <= tx.now))


def _row(tx: Tx, client_id: str) -> Any:
    live = select(registrations).where(registrations.c.expires_at > tx.now)
    if re.fullmatch("[0-9a-f]+", client_id) and (row := tx.first(live.filter_by(id=client_id))):
        return row
    raise OAuthError(
        "invalid_client",
        "This client is not registered here, or its registration has lapsed. "
        "Remove Trunkline from the client and add it again.",
    )


def _make_room(tx: Tx, network: str) -> None:
    tx.lock("client_registrations")
    recent = select(func.count()).where(
        registrations.c.network == network,
        registrations.c.expires_at > tx.now + UNUSED_SECONDS - HOUR,
    )
    if tx.scalar(recent) >= MOST_UNUSED_IN_AN_HOUR:
        message = "Too many clients have registered from this address. Try again in an hour."
        raise OAuthError("too_many_requests", message)
    # The oldest give way: refusing instead would let strangers lock every new client out.
    unused = select(registrations.c.id).where(registrations.c.network.is_not(None))
    surplus = unused.order_by(registrations.c.expires_at.desc()).offset(MOST_UNUSED - 1)
    tx.execute(registrations.delete().where(registrations.c.id.in_(surplus)))
