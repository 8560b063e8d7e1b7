"""An MCP server and token endpoint whose tools are as slow and as large as a call asks."""

import argparse
import asyncio

from aiohttp import web
from msgspec import json

from bench.server import ABOUT
from bench.tools import LEGACY

SCHEMA = {"type": "object", "properties": {"numbers": {"type": "array", "uniqueItems": True}}}
TOOLS = [
    {"name": name, "inputSchema": SCHEMA, "annotations": {"readOnlyHint": name == "read"}}
    for name in ("read", "change")
]
PIECE = b"QUFB" * 25_000  # 100 KB of base64


async def mcp(request: web.Request) -> web.StreamResponse:
    message = json.decode(await request.read())
    if "id" not in message:
        return web.Response(status=202)
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    if request.match_info["name"] == "hanging":
        await asyncio.sleep(600)
    match message["method"]:
        case "initialize":
            return web.json_response(reply | {"result": {"protocolVersion": LEGACY, **ABOUT}})
        case "tools/list":
            return web.json_response(reply | {"result": {"tools": TOOLS}})
        case "tools/call":
            arguments = message.pop("params")["arguments"]
        case _:
            error = {"code": -32601, "message": "Method not found"}
            return web.json_response(reply | {"error": error}, status=400)
    await asyncio.sleep(arguments.get("seconds", 0))
    if not (pieces := int(arguments.get("megabytes", 0) * 10)):
        return web.json_response(reply | {"result": {"content": [{"type": "text", "text": "ok"}]}})
    image = {"type": "image", "mimeType": "image/png", "data": "DATA"}
    head, tail = json.encode(reply | {"result": {"content": [image]}}).split(b"DATA")
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    await response.prepare(request)
    for piece in (head, *[PIECE] * pieces, tail):
        await response.write(piece)
    return response


async def token(_request: web.Request) -> web.Response:
    issued = {"access_token": "access", "refresh_token": "refresh", "token_type": "Bearer"}
    return web.json_response(issued | {"expires_in": 3600})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    app = web.Application(client_max_size=20 << 20)
    app.add_routes([web.post("/{name}/mcp", mcp), web.post("/token", token)])
    web.run_app(app, host="127.0.0.1", port=parser.parse_known_args()[0].port, backlog=4096)
