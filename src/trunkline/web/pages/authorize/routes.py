"""The consent page. Sign-in comes first, so a stranger can make Trunkline fetch nothing."""

from starlette.responses import Response

from trunkline.connectors import registry
from trunkline.gateway.authorization import asking, consents, redirects
from trunkline.gateway.authorization.asking import Asking
from trunkline.gateway.authorization.clients import has_document
from trunkline.gateway.authorization.errors import OAuthError
from trunkline.web import Page, member_router
from trunkline.web.pages.clients.choices import own_workspaces

router = member_router("/authorize")


@router.get("")
async def ask(page: Page) -> Response:
    request = await _identify(page)
    client, destination = request.client, redirects.destination(request.redirect_uri)
    try:
        _, only_connector = request.terms()
    except OAuthError as error:
        if redirects.is_loopback(request.redirect_uri):
            return page.leave(request.answer(error.fields()))
        # Anyone can register a site, so going there unasked would make this an open redirect.
        return page.render(
            "authorize/refused.html",
            status=400,
            message=error.message,
            destination=destination,
            way_back=request.answer(error.fields()),
        )
    return page.render(
        "authorize/consent.html",
        client=client,
        publisher=redirects.destination(client.id) if has_document(client.id) else None,
        destination=destination,
        on_device=redirects.is_on_device(request.redirect_uri),
        only_connector=only_connector,
        connector_name=only_connector and await _granted_name(page, only_connector),
        workspaces=await own_workspaces(page),
    )


@router.post("")
async def decide(page: Page) -> Response:
    request, form = await _identify(page), page.form
    if form.choice("decision", "allow", "cancel") == "cancel":
        return page.leave(request.answer({"error": "access_denied"}))
    read_only = form.choice("access", "changes", "reads") == "reads"
    workspace_id = form.text("workspace") or None
    code = await page.db.write(consents.give, page.person.id, request, read_only, workspace_id)
    return page.leave(request.answer({"code": code}))


async def _identify(page: Page) -> Asking:
    query = page.request.query_params.multi_items()
    return await asking.identify(page.db, page.features.client_documents, page.public_url, query)


async def _granted_name(page: Page, connector_id: str) -> str | None:
    """None alike for a connector that does not exist and one that is not theirs."""
    connector = (await registry.cached(page.core.cache)).get(connector_id)
    is_granted = connector and connector.granted_to(page.person)
    return connector.name if connector and is_granted else None
