"""The pages behind the first admin's link and an invitation. Opening one does not use it up."""

from starlette.responses import Response

from trunkline.identity.signin import (
    first_admin,
    hashing,
    history,
    invitations,
    links,
    provider,
    recovery,
)
from trunkline.web import Page, public_router
from trunkline.web.pages.signin.entering import arrival, enter

router = public_router()


@router.get("/setup/{secret}")
async def first_admin_page(page: Page, secret: str) -> Response:
    named = await page.db.read(first_admin.check, secret)
    return page.render("signin/first_admin.html", named=named, shortest=hashing.SHORTEST)


@router.post("/setup/{secret}")
async def make_first_admin(page: Page, secret: str) -> Response:
    await page.db.read(first_admin.check, secret)
    email, name = page.form.text("email"), page.form.text("name")
    password_hash = await hashing.hash_new(page.form.raw("password"))
    entry = await page.db.write(
        first_admin.claim, secret, email, name, password_hash, arrival(page.browser.secret)
    )
    return await enter(page, entry)


@router.get("/invitation/{secret}")
async def invitation_page(page: Page, secret: str) -> Response:
    invitee = await page.db.read(invitations.invitee, secret)
    return page.render(
        "signin/invitation.html",
        invitee=invitee,
        returning=(await page.db.read(history.of, invitee.id)).last_at is not None,
        made_by=await page.db.read(links.maker, secret),
        is_recovery=await page.db.read(recovery.is_needed, invitee.id, page.browser.secret),
        provider=await provider.saved.cached(page.core.cache),
        shortest=hashing.SHORTEST,
    )


@router.post("/invitation/{secret}")
async def accept_invitation(page: Page, secret: str) -> Response:
    await page.db.read(invitations.invitee, secret)
    password_hash = await hashing.hash_new(page.form.raw("password"))
    name = page.form.text("name")
    entry = await page.db.write(
        invitations.accept, secret, name, password_hash, arrival(page.browser.secret)
    )
    return await enter(page, entry)
