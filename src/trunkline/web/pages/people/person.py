"""Admin › People › one person."""

from starlette.responses import Response

from trunkline.identity import Role, accounts, teams
from trunkline.identity.email_change import change_email
from trunkline.identity.signin import directory, history, invitations
from trunkline.web import Page, admin_router

router = admin_router("/admin/people/{person_id}")


@router.get("")
async def person_page(page: Page, person_id: str) -> Response:
    return await _render(page, person_id, link=None)


@router.post("")
async def save(page: Page, person_id: str) -> Response:
    person = await page.db.read(directory.get, person_id)
    name, role = page.form.text("name"), Role(page.form.choice("role", *Role))
    edits = page.form.only_touched(name=name, role=role)
    saved = await page.db.write(accounts.update, person.id, **edits)
    if saved.id == page.person.id and not saved.is_admin:
        return page.redirect("/settings/account", "You are now a member.")
    return page.back("Saved.")


@router.post("/email")
async def set_email(page: Page, person_id: str) -> Response:
    if not await page.db.write(change_email, person_id, page.form.text("email")):
        return page.back("That is their address already.")
    if (await page.db.read(history.of, person_id)).last_at:
        return page.back("Address changed. They sign in with the new one from now on.")
    return page.back("Address changed. Make a link to invite them there.")


@router.post("/link")
async def new_link(page: Page, person_id: str) -> Response:
    person = await page.db.read(directory.get, person_id)
    invitation = await page.db.write(invitations.new_link, page.public_url, person)
    return await _render(page, person_id, link=invitation.link)


@router.post("/active")
async def set_active(page: Page, person_id: str) -> Response:
    person, active = await page.db.read(directory.get, person_id), page.form.flag("active")
    await page.db.write(accounts.update, person.id, active=active)
    return page.back(f"{person.label} is {'active again' if active else 'deactivated'}.")


@router.post("/delete")
async def delete(page: Page, person_id: str) -> Response:
    person = await page.db.read(directory.get, person_id)
    await page.db.write(accounts.delete, person.id)
    return page.redirect("/admin/people", f"{person.label} is deleted.")


async def _render(page: Page, person_id: str, link: str | None) -> Response:
    return page.render(
        "people/person.html",
        person=await page.db.read(directory.get, person_id),
        history=await page.db.read(history.of, person_id),
        groups=await page.db.read(teams.listed, "group"),
        workspaces=await page.db.read(teams.listed, "workspace"),
        link=link,
    )
