"""The people of a run and what an admin does to them, through Trunkline's own code."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import aiohttp
from sqlalchemy import select

from bench.processes import BenchError
from soak.records import Activity, Loss
from soak.service import CALL_SECONDS, parse_token
from tests.support import sign_in
from tests.support.world import World
from trunkline.activity.tables import activity
from trunkline.connections import AccountState, Connection, connections
from trunkline.connections.oauth import Grant
from trunkline.errors import Problem
from trunkline.identity import Person, accounts, sessions
from trunkline.server.node import Node

T = TypeVar("T")
CONNECTOR = "desk"
REVOCABLE = ("grant", "connection", "account")
PATIENCE_SECONDS = 90


@dataclass
class Member:
    person: Person
    token: str = ""
    session: str = ""
    managed: asyncio.Lock = field(default_factory=asyncio.Lock)  # held while they are revoked

    @property
    def email(self) -> str:
        return str(self.person.email)


async def insist(step: Callable[[], Awaitable[T]]) -> T:
    """Tries again for as long as the database or the provider may be away."""
    for _ in range(PATIENCE_SECONDS * 2):
        try:
            return await step()
        except (Problem, aiohttp.ClientError) as error:
            last = error
        await asyncio.sleep(0.5)
    raise BenchError(f"An admin's step kept failing: {last}")


class Company:
    def __init__(self, node: Node, http: aiohttp.ClientSession) -> None:
        self.node, self.http = node, http
        self.world, self.db = World(node.core), node.core.db
        self.members: list[Member] = []

    async def found(self, size: int, public_url: str, service_url: str) -> None:
        await self.world.settings(public_url=public_url)
        await self.world.person("admin", admin=True)
        auth = {
            "kind": "oauth",
            "client_id": "soak",
            "authorization_endpoint": f"{service_url}/authorize",
            "token_endpoint": f"{service_url}/token",
            "revocation_endpoint": f"{service_url}/revoke",
        }
        await self.world.connector(CONNECTOR, f"{service_url}/mcp", auth=auth, timeout=CALL_SECONDS)
        self.members = [Member(await self.world.person(f"person{n}")) for n in range(size)]
        await self._grant()
        for member in self.members:
            await self._admit(member)
            await insist(partial(self._connect, member))
        await self.world.tool(CONNECTOR, "change", enabled=True)

    async def revoke(self, member: Member, kind: str) -> None:
        if kind == "grant":
            await self._grant(without=member)
        elif kind == "account":
            await self.db.write(accounts.update, member.person.id, active=False)
        else:
            for connection in await self._connections(member):
                await self.db.write(connections.revoke, CONNECTOR, connection.id)

    async def restore(self, member: Member, kind: str) -> None:
        if kind == "grant":
            await self._grant()
        elif kind == "account":
            await self.db.write(accounts.update, member.person.id, active=True)
            await self._admit(member)
        else:
            await self._connect(member)

    async def mend(self, member: Member) -> Loss | None:
        """Connects the person again if their connection is lost, as they would."""
        for connection in await insist(lambda: self._connections(member)):
            if connection.state is AccountState.NEEDS_RECONNECTING:
                held = connection.open(self.db.vault, Grant).refresh_token or ""
                await insist(lambda: self._connect(member))
                return Loss(member.email, connection.id, *parse_token(held))
        return None

    async def activity(self) -> list[Activity]:
        """Each call has an argument named after it, since the log keeps names and no values."""
        emails = {member.person.id: member.email for member in self.members}
        rows = await self.db.read(lambda tx: tx.all(select(activity)))
        return [
            Activity(name, emails[row.person_id], row.outcome)
            for row in rows
            for name in row.argument_names.split(", ")
            if name != "call"
        ]

    async def sign_in(self, address: str, account: str) -> str:
        headers = {"Account": account}
        async with self.http.get(address, headers=headers, allow_redirects=False) as page:
            return page.headers["Location"]

    async def _connect(self, member: Member) -> None:
        await sign_in.connect(self.node, member.person, CONNECTOR, self)

    async def _admit(self, member: Member) -> None:
        member.token = await self.world.token(member.person)
        member.session = await self.db.write(sessions.start, member.person.id)

    async def _grant(self, without: Member | None = None) -> None:
        await self.world.grant(CONNECTOR, *(m.person for m in self.members if m is not without))

    async def _connections(self, member: Member) -> list[Connection]:
        return (await self.db.read(connections.of_person, member.person.id)).get(CONNECTOR, [])
