"""A linked person's messages, kept sealed until each is answered."""

from typing import NamedTuple

from sqlalchemy import func, select

from trunkline.channels import links
from trunkline.channels.channel import Message
from trunkline.channels.links import Link
from trunkline.channels.tables import inbox
from trunkline.store import Tx, new_id

MOST_WAITING = 20


class Question(NamedTuple):
    id: str
    message: Message
    tries: int


def add(tx: Tx, link: Link, message: Message) -> bool:
    """Says whether there was room."""
    totals = select(func.count(), func.max(inbox.c.position)).filter_by(link_id=link.id)
    waiting, last = tx.first(totals)
    if waiting >= MOST_WAITING:
        return False
    row_id = new_id()
    sealed = tx.vault.seal(inbox.c.message, row_id, message)
    place = {"link_id": link.id, "sent_at": message.sent_at, "position": (last or 0) + 1}
    tx.insert(inbox, [{"id": row_id, "message": sealed, "tries": 0, **place}])
    links.wake(tx, link)
    return True


def begin_next(tx: Tx, link: Link) -> Question | None:
    """In the order of writing, which is not always that of arrival."""
    waiting = select(inbox).filter_by(link_id=link.id).order_by("sent_at", "position")
    row = tx.first(waiting.limit(1))
    if row is None:
        return None
    tx.execute(inbox.update().filter_by(id=row.id).values(tries=row.tries + 1))
    message = tx.vault.open(inbox.c.message, row.id, row.message, Message)
    return Question(row.id, message, row.tries + 1)


def finish(tx: Tx, question: Question) -> bool:
    """False if another node has answered it, or its link has ended."""
    return tx.execute(inbox.delete().filter_by(id=question.id)).rowcount > 0
