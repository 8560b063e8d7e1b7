"""API keys, a person's or an app's. Unlike a token, a key manages things and calls no tool."""

from msgspec import Struct
from sqlalchemy import select

from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity import accounts, audit
from trunkline.identity.key_tables import api_keys, key_tokens
from trunkline.identity.names import clean_name
from trunkline.identity.tables import tokens
from trunkline.identity.tokens import revoke_where
from trunkline.store import Tx, as_struct, new_id
from trunkline.vault import digest, new_secret

PERSONAL, OF_APP = "tlk_", "tla_"


class Key(Struct, frozen=True):
    id: str
    person_id: str | None
    app_id: str | None
    name: str
    created_at: float
    expires_at: float | None


def create_personal(tx: Tx, person_id: str, name: str, lifetime: float | None = None) -> str:
    person = accounts.get(tx, person_id)
    if not person.active:
        raise Problem(f"{person.label} is deactivated, so they cannot have a key.")
    audit.record(tx, "made an API key for", person.label, clean_name(name))
    expires_at = None if lifetime is None else tx.now + lifetime
    return _create(tx, PERSONAL, name, person_id=person_id, expires_at=expires_at)


def create_for_app(tx: Tx, app_id: str, name: str) -> str:
    audit.record(tx, "made a key for the app", app_id, clean_name(name))
    return _create(tx, OF_APP, name, app_id=app_id)


def find(tx: Tx, secret: str) -> Key | None:
    """The live key with this secret."""
    row = tx.first(select(api_keys).filter_by(digest=digest(secret)))
    is_live = row is not None and (row.expires_at is None or tx.now < row.expires_at)
    return as_struct(row, Key) if is_live else None


def listed(tx: Tx, *, person_id: str | None = None, app_id: str | None = None) -> list[Key]:
    theirs = select(api_keys).filter_by(person_id=person_id, app_id=app_id)
    return [as_struct(row, Key) for row in tx.all(theirs.order_by("created_at", "id"))]


def tie(tx: Tx, key: Key, token: str) -> str:
    """Makes a token that was minted in this transaction end when the key does, if not before."""
    if not tx.first(select(api_keys.c.id).filter_by(id=key.id).with_for_update(read=True)):
        raise Forbidden("This key has just been revoked.")
    tx.insert(key_tokens, [{"digest": digest(token), "key_id": key.id}])
    if key.expires_at is not None:
        later = tokens.c.expires_at.is_(None) | (tokens.c.expires_at > key.expires_at)
        outlasting = tokens.update().filter_by(digest=digest(token)).where(later)
        tx.execute(outlasting.values(expires_at=key.expires_at))
    return token


def revoke(tx: Tx, key_id: str, *, person_id: str | None = None, app_id: str | None = None) -> None:
    """The row's lock waits for a token that is being minted, which then goes with the others."""
    theirs = select(api_keys.c.name).filter_by(id=key_id, person_id=person_id, app_id=app_id)
    name = tx.scalar(theirs.with_for_update())
    if name is None:
        raise NotFound("There is no such key. It may have been revoked.")
    made = tokens.c.digest.in_(select(key_tokens.c.digest).filter_by(key_id=key_id))
    revoke_where(tx, made)
    tx.execute(api_keys.delete().filter_by(id=key_id))
    if app_id:
        audit.record(tx, "revoked a key of the app", app_id, name)
    elif person_id:
        audit.record(tx, "revoked an API key of", accounts.get(tx, person_id).label, name)


def _create(tx: Tx, prefix: str, name: str, **values: object) -> str:
    secret = prefix + new_secret()
    row = {"id": new_id(), "digest": digest(secret), "name": clean_name(name)}
    tx.insert(api_keys, [{**row, "created_at": tx.now, **values}])
    return secret
