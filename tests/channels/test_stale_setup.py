"""A channel's set-up page that was left open undoes no newer choice."""

import pytest

from trunkline.channels import managing


@pytest.mark.parametrize("surface", ["telegram"])
async def test_a_bot_is_not_put_back_on_its_webhook(app, world, open_page, session_cookie):
    page = await open_page()
    [(name, secret)] = (await session_cookie(await world.person("ana", admin=True))).items()
    # A webhook needs an https public address, and with one the cookie takes this prefix.
    cookie = {"name": f"__Host-{name}", "value": secret, "url": "https://127.0.0.1", "secure": True}
    await page.context.add_cookies([cookie])
    await page.goto("/admin/channels/telegram")
    assert await page.is_checked("[name=delivery][value=webhook]")
    await managing.set_up(app.channel, {"delivery": "polling"})
    async with page.expect_navigation() as navigation:
        await page.get_by_role("button", name="Check and save").click()
    assert (await navigation.value).status == 200
    assert not (await world.db.read(app.channel.section.read)).webhook_url
