"""One client's open stream of notices, and what it has been told so far."""

import asyncio
from dataclasses import dataclass, field

from trunkline.calls import CallerContext, NeedsConnection, builtins, pending
from trunkline.calls.outcomes import Waiting
from trunkline.gateway import tools
from trunkline.gateway.exchange import Exchange
from trunkline.identity import Caller
from trunkline.protocol import MODERN, Json, encode_json
from trunkline.store import Database

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


@dataclass(slots=True, eq=False, repr=False)
class Stream:
    exchange: Exchange
    caller: Caller
    subscription: str | int | None = None  # the id of a modern client's `subscriptions/listen`
    wants_tools: bool = True
    listed: int | None = None
    open_pages: dict[str, Waiting | NeedsConnection] = field(default_factory=dict)
    hang_up: asyncio.Task[None] | None = None

    def begin(self) -> None:
        self.hang_up = asyncio.create_task(self.exchange.disconnected())
        if self.subscription is None:
            self.exchange.keep_alive()
        else:
            honoured = {"toolsListChanged": True} if self.wants_tools else {}
            self.tell("notifications/subscriptions/acknowledged", {"notifications": honoured})

    def end(self) -> None:
        if self.hang_up:
            self.hang_up.cancel()

    async def ended(self) -> None:
        if self.hang_up:
            await asyncio.wait([self.hang_up])

    def tell(self, method: str, params: Json) -> None:
        if self.subscription is not None:
            params = params | {"_meta": {SUBSCRIPTION: self.subscription}}
        self.exchange.tell({"method": method, "params": params})

    async def look_at_tools(self, context: CallerContext) -> None:
        if self.wants_tools:
            listed = hash(encode_json(await tools.listed(context, MODERN)))
            if self.listed not in (None, listed):
                self.tell("notifications/tools/list_changed", {})
            self.listed = listed

    async def look_at_pages(self, db: Database, context: CallerContext) -> None:
        """A 2025-11-25 client that opened one of our pages can repeat its call when told this."""
        for elicitation_id, outcome in list(self.open_pages.items()):
            if isinstance(outcome, Waiting):
                row = await db.read(pending.status, outcome.id, context.person.id)
                finished = row is None or pending.is_decided(row)
            else:
                offer = builtins.connect(context, outcome.connector)
                finished = not isinstance(offer, NeedsConnection)
            if finished and elicitation_id in self.open_pages:
                del self.open_pages[elicitation_id]
                self.tell("notifications/elicitation/complete", {"elicitationId": elicitation_id})
