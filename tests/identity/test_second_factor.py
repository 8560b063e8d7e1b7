"""The second factor, its recovery codes and its reset, through the pages."""

import base64
import hmac
import re

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.support.company_provider import CompanyProvider
from trunkline.errors import Problem
from trunkline.identity import challenges, invitations, passwords, recovery, second_factor

PASSWORD, NEW_PASSWORD = "four unrelated words", "five other unrelated words"
RECOVERY_CODE = r"\b\w{5}-\w{5}-\w{5}\b"


def totp(key, now):
    """RFC 6238, written out, as an authenticator app computes it."""
    mac = hmac.digest(base64.b32decode(key), int(now // 30).to_bytes(8), "sha1")
    return f"{(int.from_bytes(mac[mac[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"


class Browser:
    def __init__(self, http):
        self.http = http

    async def post(self, path, **fields):
        page = (await self.http.get("/signin", follow_redirects=True)).text
        headers = {"x-csrf-token": re.search(r'name="csrf-token" content="(\w+)"', page)[1]}
        self.last = await self.http.post(path, data=fields, headers=headers)
        if found := re.search(r'name="challenge" value="([^"]+)"', self.last.text):
            self.challenge = found[1]
        return self.last.status_code

    async def sign_in(self, code=None, password=PASSWORD):
        await self.post("/signin", email="ben@example.com", password=password)
        if code:
            await self.post("/signin/code", challenge=self.challenge, code=code)
        return await self.is_signed_in()

    async def is_signed_in(self):
        return (await self.http.get("/settings/account")).status_code == 200


@pytest.fixture
def new_browser(http_as):
    async def make(person=None):
        return Browser(await http_as(person))

    return make


@pytest.fixture
async def ben(core, world):
    ben = await world.person()
    await core.db.write(passwords.replace, ben.id, await passwords.hash_new(PASSWORD))
    return ben


@pytest.fixture
async def app(core, ben, clock):
    """Ben's authenticator app: `app()` is its next code, and `app.codes` his recovery codes."""
    key = second_factor.new_key()

    def next_code():
        clock.advance(30)
        return totp(key, clock.now())

    next_code.codes = await core.db.write(second_factor.turn_on, ben, key, next_code())
    return next_code


@pytest.fixture
def link(core, ben):
    async def make(**options):
        return (await core.db.write(invitations.new_link, "", ben, **options)).link

    return make


async def test_a_password_alone_is_not_enough_and_each_code_works_once(new_browser, app):
    assert not await (await new_browser()).sign_in()
    code = app()
    for typed in (f" {code[:3]} {code[3:]}", app.codes[0].upper()):
        assert await (await new_browser()).sign_in(typed)
        assert not await (await new_browser()).sign_in(typed)


async def test_guesses_at_codes_are_limited_and_a_right_password_does_not_renew_them(
    new_browser, app, trunkline
):
    browser = await new_browser()
    for _ in range(passwords.CODES.at_once):
        assert not await browser.sign_in("not a code")
    assert not await browser.sign_in(app())
    await trunkline("unlock", "ben@example.com")
    assert await browser.sign_in(app())


async def test_a_challenge_serves_one_browser_one_password_and_a_short_time(
    new_browser, app, core, ben, clock
):
    first, other = await new_browser(), await new_browser()
    await first.sign_in()
    await other.post("/signin/code", challenge=first.challenge, code=app())
    clock.advance(challenges.LIFETIME)
    await first.post("/signin/code", challenge=first.challenge, code=app())
    assert (await other.is_signed_in(), await first.is_signed_in()) == (False, False)
    await first.sign_in()
    await core.db.write(passwords.replace, ben.id, await passwords.hash_new(NEW_PASSWORD))
    await first.post("/signin/code", challenge=first.challenge, code=app())
    assert not await first.is_signed_in()


async def test_a_password_link_needs_the_code_which_then_spares_a_recovery(
    new_browser, app, link, core, ben
):
    browser, path = await new_browser(), await link()
    for code in ("", "wrong"):
        assert await browser.post(path, password=NEW_PASSWORD, code=code) == 422
    assert await browser.post(path, password=NEW_PASSWORD, code=app()) == 303
    assert await core.db.read(recovery.recent, ben.id) == []
    assert (await core.db.read(second_factor.status, ben.id)).is_on


@pytest.mark.parametrize("signed_in", [False, True])
async def test_a_reset_gives_an_admin_no_way_into_the_persons_accounts(
    new_browser, app, core, world, ben, api, personal_key, signed_in
):
    admin, token = (
        api(await personal_key(await world.person("ana", admin=True))),
        await world.token(ben),
    )
    made = await admin.post(f"/admin/people/{ben.id}/password-link?reset_second_factor=true")
    browser = await new_browser(ben if signed_in else None)
    assert not await (await new_browser()).sign_in()  # knowing the password gains nothing
    assert await browser.post(made.json()["url"], password=NEW_PASSWORD) == 303
    assert not (await core.db.read(second_factor.status, ben.id)).is_on
    assert (await core.pipeline.authenticate(token) is not None) == signed_in


async def test_a_new_provider_is_confirmed_only_with_password_and_code(core, ben, app):
    async with CompanyProvider(core.db).serving() as company:
        with pytest.raises(Problem, check=lambda problem: problem.field == "code"):
            await challenges.prove(core.db, ben, PASSWORD, "", "127.0.0.1")
        await company.sign_in("ben", await challenges.prove(core.db, ben, PASSWORD, app(), "::1"))
    assert not company.entry.recovered


async def test_turning_it_off_takes_a_code_and_is_refused_while_it_is_required(
    new_browser, app, core, ben
):
    browser, path = await new_browser(ben), "/settings/account/second-factor"
    assert await browser.post(f"{path}/remove", code="wrong") == 422
    assert await browser.post(f"{path}/recovery-codes", code=app()) == 200
    assert await browser.post(f"{path}/remove", code=app.codes[0]) == 422
    await core.db.write(second_factor.set_required, True)
    assert await browser.post(f"{path}/remove", code=app()) == 403
    await core.db.write(second_factor.set_required, False)
    assert await browser.post(f"{path}/remove", code=app()) == 303
    assert await (await new_browser()).sign_in()


async def test_a_link_gives_no_session_until_a_required_factor_is_added(
    new_browser, link, core, clock
):
    await core.db.write(second_factor.set_required, True)
    browser = await new_browser()
    await browser.post(await link(), password=NEW_PASSWORD)
    key = re.search(r"\b[A-Z2-7]{32}\b", browser.last.text)[0]
    assert not await browser.is_signed_in()
    await browser.post("/signin/code", challenge=browser.challenge, code=totp(key, clock.now()))
    assert "need reconnecting" in browser.last.text
    assert await browser.is_signed_in()


async def test_a_password_reset_lifts_the_guess_limit(new_browser, link, core, ben):
    browser = await new_browser()
    for n in range(passwords.PER_ACCOUNT.at_once):
        await core.db.write(passwords.charge_guess, ben.email, "127.0.0.1" if n < 5 else f"{n}")
    assert not await browser.sign_in()
    await (await new_browser()).post(await link(), password=NEW_PASSWORD)
    assert await browser.sign_in(password=NEW_PASSWORD)


async def test_the_command_lets_in_someone_who_has_lost_everything(new_browser, app, trunkline):
    browser, printed = await new_browser(), await trunkline("unlock", "Ben@example.com")
    await browser.post(printed.out.strip(), password=NEW_PASSWORD)
    assert await browser.is_signed_in()


async def test_adding_and_using_it_in_a_browser(open_page, world, ben, clock):
    async def add(page, button):
        await expect(page.get_by_role("img", name="QR code")).to_be_visible()
        key = re.search(r"\b[A-Z2-7]{32}\b", await page.content())[0]
        await page.get_by_label("Code", exact=True).fill("12345")
        await page.get_by_role("button", name=button).click()
        await expect(page.get_by_role("alert")).to_contain_text("wrong")
        await assert_accessible(page)
        await screenshot(page, f"second-factor-{button}")
        await page.get_by_label("Code", exact=True).fill(totp(key, clock.now()))
        await page.get_by_role("button", name=button).click()
        codes = re.findall(RECOVERY_CODE, await page.locator("pre").inner_text())
        await screenshot(page, "recovery-codes")
        await page.get_by_role("link", name="I have saved them").click()
        await expect(page.get_by_text("10 unused recovery codes")).to_be_visible()
        return codes

    async def give_password(person):
        page = await open_page(None, "/settings/account")
        await page.get_by_label("Email").fill(person.email)
        await page.get_by_label("Password").fill(PASSWORD)
        await page.get_by_role("button", name="Sign in").click()
        return page

    page = await open_page(ben, "/settings/account")
    await page.get_by_role("button", name="Add a second factor").click()
    await page.get_by_label("Your password").fill(PASSWORD)
    await page.get_by_role("button", name="Continue").click()
    codes = await add(page, "Turn on")
    page = await give_password(ben)
    await page.get_by_label("Code").fill(codes[0])
    await page.get_by_role("button", name="Sign in").click()
    await expect(page.get_by_text("9 unused recovery codes")).to_be_visible()
    await screenshot(page, "account-second-factor")

    ana = await world.person("ana", admin=True)
    await world.db.write(passwords.replace, ana.id, await passwords.hash_new(PASSWORD))
    page = await open_page(ana, "/admin/system/signin")
    await page.get_by_label("Require a second factor").check()
    await page.get_by_role("button", name="Save", exact=True).click()
    await expect(page.get_by_role("status")).to_contain_text("saved")
    await add(await give_password(ana), "Sign in")


@pytest.mark.parametrize("interface", ["rest", "page", "file"])
async def test_an_admin_requires_it(world, core, api, personal_key, http_as, trunkline, interface):
    ana, wanted = await world.person("ana", admin=True), {"require_second_factor": True}
    admin = api(await personal_key(ana))
    assert (await admin.get("/admin/passwords")).json() != wanted
    match interface:
        case "rest":
            await admin.put("/admin/passwords", json=wanted)
        case "page":
            form = {"require_second_factor": 1}
            await (await http_as(ana)).post("/admin/system/signin/passwords", data=form)
        case "file":
            await trunkline("apply", "-", stdin="passwords: {require_second_factor: true}")
    assert (await admin.get("/admin/passwords")).json() == wanted
    assert await core.db.read(second_factor.is_needed, (await world.person("ben")).id)
