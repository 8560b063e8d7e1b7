"""The page behind a connect link, and the post that any page's Connect button makes."""

from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Query
from starlette.responses import Response

from trunkline.connections import SignInFailed, Start, State
from trunkline.connections.oauth import consent
from trunkline.connections.registry import clean_label
from trunkline.connections.slots import slot_for
from trunkline.connectors import AuthKind, Connector
from trunkline.errors import Forbidden
from trunkline.web import Page, member_router
from trunkline.web.pages.connect import endings
from trunkline.web.security import local_path

router = member_router("/connect")


@router.get("/{connector_id}")
async def offer(
    page: Page,
    connector_id: str,
    made_for: Annotated[str, Query(alias="for")] = "",
    connection: str = "",
    label: str = "",
    next: str = "",
    popup: str = "",
) -> Response:
    if made_for and made_for != page.person.id:
        raise Forbidden(
            f"This link was made for someone else, and you are signed in as {page.person.label}. "
            "Ask your own assistant for a link, or connect under Settings."
        )
    slot = await page.db.read(slot_for, page.person.id, connector_id, label, connection)
    connector, current = slot.connector, slot.replaces
    return page.render(
        "connect/offer.html",
        connector=connector,
        current=current,
        works=current and current.state is State.WORKING,
        outdated=current and consent.is_outdated(connector, current),
        takes_token=connector.auth.kind is AuthKind.TOKEN,
        label=slot.label,
        next=local_path(next, ""),
        popup=popup,
    )


@router.post("/{connector_id}")
async def connect(page: Page, connector_id: str) -> Response:
    form = page.form
    is_another, connection_id = form.flag("another"), form.text("connection") or None
    # No label means the account that the person has, so a blank one must not pass for none.
    label = clean_label(form.raw("label")) if is_another else form.raw("label")
    slot = await page.db.read(slot_for, page.person.id, connector_id, label, connection_id)
    next = local_path(form.text("next"), "")
    where = {"label": slot.label, "next": next, "popup": form.text("popup")}
    if (is_another or connection_id) and slot.replaces and slot.replaces.id != connection_id:
        # The label is taken, or the tab is out of date. The person first sees what this replaces.
        return page.redirect(endings.offer_path(connector_id, where))
    if slot.connector.auth.kind is not AuthKind.TOKEN or "token" not in form:
        return await start(page, slot.connector, **where)
    await page.core.linker.connect_token(
        page.person.id, connector_id, form.raw("token"), slot.label
    )
    return endings.connected(page, slot.connector, where)


async def start(
    page: Page, connector: Connector, *, label: str = "", next: str = "", popup: str = ""
) -> Response:
    """Answers a post by going on to the provider, or to the form that takes a token.

    `next` is a path on this site.
    """
    context = {"label": label, "next": next, "popup": popup}
    if connector.auth.kind is AuthKind.TOKEN:
        return page.redirect(endings.offer_path(connector.id, context))
    sign_in = page.features.sign_in
    begun = Start(connector_id=connector.id, person_id=page.person.id, label=label, context=context)
    try:
        if connector.auth.grant == "authorization_code":
            _check_way_back(page, begun)
            return page.leave(await sign_in.begin(begun, page.browser.id))
        await sign_in.connect_service_account(begun)
    except SignInFailed as failure:
        return await endings.failed(page, failure)
    return endings.connected(page, connector, context)


def _check_way_back(page: Page, begun: Start) -> None:
    """The provider returns to `public_url`, and under another name this browser is a stranger."""
    here = page.request.headers.get("origin", page.public_url)
    if urlsplit(here).hostname not in (None, urlsplit(page.public_url).hostname):
        message = (
            f"The provider would send you back to {page.public_url}, but you are on {here}. Open "
            "Trunkline at that address and connect there, or have an admin correct public_url."
        )
        raise SignInFailed(message, "person", begun)
