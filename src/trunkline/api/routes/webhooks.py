"""Routes for webhooks in both directions: inbound event URLs, and signed outbound deliveries."""

from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.schemas import Body, Page, Paging, showing, shown
from trunkline.automations import deliveries, events, managing, webhooks
from trunkline.automations.deliveries import Delivery
from trunkline.automations.events import Content
from trunkline.errors import NotFound, Problem
from trunkline.identity import Person
from trunkline.store import Tx

connector_events = Router("Events", {"/admin/connectors/{id}": Audience.ADMIN})
connection_events = Router("Events", {"/me/connections/{id}": Audience.MEMBER})
route = Router("Webhooks", {"/admin/webhooks": Audience.ADMIN})
admins = Router("Webhooks", {"/admin/webhooks/{id}": Audience.ADMIN})
tasks = Router("Tasks", {"/me/tasks/{id}/webhook": Audience.MEMBER})


class EventUrl(Struct):
    """The address is the secret, so it cannot be shown again."""

    url: str


class EventUrlSettings(Struct):
    signature: str | None
    per_minute: int
    created_at: float


class EventUrlChange(Body, frozen=True):
    """What is left out is kept, and so is the saved secret where `secret` is empty."""

    signature: Literal["none", "standard", "hmac", "slack", "stripe"] | None = None
    secret: str = ""
    header: str = ""
    per_minute: Annotated[int, Meta(ge=1, le=events.MOST_PER_MINUTE)] | None = None


class ReceivedEvent(Struct):
    id: str
    received_at: float
    size: int
    content: Content


def _serve_events(route: Router, source_of: Callable[[Tx, Person, str], events.Source]) -> None:
    @route("POST", "/event-url")
    async def new_url(by: AsPerson, id: str) -> EventUrl:
        """Make the inbound URL, or replace it."""
        source = await by.db.read(source_of, by.person, id)
        return EventUrl(await by.db.write(events.new_url, source))

    @route("GET", "/event-url")
    async def settings(by: AsPerson, id: str) -> EventUrlSettings:
        """How posts to the inbound URL are checked."""
        inbox = await by.db.read(events.find_inbox, await by.db.read(source_of, by.person, id))
        if inbox is None:
            raise NotFound("There is no event URL here yet.")
        return shown(EventUrlSettings, inbox, signature=inbox.signature and inbox.signature.scheme)

    @route("PATCH", "/event-url")
    async def change(by: AsPerson, id: str, body: EventUrlChange) -> EventUrlSettings:
        """Set the inbound URL's signature check or rate limit."""
        await by.db.write(lambda tx: _change_event_url(tx, source_of(tx, by.person, id), body))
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


def _change_event_url(tx: Tx, source: events.Source, change: EventUrlChange) -> None:
    if change.signature:
        scheme = None if change.signature == "none" else change.signature
        events.set_signature(tx, source, scheme, change.secret, change.header)
    elif change.secret or change.header:
        raise Problem("Say which `signature` this is for.", field="signature")
    if change.per_minute:
        events.set_rate(tx, source, change.per_minute)


_serve_events(connector_events, lambda tx, _, connector_id: events.of_connector(tx, connector_id))
_serve_events(connection_events, events.of_connection)


class Webhook(Struct):
    """A webhook. Only the origin of its address is ever shown."""

    id: str
    name: str
    origin: str
    topics: tuple[str, ...]
    enabled: bool


class NewWebhook(Body, frozen=True):
    """Topics: `event.received`, `approval.waiting` and `connection.needs_reconnecting`."""

    url: str
    topics: list[str]
    name: str = ""


class WebhookChange(Body, frozen=True):
    name: str | None = None
    url: str | None = None
    topics: list[str] | None = None
    enabled: bool | None = None


class SigningSecret(Struct):
    """A webhook's signing secret. It cannot be shown again."""

    id: str
    secret: str


class Payload(Struct):
    text: str


@route("GET")
async def listed(by: AsPerson, paging: Paging) -> Page[Webhook]:
    """The webhooks."""
    return paging.of_all(await by.db.read(webhooks.listed), showing(Webhook))


@route("POST")
async def add(by: AsPerson, body: NewWebhook) -> SigningSecret:
    """Add a webhook."""
    added = await by.db.write(webhooks.add, **asdict(body))
    return SigningSecret(added.id, added.target.secret)


@route("PATCH", "/{id}")
async def change(by: AsPerson, id: str, body: WebhookChange) -> Webhook:
    """Set what is given."""
    return shown(Webhook, await by.db.write(webhooks.update, id, **asdict(body)))


@route("DELETE", "/{id}")
async def delete(by: AsPerson, id: str) -> None:
    """Delete a webhook."""
    await by.db.write(webhooks.delete, await by.db.read(webhooks.get, id))


@route("POST", "/{id}/test")
async def test(by: AsPerson, id: str) -> Delivery:
    """Send a test message now."""
    return await deliveries.send_test(by.core, await by.db.read(webhooks.get, id))


@route("GET", "/{id}/deliveries/{delivery}/payload")
async def payload(by: AsPerson, id: str, delivery: str) -> Payload:
    """What a delivery sends."""
    found = await by.db.read(deliveries.get, await by.db.read(webhooks.get, id), delivery)
    return Payload(await by.db.read(deliveries.payload, found))


def _serve_deliveries(route: Router, find: Callable[[Tx, Person, str], webhooks.Webhook]) -> None:
    @route("POST", "/secret")
    async def replace_secret(by: AsPerson, id: str) -> SigningSecret:
        """Replace the webhook's signing secret."""
        webhook = await by.db.read(find, by.person, id)
        return SigningSecret(webhook.id, await by.db.write(webhooks.replace_secret, webhook))

    @route("GET", "/deliveries")
    async def recent(by: AsPerson, id: str, paging: Paging, failed: bool = False) -> Page[Delivery]:
        """The webhook's deliveries, newest first, or only those whose last try `failed`."""
        webhook = await by.db.read(find, by.person, id)
        rows = await by.db.read(
            deliveries.recent, webhook, failed=failed, limit=paging.wanted, offset=paging.offset
        )
        return paging.of_wanted(rows, lambda delivery: delivery)

    @route("POST", "/deliveries/{delivery}/replay")
    async def replay(by: AsPerson, id: str, delivery: str) -> None:
        """Send a delivery again."""
        await by.db.write(deliveries.replay, await by.db.read(find, by.person, id), delivery)


_serve_deliveries(admins, lambda tx, _, webhook_id: webhooks.get(tx, webhook_id))
_serve_deliveries(tasks, managing.own_webhook)
