"""Tells a connector's form which redirect URI to register, before anything is saved.

A custom connector's redirect URI depends on its issuer, which only the server can name. Whoever
may save the form may ask, and the request reaches no further than saving it would.
"""

from msgspec.structs import replace
from starlette.responses import JSONResponse, Response

from trunkline.connections.oauth import clients, saving
from trunkline.connectors import Auth, AuthKind, Draft, drafts, editors
from trunkline.connectors.auth import ADDRESS_FIELDS
from trunkline.provisioning.redaction import shown_url
from trunkline.web import Page, member_router
from trunkline.web.pages.connectors.managing import managed

router = member_router("/connectors/redirect-uri")


@router.post("")
async def look_up(page: Page) -> Response:
    form, settings = page.form, await page.core.settings()
    before = await managed(page, form.text("connector")) if form.text("connector") else None
    entered = {name: form.text(name) or None for name in ADDRESS_FIELDS}
    draft = Draft(url=form.text("url"), auth=replace(Auth(kind=AuthKind.OAUTH), **entered))
    if before and draft.url == shown_url(before.url):
        draft = replace(draft, url=None)
    connector = drafts.revise(before or editors.start(draft, page.person), draft)
    editors.check_allowed(before, connector, page.person, settings)
    earlier = None
    if before and before.origin == connector.origin:
        earlier = await page.db.read(clients.own, before.id)
    uri = await saving.redirect_uri_to_register(
        page.core.egress, page.core.clock, settings.public_url, connector, earlier
    )
    return JSONResponse({"redirect_uri": uri})
