"""Manage a second factor under Settings › Account. The sign-in pages share the helpers here."""

from typing import Any

from starlette.responses import Response

from trunkline.errors import Problem
from trunkline.identity import accounts, challenges, passwords, second_factor
from trunkline.identity.challenges import Challenge
from trunkline.web import Page, member_router

ACCOUNT = "/settings/account"
ADD, CODES = "account/second_factor.html", "signin/recovery_codes.html"

router = member_router(f"{ACCOUNT}/second-factor")


@router.post("")
async def begin(page: Page) -> Response:
    """Check the password, and show a new key for the person's authenticator app."""
    email, password = page.person.email or "", page.form.raw("password")
    checked = await passwords.check(
        page.db, email, password, page.client_address, page.browser.device
    )
    challenge = await page.db.read(challenges.begin, checked)
    if challenge.new_key is None:
        return page.redirect(ACCOUNT, "You already have a second factor.")
    return page.render(ADD, **await challenge_values(page, challenge))


@router.post("/add")
async def add(page: Page) -> Response:
    challenge = posted_challenge(page)
    try:
        codes = await page.db.write(challenges.add_factor, challenge, page.form.text("code"))
    except Problem as problem:
        if problem.field != "code":
            raise
        return page.failed(problem, ADD, **await challenge_values(page, challenge))
    return page.render(CODES, codes=codes, next=ACCOUNT, warning=None)


@router.post("/recovery-codes")
async def replace_recovery_codes(page: Page) -> Response:
    me, code = page.person, page.form.text("code")
    codes = await challenges.with_code(
        page.db, me, code, lambda tx: second_factor.new_recovery_codes(tx, me)
    )
    return page.render(CODES, codes=codes, next=ACCOUNT, warning=None)


@router.post("/remove")
async def remove(page: Page) -> Response:
    me, code = page.person, page.form.text("code")
    await challenges.with_code(page.db, me, code, lambda tx: challenges.remove_factor(tx, me))
    return page.redirect(ACCOUNT, "Your second factor is off.")


def posted_challenge(page: Page) -> Challenge:
    return Challenge.opened(page.core.vault, page.browser.id, page.form.text("challenge"))


async def challenge_values(page: Page, challenge: Challenge) -> dict[str, Any]:
    """Return what a template needs to ask for a code, with the QR code of a new key."""
    qr_code = None
    if challenge.new_key:
        import segno

        person = await page.db.read(accounts.get, challenge.person_id)
        uri = second_factor.key_uri(challenge.new_key, person.label)
        qr_code = segno.make(uri).svg_data_uri(light="white", omitsize=True)
    sealed = challenge.sealed(page.core.vault, page.browser.id)
    return {"challenge": challenge, "sealed": sealed, "qr_code": qr_code}
