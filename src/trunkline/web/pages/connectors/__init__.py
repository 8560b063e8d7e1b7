"""What the pages that manage a connector share: routers, the access check, tabs and the icon.

Admins manage connectors under Admin › Connectors. A member manages a personal connector with the
same handlers, under Settings. Each tab has its own module.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Depends
from starlette.responses import Response

from trunkline.connections import AccountState
from trunkline.connections.connections import needs_more_scopes
from trunkline.connectors import Connector, connectors, icons, review
from trunkline.errors import NotFound
from trunkline.identity import Caller
from trunkline.policy import Surface
from trunkline.provisioning import access_review
from trunkline.web import Page, admin_router, member_router

Handler = Callable[..., Awaitable[Response]]
ADMINS, OWNERS = "/admin/connectors", "/settings/connectors"
# An icon comes from a remote server, and an SVG opened directly could run scripts.
ICON_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "private, max-age=3600",
}

for_admins = admin_router(ADMINS)
for_owners = member_router(OWNERS)
icon_router = member_router()


def for_both(
    method: str, path: str, routers: Sequence[APIRouter] = (for_admins, for_owners)
) -> Callable[[Handler], Handler]:
    """Register a handler both for admins and for the owners of personal connectors."""

    def register(handler: Handler) -> Handler:
        for router in routers:
            router.add_api_route(path, handler, methods=[method])
        return handler

    return register


async def managed(page: Page, connector_id: str) -> Connector:
    """Return the connector if this person may manage it."""
    return await connectors.managed(page.core.cache, page.person, connector_id)


async def shared(page: Page, connector_id: str) -> Connector:
    """Return the connector if this person may manage it and it is not a personal one."""
    connector = await managed(page, connector_id)
    if connector.owner_id:
        raise NotFound("A personal connector has no such tab.")
    return connector


# A parameter of either type loads the connector in the path, and checks it before the handler runs.
ManagedConnector = Annotated[Connector, Depends(managed)]
SharedConnector = Annotated[Connector, Depends(shared)]


async def render_tab(page: Page, template: str, connector: Connector, **values: Any) -> Response:
    """Render a template that extends `connectors/frame.html`, with what that frame needs."""
    context = await page.core.pipeline.context_of(try_it_caller(page, connector))
    accounts = context.accounts(connector)
    return page.render(
        template,
        connector=connector,
        here=connector.page_path,
        counts=(await review.cached_counts(page.core.cache, [connector.id]))[connector.id],
        needs_review=connector.id in await page.db.read(access_review.pending),
        accounts=accounts,
        to_reconnect=[
            held
            for held in accounts
            if held.state is not AccountState.WORKING or needs_more_scopes(connector, held)
        ],
        **values,
    )


def try_it_caller(page: Page, connector: Connector) -> Caller:
    """Return the caller that the Try it page acts as.

    Each connector gets its own conversation, so taint from one never affects another's calls.
    """
    return Caller(
        person_id=page.person.id,
        surface=Surface.CHAT,
        client_id="try-it",
        client_name="Try it",
        conversation=connector.id,
    )


@icon_router.get("/connectors/{connector_id}/icon")
async def icon(page: Page, connector_id: str) -> Response:
    """Serve a connector's icon to those who are granted the connector."""
    connector = (await page.connectors()).get(connector_id)
    may_see = connector is not None and connector.granted_to(page.person)
    if may_see and (found := await page.db.read(icons.read, connector_id)):
        return Response(found.image, media_type=found.media_type, headers=ICON_HEADERS)
    raise NotFound("There is no such icon.")
