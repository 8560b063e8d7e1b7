"""The last step of every way to sign in."""

from starlette.responses import Response

from trunkline.people.signin import sessions
from trunkline.web import Page


async def enter(page: Page, session: str, next: str = "/") -> Response:
    if page.visitor:
        await page.db.write(sessions.end, page.browser.secret)
    page.browser.replace_secret(session)
    return page.redirect(next)
