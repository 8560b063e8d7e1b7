"""Commits events in groups, each with the runs and deliveries that it calls for."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select

from trunkline.automations.events import records
from trunkline.automations.events.records import Event
from trunkline.automations.events.tables import inboxes
from trunkline.automations.tasks import triggers
from trunkline.automations.webhooks import notices
from trunkline.store import Database, Tx

LARGEST_GROUP = 200


class Post(NamedTuple):
    digest: str  # of the URL that it came to
    event: Event


class Intake:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._waiting: list[tuple[Post, asyncio.Future[bool]]] = []
        self._writer: asyncio.Task[None] | None = None

    def store(self, post: Post) -> asyncio.Future[bool]:
        """True once the event is committed, and False if its URL has gone meanwhile."""
        stored: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.append((post, stored))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return stored

    async def close(self) -> None:
        if self._writer:
            await self._writer

    async def _write(self) -> None:
        while group := self._waiting[:LARGEST_GROUP]:
            del self._waiting[:LARGEST_GROUP]
            try:
                live = await self._db.write(_commit, [post for post, _ in group])
            except Exception as error:
                for _, stored in group:
                    if not stored.done():
                        stored.set_exception(error)
            else:
                for post, stored in group:
                    if not stored.done():
                        stored.set_result(post.digest in live)


def _commit(tx: Tx, posts: Sequence[Post]) -> set[str]:
    used = inboxes.c.digest.in_({post.digest for post in posts})
    live = set(tx.scalars(select(inboxes.c.digest).where(used)))
    if live and (new := records.add(tx, [post.event for post in posts if post.digest in live])):
        triggers.fire(tx, new)
        notices.events_received(tx, new)
    return live
