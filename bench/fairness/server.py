"""An MCP server and token endpoint whose tools are as slow and as large as a call asks."""

import argparse
import asyncio
from functools import cache
from typing import TypedDict

from aiohttp import web
from msgspec import Raw, json

from bench.server import ABOUT
from bench.tools import LEGACY

SCHEMA = {"type": "object", "properties": {"numbers": {"type": "array", "uniqueItems": True}}}
TOOLS = [
    {"name": name, "inputSchema": SCHEMA, "annotations": {"readOnlyHint": name == "read"}}
    for name in ("read", "change")
]
PIECE = b"QUFB" * 25_000  # 100 KB of base64
MOST_ROWS = 160_000  # 30 MB


class Arguments(TypedDict, total=False):
    """Any others are skipped unparsed, or this server would keep the bystander waiting."""

    seconds: float
    megabytes: float
    rows: int
    series: str  # the field that is to hold 7,500,000 numbers


class Params(TypedDict, total=False):
    arguments: Arguments


class Message(TypedDict, total=False):
    id: int
    method: str
    params: Params


async def mcp(request: web.Request) -> web.StreamResponse:
    message = json.decode(await request.read(), type=Message)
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
    if "rows" in arguments or "series" in arguments:
        rows = arguments.get("rows")
        data = memoryview(table(rows) if rows else series(arguments["series"]))
        pieces = [data[start : start + len(PIECE)] for start in range(0, len(data), len(PIECE))]
        head, tail = json.encode(reply)[:-1] + b',"result":', b"}"
    elif pieces := [PIECE] * int(arguments.get("megabytes", 0) * 10):
        image = {"type": "image", "mimeType": "image/png", "data": "DATA"}
        head, tail = json.encode(reply | {"result": {"content": [image]}}).split(b"DATA")
    else:
        return web.json_response(reply | {"result": {"content": [{"type": "text", "text": "ok"}]}})
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    await response.prepare(request)
    for piece in (head, *pieces, tail):
        await response.write(piece)
        await asyncio.sleep(0)  # or filling many sockets would keep the bystander waiting here
    return response


@cache
def table(rows: int) -> bytes:
    """Return a result that gives so many rows twice, as text and as structured content."""
    row = b'{"id": 1, "title": "The printer is jammed", "labels": ["it", "urgent"], "score": 0.25}'
    data = b'{"rows": [%b]}' % b", ".join([row] * rows)
    text = {"type": "text", "text": data.decode()}
    return json.encode({"content": [text], "structuredContent": Raw(data)})


@cache
def series(field: str) -> bytes:
    """Return a result of 30 MB of short decimals, which are the slowest values to encode."""
    values = Raw(b'{"values":[%b1.5]}' % (b"1.5," * 7_500_000))
    return json.encode({"content": [{"type": "text", "text": "ok"}], field: values})


async def token(_request: web.Request) -> web.Response:
    issued = {"access_token": "access", "refresh_token": "refresh", "token_type": "Bearer"}
    return web.json_response(issued | {"expires_in": 3600})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    table(MOST_ROWS)  # these are built now, or the bystander would wait for them here
    series("structuredContent")
    series("_meta")
    app = web.Application(client_max_size=20 << 20)
    app.add_routes([web.post("/{name}/mcp", mcp), web.post("/token", token)])
    web.run_app(app, host="127.0.0.1", port=parser.parse_known_args()[0].port, backlog=4096)
