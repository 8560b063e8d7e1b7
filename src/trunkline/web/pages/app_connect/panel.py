"""What the pages of a connect link show: the connector, the app, and the way back to it."""

from typing import Any

from starlette.responses import Response

from trunkline.apps import connect_links
from trunkline.apps import registry as apps
from trunkline.apps.icons import inline_icon
from trunkline.connections import SignInFailed, Start
from trunkline.connectors import registry
from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.store import Tx
from trunkline.web import Page


async def render(page: Page, template: str, start: Start, **values: Any) -> Response:
    return page.render(template, **await page.db.read(_facts, start), **values)


async def failed(page: Page, failure: SignInFailed) -> Response:
    return await render(page, "app_connect/failed.html", failure.start, failure=failure, status=422)


def over(page: Page, problem: Problem) -> Response:
    return page.render("app_connect/over.html", message=problem.message, status=404)


def _facts(tx: Tx, start: Start) -> dict[str, Any]:
    return {
        "connector": registry.get(tx, start.connector_id),
        "icon": inline_icon(tx, start.connector_id),
        "app": apps.get(tx, start.context["app"]),
        "name": accounts.get(tx, start.person_id).name,
        "back": connect_links.way_back(tx, start, error="not_connected"),
    }
