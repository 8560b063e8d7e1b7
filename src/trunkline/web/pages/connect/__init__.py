"""MERGED (rewrite this docstring)

Connecting an account: the link, the way to the provider, and the way back.
The page behind a connect link, and the post that any page's Connect button makes.
Where providers send the browser back to, and what they can read about Trunkline.
How a sign-in ends in the browser. A `context` has its form's `label`, `next` and `popup`.
Tells a connector's form which redirect URI to register, before anything is saved.

A custom connector's redirect URI depends on its issuer, which only the server can name. Whoever
may save the form may ask, and the request reaches no further than saving it would.
"""

from collections.abc import Mapping
from typing import Annotated
from urllib.parse import urlencode, urlsplit

from fastapi import Query
from msgspec.structs import replace
from starlette.responses import JSONResponse, Response

from trunkline.connections import AccountState, SignInFailed, Start, connections
from trunkline.connections.connections import clean_label, slot_for
from trunkline.connections.oauth import clients
from trunkline.connectors import Auth, AuthKind, Connector, Draft, connectors, drafts
from trunkline.connectors.auth import ADDRESS_FIELDS
from trunkline.errors import Forbidden, NotFound
from trunkline.provisioning.redaction import shown_url
from trunkline.web import Page, member_router, public_router
from trunkline.web.pages import app_connect as app_returning
from trunkline.web.pages.connectors import managed, path_of
from trunkline.web.security import local_path


def _connect_page_path(connector_id: str, context: Mapping[str, str]) -> str:
    query = urlencode({name: value for name, value in context.items() if value})
    return f"/connect/{connector_id}?{query}".removesuffix("?")


def _connected(page: Page, connector: Connector, context: Mapping[str, str]) -> Response:
    if (next := context.get("next")) and not context.get("popup"):
        return page.redirect(next, f"{connector.name} is connected.")
    return _ended(page, connector, context)


async def _failed(page: Page, failure: SignInFailed) -> Response:
    connector = await page.db.read(connectors.get, failure.start.connector_id)
    return _ended(page, connector, failure.start.context, failure)


def _ended(
    page: Page,
    connector: Connector,
    context: Mapping[str, str],
    failure: SignInFailed | None = None,
) -> Response:
    return page.render(
        "connect/ended.html",
        status=422 if failure else 200,
        connector=connector,
        failure=failure,
        next=context.get("next", ""),
        popup=context.get("popup", ""),
        manage=path_of(connector),
        offer=_connect_page_path(connector.id, context),
    )


router = member_router("/connect")


@router.get("/{connector_id}")
async def connect_page(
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
        works=current and current.state is AccountState.WORKING,
        outdated=current and connections.needs_more_scopes(connector, current),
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
        return page.redirect(_connect_page_path(connector_id, where))
    if slot.connector.auth.kind is not AuthKind.TOKEN or "token" not in form:
        return await start_sign_in(page, slot.connector, **where)
    await page.core.linker.connect_token(
        page.person.id, connector_id, form.raw("token"), slot.label
    )
    return _connected(page, slot.connector, where)


async def start_sign_in(
    page: Page, connector: Connector, *, label: str = "", next: str = "", popup: str = ""
) -> Response:
    """Answers a post by going on to the provider, or to the form that takes a token.

    `next` is a path on this site.
    """
    context = {"label": label, "next": next, "popup": popup}
    if connector.auth.kind is AuthKind.TOKEN:
        return page.redirect(_connect_page_path(connector.id, context))
    sign_in = page.features.sign_in
    begun = Start(connector_id=connector.id, person_id=page.person.id, label=label, context=context)
    try:
        if connector.auth.grant == "authorization_code":
            _check_way_back(page, begun)
            return page.leave(await sign_in.begin(begun, page.browser.id))
        await sign_in.connect_service_account(begun)
    except SignInFailed as failure:
        return await _failed(page, failure)
    return _connected(page, connector, context)


def _check_way_back(page: Page, begun: Start) -> None:
    """The provider returns to `public_url`, and under another name this browser is a stranger."""
    here = page.request.headers.get("origin", page.public_url)
    if urlsplit(here).hostname not in (None, urlsplit(page.public_url).hostname):
        message = (
            f"The provider would send you back to {page.public_url}, but you are on {here}. Open "
            "Trunkline at that address and connect there, or have an admin correct public_url."
        )
        raise SignInFailed(message, "person", begun)


callback_router = public_router("/connectors/callback")  # an app's people have no session here
for_providers = public_router(csrf=False)


@callback_router.get("")
@callback_router.get("/{issuer}")
async def callback(page: Page) -> Response:
    sign_in = page.features.sign_in
    path, query = page.address.partition("?")[0], page.request.scope["query_string"]
    address = f"{page.public_url}{path}?{query.decode('latin-1').replace('?', '%3F')}"
    if answer := await app_returning.finish_sign_in(page, address):
        return answer
    if page.visitor is None:  # signing in would not help, and an app's people cannot
        message = "This sign-in is over. Go back to where you started, and connect again."
        return page.render("app_connect/over.html", status=422, message=message)
    try:
        try:
            pending = await sign_in.finish(address, page.browser.id, page.person.id)
            connection = await sign_in.activate(pending.code, page.person.id)
        except SignInFailed as failure:
            if failure.again is None:
                raise
            return page.leave(await sign_in.begin(failure.again, page.browser.id))
    except SignInFailed as failure:
        return await _failed(page, failure)
    connector = await page.db.read(connectors.get, connection.connector_id)
    return _connected(page, connector, pending.start.context)


@for_providers.get("/client-metadata.json")
async def client_metadata(page: Page) -> Response:
    if clients.document_url(page.settings) is None:
        raise NotFound("There is no page at this address.")
    return JSONResponse(await page.db.read(clients.document, page.settings))


redirect_uri_router = member_router("/connectors/redirect-uri")


@redirect_uri_router.post("")
async def look_up_redirect_uri(page: Page) -> Response:
    form, settings = page.form, await page.core.settings()
    before = await managed(page, form.text("connector")) if form.text("connector") else None
    entered = {name: form.text(name) or None for name in ADDRESS_FIELDS}
    draft = Draft(url=form.text("url"), auth=replace(Auth(kind=AuthKind.OAUTH), **entered))
    if before and draft.url == shown_url(before.url):
        draft = replace(draft, url=None)
    connector = drafts.revise(before or drafts.new_connector(draft, page.person), draft)
    drafts.check_allowed(before, connector, page.person, settings)
    earlier = None
    if before and before.origin == connector.origin:
        earlier = await page.db.read(clients.own, before.id)
    uri = await clients.redirect_uri_to_register(
        page.core.egress, page.core.clock, settings.public_url, connector, earlier
    )
    return JSONResponse({"redirect_uri": uri})
