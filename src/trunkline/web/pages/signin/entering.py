"""The last step of every way to sign in."""

from starlette.responses import Response

from trunkline.automations.suspension import suspend
from trunkline.identity.signin import recovery, sessions, throttle
from trunkline.identity.signin.recovery import Arrival, Entry
from trunkline.web import Page


def arrival(session: str = "") -> Arrival:
    return Arrival(suspend, session)


async def enter(page: Page, entry: Entry, next: str = "/") -> Response:
    if page.visitor:
        await page.db.write(sessions.end, page.browser.secret)
    page.browser.replace_secret(entry.session)
    person_id = await page.db.read(sessions.owner, entry.session) or ""
    page.browser.remember_device(throttle.device_cookie(page.core.vault, person_id))
    if not entry.recovered:
        return page.redirect(next)
    latest, *earlier = await page.db.read(recovery.recent, person_id)
    notice = (
        f"You signed in {latest.how}. To protect your accounts, your connections need "
        "reconnecting, your tokens have ended and your tasks are paused."
    )
    if earlier:
        notice += f" Before that, someone signed in as you {earlier[0].how}."
    return page.redirect(next, f"{notice} See Settings › Account.", "warn")
