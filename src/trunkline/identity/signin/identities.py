"""Which account at a sign-in provider is which person: an issuer and a subject, never an email.

OpenID Connect Core 5.7: only that pair is stable, and an address may pass to someone else.
"""

from msgspec import Struct
from sqlalchemy import ColumnElement, select

from trunkline.identity.signin_tables import identities
from trunkline.store import Tx, as_struct

# Release 0.1.0 stored no subject, and the migration cannot read the sealed provider. So its people
# have no subject until they next sign in, and this issuer until the provider is next saved.
SAVED_ISSUER = ""


class Identity(Struct, frozen=True):
    person_id: str
    subject: str | None
    client_id: str | None  # some providers give each client other subjects (Core 8.1)
    trusted: bool


def by_subject(tx: Tx, issuer: str, subject: str) -> Identity | None:
    return _first(tx, identities.c.issuer == issuer, identities.c.subject == subject)


def of_person(tx: Tx, person_id: str, issuer: str) -> Identity | None:
    return _first(tx, _at(person_id, issuer))


def bind(tx: Tx, person_id: str, issuer: str, subject: str, client_id: str) -> None:
    """Makes this the person's one account at the issuer."""
    tx.execute(identities.delete().where(_at(person_id, issuer)))
    row = {"person_id": person_id, "issuer": issuer, "subject": subject, "client_id": client_id}
    tx.insert(identities, [row | {"trusted": True}])


def distrust(tx: Tx, person_id: str) -> None:
    """The subjects are kept, so that a reused address is still told from its earlier holder."""
    tx.execute(identities.update().filter_by(person_id=person_id).values(trusted=False))


def forget_unbound(tx: Tx, person_id: str) -> None:
    """Withdraws the one match by email that someone from release 0.1.0 still had."""
    tx.execute(identities.delete().filter_by(person_id=person_id, subject=None))


def pin_issuer(tx: Tx, issuer: str) -> None:
    """Call it with the saved provider's issuer before that is replaced or removed."""
    tx.execute(identities.update().filter_by(issuer=SAVED_ISSUER).values(issuer=issuer))


def _at(person_id: str, issuer: str) -> ColumnElement[bool]:
    return (identities.c.person_id == person_id) & identities.c.issuer.in_((issuer, SAVED_ISSUER))


def _first(tx: Tx, *conditions: ColumnElement[bool]) -> Identity | None:
    row = tx.first(select(identities).where(*conditions))
    return as_struct(row, Identity) if row else None
