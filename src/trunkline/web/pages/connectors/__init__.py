"""MERGED (rewrite this docstring)

Admin › Connectors, and the same pages for a member's own connectors.
What every page about one connector shares: who may see it, its address, and its tabs.
A connector's icon, for those who may use or manage it.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from starlette.responses import Response

from trunkline.connections import AccountState, connections
from trunkline.connectors import Connector, connectors, icons, review
from trunkline.errors import NotFound
from trunkline.identity import Caller
from trunkline.policy import Surface
from trunkline.provisioning import access_review
from trunkline.web import Page, admin_router, member_router

Handler = Callable[..., Awaitable[Response]]

ADMINS, OWNERS = "/admin/connectors", "/settings/connectors"
for_admins = admin_router(ADMINS)
for_owners = member_router(OWNERS)


def for_both(method: str, path: str) -> Callable[[Handler], Handler]:
    """Serves a handler to admins and, under Settings, to the owners of personal connectors."""

    def register(handler: Handler) -> Handler:
        for router in (for_admins, for_owners):
            router.add_api_route(path, handler, methods=[method])
        return handler

    return register


def path_of(connector: Connector) -> str:
    return f"{OWNERS if connector.owner_id else ADMINS}/{connector.id}"


async def managed(page: Page, connector_id: str, *, personal: bool = True) -> Connector:
    connector = await connectors.managed(page.core.cache, page.person, connector_id)
    if connector.owner_id and not personal:
        raise NotFound("A personal connector has no such tab.")
    return connector


async def render_tab(page: Page, template: str, connector: Connector, **values: Any) -> Response:
    """For a template that extends `connectors/frame.html`."""
    context = await page.core.pipeline.context_of(try_it_caller(page, connector))
    accounts = context.accounts(connector)
    return page.render(
        template,
        connector=connector,
        here=path_of(connector),
        counts=(await page.db.read(review.tool_counts, connector.id))[connector.id],
        needs_review=connector.id in await page.db.read(access_review.pending),
        accounts=accounts,
        to_reconnect=[
            held
            for held in accounts
            if held.state is not AccountState.WORKING
            or connections.needs_more_scopes(connector, held)
        ],
        **values,
    )


def try_it_caller(page: Page, connector: Connector) -> Caller:
    """Each connector is a conversation apart, so one's private content asks nothing of another."""
    return Caller(
        person_id=page.person.id,
        surface=Surface.CHAT,
        client_id="try-it",
        client_name="Try it",
        conversation=connector.id,
    )


router = member_router()

# An SVG opened by itself is a document, and this one came from a remote server.
HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "private, max-age=3600",
}


@router.get("/connectors/{connector_id}/icon")
async def icon(page: Page, connector_id: str) -> Response:
    connector = (await connectors.cached(page.core.cache)).get(connector_id)
    may_see = connector is not None and connector.granted_to(page.person)
    if may_see and (found := await page.db.read(icons.read, connector_id)):
        return Response(found.image, media_type=found.media_type, headers=HEADERS)
    raise NotFound("There is no such icon.")
