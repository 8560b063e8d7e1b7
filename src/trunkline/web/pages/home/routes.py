"""Sends a person to where they are most likely to want to be."""

from starlette.responses import Response

from trunkline.connectors import registry
from trunkline.web import Page, member_router

router = member_router()


@router.get("/")
async def home(page: Page) -> Response:
    nothing_to_use = page.person.is_admin and not await registry.cached(page.core.cache)
    return page.redirect("/admin/connectors" if nothing_to_use else "/chat")
