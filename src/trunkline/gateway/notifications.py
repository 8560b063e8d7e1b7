"""Notify listening clients when their tools change, or a URL elicitation completes.

One watcher task serves all of a node's streams.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, field
from time import perf_counter

from msgspec.structs import replace

from trunkline.calls import CallerContext, NeedsConnection, builtins, pending, taint
from trunkline.calls.call import Waiting
from trunkline.connectors import connectors
from trunkline.core import Core
from trunkline.errors import Unavailable
from trunkline.fairness import current_usage
from trunkline.gateway import tools
from trunkline.gateway.exchange import KEEP_ALIVE_SECONDS, Exchange, HttpError
from trunkline.gateway.requests import Client, Request
from trunkline.gateway.waiting import UrlElicitationRequired
from trunkline.identity import Caller, accounts, tokens
from trunkline.protocol import INVALID_REQUEST, MODERN, Json, RpcError, encode_json
from trunkline.store import Database

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


@dataclass(slots=True, eq=False, repr=False)
class Stream:
    """One client's open stream of notifications, and what it has been told so far."""

    exchange: Exchange
    caller: Caller
    subscription: str | int | None = None  # the id of a modern client's `subscriptions/listen`
    wants_tools: bool = True
    listed: int | None = None  # a hash of the tools as they were last seen
    open_pages: dict[str, Waiting | NeedsConnection] = field(default_factory=dict)
    disconnect: asyncio.Task[None] | None = None

    def begin(self) -> None:
        self.disconnect = asyncio.create_task(self.exchange.disconnected())
        if self.subscription is None:
            self.exchange.keep_alive()
        else:
            honoured = {"toolsListChanged": True} if self.wants_tools else {}
            self.notify("notifications/subscriptions/acknowledged", {"notifications": honoured})

    def end(self) -> None:
        if self.disconnect:
            self.disconnect.cancel()

    async def ended(self) -> None:
        if self.disconnect:
            await asyncio.wait([self.disconnect])

    def notify(self, method: str, params: Json) -> None:
        if self.subscription is not None:
            params = params | {"_meta": {SUBSCRIPTION: self.subscription}}
        self.exchange.send_event({"method": method, "params": params})

    async def check_tools(self, context: CallerContext, known: dict[Caller, int]) -> None:
        """Notify the client if its tools have changed. `known` has the hashes worked out so far."""
        if self.wants_tools:
            if (listed := known.get(self.caller)) is None:
                found = await tools.listed(context, Client(MODERN, apps=True))
                listed = known[self.caller] = hash(encode_json(found))
            if self.listed not in (None, listed):
                self.notify("notifications/tools/list_changed", {})
            self.listed = listed

    async def check_pages(self, db: Database, context: CallerContext) -> None:
        """Send `notifications/elicitation/complete` for each URL elicitation that has finished."""
        for elicitation_id, outcome in list(self.open_pages.items()):
            if isinstance(outcome, Waiting):
                row = await db.read(pending.status, outcome.id, context.person.id)
                finished = row is None or pending.is_decided(row)
            else:
                link = builtins.connect(context, outcome.connector)
                finished = not isinstance(link, NeedsConnection)
            if finished and elicitation_id in self.open_pages:
                del self.open_pages[elicitation_id]
                self.notify("notifications/elicitation/complete", {"elicitationId": elicitation_id})


log = logging.getLogger(__name__)

MOST_PER_PERSON = 50
MOST_OPEN_PAGES = 5
STREAMS_AT_ONCE = 100
TICK_SECONDS = 0.5
# Time per tick for comparing tool lists. Streams not reached wait for the next tick.
CHECKING_SECONDS = 0.1


class Notifier:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._streams: dict[str, set[Stream]] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._changed: set[str] = set()  # cache scopes that have changed since the last tick
        self._kept_alive_at = 0.0
        self._stale: dict[Stream, None] = {}  # streams whose tools may have changed, oldest first
        core.cache.observers.append(self._note_changes)

    async def serve(self, stream: Stream, context: CallerContext) -> None:
        """Keep a stream open until the client leaves, its token ends, or the node stops."""
        person_id = stream.caller.person_id
        await stream.check_tools(context, {})
        own = self._streams.setdefault(person_id, set())
        if len(own) >= MOST_PER_PERSON:
            message = f"One person can have {MOST_PER_PERSON} streams open. Close a client first."
            raise HttpError(429, message, [(b"retry-after", b"60")])
        own.add(stream)
        try:
            stream.begin()
            if self._watcher is None or self._watcher.done():
                self._kept_alive_at = self._now()
                self._watcher = asyncio.create_task(self._watch())
            await self._check(stream, {})  # for a change since the request was authenticated
            await stream.ended()
        finally:
            stream.end()
            own.remove(stream)
            self._stale.pop(stream, None)
            if not own:
                del self._streams[person_id]

    def end_session(self, caller: Caller, session: bytes | None) -> None:
        for stream in self._of_session(caller, session):
            stream.end()

    def follow(self, request: Request, page: UrlElicitationRequired) -> None:
        """Have the session's stream, if it is on this node, report when the page is finished."""
        for stream in self._of_session(request.context.caller, request.exchange.session):
            stream.open_pages[page.page_id] = page.about
            if len(stream.open_pages) > MOST_OPEN_PAGES:
                del stream.open_pages[next(iter(stream.open_pages))]

    async def listen(self, request: Request) -> Json:
        """Handle `subscriptions/listen`. Its result says that the stream ended normally."""
        if not request.can_stream:
            raise RpcError(INVALID_REQUEST, "To listen, accept text/event-stream.")
        wants_tools = request.object("notifications").get("toolsListChanged") is True
        stream = Stream(request.exchange, request.context.caller, request.id, wants_tools)
        await self.serve(stream, request.context)
        return {"_meta": {SUBSCRIPTION: request.id}}

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])

    def _note_changes(self, scopes: Collection[str]) -> None:
        if self._streams:
            self._changed.update(scopes)

    async def _watch(self) -> None:
        current_usage.set(None)  # do not charge this shared task to the first listener
        try:
            while self._streams:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._core.stopping.wait(), TICK_SECONDS)
                    return
                with contextlib.suppress(Unavailable):
                    await self._tick()
        except Exception:
            log.exception("Watching for changed tools failed")
        finally:
            for stream in self._all():
                stream.end()

    async def _tick(self) -> None:
        if is_due := abs(self._now() - self._kept_alive_at) >= KEEP_ALIVE_SECONDS:
            self._kept_alive_at = self._now()
            async for stream in _in_groups(self._all()):
                stream.exchange.keep_alive()
        await self._core.cache.refresh()
        changed, self._changed = self._changed, set()
        people = _affected(changed, set(self._streams))
        streams = self._all()
        self._stale |= {s: None for s in streams if s.open_pages or s.caller.person_id in people}
        # Check tokens first. That is cheap, and a revocation must not wait for the tool lists
        # below.
        try:
            async for stream in _in_groups(streams):
                # Also check periodically, since a token's expiry does not invalidate the cache.
                if is_due or stream.caller.person_id in people:
                    await self._caller(stream)
        except Unavailable:
            self._changed |= changed
            raise
        known: dict[Caller, int] = {}
        until = perf_counter() + CHECKING_SECONDS
        while self._stale and perf_counter() < until:
            await self._check(stream := next(iter(self._stale)), known)
            self._stale.pop(stream, None)
            await asyncio.sleep(0)

    async def _check(self, stream: Stream, known: dict[Caller, int]) -> None:
        if caller := await self._caller(stream):
            context = await self._core.pipeline.context_of(caller)
            await stream.check_tools(context, known)
            await stream.check_pages(self._core.db, context)

    async def _caller(self, stream: Stream) -> Caller | None:
        """Authenticate the stream's token again, and end the stream if that fails."""
        caller = await tokens.authenticate(self._core.cache, stream.exchange.bearer(), self._now())
        if caller is None:
            stream.end()
            return None
        stream.caller = replace(caller, only_connector=stream.caller.only_connector)
        return stream.caller

    def _of_session(self, caller: Caller, session: bytes | None) -> list[Stream]:
        own = self._streams.get(caller.person_id, ()) if session else ()
        theirs = (stream for stream in own if stream.caller.context == caller.context)
        return [s for s in theirs if s.subscription is None and s.exchange.session == session]

    def _all(self) -> list[Stream]:
        return [stream for own in self._streams.values() for stream in own]

    def _now(self) -> float:
        return self._core.clock.now()


async def _in_groups(streams: list[Stream]) -> AsyncIterator[Stream]:
    """Yield each stream, and let other work run between one group of them and the next."""
    for number, stream in enumerate(streams, 1):
        yield stream
        if number % STREAMS_AT_ONCE == 0:
            await asyncio.sleep(0)


def _affected(scopes: set[str], listening: set[str]) -> set[str]:
    """Return the people whose tools may have changed. A taint never hides a tool."""
    people, personal = set(), accounts.scope("")
    for scope in scopes:
        if scope.startswith(personal):
            people.add(scope.removeprefix(personal))
        elif scope != connectors.PERSONAL_SCOPE and not scope.startswith(taint.scope("")):
            return listening
    return people
