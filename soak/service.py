"""An MCP server and its OAuth provider, which misbehave now and then and write everything down.

All that they know is rebuilt from the journal, so they can be killed at any moment.
"""

import argparse
import asyncio
import secrets
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from soak.records import Arrived, Ended, Entry, Issued, answer_text

TOKEN_SECONDS = 20
CALL_SECONDS = 5  # the connector's timeout, which a stalled reply outlasts
FATES: dict[int, Any] = {10: "stalled", 20: "cut"}  # by a call's place in each `CALLS_PER_CYCLE`
CALLS_PER_CYCLE = 50
ROTATIONS_PER_CUT = 150
TOOLS = [
    {"name": "read", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "change", "inputSchema": {"type": "object"}},
]


def read_journal(path: Path) -> list[Entry]:
    return msgspec.json.Decoder(Entry).decode_lines(path.read_bytes())


def parse_token(token: str) -> tuple[str, int]:
    """A token is `kind.family.generation`, which lets a lost connection be traced."""
    _, family, generation = token.split(".")
    return family, int(generation)


class Service:
    def __init__(self, journal: Path) -> None:
        self.file = journal.open("ab", buffering=0)
        self.families: dict[str, list[Issued]] = {}
        self.ended: set[str] = set()
        self.calls = self.rotations = 0
        self.boot = secrets.token_hex(4)  # sessions do not survive a restart
        for entry in read_journal(journal):
            self.apply(entry)

    def write(self, entry: Entry) -> None:
        self.file.write(msgspec.json.encode(entry) + b"\n")
        self.apply(entry)

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Issued):
            self.families.setdefault(entry.family, []).append(entry)
            self.rotations += entry.generation > 0
        elif isinstance(entry, Ended):
            self.ended.add(entry.family)
        else:
            self.calls += entry.ran

    async def authorize(self, request: web.Request) -> web.Response:
        answer = urlencode({"code": request.headers["Account"], "state": request.query["state"]})
        raise web.HTTPFound(f"{request.query['redirect_uri']}?{answer}")

    async def token(self, request: web.Request) -> web.Response:
        """A refresh token works once, and a second use ends its family."""
        form = await request.post()
        if form["grant_type"] == "authorization_code":
            issued = Issued(time.time(), secrets.token_hex(8), 0, str(form["code"]))
        else:
            family, generation = parse_token(str(form["refresh_token"]))
            latest = self.families[family][-1]
            if generation != latest.generation:
                self.write(Ended(time.time(), family, "reused"))
            if family in self.ended:
                return web.json_response({"error": "invalid_grant"}, status=400)
            cut = (self.rotations + 1) % ROTATIONS_PER_CUT == 0
            issued = Issued(time.time(), family, generation + 1, latest.account, cut)
        self.write(issued)
        name = f"{issued.family}.{issued.generation}"
        tokens = {"access_token": f"access.{name}", "refresh_token": f"refresh.{name}"}
        # The first pair is said to expire at once, so that refreshes begin with the warm-up.
        seconds = TOKEN_SECONDS if issued.generation else 1
        reply = web.json_response(tokens | {"token_type": "Bearer", "expires_in": seconds})
        return cut_short(request, reply) if issued.cut else reply

    async def revoke(self, request: web.Request) -> web.Response:
        family, _ = parse_token(str((await request.post())["token"]))
        self.write(Ended(time.time(), family, "revoked"))
        return web.Response()

    async def mcp(self, request: web.Request) -> web.Response:
        if "Authorization" not in request.headers:
            return web.Response(status=401)
        message = await request.json()
        family, generation = parse_token(request.headers["Authorization"])
        issued = self.families[family][generation]
        boot, _, session_of = request.headers.get("Mcp-Session-Id", self.boot).partition("/")
        expired = family in self.ended or time.time() > issued.at + TOKEN_SECONDS
        refusal = 401 if expired else 404 if boot != self.boot else None
        if message["method"] == "tools/call":
            call = message["params"]["arguments"]["call"]
            fate = FATES.get(self.calls % CALLS_PER_CYCLE, "answered") if not refusal else None
            seen = (time.time(), call, issued.account, session_of, not refusal)
            self.write(arrival := Arrived(*seen, fate or "answered"))
            if arrival.ran:
                return await answer(request, message, arrival)
        if refusal:
            return web.Response(status=refusal)
        return converse(message, f"{self.boot}/{issued.account}")


async def answer(request: web.Request, message: dict[str, Any], arrival: Arrived) -> web.Response:
    text = answer_text(arrival.account, arrival.call)
    reply = rpc(message, result={"content": [{"type": "text", "text": text}]})
    if arrival.fate == "stalled":
        await asyncio.sleep(CALL_SECONDS + 1)
    return cut_short(request, reply) if arrival.fate == "cut" else reply


def converse(message: dict[str, Any], session: str) -> web.Response:
    if "id" not in message:
        return web.Response(status=202)
    if message["method"] == "tools/list":
        return rpc(message, result={"tools": TOOLS})
    if message["method"] != "initialize":
        return rpc(message, error={"code": -32601, "message": "Method not found"})
    reply = rpc(message, result={"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})
    reply.headers["Mcp-Session-Id"] = session
    return reply


def rpc(request: dict[str, Any], **outcome: Any) -> web.Response:
    return web.json_response({"jsonrpc": "2.0", "id": request["id"], **outcome})


def cut_short(request: web.Request, reply: web.Response) -> web.Response:
    body = (reply.text or "").encode()
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d" % len(body)
    if request.transport:
        request.transport.write(head + b"\r\n\r\n" + body[: len(body) // 2])
        request.transport.close()
    return reply


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", type=Path)
    parser.add_argument("--port", type=int, required=True)
    options = parser.parse_args()
    service, app = Service(options.journal), web.Application()
    app.router.add_get("/authorize", service.authorize)
    for handler in (service.token, service.revoke, service.mcp):
        app.router.add_post(f"/{handler.__name__}", handler)
    web.run_app(app, host="127.0.0.1", port=options.port, access_log=None, backlog=1024)


if __name__ == "__main__":
    main()
