"""The pages behind an app's connect link, where a user of that app connects an account.

These users have no Trunkline session: the secret in the link identifies them. A GET changes
nothing, because chat apps fetch links to preview them.
"""

from typing import Any

from starlette.responses import Response

from trunkline import apps
from trunkline.apps import connect_links, inline_icon
from trunkline.connections import SignInFailed, Start
from trunkline.connections.connections import connectable
from trunkline.connections.sign_in import state_in
from trunkline.connectors import connectors, review
from trunkline.connectors.auth import AuthKind
from trunkline.errors import NotFound, Problem
from trunkline.identity import accounts
from trunkline.store import Tx
from trunkline.web import Page, public_router

router = public_router(connect_links.PATH)


@router.get("/{secret}")
async def offer(page: Page, secret: str) -> Response:
    try:
        start = (await page.db.read(connect_links.peek_ticket, "link", secret)).start
        connector = await page.db.read(connectable, start.person_id, start.connector_id)
        takes_token = connector.auth.kind is AuthKind.TOKEN
        return await _render(page, "app_connect/offer.html", start, takes_token=takes_token)
    except Problem as problem:
        return await _over(page, problem, secret)


@router.post("/{secret}")
async def connect(page: Page, secret: str) -> Response:
    steps = page.features.connect_links
    try:
        link = await page.db.read(connect_links.peek_ticket, "link", secret)
        await page.db.read(connectable, link.start.person_id, link.start.connector_id)
    except Problem as problem:
        return await _over(page, problem, secret)
    try:  # if the token is refused, the link stays valid and its form is shown again
        if "token" in page.form:
            return page.leave(await steps.take_token(secret, link, page.form.raw("token")))
        return page.leave(await steps.begin(secret, link, page.browser.id))
    except SignInFailed as failure:
        return await _failed(page, failure)
    except NotFound as problem:
        return await _over(page, problem, secret)


async def finish_sign_in(page: Page, address: str) -> Response | None:
    """Handle an OAuth callback if its flow began at an app's connect link, or else return None."""
    if not await page.db.read(connect_links.began_at_connect_link, address):
        return None
    steps = page.features.connect_links
    try:
        return page.leave(await steps.finish(address, page.browser.id))
    except SignInFailed as failure:
        return await _failed(page, failure)
    except Problem as problem:
        return await _over(page, problem, state_in(address), status=422)


async def _render(page: Page, template: str, start: Start, **values: Any) -> Response:
    return page.render(template, **await page.db.read(_page_values, start), **values)


async def _failed(page: Page, failure: SignInFailed) -> Response:
    return await _render(
        page, "app_connect/failed.html", failure.start, failure=failure, status=422
    )


async def _over(page: Page, problem: Problem, secret: str, status: int = 404) -> Response:
    """Say why a link or its sign-in cannot go on, with a way back to the app if that is known."""
    found = await page.db.read(connect_links.way_back, secret)
    way_back = {"app": found[0], "back": found[1]} if found else {}
    return page.render("app_connect/over.html", message=problem.message, status=status, **way_back)


def _page_values(tx: Tx, start: Start) -> dict[str, Any]:
    """Return what all these pages show: the connector, the app, the person and the return URL."""
    connector = connectors.get(tx, start.connector_id)
    return {
        "connector": connector,
        "allows_changes": review.allows_changes(tx, connector),
        "icon": inline_icon(tx, start.connector_id),
        "app": apps.get(tx, start.context["app"]),
        "name": accounts.get(tx, start.person_id).name,
        "back": connect_links.return_url_with(tx, start, error="not_connected"),
    }
