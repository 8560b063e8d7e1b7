"""All of the app's Trunkline code."""

from collections.abc import Iterable

from pydantic_ai import DeferredToolRequests, DeferredToolResults

from examples.notes.users import User
from trunkline.client import AsyncAppClient, Card, ConnectLink
from trunkline.client import TrunklineError as ConnectorProblem
from trunkline.client.toolset import APPROVAL, TrunklineToolset, report_decisions

__all__ = ["ConnectorProblem", "Connectors", "TrunklineToolset"]


class Connectors:
    def __init__(self, url: str, key: str, return_url: str) -> None:
        self.app = AsyncAppClient(url, key)
        self.return_url = return_url

    async def sync(self, users: Iterable[User]) -> None:
        for user in users:
            await self.app.put_person(user.id, name=user.name)
        for connector in await self.app.connectors():
            await self.app.set_access(connector.id, everyone=True)

    async def toolset(self, user: User) -> TrunklineToolset:
        return TrunklineToolset(await self.app.client_for(user.id, user.chat.id))

    async def connect(self, user: User, connector: str) -> str:
        return (await self.app.connect_link(user.id, connector, self.return_url)).url

    async def confirm(self, user: User, code: str) -> str | None:
        """Returns an address if the service asks for more permissions."""
        made = await self.app.confirm(user.id, code)
        return made.url if isinstance(made, ConnectLink) else None

    async def card(self, user: User, metadata: dict[str, str]) -> Card | None:
        """None for a call of the app's own tools."""
        return await self.app.card(user.id, metadata[APPROVAL]) if APPROVAL in metadata else None

    async def report(self, user: User, waiting: DeferredToolRequests) -> DeferredToolResults:
        return await report_decisions(self.app, user.id, waiting, user.chat.decisions)

    async def forget(self, user: User) -> None:
        await self.app.forget(user.id, user.chat.id)

    async def close(self) -> None:
        await self.app.close()
