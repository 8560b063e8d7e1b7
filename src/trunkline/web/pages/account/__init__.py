"""Settings › Account: a person's own profile, sessions and credentials."""

from starlette.responses import Response

from trunkline.clock import DAY
from trunkline.identity import (
    accounts,
    confirmations,
    passwords,
    provider,
    recovery,
    second_factor,
    sessions,
    teams,
    tokens,
)
from trunkline.web import Page, member_router

API_KEYS = "/settings/api-keys"
KEY_LIFETIMES = {"30": "In 30 days", "90": "In 90 days", "365": "In a year", "never": "Never"}

router = member_router("/settings/account")
keys_router = member_router(API_KEYS)


@router.get("")
async def account(page: Page) -> Response:
    me = page.person
    return page.render(
        "account/account.html",
        groups=await page.db.read(teams.of_person, me, "group"),
        workspaces=await page.db.read(teams.of_person, me, "workspace"),
        history=await page.db.read(sessions.history, me.id),
        provider=await provider.saved.cached(page.core.cache),
        must_use_provider=await page.db.read(confirmations.is_required, me),
        factor_required=await page.db.read(second_factor.is_required),
        factor=await page.db.read(second_factor.status, me.id),
        recoveries=await page.db.read(recovery.recent, me.id),
        other_browsers=await page.db.read(sessions.count, me.id) - 1,
        zones=accounts.time_zone_names().values(),
        shortest=passwords.SHORTEST,
    )


@router.post("/name")
async def rename(page: Page) -> Response:
    await page.db.write(accounts.update, page.person.id, name=page.form.text("name"))
    return page.back("Name saved.")


@router.post("/time-zone")
async def choose_time_zone(page: Page) -> Response:
    await page.db.write(accounts.set_time_zone, page.person.id, page.form.text("time_zone"))
    return page.back("Time zone saved.")


@router.post("/time-zone/learn")
async def learn_time_zone(page: Page) -> Response:
    """Save the browser's time zone. Every page posts it here until the person has one."""
    await page.db.write(accounts.learn_time_zone, page.person.id, page.form.text("time_zone"))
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


@keys_router.get("")
async def api_keys(page: Page) -> Response:
    held = await page.db.read(tokens.list_keys, person_id=page.person.id)
    return page.render("account/api_keys.html", keys=held, lifetimes=KEY_LIFETIMES)


@keys_router.post("")
async def create_key(page: Page) -> Response:
    days = page.form.choice("days", *KEY_LIFETIMES)
    lifetime = None if days == "never" else int(days) * DAY
    name = page.form.text("name")
    secret = await page.db.write(tokens.create_personal_key, page.person.id, name, lifetime)
    return page.render("account/new_key.html", name=name, secret=secret)


@keys_router.post("/revoke")
async def revoke_key(page: Page) -> Response:
    await page.db.write(tokens.revoke_key, page.form.text("key"), person_id=page.person.id)
    return page.redirect(API_KEYS, "The key is revoked.")
