"""One-time links. Only their digests are stored."""

from sqlalchemy import ColumnElement, select

from trunkline.errors import NotFound
from trunkline.identity import audit
from trunkline.identity.signin_tables import sign_in_links
from trunkline.store import Tx
from trunkline.vault import digest, new_secret


def create(tx: Tx, person_id: str | None, lifetime: float) -> str:
    secret = new_secret()
    link = {"digest": digest(secret), "person_id": person_id, "expires_at": tx.now + lifetime}
    tx.insert(sign_in_links, [link | {"made_by": audit.actor.get()}])
    return secret


def owner(tx: Tx, secret: str, *, otherwise: str) -> str | None:
    """Whose link this is. The row is held, so of two uses at once the second finds it gone."""
    row = tx.first(select(sign_in_links).where(_live(tx, secret)).with_for_update())
    if row is None:
        raise NotFound(otherwise)
    person_id: str | None = row.person_id
    return person_id


def maker(tx: Tx, secret: str) -> str | None:
    made_by: str | None = tx.scalar(select(sign_in_links.c.made_by).where(_live(tx, secret)))
    return made_by


def revoke(tx: Tx, person_id: str | None) -> None:
    tx.execute(sign_in_links.delete().filter_by(person_id=person_id))


def _live(tx: Tx, secret: str) -> ColumnElement[bool]:
    return (sign_in_links.c.digest == digest(secret)) & (sign_in_links.c.expires_at > tx.now)
