"""A REST API that serves its OpenAPI document, and records and echoes every other request."""

import copy
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from tests.support.mcp_servers import serve_http

TEXT = {"type": "string"}


def parameter(name, where="query", schema=TEXT, **more):
    return {"name": name, "in": where, "schema": schema, **more}


def taking(media_type="application/json", **properties):
    schema = {"type": "object", "properties": properties}
    return {"required": True, "content": {media_type: {"schema": schema}}}


def document(paths, **more):
    return {"openapi": "3.0.3", "info": {"title": "Shop", "version": "1"}, "paths": paths, **more}


def operation(name, tag, *parameters, **more):
    return {"operationId": name, "tags": [tag], "parameters": list(parameters), **more}


SHOP = document(
    {
        "/me": {"get": operation("whoami", "people", summary="Who am I")},
        "/orders": {
            "get": operation(
                "listOrders",
                "orders",
                parameter("region"),
                parameter("debug"),
                parameter("filter", schema={"type": "object"}),
                summary="List orders",
            ),
            "post": operation("orders/create", "orders", requestBody=taking(item=TEXT)),
        },
        "/orders/search": {"post": operation("search", "orders", requestBody=taking(q=TEXT))},
        "/orders/{id}": {
            "parameters": [parameter("id", "path", required=True)],
            "get": operation("getOrder", "orders"),
            "delete": operation("deleteOrder", "orders"),
        },
        "/broken": {"get": operation("broken", "other", {"$ref": "#/nowhere"})},
    },
    servers=[{"url": "/v1"}],
    components={"securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "api_key"}}},
)


class Heard(NamedTuple):
    method: str
    target: str  # as sent
    headers: dict
    body: bytes


class RestApi:
    def __init__(self):
        self.files = {"/openapi.json": copy.deepcopy(SHOP)}
        self.answers = {}  # by path: the arguments of a `web.Response`
        self.heard = []
        self.admits = lambda request: True

    @property
    def document(self):
        return self.files["/openapi.json"]

    @asynccontextmanager
    async def serving(self):
        async with serve_http(self._handle) as self.origin:
            self.url, self.address = self.origin + "/v1", self.origin + "/openapi.json"
            yield self

    async def _handle(self, request):
        body = await request.read()
        self.heard.append(Heard(request.method, request.raw_path, request.headers, body))
        if request.path in self.answers:
            return web.Response(**self.answers[request.path])
        if request.path in self.files:
            return web.json_response(self.files[request.path])
        if not self.admits(request):
            return web.Response(status=401)
        return web.json_response({"target": request.raw_path})
