"""Signed webhooks, an admin's or a task's, and their deliveries."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import asdict

from trunkline.api.admission import AsPerson, Audience
from trunkline.api.paging import Page, Paging
from trunkline.api.routing import Router
from trunkline.api.shapes import Body, showing, shown
from trunkline.automations import deliveries, managing, webhooks
from trunkline.automations.deliveries import Delivery
from trunkline.identity import Person
from trunkline.store import Tx

route = Router("Webhooks", {"/admin/webhooks": Audience.ADMIN})
admins = Router("Webhooks", {"/admin/webhooks/{id}": Audience.ADMIN})
tasks = Router("Tasks", {"/me/tasks/{id}/webhook": Audience.MEMBER})


class Webhook(Struct):
    """Of its address, only the origin is ever shown."""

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
    """It cannot be shown again."""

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


def _serve(route: Router, find: Callable[[Tx, Person, str], webhooks.Webhook]) -> None:
    @route("POST", "/secret")
    async def replace_secret(by: AsPerson, id: str) -> SigningSecret:
        """Replace the webhook's signing secret."""
        webhook = await by.db.read(find, by.person, id)
        return SigningSecret(webhook.id, await by.db.write(webhooks.replace_secret, webhook))

    @route("GET", "/deliveries")
    async def recent(by: AsPerson, id: str, paging: Paging, failed: bool = False) -> Page[Delivery]:
        """The webhook's deliveries, newest first, or only those that have `failed`."""
        webhook = await by.db.read(find, by.person, id)
        state = deliveries.DeliveryState.FAILED if failed else None
        rows = await by.db.read(
            deliveries.recent, webhook, state=state, limit=paging.wanted, offset=paging.offset
        )
        return paging.of_wanted(rows, lambda delivery: delivery)

    @route("POST", "/deliveries/{delivery}/replay")
    async def replay(by: AsPerson, id: str, delivery: str) -> None:
        """Send a delivery again."""
        await by.db.write(deliveries.replay, await by.db.read(find, by.person, id), delivery)


_serve(admins, lambda tx, _, webhook_id: webhooks.get(tx, webhook_id))
_serve(tasks, managing.own_webhook)
