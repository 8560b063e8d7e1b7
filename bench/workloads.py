"""MCP calls and listings for the load generator, in either era, with every reply checked."""

from dataclasses import dataclass
from itertools import count, cycle
from typing import Any, Generic, TypeVar

import msgspec

from bench.load import Connection, Operation, Response, request_head
from bench.processes import BenchError
from bench.tools import ANSWERS, MODERN, TOOLSETS

T = TypeVar("T")
CLIENT = {"name": "bench", "version": "1"}
MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": CLIENT,
}
request_ids = count(1)


class Reply(msgspec.Struct, Generic[T]):
    id: int
    result: T


class Answer(msgspec.Struct, rename="camel"):
    content: list[dict[str, Any]]
    is_error: bool = False
    structured_content: Any = None


class Tool(msgspec.Struct, rename="camel"):
    name: str
    description: str
    input_schema: dict[str, Any]


class Page(msgspec.Struct, rename="camel"):
    tools: list[Tool]
    next_cursor: str | None = None


HANDSHAKE = msgspec.json.Decoder(Reply[dict[str, Any]])
ANSWER = msgspec.json.Decoder(Reply[Answer])
PAGE = msgspec.json.Decoder(Reply[Page])


@dataclass(frozen=True)
class Endpoint:
    path: str
    token: str
    tool_prefix: str = ""


class Client:
    def __init__(self, connection: Connection, endpoint: Endpoint, revision: str) -> None:
        self.connection, self.endpoint, self.revision = connection, endpoint, revision
        self.meta = {"_meta": MODERN_META} if revision == MODERN else {}
        self.headers = {
            "authorization": f"Bearer {endpoint.token}",
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
            "mcp-protocol-version": revision,
        }

    async def calling(self, tool: str, topic: str = "order") -> Operation:
        await self._greet()
        name = self.endpoint.tool_prefix + tool
        head = self._head({"mcp-method": "tools/call", "mcp-name": name})

        async def call() -> None:
            query = f"{topic} {next(request_ids)}"
            params = {"name": name, "arguments": {"query": query, "limit": 5}}
            answer, response = await self._request(head, "tools/call", params, ANSWER)
            texts = [block.get("text") for block in answer.content[:1]]
            if answer.is_error or texts != [query + ANSWERS[tool]]:
                raise _wrong(response, "it is not this call's answer")

        return call

    async def listing(self, toolset: str) -> Operation:
        await self._greet()
        head = self._head({"mcp-method": "tools/list"})
        expected = msgspec.convert(TOOLSETS[toolset], list[Tool])

        async def list_all() -> None:
            listed: dict[str, Tool] = {}
            params: dict[str, Any] = {}
            while params.get("cursor", True):
                page, response = await self._request(head, "tools/list", params, PAGE)
                listed |= {tool.name: tool for tool in page.tools}
                params = {"cursor": page.next_cursor}
            if lacking := [tool.name for tool in expected if listed.get(tool.name) != tool]:
                raise _wrong(response, f"{len(lacking)} tools are missing or altered")

        return list_all

    async def searching(self, toolset: str) -> Operation:
        """Asks for each tool in turn, in the words of its title."""
        await self._greet()
        head = self._head({"mcp-method": "tools/call", "mcp-name": "search_tools"})
        wanted = cycle(TOOLSETS[toolset][::7])

        async def search() -> None:
            tool = next(wanted)
            params = {"name": "search_tools", "arguments": {"query": tool["title"]}}
            answer, response = await self._request(head, "tools/call", params, ANSWER)
            found = (answer.structured_content or {}).get("tools", [])
            if tool["name"] not in [each["tool"] for each in found]:
                raise _wrong(response, f"{tool['name']} was not found")

        return search

    async def _greet(self) -> None:
        if self.revision == MODERN:
            return
        params = {"protocolVersion": self.revision, "capabilities": {}, "clientInfo": CLIENT}
        _, response = await self._request(self._head({}), "initialize", params, HANDSHAKE)
        if session := response.headers.get(b"mcp-session-id"):
            self.headers["mcp-session-id"] = session.decode()
        done = b'{"jsonrpc":"2.0","method":"notifications/initialized"}'
        await self.connection.send(self._head({}), done)

    def _head(self, modern_headers: dict[str, str]) -> bytes:
        headers = self.headers | (modern_headers if self.revision == MODERN else {})
        return request_head("POST", self.endpoint.path, self.connection.port, headers)

    async def _request(
        self,
        head: bytes,
        method: str,
        params: dict[str, Any],
        decoder: "msgspec.json.Decoder[Reply[T]]",
    ) -> tuple[T, Response]:
        id = next(request_ids)
        message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params | self.meta}
        response = await self.connection.send(head, msgspec.json.encode(message))
        body = response.body
        if response.headers.get(b"content-type", b"").startswith(b"text/event-stream"):
            body = (b"\n" + body).rpartition(b"\ndata:")[2]
        try:
            reply = decoder.decode(body)
        except msgspec.DecodeError as error:
            raise _wrong(response, str(error)) from None
        if response.status != 200 or reply.id != id:
            raise _wrong(response, f"expected status 200 and id {id}")
        return reply.result, response


def _wrong(response: Response, why: str) -> BenchError:
    return BenchError(f"Wrong reply ({why}): HTTP {response.status} {response.body[:500]!r}")
