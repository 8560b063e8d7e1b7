"""One person's conversation with one server: what both transports have in common."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from importlib.metadata import version
from itertools import count
from time import monotonic

from trunkline import protocol
from trunkline.backends.mcp.background import Background
from trunkline.backends.mcp.call import Call, OnQuestion
from trunkline.backends.mcp.errors import Misunderstood, Nonsense
from trunkline.backends.mcp.refusals import refusal
from trunkline.backends.mcp.streams import is_event_stream
from trunkline.backends.mcp.target import ServerDescription, Target, description_from, of_type
from trunkline.egress import Egress, Response
from trunkline.errors import Problem
from trunkline.protocol import (
    LEGACY_REVISIONS,
    MODERN,
    NAMED_BY,
    Json,
    encode_header_value,
    encode_json,
)

NOTICE_SECONDS = 10
_MAX_OPEN_QUESTIONS = 8
_CLIENT_INFO = {"name": "trunkline", "title": "Trunkline", "version": version("trunkline")}
_CAPABILITIES: Json = {"elicitation": {"form": {}, "url": {}}}
_MODERN_META = {
    protocol.META_PROTOCOL_VERSION: MODERN,
    protocol.META_CLIENT_CAPABILITIES: _CAPABILITIES,
    protocol.META_CLIENT_INFO: _CLIENT_INFO,
}
# Copied configurations often list these beside the credential.
PROTOCOL_HEADERS = {
    *("accept", "content-type", "last-event-id"),
    *("mcp-session-id", "mcp-protocol-version", "mcp-method", "mcp-name"),
}
_CANCEL = {"action": "cancel"}


class Session(ABC):
    def __init__(self, egress: Egress, background: Background, target: Target) -> None:
        self.dialect = ""
        self.alive = True
        self.may_elicit = False  # true once a legacy server has issued a session or a stream
        self.used_at = monotonic()
        self.calls: dict[int, Call] = {}
        self._egress = egress
        self._background = background
        self._url, self._reach = target.url, target.reach
        self._headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        self._has_id = False
        self._ids = count(1)
        self._stream: asyncio.Task[None] | None = None

    @abstractmethod
    async def _exchange(self, call: Call, request_id: int, body: bytes) -> Json:
        """Send one request and wait for its result."""

    def rest(self) -> None:  # noqa: B027
        """Give up what an idle session can do without."""

    def end(self) -> None:
        """Take no more calls, and leave once those in flight are over."""
        self.alive = False
        if not self.calls:
            self._leave()

    @abstractmethod
    def _leave(self) -> None:
        """Let the server know that the session is over."""

    def _close_stream(self) -> None:
        if self._stream:
            self._stream.cancel()

    async def initialize(self, target: Target) -> ServerDescription:
        hello = {
            "protocolVersion": LEGACY_REVISIONS[0],
            "capabilities": _CAPABILITIES,
            "clientInfo": _CLIENT_INFO,
        }
        result = await self.request(Call(target, "initialize", hello))
        revision = result.get("protocolVersion")
        if revision not in LEGACY_REVISIONS:
            raise Nonsense("speaks no revision of MCP that Trunkline knows")
        self._headers["MCP-Protocol-Version"] = revision
        self.dialect = self.dialect or revision
        await self._tell(target, {"method": "notifications/initialized"})
        return description_from(self.dialect, result, result.get("serverInfo"))

    async def request(self, call: Call) -> Json:
        request_id = next(self._ids)
        params = call.params
        if call.on_progress or self.dialect == MODERN:
            meta = of_type(dict, params.get("_meta")).copy()
            if self.dialect == MODERN:
                meta.update(_MODERN_META)
            if call.on_progress:
                meta["progressToken"] = request_id
            params = {**params, "_meta": meta}
        message = {"jsonrpc": "2.0", "id": request_id, "method": call.method, "params": params}
        self.calls[request_id] = call
        try:
            return await self._exchange(call, request_id, encode_json(message))
        except asyncio.CancelledError:
            # A modern server takes the closed connection for the notice.
            if call.delivery.sent and self.dialect != MODERN and call.method != "initialize":
                notice = {"method": "notifications/cancelled", "params": {"requestId": request_id}}
                self._background.start(self._tell_briefly(call.target, notice))
            raise
        finally:
            del self.calls[request_id]
            self.used_at = monotonic()
            for question in call.questions:
                _cancel_once(question)
            if not self.alive:
                self.end()

    def _headers_for(self, target: Target) -> dict[str, str]:
        headers = self._headers.copy()
        for name, value in target.headers.items():
            if name.lower() not in PROTOCOL_HEADERS:
                headers[name] = value
        return headers

    async def _tell(self, target: Target, message: Json) -> None:
        """Send a notification, or the answer to a server's request."""
        headers = self._headers_for(target)
        if "method" in message:
            headers["Mcp-Method"] = message["method"]
        body = encode_json({"jsonrpc": "2.0", **message})
        with await self._egress.send("POST", self._url, self._reach, headers, body, True) as answer:
            await self._expect_success(answer, target)
            answer.close(nearly_over=True)

    async def _tell_briefly(self, target: Target, message: Json) -> None:
        async with asyncio.timeout(NOTICE_SECONDS):
            await self._tell(target, message)

    async def _post(self, call: Call, body: bytes) -> Response:
        headers = self._headers_for(call.target)
        headers["Mcp-Method"] = call.method
        if isinstance(name := call.params.get(NAMED_BY.get(call.method, "")), str):
            headers["Mcp-Name"] = encode_header_value(name)
        if call.headers:
            headers.update(call.headers)
        return await self._egress.send(
            "POST", self._url, self._reach, headers, body, call.repeatable, call.delivery.mark_sent
        )

    async def _expect_success(self, response: Response, target: Target) -> None:
        if response.status >= 300:
            raise await refusal(response, target, in_session=self._has_id)

    async def _open_stream(self, target: Target, last_event_id: str | None = None) -> Response:
        headers = self._headers_for(target) | {"Accept": "text/event-stream"}
        del headers["Content-Type"]
        if last_event_id:
            headers["Last-Event-ID"] = last_event_id
        response = await self._egress.send("GET", target.url, self._reach, headers, None, True)
        if response.status == 200 and is_event_stream(response):
            return response
        with response:
            await self._expect_success(response, target)
        raise Misunderstood("The server did not open an event stream.", response.status)

    async def _hear(self, message: Json, target: Target, call: Call | None = None) -> None:
        """Act on a server's notification or request; `call` is the one whose stream carried it."""
        method, params = message.get("method"), of_type(dict, message.get("params"))
        if method == "notifications/progress":
            about = self.calls.get(of_type(int, params.get("progressToken")))
            if about and about.on_progress:
                about.on_progress(params)
        elif method == "notifications/cancelled":
            self._withdraw_question(params.get("requestId"))
        if method is None or message.get("id") is None or self.dialect == MODERN:
            return
        call = call or self._likeliest_asker()
        reply: Json = {"id": message["id"]}
        if method == "ping":
            reply["result"] = {}
        elif method != "elicitation/create":
            reply["error"] = {"code": protocol.METHOD_NOT_FOUND, "message": "Method not found"}
        elif params.get("mode") not in (None, *_CAPABILITIES["elicitation"]):
            reply["error"] = {"code": protocol.INVALID_PARAMS, "message": "Unsupported mode"}
        elif call and call.on_question and _waiting(call) < _MAX_OPEN_QUESTIONS:
            relay = self._background.start(self._relay(call, call.on_question, params, reply))
            relay.set_name(repr(message["id"]))
            call.questions = (*(task for task in call.questions if not task.done()), relay)
            return
        else:
            reply["result"] = _CANCEL
        # If this is refused, the call may still be running: that refusal must not pass for its own.
        with suppress(Problem, TimeoutError):
            await self._tell_briefly(call.target if call else target, reply)

    def _withdraw_question(self, request_id: object) -> None:
        for call in self.calls.values():
            for question in call.questions:
                if question.get_name() == repr(request_id):
                    _cancel_once(question)

    def _likeliest_asker(self) -> Call | None:
        """A shared stream does not say which call a question is for. All are one person's."""
        able = [call for call in reversed(self.calls.values()) if call.on_question]
        return min(able, key=_waiting, default=None)

    async def _relay(self, call: Call, on_question: OnQuestion, params: Json, reply: Json) -> None:
        try:
            answer = await call.ask(on_question, params)
        except Exception:
            await self._tell_briefly(call.target, reply | {"result": _CANCEL})
            raise
        await self._tell_briefly(call.target, reply | {"result": answer})


def _waiting(call: Call) -> int:
    return sum(not question.done() for question in call.questions)


def _cancel_once(question: asyncio.Task[None]) -> None:
    """A second time would interrupt it as it takes the question back from the person."""
    if not question.cancelling():
        question.cancel()
