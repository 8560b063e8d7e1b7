"""The MCP backend: detect a server's dialect, keep sessions open, and send requests.

A request is sent a second time only when the server cannot have run it, or when it is a read.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from time import monotonic
from weakref import WeakValueDictionary

from trunkline.backends import errors
from trunkline.backends.interface import (
    HTTP_SSE,
    MayKeep,
    RequestOptions,
    ServerDescription,
    Target,
    ToolCall,
    always,
)
from trunkline.backends.mcp import tasks
from trunkline.backends.mcp.http_sse import HttpSseSession
from trunkline.backends.mcp.replies import suggests_another_dialect
from trunkline.backends.mcp.session import (
    Background,
    Call,
    Session,
    StreamableSession,
    TimeLimits,
)
from trunkline.egress import MAX_ANSWER_BYTES, Disconnected, Egress, EgressError, Reach
from trunkline.errors import Unavailable
from trunkline.protocol import (
    METHOD_NOT_FOUND,
    MODERN,
    UNSUPPORTED_VERSION,
    Json,
    encode_json,
    header_params,
    of_type,
    param_headers,
)

MAX_LISTED = 5000
MAX_IDLE_STREAMS = 256
_IDLE_STREAM_SECONDS = 30
# A session with state is kept for an hour, so that a call that awaited approval finds that state.
_STATEFUL_IDLE_FACTOR = 6
_PROBE_SECONDS = 10
_LIST_METHODS = {
    "tools": "tools/list",
    "prompts": "prompts/list",
    "resources": "resources/list",
    "resourceTemplates": "resources/templates/list",
}
_NOT_THIS_DIALECT = (errors.Misunderstood, errors.ServerRefused, errors.Nonsense)
# The ways in which legacy servers react to the unknown method `server/discover`. Some never reply.
_NOT_MODERN = (errors.Rejected, errors.ServerFailed, errors.Interrupted, Disconnected, TimeoutError)
_NOT_HTTP_SSE = (errors.Misunderstood, errors.ServerRefused, errors.ServerFailed, TimeoutError)

Started = tuple[Session, ServerDescription]
Key = tuple[str, str, str, Reach]


class McpBackend:
    """Implements `Backend` for remote MCP servers, in every revision."""

    def __init__(
        self,
        egress: Egress,
        may_keep: MayKeep = always,
        *,
        max_sessions: int = 5000,
        idle_seconds: float = 600,
    ) -> None:
        self._background = Background()
        self._time_limits = TimeLimits()
        starter = SessionStarter(egress, self._background, may_keep)
        self._sessions = SessionCache(starter, self._background, max_sessions, idle_seconds)

    async def describe(self, target: Target) -> ServerDescription:
        try:
            async with asyncio.timeout(target.timeout):
                return (await self._sessions.detect(target))[1]
        except (errors.UpstreamError, EgressError, TimeoutError) as error:
            raise _explained(error, target, sent=False) from None

    async def list(self, target: Target, kind: str) -> list[Json]:
        def page(params: Json) -> Awaitable[Json]:
            return self.request(target, _LIST_METHODS[kind], params, RequestOptions(True))

        try:
            async with asyncio.timeout(target.timeout):
                return await _all_pages(page, kind)
        except TimeoutError as error:
            raise _explained(error, target, sent=True) from None
        except errors.ServerRefused as refusal:
            if kind == "tools" or refusal.code != METHOD_NOT_FOUND:
                raise
            return []  # Many servers with resources have no list of templates.

    def call(self, target: Target, tool: ToolCall, options: RequestOptions) -> Awaitable[Json]:
        if (plan := tool.cache.get(header_params)) is None:
            plan = tool.cache[header_params] = header_params(tool.definition.get("inputSchema"))
        params = {"name": tool.definition["name"], "arguments": tool.arguments}
        headers = param_headers(plan, tool.arguments) if plan else None
        execution = tool.definition.get("execution")
        if execution and of_type(dict, execution).get("taskSupport") == "required":
            task = tasks.TaskCall(self.request, self._background, target, options)
            return task.run(params | {"task": {}}, headers)
        return self.request(target, "tools/call", params, options, headers)

    async def request(
        self,
        target: Target,
        method: str,
        params: Json,
        options: RequestOptions,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        """Send one JSON-RPC request within the time limit, and return its result."""
        if options.continuation:
            params = params | options.continuation
        call, delivery = Call(target, method, params, options, headers), options.delivery
        try:
            with self._time_limits.start(target.timeout - options.time_spent) as call.time_limit:
                result = await self._send(call)
        except (errors.UpstreamError, EgressError, TimeoutError) as error:
            # Rebind `error`, which Python deletes when this block ends. Another variable would form
            # a cycle with the traceback, and keep the response in memory.
            error = _explained(error, target, sent=delivery.sent, repeatable=options.repeatable)
            delivery.sent = error.may_have_run
            if options.as_task or method != "tools/call" or not tasks.is_demanded(error):
                raise error from None
        else:
            delivery.sent, delivery.answered = False, True
            return result
        finally:
            call.time_limit = None
        task = tasks.TaskCall(self.request, self._background, target, options)
        return await task.run(params, headers)

    read = request

    async def _send(self, call: Call) -> Json:
        """Send a request, and retry once if the session was lost or the dialect has changed."""
        target, sessions, confirm = call.target, self._sessions, call.options.confirm
        session = sessions.warm(target) or await sessions.start(target)
        if confirm and monotonic() > confirm.due:
            await confirm.check()
        try:
            return await session.request(call)
        except errors.SessionLost:
            call.options.delivery.sent = False
            session.end()
            successor = await sessions.start(target)
        except errors.UpstreamError as error:
            if not suggests_another_dialect(error):
                raise
            call.options.delivery.sent = False
            successor, _ = await sessions.detect(target)
            if successor.dialect == session.dialect:
                raise
        finally:
            if session.may_elicit:
                sessions.never_elicit.discard(target.connector_id)
        if confirm and monotonic() > confirm.due:
            await confirm.check()
        return await successor.request(call)

    def may_elicit(self, connector_id: str) -> bool:
        return connector_id not in self._sessions.never_elicit

    async def forget(self, connector_id: str, session_key: str | None = None) -> None:
        self._sessions.forget(connector_id, session_key)  # Servers are told in the background.

    async def close(self) -> None:
        self._sessions.close()
        await self._background.close()


def _explained(
    error: Exception, target: Target, *, sent: bool, repeatable: bool = True
) -> errors.UpstreamError:
    """Convert a failure to an `UpstreamError` that says whether the request may have run."""
    if isinstance(error, EgressError):
        error = errors.NetworkFailed(error)
    elif isinstance(error, errors.SessionLost) and error.status in (401, 403):
        # A new session was refused too, so the server is rejecting the credential.
        error = errors.Unauthorized() if error.status == 401 else errors.Denied()
    elif not isinstance(error, errors.UpstreamError):
        error = errors.TimedOut(target.timeout, sent=sent)
    if not sent:  # The request never went out, as when the handshake failed.
        error.may_have_run = False
    if error.may_have_run and not repeatable and not isinstance(error, errors.TimedOut):
        error.drop_advice()
    return error


async def _all_pages(ask: Callable[[Json], Awaitable[Json]], key: str) -> list[Json]:
    """Join the pages of a list, within the limits on its length and size.

    An empty cursor is valid, so it is followed. Some servers use it to mean "no more pages", so the
    list ends if the server then refuses the cursor or starts over. A repeated page also ends the
    list.
    """
    items: list[Json] = []
    seen: set[int] = set()
    cursor = None
    size = 0
    while True:
        try:
            page = await ask({} if cursor is None else {"cursor": cursor})
        except errors.ServerRefused:
            if cursor == "":
                return items
            raise
        found = _items_of(page, key)
        content = encode_json([found, page.get("nextCursor")])
        again = hash(content) in seen
        if again or (cursor == "" and found and found[0] in items):
            return items
        seen.add(hash(content))
        items += found
        size += len(content)
        if len(items) > MAX_LISTED or len(seen) > MAX_LISTED + 1 or size > MAX_ANSWER_BYTES:
            raise errors.TooLarge(
                f"The server lists more than {MAX_LISTED:,} {key}, or more than "
                f"{MAX_ANSWER_BYTES >> 20} MB of them. Use an address that offers fewer."
            )
        if (cursor := page.get("nextCursor")) is None:
            return items


def _items_of(page: Json, key: str) -> list[Json]:
    found = page.get(key)
    if found is None and key in page:
        return []  # How Go writes an empty list.
    if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
        raise errors.Nonsense(f"sent no list of {key}")
    return found


class SessionStarter:
    """Starts a session in the remembered dialect, or in whichever the server speaks."""

    def __init__(self, egress: Egress, background: Background, may_keep: MayKeep) -> None:
        self._egress = egress
        self._background = background
        self._may_keep = may_keep

    async def start(self, target: Target, dialect: str | None) -> Session:
        if dialect == MODERN:
            return self._modern(target)
        if dialect:
            kind = HttpSseSession if dialect == HTTP_SSE else StreamableSession
            with suppress(*_NOT_THIS_DIALECT):
                return (await self._handshake(kind, target))[0]
        return (await self.detect(target))[0]

    async def detect(self, target: Target) -> Started:
        if started := await self._probe(target):
            return started
        try:
            return await self._handshake(StreamableSession, target)
        except _NOT_THIS_DIALECT as refusal:
            if _offers_modern(refusal):  # The earlier probe failed only transiently.
                session = self._modern(target)
                if description := await session.discover(target):
                    return session, description
            # A server that understood the handshake is unlikely to speak HTTP+SSE, and may open a
            # stream that stays silent. In that case, give the attempt a short timeout.
            likely = isinstance(refusal, errors.Misunderstood)
            with suppress(*_NOT_HTTP_SSE):
                async with asyncio.timeout(None if likely else _probe_timeout(target)):
                    return await self._handshake(HttpSseSession, target)
            raise

    def _modern(self, target: Target) -> StreamableSession:
        session = StreamableSession(self._egress, self._background, self._may_keep, target)
        session.speak_modern()
        return session

    async def _probe(self, target: Target, *, again: bool = True) -> Started | None:
        session = self._modern(target)
        try:
            async with asyncio.timeout(_probe_timeout(target)):
                description = await session.discover(target)
        except (errors.Unauthorized, errors.NeedsScope, errors.RateLimited):
            raise
        except errors.ServerRefused as refusal:
            # The specification has clients retry with a version that the refusal offers.
            retry = again and _offers_modern(refusal)
            return await self._probe(target, again=False) if retry else None
        except (errors.Nonsense, *_NOT_MODERN):
            return None
        return (session, description) if description else None

    async def _handshake(
        self, kind: type[StreamableSession | HttpSseSession], target: Target
    ) -> Started:
        session = kind(self._egress, self._background, self._may_keep, target)
        try:
            if isinstance(session, HttpSseSession):
                await session.connect(target)
            return session, await session.initialize(target)
        except BaseException:
            session.end()
            raise


def _probe_timeout(target: Target) -> float:
    """Return the seconds allowed for trying one dialect, leaving time for the next."""
    return min(_PROBE_SECONDS, target.timeout / 2)


def _offers_modern(error: errors.UpstreamError) -> bool:
    return (
        isinstance(error, errors.ServerRefused)
        and error.code == UNSUPPORTED_VERSION
        and MODERN in of_type(list, of_type(dict, error.data).get("supported"))
    )


class SessionCache:
    """The open sessions, by connector, URL and session key, bounded in number and age."""

    def __init__(
        self, starter: SessionStarter, background: Background, limit: int, idle_seconds: float
    ) -> None:
        self._starter = starter
        self._background = background
        self._limit = limit
        self._idle_seconds = idle_seconds
        self._open: OrderedDict[Key, Session] = OrderedDict()  # Least recently used first.
        self._starting: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()
        self._dialects: dict[str, tuple[str, str]] = {}  # By connector: its URL and dialect.
        self.never_elicit: set[str] = set()  # connectors whose servers cannot elicit in mid-call
        self._sweeper: asyncio.TimerHandle | None = None
        self._reviewing: asyncio.Task[None] | None = None

    def warm(self, target: Target) -> Session | None:
        """Return the target's live session, if there is one, without starting another."""
        key = _key(target)
        session = self._open.get(key)
        if session is None or not session.alive:
            return None
        self._open.move_to_end(key)
        return session

    async def start(self, target: Target) -> Session:
        """Start a session. Calls that arrive together share one handshake."""
        async with self._starting.setdefault(_key(target), asyncio.Lock()):
            if session := self.warm(target):
                return session
            url, dialect = self._dialects.get(target.connector_id, ("", ""))
            known = dialect if url == target.url else target.dialect
            return self._keep(target, await self._starter.start(target, known))

    async def detect(self, target: Target) -> tuple[Session, ServerDescription]:
        """Detect the dialect afresh. An open session in the same dialect is kept."""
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
            if key[0] == connector_id and session_key in (None, key[1].partition("#")[0]):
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
            delay = min(_IDLE_STREAM_SECONDS, self._idle_seconds)
            self._sweeper = asyncio.get_running_loop().call_later(delay, self._sweep)

    def _sweep(self) -> None:
        self._sweeper = None
        now, idle_streams = monotonic(), 0
        for key, session in reversed(list(self._open.items())):
            idle = 0 if session.calls else now - session.used_at
            longest = self._idle_seconds * (_STATEFUL_IDLE_FACTOR if session.has_state else 1)
            if idle >= longest or not session.alive:
                self._open.pop(key).end()
            elif idle >= _IDLE_STREAM_SECONDS and session.is_streaming:
                idle_streams += 1
                if idle_streams > MAX_IDLE_STREAMS:
                    session.go_idle()
        if self._reviewing is None or self._reviewing.done():
            self._reviewing = self._background.start(self._end_revoked())
        self._sweep_later()

    async def _end_revoked(self) -> None:
        """End idle sessions whose access was revoked, perhaps on another node."""
        with suppress(Unavailable):
            for session in list(self._open.values()):
                is_idle = monotonic() - session.used_at >= _IDLE_STREAM_SECONDS
                if is_idle and not await session.may_stay():
                    session.end()


def _key(target: Target) -> Key:
    return (target.connector_id, target.session_key, target.url, target.reach)
