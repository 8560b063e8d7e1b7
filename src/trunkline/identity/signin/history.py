"""Whether, how and when people have signed in."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import select

from trunkline.identity.signin_tables import sign_ins
from trunkline.store import Tx


class History(NamedTuple):
    has_password: bool = False
    used_provider: bool = False
    last_at: float | None = None
    address_changed_by: str | None = None


def lock(tx: Tx, person_id: str) -> None:
    """Makes a person's sign-ins take turns, so that none slips past a recovery."""
    tx.execute(select(sign_ins.c.person_id).filter_by(person_id=person_id).with_for_update())


def note_address_change(tx: Tx, person_id: str, by: str) -> None:
    tx.execute(sign_ins.update().filter_by(person_id=person_id).values(address_changed_by=by))


def of(tx: Tx, person_id: str) -> History:
    return of_each(tx, [person_id])[person_id]


def of_each(tx: Tx, person_ids: Collection[str]) -> dict[str, History]:
    rows = tx.all(select(sign_ins).where(sign_ins.c.person_id.in_(person_ids)))
    return dict.fromkeys(person_ids, History()) | {
        row.person_id: History(
            bool(row.password_hash), bool(row.used_provider), row.last_at, row.address_changed_by
        )
        for row in rows
    }
