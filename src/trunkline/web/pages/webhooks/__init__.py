"""The Webhooks page: add, test and edit webhooks, and read and replay their deliveries."""

import msgspec
from starlette.responses import Response

from trunkline.automations import deliveries, webhooks
from trunkline.automations.webhooks import Webhook
from trunkline.store import Tx
from trunkline.web import Page, admin_router

HERE = "/admin/webhooks"

router = admin_router(HERE)


@router.get("")
async def webhook_list(page: Page) -> Response:
    def with_latest(tx: Tx) -> list[tuple[Webhook, list[deliveries.Delivery]]]:
        return [(each, deliveries.recent(tx, each, limit=1)) for each in webhooks.listed(tx)]

    return page.render("webhooks/list.html", webhooks=await page.db.read(with_latest))


@router.post("/new")
async def add(page: Page) -> Response:
    form = page.form
    typed = (form.text("url"), form.all("topics"), form.text("name"))
    webhook = await page.db.write(webhooks.add, *typed)
    return _show_secret(page, webhook, webhook.target.secret)


@router.get("/{webhook_id}")
async def show(page: Page, webhook_id: str, failed: str = "") -> Response:
    webhook, paging = await page.db.read(webhooks.get, webhook_id), page.paging(25)
    log = await page.db.read(
        deliveries.recent, webhook, failed=bool(failed), limit=paging.size + 1, offset=paging.offset
    )
    return page.render(
        "webhooks/webhook.html", webhook=webhook, log=log, paging=paging, failed=failed
    )


@router.post("/{webhook_id}")
async def edit(page: Page, webhook_id: str) -> Response:
    form = page.form
    edits = form.only_touched(
        name=form.text("name"),
        url=form.text("url"),
        topics=form.all("topics"),
        enabled=form.flag("enabled"),
    )
    await page.db.write(webhooks.update, webhook_id, **edits)
    return page.back("Saved.")


@router.post("/{webhook_id}/test")
async def test(page: Page, webhook_id: str) -> Response:
    delivery = await deliveries.send_test(page.core, await page.db.read(webhooks.get, webhook_id))
    if delivery.error:
        return page.back(f"The test failed. {delivery.error}", "danger")
    return page.back(f"The test was delivered: the receiver answered {delivery.status}.")


@router.post("/{webhook_id}/secret")
async def replace_secret(page: Page, webhook_id: str) -> Response:
    webhook = await page.db.read(webhooks.get, webhook_id)
    return _show_secret(page, webhook, await page.db.write(webhooks.replace_secret, webhook))


@router.post("/{webhook_id}/delete")
async def delete(page: Page, webhook_id: str) -> Response:
    await page.db.write(lambda tx: webhooks.delete(tx, webhooks.get(tx, webhook_id)))
    return page.redirect(HERE, "The webhook was deleted.")


@router.get("/{webhook_id}/deliveries/{delivery_id}")
async def delivery(page: Page, webhook_id: str, delivery_id: str) -> Response:
    webhook = await page.db.read(webhooks.get, webhook_id)
    found = await page.db.read(deliveries.get, webhook, delivery_id)
    payload = msgspec.json.format(await page.db.read(deliveries.payload, found))
    return page.render("webhooks/delivery.html", webhook=webhook, delivery=found, payload=payload)


@router.post("/{webhook_id}/deliveries/{delivery_id}/replay")
async def replay(page: Page, webhook_id: str, delivery_id: str) -> Response:
    webhook = await page.db.read(webhooks.get, webhook_id)
    await page.db.write(deliveries.replay, webhook, delivery_id)
    return page.back("It is being sent again.")


def _show_secret(page: Page, webhook: Webhook, secret: str) -> Response:
    return page.render("webhooks/secret.html", secret=secret, done=f"{HERE}/{webhook.id}")
