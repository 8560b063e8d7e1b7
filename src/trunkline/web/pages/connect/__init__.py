"""Connect an account: the page behind a connect link, the OAuth redirect, and the callback.

A flow's `context` carries three fields of the form that began it: the account's `label`, the path
to go to `next`, and whether it runs in a `popup`.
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
from trunkline.connectors import Auth, AuthKind, Connector, Draft, connectors, drafts, review
from trunkline.connectors.auth import ADDRESS_FIELDS
from trunkline.errors import Forbidden, NotFound
from trunkline.provisioning.redaction import shown_url
from trunkline.web import Page, member_router, public_router
from trunkline.web.pages import app_connect
from trunkline.web.security import local_path

router = member_router()
callback_router = public_router("/connectors/callback")  # an app's users have no session here
for_providers = public_router(csrf=False)


@router.get("/connect/{connector_id}")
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
        allows_changes=await page.db.read(review.allows_changes, connector),
        current=current,
        works=current and current.state is AccountState.WORKING,
        outdated=current and connections.needs_more_scopes(connector, current),
        takes_token=connector.auth.kind is AuthKind.TOKEN,
        label=slot.label,
        next=local_path(next, ""),
        popup=popup,
    )


@router.post("/connect/{connector_id}")
async def connect(page: Page, connector_id: str) -> Response:
    """Handle the Connect button of any page."""
    form = page.form
    is_another, connection_id = form.flag("another"), form.text("connection") or None
    # A blank label means the existing account, so it is refused when adding another account.
    label = clean_label(form.raw("label")) if is_another else form.raw("label")
    slot = await page.db.read(slot_for, page.person.id, connector_id, label, connection_id)
    next = local_path(form.text("next"), "")
    where = {"label": slot.label, "next": next, "popup": form.text("popup")}
    if (is_another or connection_id) and slot.replaces and slot.replaces.id != connection_id:
        # The label is taken or the page is stale, so first show which account this would replace.
        return page.redirect(_connect_page_path(connector_id, where))
    if slot.connector.auth.kind is not AuthKind.TOKEN or "token" not in form:
        return await start_sign_in(page, slot.connector, **where)
    await page.core.linker.connect_token(
        page.person.id, connector_id, form.raw("token"), slot.label
    )
    return _connected(page, slot.connector, where)


@callback_router.get("")
@callback_router.get("/{issuer}")
async def callback(page: Page) -> Response:
    """Finish an OAuth flow when the provider redirects the browser back."""
    sign_in = page.features.sign_in
    path, query = page.address.partition("?")[0], page.request.scope["query_string"]
    address = f"{page.public_url}{path}?{query.decode('latin-1').replace('?', '%3F')}"
    if answer := await app_connect.finish_sign_in(page, address):
        return answer
    if page.visitor is None:
        # Do not redirect to sign-in: a new session cannot finish a flow that the old one began,
        # and an app's users cannot sign in here.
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
    """Serve Trunkline's Client ID Metadata Document."""
    if clients.document_url(page.settings) is None:
        raise NotFound("There is no page at this address.")
    return JSONResponse(await page.db.read(clients.document, page.settings))


@router.post("/connectors/redirect-uri")
async def look_up_redirect_uri(page: Page) -> Response:
    """Tell a connector's form which redirect URI to register, before it is saved.

    The URI depends on the issuer, which has to be discovered from the server. This has the same
    permission checks as saving the form, and contacts nothing that saving would not.
    """
    form, settings = page.form, await page.core.settings()
    edited = form.text("connector")
    before = await connectors.managed(page.core.cache, page.person, edited) if edited else None
    entered = {name: form.text(name) or None for name in ADDRESS_FIELDS}
    draft = Draft(url=form.text("url"), auth=replace(Auth(kind=AuthKind.OAUTH), **entered))
    if entry_id := form.text("catalog"):
        draft = replace(draft, catalog=entry_id, variables=form.group("variables") or None)
        draft = drafts.with_variables(draft, before)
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


async def start_sign_in(
    page: Page, connector: Connector, *, label: str = "", next: str = "", popup: str = ""
) -> Response:
    """Start connecting an account, in response to a POST.

    Go to the provider's authorization page or to the form that takes a token, or connect at once if
    the grant needs no browser. `next` must be a path on this site.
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
        if connector.auth.is_delegated:
            await sign_in.connect_delegated(begun)
        else:
            await sign_in.connect_as_client(begun)
    except SignInFailed as failure:
        return await _failed(page, failure)
    return _connected(page, connector, context)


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
        manage=connector.page_path,
        offer=_connect_page_path(connector.id, context),
    )


def _check_way_back(page: Page, begun: Start) -> None:
    """Refuse to start unless the browser is on the host of `public_url`.

    The provider redirects there, and a session cookie set under another host would not be sent.
    """
    here = page.request.headers.get("origin", page.public_url)
    if urlsplit(here).hostname not in (None, urlsplit(page.public_url).hostname):
        message = (
            f"The provider would send you back to {page.public_url}, but you are on {here}. Open "
            "Trunkline at that address and connect there, or have an admin correct public_url."
        )
        raise SignInFailed(message, "person", begun)
