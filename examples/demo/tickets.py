"""A sample ticket service, with a queue for each person."""

import tomllib
from itertools import count
from typing import Annotated, Any, Literal

from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

from examples.demo.accounts import PEOPLE
from examples.demo.service import CHANGES, DESTROYS, HERE, READS, Service, caller, matches

Priority = Literal["low", "normal", "high", "urgent"]
Status = Literal["open", "closed"]
TicketId = Annotated[str, Field(description="The ticket's id, such as T-101")]
Text = Annotated[str, Field(min_length=1)]


class Ticket(BaseModel):
    id: str
    title: str
    description: str
    priority: Priority
    status: Status = "open"
    comments: list[str] = []


class FoundTickets(BaseModel):
    tickets: list[Ticket]


class TicketService(Service):
    def __init__(self, origin: str, token_seconds: int = 300) -> None:
        super().__init__("tickets", origin, token_seconds)
        self.offer(self.list_tickets, "List tickets", READS)
        self.offer(self.search_tickets, "Search tickets", READS)
        self.offer(self.get_ticket, "Get a ticket", READS)
        self.offer(self.create_ticket, "Create a ticket", CHANGES)
        self.offer(self.add_comment, "Add a comment", CHANGES)
        self.offer(self.delete_ticket, "Delete a ticket", DESTROYS)

        self.tickets: dict[str, dict[str, Ticket]] = {person: {} for person in PEOPLE}
        self._numbers = count(101)
        for sample in tomllib.loads((HERE / "tickets.toml").read_text("utf-8"))["ticket"]:
            self._file(**sample)

    async def list_tickets(self, status: Status = "open") -> FoundTickets:
        """List your open or closed tickets. The newest comes first."""
        everything = await self.search_tickets("")
        return FoundTickets(tickets=[t for t in everything.tickets if t.status == status])

    async def search_tickets(
        self, query: Annotated[str, Field(description="Words that must all appear")]
    ) -> FoundTickets:
        """Search your tickets, open and closed, by title, description and comments."""
        found = [
            ticket
            for ticket in reversed(self.tickets[caller()].values())
            if matches(query, ticket.title, ticket.description, *ticket.comments)
        ]
        return FoundTickets(tickets=found)

    async def get_ticket(self, id: TicketId) -> Ticket:
        """Get one ticket with its comments."""
        if ticket := self.tickets[caller()].get(id):
            return ticket
        raise ToolError(f"You have no ticket {id}. Find its id with search_tickets.")

    async def create_ticket(
        self, title: Text, description: str = "", priority: Priority = "normal"
    ) -> Ticket:
        """File a new ticket for a bug, an incident or a task."""
        return self._file(caller(), title=title, description=description, priority=priority)

    async def add_comment(self, id: TicketId, text: Text) -> Ticket:
        """Add a comment to a ticket."""
        ticket = await self.get_ticket(id)
        ticket.comments.append(text)
        return ticket

    async def delete_ticket(self, id: TicketId) -> Ticket:
        """Delete a ticket and its comments for good."""
        ticket = await self.get_ticket(id)
        return self.tickets[caller()].pop(ticket.id)

    def _file(self, owner: str, **fields: Any) -> Ticket:
        ticket = Ticket(id=f"T-{next(self._numbers)}", **fields)
        self.tickets[owner][ticket.id] = ticket
        return ticket
