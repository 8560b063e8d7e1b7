"""Admin › System › Mail: the SMTP server that delivers invitations, password links and notices."""

from starlette.responses import Response

from trunkline import mail
from trunkline.provisioning import mail_server
from trunkline.web import Page, admin_router

router = admin_router("/admin/system/mail")


@router.get("")
async def mail_page(page: Page) -> Response:
    return page.render(
        "mail/server.html",
        server=await page.db.read(mail.server.read),
        trouble=await page.db.read(mail.trouble.read),
    )


@router.post("")
async def save(page: Page) -> Response:
    form = page.form
    given = {key: form.text(key) for key in ("host", "port", "sender", "username")}
    given["encryption"] = form.choice("encryption", *mail_server.USUAL_PORTS)
    if password := form.text("password"):  # an empty field keeps the saved password
        given["password"] = password
    await page.db.write(mail_server.apply, given)
    return page.back("Saved. Send yourself a test before you rely on it.")


@router.post("/test")
async def test(page: Page) -> Response:
    return page.back(await mail_server.test(page.core, page.person))


@router.post("/remove")
async def remove(page: Page) -> Response:
    await page.db.write(mail_server.remove)
    return page.back("The mail server is removed.")
