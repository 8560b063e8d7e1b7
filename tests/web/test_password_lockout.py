"""Other people's guesses cannot lock someone out of a browser that they have signed in with."""

import re

import pytest

from trunkline.identity import passwords

PASSWORD = "four unrelated words"


@pytest.fixture
def browser_of(world, http_as):
    async def signed_in_and_out(name):
        person, browser = await world.person(name), await http_as(None)
        await world.db.write(passwords.replace, person.id, await passwords.hash_new(PASSWORD))
        assert await sign_in(browser, name) == 303
        await post(browser, "/signout", "/settings/account")
        return browser

    return signed_in_and_out


async def post(browser, path, form_page, **fields):
    token = re.search(r'name="csrf-token" content="(\w+)"', (await browser.get(form_page)).text)[1]
    return (await browser.post(path, data=fields, headers={"x-csrf-token": token})).status_code


async def sign_in(browser, name, password=PASSWORD):
    return await post(browser, "/signin", "/signin", email=f"{name}@example.com", password=password)


async def test_strangers_lock_out_only_browsers_that_are_new_to_the_account(
    world, browser_of, http_as
):
    bens, cleos, forged = await browser_of("ben"), await browser_of("cleo"), await http_as(None)
    forged.cookies.set("trunkline_device", "made.up", domain=forged.base_url.host)
    for n in range(passwords.PER_ACCOUNT.at_once):
        await world.db.write(passwords.charge_guess, "ben@example.com", f"stranger {n}")
    for other in (cleos, forged, await http_as(None)):
        assert await sign_in(other, "ben") == 429
    assert await sign_in(bens, "ben") == 303


async def test_device_cookies_allow_few_guesses_each_and_together(world):
    ben = await world.person()

    def guesses_allowed(tx):
        cookie = passwords.device_cookie(tx.vault, ben.id)
        for made in range(100):
            try:
                passwords.charge_guess(tx, ben.email, f"address {made}", cookie)
            except passwords.TooManyGuesses:
                break
        return made

    assert [await world.db.write(guesses_allowed) for _ in range(5)] == [5, 5, 5, 5, 0]
