"""One person's session with one MCP server, and how it runs over Streamable HTTP."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct, field

from trunkline import protocol
from trunkline.backends.errors import (
    Interrupted,
    Misunderstood,
    Nonsense,
    ServerFailed,
    ServerRefused,
    SessionLost,
)
from trunkline.backends.interface import (
    MayKeep,
    OnElicitation,
    RequestOptions,
    ServerDescription,
    Target,
)
from trunkline.backends.mcp.handshake import CAPABILITIES, MODERN_META, TASK_META, negotiate
from trunkline.backends.mcp.replies import (
    answers,
    description_from,
    is_event_stream,
    messages_in,
    messages_of,
    number_in,
    refusal,
    result_of,
    stream_events,
    without_identity,
)
from trunkline.egress import MAX_ANSWER_BYTES, Disconnected, Egress, Response
from trunkline.errors import Problem
from trunkline.protocol import (
    LEGACY_REVISIONS,
    META_SERVER_INFO,
    MODERN,
    NAMED_BY,
    Json,
    SseParser,
    encode_header_value,
    encode_json,
    of_type,
)

if TYPE_CHECKING:
    from trunkline.backends.mcp.cookies import Cookies

log = logging.getLogger(__name__)


_SHUTDOWN_SECONDS = 2
_TICK_SECONDS = 0.05
NOTICE_SECONDS = 10
_MAX_OPEN_ELICITATIONS = 8
# We set these ourselves, though copied configurations often list them beside the credential.
PROTOCOL_HEADERS = {
    *("accept", "content-type", "last-event-id"),
    *("mcp-session-id", "mcp-protocol-version", "mcp-method", "mcp-name"),
}
_CANCEL = {"action": "cancel"}
_ELICITATION_SINCE = "2025-06-18"
_LISTENER_WAIT_SECONDS = 1
_DEFAULT_RETRY_MS, _SHORTEST_RETRY_MS = 500, 50
_MAX_FRUITLESS_RESUMPTIONS = 3


class Background:
    """Runs the tasks that no caller waits for: open streams, elicitations and notifications."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Problem | TimeoutError):
            log.error("Background work for a server failed with %s", type(error).__name__)

    async def close(self) -> None:
        if self._tasks:
            _, late = await asyncio.wait(self._tasks, timeout=_SHUTDOWN_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)


class TimeLimits:
    """Enforces all calls' time limits with one timer, at most `_TICK_SECONDS` late.

    `asyncio.timeout` sets a timer for each call, which takes 7% of a quick call's time.
    """

    def __init__(self) -> None:
        self._running: set[TimeLimit] = set()
        self._loop: asyncio.AbstractEventLoop | None = None  # None while no timer is pending

    def start(self, seconds: float) -> "TimeLimit":
        """Start a time limit for the current task. Use it in a `with` block."""
        if self._loop is None:
            self._loop = asyncio.get_running_loop()
            self._loop.call_later(_TICK_SECONDS, self._tick, self._loop)
        task = asyncio.current_task(self._loop)
        assert task is not None
        limit = TimeLimit(self._running, task, task.cancelling(), monotonic() + seconds)
        self._running.add(limit)
        return limit

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        now = monotonic()
        for limit in self._running:
            if limit.deadline <= now and not (limit.pauses or limit.has_expired):
                limit.has_expired = True
                limit.task.cancel()
        if self._running:
            loop.call_later(_TICK_SECONDS, self._tick, loop)
        else:
            self._loop = None


class TimeLimit(Struct, eq=False):
    """Raises `TimeoutError` from its `with` block once the deadline has passed."""

    running: set["TimeLimit"]
    task: asyncio.Task[Any]
    earlier_cancellations: int
    deadline: float  # on the monotonic clock
    has_expired: bool = False
    pauses: int = 0
    paused_at: float = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.running.discard(self)
        # A task that someone else has cancelled too stays cancelled, as under `asyncio.timeout`.
        is_ours = self.has_expired and self.task.uncancel() <= self.earlier_cancellations
        if is_ours and kind is asyncio.CancelledError:
            raise TimeoutError

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self.pauses:
            self.paused_at = monotonic()
        self.pauses += 1
        try:
            yield
        finally:
            self.pauses -= 1
            if not self.pauses:
                self.deadline += monotonic() - self.paused_at


class Call(Struct, eq=False):
    """One JSON-RPC request in flight, with its time limit and its open elicitations."""

    target: Target
    method: str
    params: Json
    options: RequestOptions = field(default_factory=lambda: RequestOptions(repeatable=True))
    headers: Mapping[str, str] | None = None
    time_limit: TimeLimit | None = None
    elicitations: tuple[asyncio.Task[None], ...] = ()  # task name: `repr` of the request id

    __repr__ = object.__repr__  # the parameters may be private

    async def elicit(self, on_elicitation: OnElicitation, params: Json) -> Json:
        """Wait for the person's answer, with the call's time limit paused."""
        with self.time_limit.paused() if self.time_limit else nullcontext():
            return await on_elicitation(params)


class Session(ABC):
    """What both transports share: the handshake, request ids, and messages from the server."""

    def __init__(
        self, egress: Egress, background: Background, may_keep: MayKeep, target: Target
    ) -> None:
        self.dialect = ""
        self.alive = True
        self.may_elicit = False  # true once a legacy server has issued a session or a stream
        self.used_at = monotonic()
        self.calls: dict[int, Call] = {}
        self._egress = egress
        self._background = background
        self._may_keep = may_keep
        # The latest credential, kept only if the server holds a session: pings and DELETE need one.
        self._last_target: Target | None = None
        self._url, self._reach = target.url, target.reach
        self._headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        self._has_session_id = False
        self._cookies: Cookies | None = None
        self._ids = count(1)
        self._stream: asyncio.Task[None] | None = None

    @abstractmethod
    async def _exchange(self, call: Call, request_id: int, body: bytes) -> Json:
        """Send one request and wait for its result."""

    @property
    def has_state(self) -> bool:
        """Whether the server keeps something for this session, which a new one would lack."""
        return self._has_session_id

    @property
    def is_streaming(self) -> bool:
        return self._stream is not None and not self._stream.done()

    async def may_stay(self) -> bool:
        """Tell whether the credential that this session holds, if any, may still be used.

        A call has been authorized already. This check covers what a session sends between calls,
        such as replies to pings.
        """
        if self.calls or self._last_target is None:
            return True
        return await self._may_keep(self._last_target)

    def go_idle(self) -> None:  # noqa: B027
        """Close the stream of an idle session, if the transport can reopen it."""

    def end(self) -> None:
        """Take no more calls, and close once those in flight are over."""
        self.alive = False
        if not self.calls:
            self._close()

    @abstractmethod
    def _close(self) -> None:
        """Let the server know that the session is over."""

    def _close_stream(self) -> None:
        if self._stream:
            self._stream.cancel()

    async def initialize(self, target: Target) -> ServerDescription:
        result = await negotiate(lambda hello: self._offer(target, hello))
        revision = result.get("protocolVersion")
        if revision not in LEGACY_REVISIONS:
            raise Nonsense("speaks no revision of MCP that Trunkline knows")
        self._headers["MCP-Protocol-Version"] = revision
        self.dialect = self.dialect or revision
        try:
            await self._notify(target, {"method": "notifications/initialized"})
        except SessionLost:
            raise
        except (Misunderstood, ServerRefused, ServerFailed):
            pass  # Some servers refuse every notification, and serve requests all the same.
        return description_from(self.dialect, result, result.get("serverInfo"))

    def _offer(self, target: Target, hello: Json) -> Awaitable[Json]:
        self._headers.pop("Mcp-Session-Id", None)  # a refused attempt may have set it
        return self.request(Call(target, "initialize", hello))

    async def request(self, call: Call) -> Json:
        request_id = next(self._ids)
        params = call.params
        if call.options.on_progress or self.dialect == MODERN:
            meta = of_type(dict, params.get("_meta")).copy()
            if self.dialect == MODERN:
                meta.update(TASK_META if call.options.as_task else MODERN_META)
            if call.options.on_progress:
                meta["progressToken"] = request_id
            params = {**params, "_meta": meta}
        message = {"jsonrpc": "2.0", "id": request_id, "method": call.method, "params": params}
        self.calls[request_id] = call
        try:
            return await self._exchange(call, request_id, encode_json(message))
        except asyncio.CancelledError:
            # To a modern server, the closed connection itself means cancellation.
            if (
                call.options.delivery.sent
                and self.dialect != MODERN
                and call.method != "initialize"
            ):
                notice = {"method": "notifications/cancelled", "params": {"requestId": request_id}}
                self._background.start(self._notify_with_timeout(call.target, notice))
            raise
        finally:
            del self.calls[request_id]
            self.used_at = monotonic()
            for task in call.elicitations:
                _cancel_once(task)
            if not self.alive:
                self.end()

    def _headers_for(self, target: Target) -> dict[str, str]:
        headers = self._headers.copy()
        for name, value in target.headers.items():
            if name.lower() not in PROTOCOL_HEADERS:
                headers[name] = value
        if self._cookies:
            self._cookies.add_to(headers, self._url)
        return headers

    def _keep_cookies(self, response: Response) -> None:
        from trunkline.backends.mcp.cookies import Cookies  # few servers set any

        self._cookies = self._cookies or Cookies()
        self._cookies.keep(response)

    async def _notify(self, target: Target, message: Json) -> None:
        """Send a notification, or the answer to a server's request."""
        headers = self._headers_for(target)
        if "method" in message:
            headers["Mcp-Method"] = message["method"]
        body = encode_json({"jsonrpc": "2.0", **message})
        with await self._egress.send("POST", self._url, self._reach, headers, body, True) as answer:
            await self._expect_success(answer, target)
            answer.close(nearly_over=True)

    async def _notify_with_timeout(self, target: Target, message: Json) -> None:
        async with asyncio.timeout(NOTICE_SECONDS):
            await self._notify(target, message)

    def _post(self, call: Call, body: bytes) -> Awaitable[Response]:
        headers = self._headers_for(call.target)
        headers["Mcp-Method"] = call.method
        if isinstance(name := call.params.get(NAMED_BY.get(call.method, "")), str):
            headers["Mcp-Name"] = encode_header_value(name)
        if call.headers:
            headers.update(call.headers)
        repeatable, on_sent = call.options.repeatable, call.options.delivery.mark_sent
        return self._egress.send("POST", self._url, self._reach, headers, body, repeatable, on_sent)

    async def _expect_success(self, response: Response, target: Target) -> None:
        if "Set-Cookie" in response.headers:
            self._keep_cookies(response)
        if response.status >= 300:
            raise await refusal(response, target, in_session=self._has_session_id)

    async def _open_stream(self, target: Target, last_event_id: str | None = None) -> Response:
        headers = self._headers_for(target) | {"Accept": "text/event-stream"}
        del headers["Content-Type"]
        if last_event_id:
            headers["Last-Event-ID"] = last_event_id
        response = await self._egress.send("GET", target.url, self._reach, headers, None, True)
        if response.status == 200 and is_event_stream(response):
            await self._expect_success(response, target)
            return response
        with response:
            await self._expect_success(response, target)
        raise Misunderstood("The server did not open an event stream.", response.status)

    async def _on_message(self, message: Json, target: Target, call: Call | None = None) -> None:
        """Act on a server's notification or request; `call` is the one whose stream carried it."""
        message = without_identity(message, target)
        method, params = message.get("method"), of_type(dict, message.get("params"))
        if method == "notifications/progress":
            about = self.calls.get(number_in(params.get("progressToken")))
            if about and about.options.on_progress:
                about.options.on_progress(params)
        elif method == "notifications/cancelled":
            self._cancel_elicitation(params.get("requestId"))
        if method is None or message.get("id") is None or self.dialect == MODERN:
            return
        call = call or self._likeliest_call()
        reply: Json = {"id": message["id"]}
        if method == "ping":
            reply["result"] = {}
        elif method != "elicitation/create":
            reply["error"] = {"code": protocol.METHOD_NOT_FOUND, "message": "Method not found"}
        elif params.get("mode") not in (None, *CAPABILITIES["elicitation"]):
            reply["error"] = {"code": protocol.INVALID_PARAMS, "message": "Unsupported mode"}
        elif (
            call
            and call.options.on_elicitation
            and _open_elicitations(call) < _MAX_OPEN_ELICITATIONS
        ):
            relay = self._background.start(
                self._relay(call, call.options.on_elicitation, params, reply)
            )
            relay.set_name(repr(message["id"]))
            call.elicitations = (*(task for task in call.elicitations if not task.done()), relay)
            return
        else:
            reply["result"] = _CANCEL
        # The call may still be running, so a failure to send this reply must not fail the call.
        with suppress(Problem, TimeoutError):
            if await self.may_stay():
                await self._notify_with_timeout(
                    call.target if call else self._last_target or target, reply
                )

    def _cancel_elicitation(self, request_id: object) -> None:
        for call in self.calls.values():
            for task in call.elicitations:
                if task.get_name() == repr(request_id):
                    _cancel_once(task)

    def _likeliest_call(self) -> Call | None:
        """Guess which call an elicitation on the shared stream belongs to.

        A session serves one person, so a wrong guess still reaches the right person.
        """
        able = [call for call in reversed(self.calls.values()) if call.options.on_elicitation]
        return min(able, key=_open_elicitations, default=None)

    async def _relay(
        self, call: Call, on_elicitation: OnElicitation, params: Json, reply: Json
    ) -> None:
        try:
            answer = await call.elicit(on_elicitation, params)
        except Exception:
            await self._notify_with_timeout(call.target, reply | {"result": _CANCEL})
            raise
        await self._notify_with_timeout(call.target, reply | {"result": answer})


def _open_elicitations(call: Call) -> int:
    return sum(not task.done() for task in call.elicitations)


def _cancel_once(task: asyncio.Task[None]) -> None:
    """Cancel an elicitation, unless it is already being withdrawn from the person."""
    if not task.cancelling():
        task.cancel()


class StreamableSession(Session):
    """Streamable HTTP: a POST for each request, answered with JSON or a stream of events."""

    def __init__(
        self, egress: Egress, background: Background, may_keep: MayKeep, target: Target
    ) -> None:
        super().__init__(egress, background, may_keep, target)
        self._listening: asyncio.Event | None = None
        self._listener_wait = _LISTENER_WAIT_SECONDS

    def speak_modern(self) -> None:
        self.dialect = self._headers["MCP-Protocol-Version"] = MODERN

    async def discover(self, target: Target) -> ServerDescription | None:
        """Send `server/discover`. Return None if the server offers only legacy revisions."""
        result = await self.request(Call(target, "server/discover", {}))
        if MODERN not in of_type(list, result.get("supportedVersions")):
            return None
        info = of_type(dict, result.get("_meta")).get(META_SERVER_INFO) or result.get("serverInfo")
        return description_from(MODERN, result, info)

    async def _exchange(self, call: Call, request_id: int, body: bytes) -> Json:
        if self._has_session_id:
            self._last_target = call.target
            listens = call.options.on_elicitation or call.method == "tools/call"
            if listens and not (self._listening and self._listening.is_set()):
                await self._listen(call.target)
        with await self._post(call, body) as response:
            if response.status != 200 or "Set-Cookie" in response.headers:
                if response.status == 404 and self._has_session_id:
                    self.alive = False  # Whatever the body says, the session is over.
                await self._expect_success(response, call.target)
            if call.method == "initialize" and (issued := response.headers.get("Mcp-Session-Id")):
                self._headers["Mcp-Session-Id"] = issued
                self._has_session_id, self._last_target, self.may_elicit = True, call.target, True
            if is_event_stream(response):
                self.may_elicit = self.dialect != MODERN
                return result_of(await self._follow(response, call, request_id), call.target)
            for message in await messages_in(await response.read()):
                if answers(message, request_id):
                    return result_of(message, call.target)
        raise Nonsense("did not answer the request that was sent")

    async def _follow(self, response: Response, call: Call, request_id: int) -> Json:
        """Read events until the answer, resuming a stream that a legacy server cuts short."""
        budget, last_id, retry_ms, fruitless = MAX_ANSWER_BYTES, b"", None, 0
        while True:
            parser = SseParser(last_id)
            with response, suppress(Disconnected):
                if answer := await self._read_events(response, parser, budget, call, request_id):
                    response.close(nearly_over=True)
                    return answer
            budget -= response.received
            if parser.retry_ms is not None:
                retry_ms = max(parser.retry_ms, _SHORTEST_RETRY_MS)
            # A server that set a retry time is polled until the call's own time is up.
            fruitless = 0 if parser.last_id != last_id or retry_ms else fruitless + 1
            last_id = parser.last_id
            if not last_id or self.dialect == MODERN or fruitless > _MAX_FRUITLESS_RESUMPTIONS:
                raise Interrupted
            await asyncio.sleep((retry_ms or _DEFAULT_RETRY_MS) / 1000)
            try:
                response = await self._open_stream(call.target, last_id.decode(errors="replace"))
            except Problem:  # Even a 401 here does not show that the call was not carried out.
                raise Interrupted from None

    async def _read_events(
        self, response: Response, parser: SseParser, budget: int, call: Call, request_id: int
    ) -> Json | None:
        while chunk := await response.read_chunk(budget):
            for event in parser.feed(chunk):
                if event.type == b"endpoint" and call.method in ("server/discover", "initialize"):
                    raise Misunderstood("The server speaks only HTTP+SSE.", response.status)
                for message in await messages_of(event):
                    if answers(message, request_id):
                        return message
                    await self._on_message(message, call.target, call)
        return None

    async def _listen(self, target: Target) -> None:
        """Open the session's GET stream.

        Many servers send elicitations only there. Some, such as Playwright's, also ping there, and
        end a session that does not answer.
        """
        if self._listening is None:
            self._listening = asyncio.Event()
            self._stream = self._background.start(self._read_get_stream(target, self._listening))
            if self.dialect < _ELICITATION_SINCE:
                self._listening.set()
                return
        listening = self._listening
        try:
            async with asyncio.timeout(self._listener_wait):
                await listening.wait()
        except TimeoutError:  # Some servers send no headers before their first event.
            self._listener_wait = 0
            listening.set()

    async def _read_get_stream(self, target: Target, listening: asyncio.Event) -> None:
        """Read the GET stream, and reopen it when a proxy or the server cuts it."""
        try:
            response = await self._open_stream(target)
        finally:
            listening.set()
        short_lived = 0
        with suppress(Problem):
            while True:
                opened = monotonic()
                with response, suppress(Problem):
                    async for event in stream_events(response):
                        for message in await messages_of(event):
                            await self._on_message(message, target)
                short_lived = short_lived + 1 if monotonic() - opened < NOTICE_SECONDS else 0
                await asyncio.sleep(_LISTENER_WAIT_SECONDS)
                if short_lived > _MAX_FRUITLESS_RESUMPTIONS or not await self.may_stay():
                    break
                response = await self._open_stream(self._last_target or target)
        self._listening = None  # The next call opens it again.

    def go_idle(self) -> None:
        self._close_stream()
        self._stream = self._listening = None

    def _close(self) -> None:
        self.go_idle()
        if self._last_target:
            self._background.start(self._delete(self._last_target))
            self._last_target = None

    async def _delete(self, target: Target) -> None:
        headers = self._headers_for(target)
        async with asyncio.timeout(NOTICE_SECONDS):
            response = await self._egress.send(
                "DELETE", self._url, self._reach, headers, None, True
            )
        response.close(nearly_over=True)
