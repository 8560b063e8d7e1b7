"""Let a client cancel its own requests, through any node.

A modern client closes the connection. A legacy one sends `notifications/cancelled`, which is passed
through the database if the request is not on this node. An approved change that is under way is
left to finish, and its answer is kept: clients also cancel when they merely time out.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from msgspec import Struct
from sqlalchemy import select

from trunkline.errors import Unavailable
from trunkline.gateway.requests import Request
from trunkline.gateway.tables import cancellations
from trunkline.store import Database, Tx
from trunkline.vault import digest

WATCH_AFTER = 0.2
POLL_SECONDS = 0.5
KEPT_SECONDS = 10
# A legacy client can time out and say nothing. openai-agents does so soonest, after 5 seconds.
LEGACY_PATIENCE = 4.0


class Running(Struct, eq=False):
    request: Request
    task: asyncio.Task[Any]
    cancelled: bool = False
    watcher: asyncio.Task[None] | None = None

    def cancel(self) -> None:
        listener = self.request.exchange.listener
        listener.has_left = True
        if not (self.cancelled or listener.must_finish):
            self.cancelled = True
            self.task.cancel()


class InFlight:
    """The requests that are under way on this node."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._running: set[Running] = set()
        self._sweep: asyncio.TimerHandle | None = None
        self._poller: asyncio.Task[None] | None = None

    def add(self, request: Request) -> Running:
        task = asyncio.current_task()
        assert task is not None
        if not request.modern:
            request.exchange.listener.patient_until = monotonic() + LEGACY_PATIENCE
        self._running.add(running := Running(request, task))
        if self._sweep is None:
            self._sweep = task.get_loop().call_later(WATCH_AFTER, self._watch_slow_requests)
        return running

    def remove(self, running: Running) -> None:
        self._running.discard(running)
        if running.watcher:
            running.watcher.cancel()
            running.watcher = None  # or a reference cycle would keep the request's arguments

    async def cancel(self, notification: Request, request_id: object) -> None:
        """Cancel the request that `notifications/cancelled` names, here or through the database.

        A client with no session can cancel only on this node. Its request ids are not unique, so a
        published cancellation could hit an unrelated request.
        """
        name = _name(notification, request_id)
        if self._cancel_named({name}) or not notification.exchange.session:
            return
        if not notification.core.pipeline.throttle(notification.context):
            await self._db.write(_publish, name)

    def _cancel_named(self, names: set[str]) -> bool:
        named = [r for r in self._running if _name(r.request, r.request.id) in names]
        for running in named:
            running.cancel()
        return bool(named)

    def _watch_slow_requests(self) -> None:
        """Start watching the requests still in flight for disconnects and remote cancellations.

        Each watcher costs a task, so this runs on a timer, which most quick requests finish before.
        """
        self._sweep = None
        for running in self._running:
            running.watcher = running.watcher or asyncio.create_task(_watch_connection(running))
            if not running.request.modern and (self._poller is None or self._poller.done()):
                self._poller = asyncio.create_task(self._poll_other_nodes())

    async def _poll_other_nodes(self) -> None:
        while not all(running.request.modern for running in self._running):
            with suppress(Unavailable):
                if names := await self._db.read(_published):
                    self._cancel_named(set(names))
            await asyncio.sleep(POLL_SECONDS)


async def _watch_connection(running: Running) -> None:
    await running.request.exchange.disconnected()
    running.request.exchange.listener.has_left = True
    if running.request.modern:
        running.cancel()


def _name(request: Request, request_id: object) -> str:
    caller = request.context.caller
    return digest(repr((caller.person_id, caller.context, request.exchange.session, request_id)))


def _publish(tx: Tx, name: str) -> None:
    tx.execute(cancellations.delete().where(cancellations.c.sent_at <= tx.now - KEPT_SECONDS))
    tx.insert_new(cancellations, digest=name, sent_at=tx.now)


def _published(tx: Tx) -> Sequence[str]:
    recent = cancellations.c.sent_at > tx.now - KEPT_SECONDS
    return tx.scalars(select(cancellations.c.digest).where(recent))
