"""Admin › People: finding and inviting them."""

from starlette.responses import Response

from trunkline.activity.history import as_cell
from trunkline.identity import Person, Role, accounts, teams
from trunkline.identity.signin import directory, history, invitations, provider
from trunkline.store import Tx
from trunkline.web import Page, admin_router
from trunkline.web.pages.people import pasted

router = admin_router("/admin/people")


@router.get("")
async def people(page: Page, q: str = "", show: str = "") -> Response:
    paging = page.paging()
    found, total = await page.db.read(directory.search, q, paging.size, paging.offset, only=show)
    return page.render(
        "people/list.html",
        people=found,
        total=total,
        paging=paging,
        q=q,
        show=show,
        histories=await page.db.read(history.of_each, [person.id for person in found]),
        groups=await page.db.read(teams.listed, "group"),
    )


@router.post("/invite/review")
async def review(page: Page) -> Response:
    """Show how the pasted list was read, before anyone is invited."""
    listed, group = pasted.addressees(page.form), page.form.text("group")

    def already_here(tx: Tx) -> dict[str, Person]:
        return {email: person for email, _ in listed if (person := accounts.find(tx, email))}

    known = await page.db.read(already_here)
    return page.render(
        "people/review.html",
        pasted=page.form.raw("people"),
        listed=listed,
        known=known,
        histories=await page.db.read(history.of_each, [person.id for person in known.values()]),
        role=Role(page.form.choice("role", *Role)),
        group=await page.db.read(directory.team, group) if group else None,
    )


@router.post("/invite")
async def invite(page: Page) -> Response:
    listed = pasted.addressees(page.form)
    role, group = Role(page.form.choice("role", *Role)), page.form.text("group")
    return page.render(
        "people/invited.html",
        role=role,
        as_cell=as_cell,
        invited=await page.db.write(invitations.invite_all, page.public_url, listed, role, group),
        provider=await provider.saved.cached(page.core.cache),
    )
