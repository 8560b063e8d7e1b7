"""A connector's Access tab."""

from msgspec.structs import replace
from sqlalchemy import select
from starlette.responses import Response

from trunkline.connectors import grants, registry, tables
from trunkline.people import Person, accounts
from trunkline.people.signin import directory
from trunkline.people.tables import people
from trunkline.provisioning import access_review
from trunkline.store import Tx
from trunkline.web import Page
from trunkline.web.forms import Form
from trunkline.web.pages.connectors import access_form
from trunkline.web.pages.connectors.managing import for_admins, managed, render_tab
from trunkline.web.paging import Paging


@for_admins.get("/{connector_id}/access")
async def access(page: Page, connector_id: str, q: str = "", review: str = "") -> Response:
    connector, paging = await managed(page, connector_id, personal=False), page.paging(25)
    granted = await page.core.cache.get(registry.SCOPE, grants.read, connector.id)
    if q.strip():
        found, total = await page.db.read(directory.search, q, paging.size, paging.offset)
    else:
        found, total = await page.db.read(_named, connector.id, paging), len(granted.people)
    return await render_tab(
        page,
        "connectors/access.html",
        connector,
        granted=granted,
        teams=await page.db.read(access_form.choices),
        gains=await page.db.read(access_review.gains, connector.id),
        review=Paging.parse(review, paging.size),
        people=found,
        total=total,
        paging=paging,
        q=q,
    )


@for_admins.post("/{connector_id}/access")
async def save(page: Page, connector_id: str) -> Response:
    connector = await managed(page, connector_id, personal=False)
    await page.db.write(_save, connector.id, page.form)
    return page.back("Access saved.")


@for_admins.post("/{connector_id}/access/person")
async def grant_person(page: Page, connector_id: str) -> Response:
    connector, given = await managed(page, connector_id, personal=False), page.form.flag("granted")
    await page.db.write(_grant_person, connector.id, page.form.text("person"), given)
    return page.back("Access given." if given else "Their own grant was removed.")


def _named(tx: Tx, connector_id: str, paging: Paging) -> list[Person]:
    theirs = select(tables.grants.c.person_id).filter_by(connector_id=connector_id, app_id=None)
    return accounts.where(tx, people.c.id.in_(theirs), limit=paging.size, offset=paging.offset)


def _save(tx: Tx, connector_id: str, form: Form) -> None:
    tx.lock("grants")
    grants.replace(tx, connector_id, access_form.read(tx, form, grants.read(tx, connector_id)))
    access_review.confirm(tx, connector_id)


def _grant_person(tx: Tx, connector_id: str, person_id: str, given: bool) -> None:
    tx.lock("grants")
    before = grants.read(tx, connector_id)
    after = before.people | {person_id} if given else before.people - {person_id}
    grants.replace(tx, connector_id, replace(before, people=after))
