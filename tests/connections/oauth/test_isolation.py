"""One person's link, answer, token, session and tool list serve nobody else."""

import pytest

from tests.fixtures.web import text_of
from tests.support.provider import query_of
from trunkline.calls.call import NeedsConnection

BEN = "ben@example.com"


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
async def ana(world):
    return await world.person("ana", admin=True)


@pytest.fixture
async def returning(scene, http_as):
    """Ben's browser, and the address that the provider has just sent it back to."""
    await scene.add()
    browser = await http_as(scene.ben)
    leaving = await browser.post("/connect/desk", data={"next": "/settings/account"})
    return browser, await scene.provider.sign_in(leaving.headers["location"], BEN)


async def test_even_an_admin_gets_a_card_and_not_another_persons_token(connected, ana):
    assert isinstance(await connected.call(person=ana), NeedsConnection)


async def test_a_shared_sign_in_serves_everyone_in_sessions_of_their_own(scene, ana, http_as):
    await scene.add(shared=True)
    assert (await scene.call()).url is None
    assert (await (await http_as(scene.ben)).post("/connect/desk")).status_code == 403
    await scene.connect(ana, account="team@example.com")
    assert await scene.call() == "team@example.com"
    assert await scene.call("note", text="Ben's") == "Ben's"
    assert await scene.call("note", person=ana, text="Ana's") == "Ana's"
    assert await scene.call("note", text="") == "Ben's"


async def test_admins_hear_when_a_shared_sign_in_ends(scene, ana):
    await scene.add(shared=True)
    await scene.connect(ana)
    scene.provider.grants[0].end()
    assert (await scene.call()).reason == "needs_reconnecting"
    assert "everyone shares" in (await scene.connector()).attention
    await scene.connect(ana)
    assert (await scene.connector()).attention is None


async def test_a_tool_that_only_one_account_lists_is_that_accounts_alone(scene, ana):
    scene.provider.tools_of[ana.email] = ["payroll"]
    await scene.add()
    await scene.connect(ana)
    await scene.connect()
    assert await scene.call("payroll", person=ana) == ana.email
    assert (await scene.call("payroll")).reason == "no_access"


async def test_a_link_works_only_for_its_person(scene, ana, http_as):
    await scene.add()
    link = (await scene.call()).url
    refused = await (await http_as(ana)).get(link)
    assert refused.status_code == 403
    assert "made for someone else" in text_of(refused)
    assert 'action="/connect/desk"' not in refused.text
    assert (await (await http_as(None)).get(link)).headers["location"].startswith("/signin")
    assert (await (await http_as(scene.ben)).get(link)).status_code == 200
    assert scene.provider.asked == []


async def test_a_link_from_the_command_line_keeps_its_label(scene, trunkline, http_as):
    await scene.add()
    link = (await trunkline("connect", BEN, "desk", "--label", "R&D")).out.strip()
    page = await (await http_as(scene.ben)).get(link[link.index("/connect/") :])
    assert 'name="label" value="R&amp;D"' in page.text


async def test_an_old_link_to_one_of_several_accounts_adds_no_other(scene, http_as):
    await scene.add()
    await scene.connect(label="Home")
    work = await scene.connect(label="Work")
    browser, link = await http_as(scene.ben), f"/connect/desk?connection={work.id}"
    assert 'name="label" value="Work"' in (await browser.get(link)).text
    await scene.connect(connection_id=work.id)
    stale = await browser.get(link)
    assert "been connected again" in text_of(stale)
    assert 'action="/connect/desk"' not in stale.text


async def test_a_stale_tabs_reconnect_does_not_replace_the_account_that_remains(scene, http_as):
    await scene.add()
    await scene.connect(label="Home")
    browser = await http_as(scene.ben)
    stale = await browser.post("/connect/desk", data={"connection": "since-removed"})
    assert stale.headers["location"] == "/connect/desk?label=Home"


async def test_an_answer_counts_once_and_only_in_the_browser_that_asked(
    scene, returning, ana, http_as
):
    browser, callback = returning
    for other in (ana, scene.ben, None):
        assert (await (await http_as(other)).get(callback)).status_code == 422
    wrong_state = callback.replace(query_of(callback)["state"], "x")
    assert (await browser.get(wrong_state)).status_code == 422
    assert await scene.connections() == scene.provider.token_requests == []

    assert (await browser.get(callback)).headers["location"] == "/settings/account"
    assert (await browser.get(callback)).status_code == 422
    assert len(scene.provider.token_requests) == 1
    assert await scene.call() == BEN


@pytest.mark.parametrize("fault", ["issuer", "path", "late", "access", "off", "edited"])
async def test_an_answer_that_no_longer_fits_is_not_redeemed(scene, returning, world, clock, fault):
    browser, callback = returning
    match fault:
        case "issuer":
            callback += "&iss=https://other.example"
        case "path":
            callback = "/connectors/callback?" + callback.partition("?")[2]
        case "late":
            clock.advance(31 * 60)
        case "access":
            await world.grant("desk")
        case "off":
            await world.edit("desk", enabled=False)
        case "edited":
            await world.edit("desk", auth={"kind": "oauth", "shared": True})
    assert (await browser.get(callback)).status_code == 422
    assert await scene.connections() == scene.provider.token_requests == []


async def test_the_providers_own_words_are_not_shown_and_declining_flags_nothing(scene, returning):
    browser, callback = returning
    page = await browser.get(callback + "&error=access_denied&error_description=Call+555-0100")
    assert "cancelled or declined" in text_of(page)
    assert "555-0100" not in text_of(page)
    assert (await scene.connector()).attention is None


async def test_the_way_back_never_leaves_the_site(scene, http_as):
    await scene.add()
    browser = await http_as(scene.ben)
    leaving = await browser.post("/connect/desk", data={"next": "//other.example"})
    ended = await browser.get(await scene.provider.sign_in(leaving.headers["location"], BEN))
    assert "back to your assistant" in text_of(ended)
    assert "other.example" not in ended.text


async def test_a_browser_that_could_not_come_back_is_told_before_it_leaves(
    scene, http_as, base_url
):
    await scene.add()
    headers = {
        "origin": base_url.replace("127.0.0.1", "localhost"),
        "sec-fetch-site": "same-origin",
    }
    page = await (await http_as(scene.ben)).post("/connect/desk", headers=headers)
    assert f"you back to {base_url}" in text_of(page)


async def test_a_token_connector_asks_for_the_token_and_keeps_only_a_good_one(
    connected, world, http_as
):
    await world.connector("keyed", connected.provider.url, auth={"kind": "token"})
    browser = await http_as(connected.ben)
    form = (await browser.post("/connect/keyed", data={"popup": "1"})).headers["location"]
    assert "Your keyed token" in text_of(await browser.get(form))
    refused = await browser.post("/connect/keyed", data={"token": "wrong"})
    assert refused.status_code == 422 and "not accept that token" in text_of(refused)
    [token] = connected.provider.grants[0].access
    await browser.post("/connect/keyed", data={"token": f"Bearer {token}\n"})
    connected.id = "keyed"
    assert await connected.call() == BEN
    connected.provider.expire_access_tokens()
    card = await connected.call()
    assert card.reason == "needs_reconnecting" and "Enter a new" in card.message
    assert "no longer accepts your token" in text_of(await browser.get(card.url))


async def test_the_way_back_from_a_connect_page_stays_on_this_site(world, http_as, start_desk):
    await world.connector("desk", (await start_desk()).url, auth={"kind": "token"})
    browser = await http_as(await world.person())
    assert 'href="/chat"' in (await browser.get("/connect/desk?next=/chat")).text
    for elsewhere in ("javascript:alert(1)", "//elsewhere.example"):
        assert (
            "Not now" not in (await browser.get("/connect/desk", params={"next": elsewhere})).text
        )
