"""Commits events in groups, each with the runs and deliveries that it calls for."""

from collections.abc import Sequence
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


Intake = Grouped[Post, bool]


def commit(tx: Tx, posts: Sequence[Post]) -> list[bool]:
    """False for each post whose URL has gone meanwhile."""
    used = inboxes.c.digest.in_({post.digest for post in posts})
    live = set(tx.scalars(select(inboxes.c.digest).where(used)))
    if live and (new := records.add(tx, [post.event for post in posts if post.digest in live])):
        triggers.fire(tx, new)
        notices.events_received(tx, new)
    return [post.digest in live for post in posts]
