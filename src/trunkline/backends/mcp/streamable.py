"""Streamable HTTP: a POST per request, answered with JSON or with a stream of events."""

import asyncio
from contextlib import suppress

from trunkline.backends.mcp.background import Background
from trunkline.backends.mcp.call import Call
from trunkline.backends.mcp.errors import Interrupted, Misunderstood, Nonsense
from trunkline.backends.mcp.replies import answers, messages_in, result_of
from trunkline.backends.mcp.session import NOTICE_SECONDS, Session
from trunkline.backends.mcp.streams import is_event_stream, lasting_events, messages_of
from trunkline.backends.mcp.target import ServerDescription, Target, description_from, of_type
from trunkline.egress import MAX_ANSWER_BYTES, Disconnected, Egress, Response
from trunkline.errors import Problem
from trunkline.protocol import META_SERVER_INFO, MODERN, Json, SseParser

_ELICITATION_SINCE = "2025-06-18"
_LISTENER_WAIT_SECONDS = 1
_DEFAULT_RETRY_MS, _SHORTEST_RETRY_MS = 500, 50
_MAX_FRUITLESS_RESUMPTIONS = 3


class StreamableSession(Session):
    def __init__(self, egress: Egress, background: Background, target: Target) -> None:
        super().__init__(egress, background, target)
        # Kept only where the server holds a session, which takes a credential to end.
        self._farewell: Target | None = None
        self._listening: asyncio.Event | None = None
        self._listener_wait = _LISTENER_WAIT_SECONDS

    def speak_modern(self) -> None:
        self.dialect = self._headers["MCP-Protocol-Version"] = MODERN

    async def discover(self, target: Target) -> ServerDescription | None:
        """None if the server answers, but offers only legacy revisions."""
        result = await self.request(Call(target, "server/discover", {}))
        if MODERN not in of_type(list, result.get("supportedVersions")):
            return None
        info = of_type(dict, result.get("_meta")).get(META_SERVER_INFO) or result.get("serverInfo")
        return description_from(MODERN, result, info)

    async def _exchange(self, call: Call, request_id: int, body: bytes) -> Json:
        if self._has_id:
            self._farewell = call.target
            if call.on_question and not (self._listening and self._listening.is_set()):
                await self._listen(call.target)
        with await self._post(call, body) as response:
            if response.status != 200:
                if response.status == 404 and self._has_id:
                    self.alive = False  # Whatever the body says, the next call starts a new one.
                await self._expect_success(response, call.target)
            if call.method == "initialize" and (issued := response.headers.get("Mcp-Session-Id")):
                self._headers["Mcp-Session-Id"] = issued
                self._has_id, self._farewell, self.may_elicit = True, call.target, True
            if is_event_stream(response):
                self.may_elicit = self.dialect != MODERN
                return result_of(await self._follow(response, call, request_id), call.target)
            for message in messages_in(await response.read()):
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
                for message in messages_of(event):
                    if answers(message, request_id):
                        return message
                    await self._hear(message, call.target, call)
        return None

    async def _listen(self, target: Target) -> None:
        """Many servers ask questions on the session's own stream, and drop them without one."""
        if self._listening is None:
            self._listening = asyncio.Event()
            if self.dialect < _ELICITATION_SINCE:
                self._listening.set()
                return
            self._stream = self._background.start(self._read_own_stream(target, self._listening))
        listening = self._listening
        try:
            async with asyncio.timeout(self._listener_wait):
                await listening.wait()
        except TimeoutError:  # Some servers send no headers before their first event.
            self._listener_wait = 0
            listening.set()

    async def _read_own_stream(self, target: Target, listening: asyncio.Event) -> None:
        try:
            response = await self._open_stream(target)
        finally:
            listening.set()
        with response, suppress(Problem):
            async for event in lasting_events(response):
                for message in messages_of(event):
                    await self._hear(message, self._farewell or target)
        await asyncio.sleep(_LISTENER_WAIT_SECONDS)
        self._listening = None  # The next call opens it again.

    def rest(self) -> None:
        self._close_stream()
        self._stream = self._listening = None

    def _leave(self) -> None:
        self.rest()
        if self._farewell:
            self._background.start(self._delete(self._farewell))
            self._farewell = None

    async def _delete(self, target: Target) -> None:
        headers = self._headers_for(target)
        async with asyncio.timeout(NOTICE_SECONDS):
            response = await self._egress.send(
                "DELETE", self._url, self._reach, headers, None, True
            )
        response.close(nearly_over=True)
