"""How a sign-in ends in the browser."""

from collections.abc import Mapping

from starlette.responses import Response

from trunkline.connections import SignInFailed
from trunkline.connectors import Connector, registry
from trunkline.web import Page
from trunkline.web.security import local_path


def connected(page: Page, connector: Connector, context: Mapping[str, str]) -> Response:
    next, popup = local_path(context.get("next"), ""), context.get("popup")
    if next and not popup:
        return page.redirect(next, f"{connector.name} is connected.")
    return page.render("connect/ended.html", connector=connector, next=next, popup=popup)


async def failed(page: Page, failure: SignInFailed) -> Response:
    start = failure.start
    return page.render(
        "connect/ended.html",
        status=422,
        connector=await page.db.read(registry.get, start.connector_id),
        failure=failure,
        next=local_path(start.context.get("next"), ""),
        popup=start.context.get("popup", ""),
    )
