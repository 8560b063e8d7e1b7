"""Two ways to be an MCP client of `/mcp`: the official SDK, and plain HTTP."""

import json
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

MODERN = "2026-07-28"
EVERY_MODE = {"elicitation": {"form": {}, "url": {}}}


@asynccontextmanager
async def sdk_client(url, token, mode="auto", **options):
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx2.AsyncClient(headers=headers, timeout=60, verify=False) as http:
        transport = streamable_http_client(url, http_client=http)
        async with Client(transport, mode=mode, **options) as client:
            yield client


def answering(answer):
    """Options for an SDK client whose person replies with `await answer(params)`."""

    async def callback(_context, params):
        return types.ElicitResult.model_validate(await answer(params))

    modes = types.ElicitationCapability.model_validate(EVERY_MODE["elicitation"])
    return {"elicitation_callback": callback, "elicitation_capabilities": modes}


def said(result):
    return result.content[0].text


def reason(result):
    return result.meta["trunkline/reason"]


def waits_as(result):
    return result.meta["trunkline/approval"]


class PlainClient:
    def __init__(self, http, url, token, revision=MODERN, capabilities=None):
        self.http, self.url, self.revision = http, url, revision
        self.capabilities = capabilities or {}
        self.headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/json, text/event-stream",
        }
        if revision > "2025-03-26":
            self.headers["MCP-Protocol-Version"] = revision

    async def initialize(self):
        hello = {"protocolVersion": self.revision, "capabilities": self.capabilities}
        response = await self.send("initialize", **hello)
        self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        return response.json()["result"]

    def request(self, method, /, **params):
        """The arguments of an HTTP request."""
        headers = dict(self.headers)
        if self.revision == MODERN:
            params["_meta"] = params.get("_meta", {}) | {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
            }
            headers["Mcp-Method"] = method
            if name := params.get("name") or params.get("uri"):
                headers["Mcp-Name"] = name
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return {"method": "POST", "url": self.url, "json": message, "headers": headers}

    async def send(self, method, /, **params):
        return await self.http.request(**self.request(method, **params))

    async def post(self, message):
        content = message if isinstance(message, bytes) else json.dumps(message)
        return await self.http.post(self.url, content=content, headers=self.headers)

    async def call(self, name, arguments=None, **params):
        """The result, or else the error."""
        response = await self.send("tools/call", name=name, arguments=arguments or {}, **params)
        return response.json().get("result") or response.json()["error"]

    @asynccontextmanager
    async def stream(self, method=None, /, **params):
        """Yields the messages of a request's stream or, with no method, of the session's."""
        session = {"method": "GET", "url": self.url, "headers": self.headers}
        async with self.http.stream(**(self.request(method, **params) if method else session)) as r:
            assert r.headers["Content-Type"] == "text/event-stream", await r.aread()
            yield (json.loads(line[5:]) async for line in r.aiter_lines() if line[:5] == "data:")
