"""A small service on the official SDK, whose tools a test can change and whose calls it can see."""

import asyncio
from contextlib import asynccontextmanager

from mcp import types
from mcp.server import Server
from starlette.responses import Response

from tests.support.mcp_servers import legacy_only, serve_asgi

READS = {"readOnlyHint": True}
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def tool(name, annotations=None, schema=None, **fields):
    definition = {"name": name, "inputSchema": schema or {"type": "object"}, **fields}
    return definition | ({"annotations": annotations} if annotations else {})


class Desk:
    """With `tokens` (bearer to person) it refuses anyone else. `lists` are tools by person."""

    def __init__(self, tokens=None):
        self.tokens = tokens
        self.tools = [
            tool("echo", READS, TEXT, description="Repeats the text"),
            tool("whoami", READS),
            tool("wait", READS),
            tool("write", schema=TEXT, description="Writes a note"),
            tool("wipe", {"destructiveHint": True}),
        ]
        self.lists = {}
        self.calls = []  # (person, tool, arguments)
        self.cancelled = 0
        self.release = asyncio.Event()
        self.url = None

    @asynccontextmanager
    async def serving(self, *, legacy=False, port=0):
        app = Server(
            "desk", on_list_tools=self._list, on_call_tool=self._call
        ).streamable_http_app()
        app = legacy_only(app) if legacy else app

        async def guarded(scope, receive, send):
            known = scope["type"] != "http" or self._person(dict(scope["headers"]))
            await (app if known else Response(status_code=401))(scope, receive, send)

        async with serve_asgi(guarded, port=port) as origin:
            self.url = origin + "/mcp"
            yield self

    def called(self, name):
        return [arguments for _, called, arguments in self.calls if called == name]

    def _person(self, headers):
        bearer = headers.get(b"authorization", b"").decode().removeprefix("Bearer ")
        return "anyone" if self.tokens is None else self.tokens.get(bearer)

    async def _list(self, context, _params):
        listed = self.lists.get(self._person(dict(context.request.headers.raw)), self.tools)
        return types.ListToolsResult(tools=[types.Tool.model_validate(each) for each in listed])

    async def _call(self, context, params):
        person, arguments = self._person(dict(context.request.headers.raw)), params.arguments or {}
        self.calls.append((person, params.name, arguments))
        if params.name == "wait" or arguments.get("text") == "wait":
            try:
                await self.release.wait()
            except asyncio.CancelledError:
                self.cancelled += 1
                raise
        text = person if params.name == "whoami" else arguments.get("text", "done")
        content = [types.TextContent(type="text", text=text)]
        return types.CallToolResult(content=content, is_error=text == "reject")
