"""Commits events in groups, each with the runs and deliveries that it calls for."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from sqlalchemy import select

from trunkline.automations.events import records
from trunkline.automations.events.records import Event
from trunkline.automations.events.tables import inboxes
from trunkline.automations.tasks import triggers
from trunkline.automations.webhooks import notices
from trunkline.store import Grouped, Tx


class Post(NamedTuple):
    digest: str  # of the URL that it came to
    event: Event


class Receipt(Enum):
    STORED = auto()  # now, or at an earlier try under the same delivery id
    REPLAYED = auto()  # its signature has come before, under another delivery id
    URL_GONE = auto()


Intake = Grouped[Post, Receipt]


def commit(tx: Tx, posts: Sequence[Post]) -> list[Receipt]:
    """Stores the new events among these posts, and says what became of each post."""
    used = inboxes.c.digest.in_({post.digest for post in posts})
    live = set(tx.scalars(select(inboxes.c.digest).where(used)))
    posted = [post.event for post in posts if post.digest in live]
    if new := records.add(tx, posted):
        triggers.fire(tx, new)
        notices.events_received(tx, new)
    left_out = {event.id for event in posted} - {event.id for event in new}
    replayed = left_out - records.stored_ids(tx, left_out)

    def receipt(post: Post) -> Receipt:
        if post.digest not in live:
            return Receipt.URL_GONE
        return Receipt.REPLAYED if post.event.id in replayed else Receipt.STORED

    return [receipt(post) for post in posts]
