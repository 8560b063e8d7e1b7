"""Settings › Account."""

from starlette.responses import Response

from trunkline.identity import accounts, teams, time_zones
from trunkline.identity.signin import hashing, history, passwords, provider, recovery, sessions
from trunkline.web import Page, member_router

router = member_router("/settings/account")


@router.get("")
async def account(page: Page) -> Response:
    me = page.person
    return page.render(
        "account/account.html",
        groups=await page.db.read(teams.of_person, me, "group"),
        workspaces=await page.db.read(teams.of_person, me, "workspace"),
        history=await page.db.read(history.of, me.id),
        provider=await provider.saved.cached(page.core.cache),
        recoveries=await page.db.read(recovery.recent, me.id),
        other_browsers=await page.db.read(sessions.count, me.id) - 1,
        zones=time_zones.names().values(),
        shortest=hashing.SHORTEST,
    )


@router.post("/name")
async def rename(page: Page) -> Response:
    await page.db.write(accounts.update, page.person.id, name=page.form.text("name"))
    return page.back("Name saved.")


@router.post("/time-zone")
async def choose_time_zone(page: Page) -> Response:
    await page.db.write(time_zones.choose, page.person.id, page.form.text("time_zone"))
    return page.back("Time zone saved.")


@router.post("/time-zone/learn")
async def learn_time_zone(page: Page) -> Response:
    """Any page posts its browser's zone here while the person has none."""
    await page.db.write(time_zones.learn, page.person.id, page.form.text("time_zone"))
    return Response(status_code=204)


@router.post("/password")
async def change_password(page: Page) -> Response:
    current, new = page.form.raw("current"), page.form.raw("password")
    session = await passwords.change(
        page.db, page.person, current, new, page.client_address, page.browser.device
    )
    page.browser.replace_secret(session)
    return page.back("Password changed. Your other browsers are signed out.")


@router.post("/sign-out-elsewhere")
async def sign_out_elsewhere(page: Page) -> Response:
    await page.db.write(sessions.end_all, page.person.id, but=page.browser.secret)
    return page.back("Your other browsers are signed out.")
