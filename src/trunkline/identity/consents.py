"""Store people's consents to OAuth clients. The grant rules are in `gateway.oauth_grants`."""

from typing import Any

from sqlalchemy import select

from trunkline.identity import accounts, audit, tokens
from trunkline.identity.tables import consents
from trunkline.identity.tokens import Caller
from trunkline.policy import Surface
from trunkline.store import Tx, as_struct, matching


def add(tx: Tx, **columns: object) -> None:
    tx.insert_new(consents, created_at=tx.now, **columns)


def lock_unexpired(tx: Tx, client_id: str, **digests: str) -> Any:
    """Lock and return a client's consent, by its `code_digest` or `family_digest`, or None."""
    theirs = select(consents).filter_by(client_id=client_id, **digests)
    return tx.first(theirs.where(consents.c.expires_at > tx.now).with_for_update())


def lock_all(tx: Tx) -> list[Any]:
    """Lock every consent, and return the person, client and redirect URI of each.

    Taking the locks waits for any token refresh in progress.
    """
    query = select(*consents.c["person_id", "client_id", "redirect_uri"])
    return list(tx.all(query.order_by(consents.c.code_digest).with_for_update()))


def of_family(tx: Tx, family_digest: str) -> Any:
    """Return the consent that a family of refresh tokens belongs to, or None."""
    return tx.first(select(consents).filter_by(family_digest=family_digest))


def rotate(tx: Tx, row: Any, family_digest: str, refresh_digest: str, lifetime: float) -> None:
    """Make a new refresh token the consent's only live one."""
    digests = {"family_digest": family_digest, "refresh_digest": refresh_digest}
    this_one = consents.update().filter_by(code_digest=row.code_digest)
    tx.execute(this_one.values(expires_at=tx.now + lifetime, **digests))


def end(tx: Tx, row: Any) -> None:
    """Delete a consent, and revoke all of the person's access tokens for that client.

    The client's other consents remain, and get new access tokens by token refresh.
    """
    tx.execute(consents.delete().filter_by(code_digest=row.code_digest))
    audit.record(tx, "revoked a client of", accounts.get(tx, row.person_id).label, row.client_name)
    tokens.revoke(tx, row.person_id, row.client_id)


def delete_expired(tx: Tx) -> None:
    tx.execute(consents.delete().where(consents.c.expires_at <= tx.now))


def live(tx: Tx, person_id: str) -> list[Any]:
    """List the person's unexpired consents whose code was redeemed, oldest first."""
    in_use = (consents.c.expires_at > tx.now) & consents.c.family_digest.is_not(None)
    query = select(consents).filter_by(person_id=person_id).where(in_use).order_by("created_at")
    return list(tx.all(query))


def people_of(tx: Tx, client_id: str) -> list[str]:
    """Return the ids of the people who have allowed a client."""
    return sorted(set(tx.scalars(select(consents.c.person_id).filter_by(client_id=client_id))))


def caller_of(row: Any) -> Caller:
    return as_struct(row, Caller, surface=Surface.AGENT)


_FOR_ONE_CONNECTOR = select(consents.c.client_id).where(consents.c.only_connector.is_not(None))


def single_connector_clients(tx: Tx, person_id: str) -> set[str]:
    """Return the ids of the person's clients that signed in to `/mcp/<connector id>`."""
    return set(matching(tx, _FOR_ONE_CONNECTOR, person_id=person_id).scalars())


def set_list_all(tx: Tx, person_id: str, client_id: str, list_all: bool) -> None:
    theirs = consents.update().filter_by(person_id=person_id, client_id=client_id)
    tx.execute(theirs.values(list_all=list_all))


def end_all(tx: Tx, person_id: str, client_id: str) -> str | None:
    """Delete a client's consents. Returns its name, or None if it had none."""
    theirs = consents.delete().filter_by(person_id=person_id, client_id=client_id)
    return next(iter(tx.scalars(theirs.returning(consents.c.client_name))), None)
