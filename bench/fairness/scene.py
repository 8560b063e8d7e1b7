"""What a load runs in: serving nodes, a member, an admin, and ways to fill the database."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from subprocess import PIPE
from typing import Any

import aiohttp
from msgspec import json

from bench.fairness.server import TOOLS
from bench.installation import CALLS_PER_MINUTE, Installation
from bench.processes import ROOT, BenchError, Child
from bench.stage import Stage
from tests.support.world import World
from trunkline import settings
from trunkline.connections import connections, tables
from trunkline.connectors import Auth, AuthKind, Connector, Credential, connectors, grants, listings
from trunkline.identity import sessions, tokens
from trunkline.identity.tables import people
from trunkline.server.node import Node
from trunkline.store import Tx
from trunkline.web.browser import SESSION

Json = dict[str, Any]
MB = 1_000_000


def call(name: str = "desk__read", **arguments: Any) -> Json:
    params = {"name": name, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def expect(replies: Iterable[bytes], words: bytes, *excuses: bytes) -> None:
    """Fail unless a reply has `words`, and each that lacks them has one of the clear refusals."""
    replies = list(replies)
    for reply in replies:
        if not any(each in reply for each in (words, *excuses)):
            raise BenchError(f"The load got {reply[:300]!r}")
    if not any(words in reply for reply in replies):
        raise BenchError(f"No reply to the load had {words!r}")


class Scene:
    """The load goes to the first node. The bystander calls each node in turn."""

    def __init__(
        self, installation: Installation, stage: Stage, own: Node, nodes: list[Child], size: int
    ) -> None:
        self.installation, self.stage, self.nodes, self.size = installation, stage, nodes, size
        self.own, self.world, self.db = own, World(own.core), own.core.db
        self.url = f"http://127.0.0.1:{nodes[0].port}"
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(900)
        )
        self.longest_wait: float | None = None
        self.most_cpu = self.command_megabytes = 0.0

    async def prepare(self) -> None:
        world, hosts = self.world, [self.stage.host_port]
        await world.settings(calls_per_minute=CALLS_PER_MINUTE, internal_hosts=hosts)
        await world.settings(public_url=self.url)
        self.admin, self.member = await world.person("admin", admin=True), await world.person("ana")
        await self.db.write(self.add_connector, "desk", TOOLS)
        await world.tool("desk", "change", enabled=True)
        self.token = await world.token(self.member)
        self.key = await self.db.write(tokens.create_personal_key, self.admin.id, "Bench")

    @asynccontextmanager
    async def measured(self) -> AsyncIterator[None]:
        token = await self.world.token(await self.world.person("bystander"))
        command = [sys.executable, "-I", str(ROOT / "bench/fairness/bystander.py"), token]
        command += [f"{node.port}:{node.process.pid}" for node in self.nodes]
        process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
        assert process.stdin and process.stdout
        try:
            await process.stdout.readline()
            yield
            await asyncio.sleep(0.3)  # for what the load has left to do in the background
        finally:
            process.stdin.close()
            longest = await process.stdout.read()
        if await process.wait():
            raise BenchError("A read of the bystander's failed.")
        self.longest_wait, self.most_cpu = map(float, longest.split())

    async def send(self, method: str, path: str, bearer: str, body: Any = None) -> bytes:
        """Make a request, and return the two ends of its reply."""

        async def pieces() -> AsyncIterator[memoryview]:  # or each request would copy the body
            for start in range(0, len(data), 1 << 16):
                yield memoryview(data)[start : start + (1 << 16)]

        data = b"" if body is None else body if isinstance(body, bytes) else json.encode(body)
        headers = {"Authorization": f"Bearer {bearer}", "Content-Length": str(len(data))}
        sent = pieces() if len(data) > MB else data
        async with self.http.request(method, self.url + path, data=sent, headers=headers) as reply:
            return await _ends(reply)

    def mcp(self, message: Any, token: str | None = None) -> Awaitable[bytes]:
        return self.send("POST", "/mcp", token or self.token, message)

    async def manage(self, method: str, path: str, body: Any = None) -> None:
        expect([await self.send(method, f"/api/v1/admin{path}", self.key, body)], b"HTTP 20")

    async def view(self, person_id: str, path: str) -> bytes:
        headers = {"Cookie": f"{SESSION}={await self.db.write(sessions.start, person_id)}"}
        async with self.http.get(self.url + path, headers=headers, allow_redirects=False) as reply:
            expect([ends := await _ends(reply)], b"HTTP 200")
        return ends

    async def many(
        self, count: int, send: Callable[[int], Awaitable[bytes]], at_once: int = 1000
    ) -> list[bytes]:
        room = asyncio.Semaphore(at_once)

        async def one(number: int) -> bytes:
            async with room:
                return await send(number)

        return await asyncio.gather(*map(one, range(count)))

    def add_connector(
        self, tx: Tx, name: str, tools: Sequence[Json], per_person: bool = False, **fields: Any
    ) -> str:
        """Add a connector for everyone without asking its server, and return its listing."""
        auth = Auth(kind=AuthKind.TOKEN if per_person else AuthKind.NONE)
        url = self.stage.url(name)
        connectors.insert(tx, Connector(id=name, name=name, url=url, auth=auth, **fields))
        listing = listings.record(tx, name, tools, None)
        if not per_person:
            connectors.update(tx, name, listing=listing)
        if "owner_id" not in fields:
            grants.replace(tx, name, grants.Grants(everyone=True))
        return listing

    def add_people(self, tx: Tx, count: int) -> list[str]:
        ids = [f"p{number}" for number in range(count)]
        usual = {"active": True, "created_at": tx.now, "role": "member"}
        tx.insert(people, [{"id": p, "email": f"{p}@example.com", "name": p, **usual} for p in ids])
        return ids

    def add_accounts(
        self, tx: Tx, name: str, listed: dict[str, str], credential: Credential | None = None
    ) -> None:
        """Connect people to a connector. `listed` gives each one's listing."""
        credential = credential or Credential(connectors.get(tx, name).origin, token="access")
        usual = {"connector_id": name, "label": "default", "state": "working"}
        rows = [
            {"id": (row_id := f"{name}-{person_id}"), "slot_id": row_id, "person_id": person_id}
            | {"secret": connections.seal(tx, row_id, credential), "listing": listing}
            | {"tools_read_at": tx.now, "created_at": tx.now, **usual}
            for person_id, listing in listed.items()
        ]
        tx.insert(tables.slots, [{"id": row["id"]} for row in rows])
        tx.insert(tables.connections, rows)

    async def tokens_of(self, person_ids: Iterable[str], **options: Any) -> list[str]:
        return await self.db.write(
            lambda tx: [tokens.create(tx, each, "Bench", **options) for each in person_ids]
        )

    async def usual_rate_limit(self) -> None:
        """Leave the bystander room for their 50 reads a second, and no more."""
        await self.db.write(settings.update, {"calls_per_minute": 3000 * len(self.nodes)})


async def _ends(reply: aiohttp.ClientResponse) -> bytes:
    head, tail = b"", b""
    async for chunk in reply.content.iter_any():
        head, tail = head if len(head) > 1000 else head + chunk[:1000], chunk[-1000:]
    return b"HTTP %d %b %b" % (reply.status, head, tail)
