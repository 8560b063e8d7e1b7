"""What waits for a person, without opening any arguments: light enough for a page to poll."""

from typing import NamedTuple

from sqlalchemy import select

from trunkline.broker.approvals.rows import State
from trunkline.broker.tables import approvals
from trunkline.store import Tx


class Headline(NamedTuple):
    id: str
    kind: str
    title: str
    connector_id: str
    client_name: str
    expires_at: float


def waiting(tx: Tx, person_id: str) -> list[Headline]:
    """Newest first."""
    query = select(*(approvals.c[name] for name in Headline._fields))
    query = query.filter_by(person_id=person_id, state=State.PENDING)
    query = query.where(approvals.c.expires_at > tx.now).order_by(approvals.c.created_at.desc())
    return [Headline(*row) for row in tx.all(query)]
