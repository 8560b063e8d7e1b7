"""A session over HTTP+SSE, the transport of MCP 2024-11-05."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from trunkline.backends.errors import Interrupted, Nonsense, SessionLost, UpstreamError
from trunkline.backends.interface import HTTP_SSE, MayKeep, Target
from trunkline.backends.mcp.replies import messages_of, number_in, result_of, stream_events
from trunkline.backends.mcp.session import Background, Call, Session
from trunkline.egress import Egress, origin, resolve_link
from trunkline.errors import Problem
from trunkline.fairness import FREE_ANSWER, current_usage
from trunkline.protocol import Json, SseEvent


@dataclass(slots=True)
class _Awaited:
    """An answer on its way from the stream to its call."""

    answer: asyncio.Future[Json | UpstreamError] = field(default_factory=asyncio.Future)
    size: int = 0
    # Set once the call has taken the answer or has given up.
    taken: asyncio.Event = field(default_factory=asyncio.Event)


class HttpSseSession(Session):
    """A session in which requests are POSTed and all responses arrive on one event stream.

    An event must be parsed before we know which call it answers. So the call reserves memory for a
    large response only after parsing, and reading the stream pauses until it has done so.
    """

    def __init__(
        self, egress: Egress, background: Background, may_keep: MayKeep, target: Target
    ) -> None:
        super().__init__(egress, background, may_keep, target)
        self.dialect, self.may_elicit = HTTP_SSE, True
        self._awaited: dict[int, _Awaited] = {}

    async def connect(self, target: Target) -> None:
        response = await self._open_stream(target)
        events = stream_events(response)
        try:
            self._url = await _endpoint(events, target.url)
        except BaseException:
            response.close()
            raise
        self._has_session_id = True
        self._stream = self._background.start(self._read(events, target))
        self._stream.add_done_callback(lambda _: response.close())

    async def _exchange(self, call: Call, request_id: int, body: bytes) -> Json:
        if self._stream and self._stream.done():
            raise SessionLost(404)
        self._last_target = call.target
        awaited = self._awaited[request_id] = _Awaited()
        try:
            with await self._post(call, body) as response:
                await self._expect_success(response, call.target)
                response.close(nearly_over=True)
            answer = await awaited.answer
            if awaited.size > FREE_ANSWER and (usage := current_usage.get()):
                await usage.admit_answer(awaited.size, awaited.size)
        finally:
            awaited.taken.set()
            del self._awaited[request_id]
        if isinstance(answer, UpstreamError):
            raise answer
        return result_of(answer, call.target)

    def _close(self) -> None:
        self._close_stream()

    async def _read(self, events: AsyncIterator[SseEvent], target: Target) -> None:
        failure: UpstreamError = Interrupted()
        try:
            async for event in events:
                for message in await messages_of(event):
                    await self._deliver(message, len(event.data), target)
        except UpstreamError as error:
            failure = error
        finally:
            self.alive = False
            for awaited in self._awaited.values():
                if not awaited.answer.done():
                    awaited.answer.set_result(failure)

    async def _deliver(self, message: Json, size: int, target: Target) -> None:
        if "method" in message:
            await self._on_message(message, target)
            return
        awaited = self._awaited.get(number_in(message.get("id")))
        if awaited and not awaited.answer.done():
            awaited.size = size
            awaited.answer.set_result(message)
            if size > FREE_ANSWER:
                await awaited.taken.wait()


async def _endpoint(events: AsyncIterator[SseEvent], url: str) -> str:
    async for event in events:
        if event.type != b"endpoint":
            continue
        try:
            endpoint = resolve_link(url, event.data.decode(errors="replace").strip())
        except Problem:
            break
        if origin(endpoint) != origin(url):
            raise Nonsense("wants requests sent to another site, where credentials do not follow")
        return endpoint
    raise Nonsense("did not say where to send requests")
