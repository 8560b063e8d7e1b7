"""Store what people have allowed OAuth clients. The grant rules are in `gateway.oauth_grants`."""

from typing import Any

from sqlalchemy import select

from trunkline.identity import accounts, audit, tokens
from trunkline.identity.tables import consents
from trunkline.store import Tx


def add(tx: Tx, **columns: object) -> None:
    tx.insert_new(consents, created_at=tx.now, **columns)


def lock_unexpired(tx: Tx, client_id: str, **digests: str) -> Any:
    """Lock and return a client's consent, by its `code_digest` or `family_digest`, or None."""
    theirs = select(consents).filter_by(client_id=client_id, **digests)
    return tx.first(theirs.where(consents.c.expires_at > tx.now).with_for_update())


def of_family(tx: Tx, family_digest: str) -> Any:
    """Return the consent that a family of refresh tokens belongs to, or None."""
    return tx.first(select(consents).filter_by(family_digest=family_digest))


def rotate(tx: Tx, row: Any, family_digest: str, refresh_digest: str, lifetime: float) -> None:
    """Make a new refresh token the consent's only live one."""
    digests = {"family_digest": family_digest, "refresh_digest": refresh_digest}
    this_one = consents.update().filter_by(code_digest=row.code_digest)
    tx.execute(this_one.values(expires_at=tx.now + lifetime, **digests))


def end(tx: Tx, row: Any) -> None:
    """End a consent. The client's other consents lose their access tokens too, and refresh."""
    tx.execute(consents.delete().filter_by(code_digest=row.code_digest))
    audit.record(tx, "revoked a client of", accounts.get(tx, row.person_id).label, row.client_name)
    tokens.revoke(tx, row.person_id, row.client_id)


def delete_expired(tx: Tx) -> None:
    tx.execute(consents.delete().where(consents.c.expires_at <= tx.now))
