"""Requests under way on this node, so that a client can cancel its own, through any node."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import select

from trunkline.errors import Unavailable
from trunkline.gateway.requests import Request
from trunkline.gateway.tables import cancellations
from trunkline.store import Database, Tx
from trunkline.vault import digest

WATCH_AFTER = 0.2
POLL_SECONDS = 0.5
KEPT_SECONDS = 10


class Running:
    __slots__ = ("cancelled", "request", "task", "watcher")

    def __init__(self, request: Request, task: asyncio.Task[Any]) -> None:
        self.request, self.task = request, task
        self.cancelled = False
        self.watcher: asyncio.Task[None] | None = None

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            self.task.cancel()


class InFlight:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._running: set[Running] = set()
        self._sweep: asyncio.TimerHandle | None = None
        self._poller: asyncio.Task[None] | None = None

    def add(self, request: Request) -> Running:
        task = asyncio.current_task()
        assert task is not None
        self._running.add(running := Running(request, task))
        if self._sweep is None:
            self._sweep = task.get_loop().call_later(WATCH_AFTER, self._watch_the_slow)
        return running

    def remove(self, running: Running) -> None:
        self._running.discard(running)
        if running.watcher:
            running.watcher.cancel()

    async def cancel(self, notice: Request, request_id: object) -> None:
        """A legacy client cancels by notification. Only a session makes its ids unique."""
        name = _name(notice, request_id)
        if self._cancel_named({name}) or not notice.exchange.session:
            return
        if not notice.core.pipeline.throttle(notice.context):
            await self._db.write(_leave, name)

    def _cancel_named(self, names: set[str]) -> bool:
        named = [r for r in self._running if _name(r.request, r.request.id) in names]
        for running in named:
            running.cancel()
        return bool(named)

    def _watch_the_slow(self) -> None:
        # Watching for a cancellation takes a task, which the many calls that are over within a
        # moment are spared.
        self._sweep = None
        for running in self._running:
            if running.request.modern:
                running.watcher = running.watcher or asyncio.create_task(_on_hang_up(running))
            elif self._poller is None or self._poller.done():
                self._poller = asyncio.create_task(self._hear_other_nodes())

    async def _hear_other_nodes(self) -> None:
        while not all(running.request.modern for running in self._running):
            with suppress(Unavailable):
                if names := await self._db.read(_left):
                    self._cancel_named(set(names))
            await asyncio.sleep(POLL_SECONDS)


async def _on_hang_up(running: Running) -> None:
    """That is how a modern client cancels."""
    await running.request.exchange.disconnected()
    running.cancel()


def _name(request: Request, request_id: object) -> str:
    caller = request.context.caller
    return digest(repr((caller.person_id, caller.context, request.exchange.session, request_id)))


def _leave(tx: Tx, name: str) -> None:
    tx.execute(cancellations.delete().where(cancellations.c.sent_at <= tx.now - KEPT_SECONDS))
    tx.insert_new(cancellations, digest=name, sent_at=tx.now)


def _left(tx: Tx) -> Sequence[str]:
    recent = cancellations.c.sent_at > tx.now - KEPT_SECONDS
    return tx.scalars(select(cancellations.c.digest).where(recent))
