"""Admin › Changes."""

from typing import Annotated

from fastapi import Query
from starlette.responses import Response

from trunkline.identity import audit
from trunkline.web import Page, admin_router

router = admin_router("/admin/changes")
PAGE_SIZE = 50


@router.get("")
async def changes(
    page: Page, before: Annotated[int | None, Query(ge=0, lt=2**63)] = None
) -> Response:
    found = await page.db.read(audit.recent, before=before, limit=PAGE_SIZE + 1)
    return page.render(
        "changes/list.html",
        changes=found[:PAGE_SIZE],
        newest=before is not None and page.url_with(before=None),
        older=len(found) > PAGE_SIZE and page.url_with(before=found[PAGE_SIZE - 1].id),
    )
