"""A model that says what a test tells it to, behind each provider's streaming API.

    model.will(call("desk__echo", text="hi"), lambda asked: f"It said {asked.last_result}")

Each reply answers one request. It is a text, a `call`, a list of those, a `Refusal`, or a function
(async or not) from the request to one of them. In a list, an `asyncio.Event` holds the stream until
it is set, `HANG_UP` cuts it, and an `Ending` ends it early. When the replies run out,
`model.otherwise` answers.
"""

import asyncio
import inspect
import json
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from tests.support.model_apis import DIALECTS, Call
from tests.support.model_rules import violations

KEY = "scripted-model-key"
HANG_UP = object()
CLOUDS = {
    "azure": {"/openai/v1/responses": "openai"},
    "bedrock": {
        "/anthropic/v1/messages": "anthropic",
        "/openai/v1/responses": "openai",
        "/v1/chat/completions": "compatible",
    },
}
CLOUD_KEY_HEADERS = {"azure": "api-key", "bedrock": "Authorization"}


def call(name, /, **arguments):
    return Call(name, json.dumps(arguments))


class Refusal(NamedTuple):
    """Clients try a 429 or a 5xx three times, so set an outage as `model.otherwise`."""

    status: int
    message: str = "Refused."
    code: str | None = None
    retry_after_ms: int = 1


class Reasoning(NamedTuple):
    encrypted: str  # only the Responses API has this


class Ending(NamedTuple):
    reason: str | None  # "length", "filter" or "error"; with None the stream simply stops


class ScriptedModel:
    def __init__(self):
        self.replies = []
        self.otherwise = "Done."
        self.requests = []  # each an `Asked`
        self.rejected = []  # why requests broke their API's rules
        self.authorizations = set()  # values of that header that it takes in place of its key
        self.url = None

    def will(self, *replies):
        self.replies += replies

    def choice(self, api="compatible", name="scripted"):
        from trunkline.assistant import model_choice

        return model_choice.checked(api, name, f"{self.url}/{api}", KEY)

    @asynccontextmanager
    async def serving(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/{api}/{endpoint:.*}", self._handle)
        runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _handle(self, request):
        api = cloud = request.match_info["api"]
        if cloud in CLOUDS:
            api = CLOUDS[cloud]["/" + request.match_info["endpoint"]]
        dialect, body = DIALECTS[api], await request.json()
        asked = dialect.read(body, request.headers)
        self.requests.append(asked)
        if not request.path.endswith(dialect.endpoint):
            return _refusal(Refusal(404, "No such endpoint."))
        key_header = CLOUD_KEY_HEADERS.get(cloud, dialect.key_header)
        has_key = request.headers.get(key_header, "").removeprefix("Bearer ") == KEY
        if not (has_key or request.headers.get("Authorization") in self.authorizations):
            return _refusal(Refusal(401, "Incorrect API key.", "invalid_api_key"))
        if faults := violations(api, body.get("tools", [])) + asked.faults():
            self.rejected += faults
            return _refusal(Refusal(400, "; ".join(faults)))
        reply = self.replies.pop(0) if self.replies else self.otherwise
        reply = reply(asked) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, Refusal):
            return _refusal(reply)
        return await _stream(request, dialect(), reply if isinstance(reply, list) else [reply])


async def _stream(request, dialect, parts):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)

    async def send(events):
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            await response.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    await send(dialect.start())
    for part in parts:
        if part is HANG_UP:
            request.transport.close()
            return response
        if isinstance(part, Ending):
            await send(dialect.end(part.reason) if part.reason else [])
            return response
        if isinstance(part, asyncio.Event):
            await part.wait()
        else:
            await send(_events(dialect, part))
    await send(dialect.end())
    return response


def _events(dialect, part):
    if isinstance(part, Reasoning):
        return dialect.reasoning(part.encrypted)
    return dialect.call(part) if isinstance(part, Call) else dialect.text(part)


def _refusal(refusal):
    error = {"message": refusal.message, "code": refusal.code or refusal.status, "type": "error"}
    headers = {"retry-after-ms": str(refusal.retry_after_ms)}
    return web.json_response({"error": error}, status=refusal.status, headers=headers)
