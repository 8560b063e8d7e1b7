"""The sign-in page, and signing out."""

from starlette.responses import Response

from trunkline.identity.signin import first_admin, passwords, provider, sessions
from trunkline.identity.signin.recovery import Entry
from trunkline.web import Page, public_router
from trunkline.web.pages.signin.entering import enter

router = public_router()


@router.get("/signin")
async def sign_in_page(page: Page, next: str = "/") -> Response:
    if page.visitor and not page.forms.failure:
        return page.redirect(next)
    return page.render(
        "signin/password.html",
        next=next,
        provider=await provider.saved.cached(page.core.cache),
        no_admin=await page.db.read(first_admin.needed),
    )


@router.post("/signin")
async def sign_in(page: Page) -> Response:
    email, password = page.form.text("email"), page.form.raw("password")
    session = await passwords.sign_in(
        page.db, email, password, page.client_address, page.browser.device
    )
    return await enter(page, Entry(session), page.form.text("next"))


@router.post("/signout")
async def sign_out(page: Page) -> Response:
    await page.db.write(sessions.end, page.browser.secret)
    page.browser.replace_secret()
    return page.redirect("/signin", "You are signed out.")
