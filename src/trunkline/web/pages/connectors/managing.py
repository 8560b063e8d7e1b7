"""What every page about one connector shares: who may see it, its address, and its tabs."""

from collections.abc import Awaitable, Callable
from typing import Any

from starlette.responses import Response

from trunkline.connections import State
from trunkline.connections.oauth import consent
from trunkline.connectors import Connector, overview, registry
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
    connector = await registry.managed(page.core.cache, page.person, connector_id)
    if connector.owner_id and not personal:
        raise NotFound("A personal connector has no such tab.")
    return connector


async def render_tab(page: Page, template: str, connector: Connector, **values: Any) -> Response:
    """For a template that extends `connectors/frame.html`."""
    context = await page.core.pipeline.context_of(trying(page, connector))
    accounts = context.accounts(connector)
    return page.render(
        template,
        connector=connector,
        here=path_of(connector),
        counts=(await page.db.read(overview.tool_counts, connector.id))[connector.id],
        needs_review=connector.id in await page.db.read(access_review.pending),
        accounts=accounts,
        to_reconnect=[
            held
            for held in accounts
            if held.state is not State.WORKING or consent.is_outdated(connector, held)
        ],
        **values,
    )


def trying(page: Page, connector: Connector) -> Caller:
    """Each connector is a conversation apart, so one's private content asks nothing of another."""
    return Caller(
        person_id=page.person.id,
        surface=Surface.CHAT,
        client_id="try-it",
        client_name="Try it",
        conversation=connector.id,
    )
