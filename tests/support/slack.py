"""Slack's Web API and Socket Mode on loopback. slack_sdk's own clients work against it."""

import asyncio
import contextlib
import itertools

from aiohttp import web

from tests.support.chat_apps import ChatApp


class FakeSlack(ChatApp):
    surface, route = "slack", "/{method}"
    token, app_token = "xoxb-sample-bot-token", "xapp-sample-app-token"
    other_app_token = "xapp-sample-of-another-app"
    ben, stranger, team = "U0BEN", "U0STRANGER", "T0ACME"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.entered = {"token": self.token, "app_token": self.app_token}
        self.apps = {self.app_token: "A0OURS", self.other_app_token: "A0OTHER"}
        self.sockets, self.acknowledgements, self.posts = [], {}, []
        self._envelope_ids = itertools.count()

    def event(self, user, text, **fields):
        event = {"type": "message", "channel": "D0", "channel_type": "im", "user": user}
        event |= {"text": text, "ts": f"{self.clock.now():.6f}"} | fields
        about = {"team_id": self.team, "api_app_id": "A0OURS", "event_id": f"Ev{next(self._ids)}"}
        return {"type": "event_callback", "event": event} | about

    async def says(self, user, text, **fields):
        if not text.startswith("/"):
            return await self.deliver(self.event(user, text, **fields))
        command = {"team_id": self.team, "user_id": user, "command": text, "text": ""}
        return await self.deliver(command | {"trigger_id": str(next(self._ids))}, "slash_commands")

    async def deliver(self, payload, kind="events_api"):
        """Sends an envelope, again if need be as Slack does, and returns its acknowledgement."""
        envelope_id = f"envelope-{next(self._envelope_ids)}"
        envelope = {"envelope_id": envelope_id, "type": kind, "payload": payload}
        acknowledged = self.acknowledgements[envelope_id] = asyncio.Future()
        async with asyncio.timeout(60):
            while not acknowledged.done():
                if self.sockets:
                    with contextlib.suppress(ConnectionError):
                        await self.sockets[-1].send_json(envelope)
                await asyncio.wait([acknowledged], timeout=1 if self.sockets else 0.02)
        return acknowledged.result()

    def throttle(self):
        refusal = {"ok": False, "error": "ratelimited"}
        return web.json_response(refusal, status=429, headers={"Retry-After": "6"})

    def error(self, name):
        return web.json_response({"ok": False, "error": name})

    async def _handle(self, request):
        method = request.match_info["method"]
        if method == "link":
            return await self._socket(request)
        is_json = request.content_type == "application/json" and request.can_read_body
        given = dict(request.query) | dict(await (request.json() if is_json else request.post()))
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in (self.apps if method == "apps.connections.open" else [self.token]):
            return self.error("invalid_auth")
        match method:
            case "apps.connections.open":
                result = {"url": f"ws{self.url[4:]}/link?ticket=t&app_id={self.apps[token]}"}
            case "auth.test":
                result = {
                    "team_id": self.team,
                    "user": "trunkline",
                    "user_id": "U0",
                    "bot_id": "B0",
                }
            case "bots.info":
                result = {"bot": {"id": given["bot"], "app_id": "A0OURS"}}
            case "users.info":
                result = {"user": {"id": given["user"], "name": given["user"][2:].lower()}}
            case "chat.postMessage":
                if (refusal := self._refusal()) is not None:
                    return refusal
                self.posts.append(given)
                self.sent.append((given["channel"], given["text"]))
                result = {"channel": "D0", "ts": "1.0"}
        return web.json_response({"ok": True} | result)

    async def _socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        info = {"app_id": request.query["app_id"]}
        await socket.send_json({"type": "hello", "num_connections": 1, "connection_info": info})
        self.sockets.append(socket)
        try:
            async for frame in socket:
                acknowledged = self.acknowledgements[frame.json()["envelope_id"]]
                if not acknowledged.done():
                    acknowledged.set_result(frame.json())
        finally:
            self.sockets.remove(socket)
        return socket
