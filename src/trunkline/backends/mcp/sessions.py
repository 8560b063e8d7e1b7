"""The open sessions: one per connector, address and person, bounded in number and idle time."""

import asyncio
from collections import OrderedDict
from time import monotonic
from weakref import WeakValueDictionary

from trunkline.backends.mcp.detection import Starter
from trunkline.backends.mcp.session import Session
from trunkline.backends.mcp.target import ServerDescription, Target
from trunkline.egress import Reach

REST_SECONDS = 30

Key = tuple[str, str, str, Reach]


class Sessions:
    def __init__(self, starter: Starter, limit: int, idle_seconds: float) -> None:
        self._starter = starter
        self._limit = limit
        self._idle_seconds = idle_seconds
        self._open: OrderedDict[Key, Session] = OrderedDict()  # Least recently used first.
        self._starting: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()
        self._dialects: dict[str, tuple[str, str]] = {}  # By connector: its URL and dialect.
        self.never_elicit: set[str] = set()  # connectors whose servers cannot ask in mid-stream
        self._sweeper: asyncio.TimerHandle | None = None

    def warm(self, target: Target) -> Session | None:
        key = _key(target)
        session = self._open.get(key)
        if session is None or not session.alive:
            return None
        self._open.move_to_end(key)
        return session

    async def start(self, target: Target) -> Session:
        """Calls that arrive together share one handshake."""
        async with self._starting.setdefault(_key(target), asyncio.Lock()):
            if session := self.warm(target):
                return session
            url, dialect = self._dialects.get(target.connector_id, ("", ""))
            known = dialect if url == target.url else target.dialect
            return self._keep(target, await self._starter.start(target, known))

    async def detect(self, target: Target) -> tuple[Session, ServerDescription]:
        """Ask afresh. A session that is open in the same dialect stays, with what it holds."""
        fresh, description = await self._starter.detect(target)
        current = self.warm(target)
        if current and current.dialect == fresh.dialect:
            fresh.end()
            return current, description
        return self._keep(target, fresh), description

    def _keep(self, target: Target, session: Session) -> Session:
        key = _key(target)
        if replaced := self._open.pop(key, None):
            replaced.end()
        self._open[key] = session
        spoken = (target.url, session.dialect)
        if session.may_elicit:
            self.never_elicit.discard(target.connector_id)
        elif self._dialects.get(target.connector_id) != spoken:
            self.never_elicit.add(target.connector_id)
        self._dialects[target.connector_id] = spoken
        if len(self._open) > self._limit:
            self._open.popitem(last=False)[1].end()
        self._sweep_later()
        return session

    def forget(self, connector_id: str, session_key: str | None) -> None:
        for key in list(self._open):
            if key[0] == connector_id and session_key in (None, key[1]):
                self._open.pop(key).end()
        if session_key is None:
            self._dialects.pop(connector_id, None)
            self.never_elicit.discard(connector_id)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].end()
        if self._sweeper:
            self._sweeper.cancel()
            self._sweeper = None

    def _sweep_later(self) -> None:
        if self._open and self._sweeper is None:
            delay = min(REST_SECONDS, self._idle_seconds)
            self._sweeper = asyncio.get_running_loop().call_later(delay, self._sweep)

    def _sweep(self) -> None:
        self._sweeper = None
        now = monotonic()
        for key, session in list(self._open.items()):
            idle = 0 if session.calls else now - session.used_at
            if idle >= self._idle_seconds or not session.alive:
                self._open.pop(key).end()
            elif idle >= REST_SECONDS:
                session.rest()
        self._sweep_later()


def _key(target: Target) -> Key:
    return (target.connector_id, target.session_key, target.url, target.reach)
