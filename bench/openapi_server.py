"""A REST API that does next to nothing, and its OpenAPI document."""

from urllib.parse import parse_qs, unquote

import uvloop
from msgspec import json

from bench.server import Server, main
from bench.tools import ANSWERS

TEXT = ANSWERS["short_answer"]
PARAMETERS = [
    {"name": "query", "in": "path", "required": True, "schema": {"type": "string"}},
    {"name": "limit", "in": "query", "schema": {"type": "integer"}},
]
OPERATION = {
    "operationId": "search",
    "parameters": PARAMETERS,
    "responses": {"200": {"description": "What was found"}},
}
DOCUMENT = {
    "openapi": "3.0.3",
    "info": {"title": "Bench", "version": "1"},
    "paths": {"/search/{query}": {"get": OPERATION}},
}


class RestServer(Server):
    def respond(self, verb: bytes, path: bytes, authorization: bytes, body: bytes) -> bytes:
        if path == b"/openapi.json":
            return self._http(200, json.encode(DOCUMENT))
        if authorization != self.authorization:
            return self._http(401)
        route, _, query = path.decode().partition("?")
        if not route.startswith("/search/") or parse_qs(query) != {"limit": ["5"]}:
            return self._http(404)
        found = {"query": unquote(route.removeprefix("/search/")), "text": TEXT}
        return self._http(200, json.encode(found))


if __name__ == "__main__":
    uvloop.run(main(RestServer))
