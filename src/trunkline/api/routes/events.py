"""Inbound event URLs: an admin's for a connector, and a member's for their own connection."""

from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from trunkline.api.admission import AsPerson, Audience
from trunkline.api.paging import Page, Paging
from trunkline.api.routing import Router
from trunkline.api.shapes import Body, shown
from trunkline.automations import events
from trunkline.automations.events import Content
from trunkline.errors import NotFound, Problem
from trunkline.identity import Person
from trunkline.store import Tx

admin = Router("Events", {"/admin/connectors/{id}": Audience.ADMIN})
member = Router("Events", {"/me/connections/{id}": Audience.MEMBER})


class EventUrl(Struct):
    """The address is the secret, so it cannot be shown again."""

    url: str


class EventUrlSettings(Struct):
    signature: str | None
    per_minute: int
    created_at: float


class EventUrlChange(Body, frozen=True):
    """What is left out is kept, and so is the saved secret where `secret` is empty."""

    signature: Literal["none", "standard", "hmac"] | None = None
    secret: str = ""
    header: str = ""
    per_minute: Annotated[int, Meta(ge=1, le=events.MOST_PER_MINUTE)] | None = None


class ReceivedEvent(Struct):
    id: str
    received_at: float
    size: int
    content: Content


def _serve(route: Router, source_of: Callable[[Tx, Person, str], events.Source]) -> None:
    @route("POST", "/event-url")
    async def new_url(by: AsPerson, id: str) -> EventUrl:
        """Make the inbound URL, or replace it."""
        source = await by.db.read(source_of, by.person, id)
        return EventUrl(await by.db.write(events.new_url, source))

    @route("GET", "/event-url")
    async def settings(by: AsPerson, id: str) -> EventUrlSettings:
        """How posts to it are checked."""
        inbox = await by.db.read(events.find_inbox, await by.db.read(source_of, by.person, id))
        if inbox is None:
            raise NotFound("There is no event URL here yet.")
        return shown(EventUrlSettings, inbox, signature=inbox.signature and inbox.signature.scheme)

    @route("PATCH", "/event-url")
    async def change(by: AsPerson, id: str, body: EventUrlChange) -> EventUrlSettings:
        """Set its signature check or its rate limit."""
        await by.db.write(lambda tx: _change(tx, source_of(tx, by.person, id), body))
        return await settings(by, id)

    @route("DELETE", "/event-url")
    async def remove(by: AsPerson, id: str) -> None:
        """Remove the URL."""
        await by.db.write(events.remove_url, await by.db.read(source_of, by.person, id))

    @route("GET", "/events")
    async def recent(by: AsPerson, id: str, paging: Paging) -> Page[ReceivedEvent]:
        """Events, newest first, at most 20 a page. Their content is external data."""
        source = await by.db.read(source_of, by.person, id)
        paging = paging.for_large_items()
        found = await by.db.read(events.recent, source, paging.wanted, paging.offset)
        return paging.of_wanted(found, lambda event: shown(ReceivedEvent, event))


def _change(tx: Tx, source: events.Source, change: EventUrlChange) -> None:
    if change.signature:
        scheme = None if change.signature == "none" else change.signature
        events.set_signature(tx, source, scheme, change.secret, change.header)
    elif change.secret or change.header:
        raise Problem("Say which `signature` this is for.", field="signature")
    if change.per_minute:
        events.set_rate(tx, source, change.per_minute)


_serve(admin, lambda tx, _, connector_id: events.of_connector(tx, connector_id))
_serve(member, events.of_connection)
