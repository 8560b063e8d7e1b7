"""An app's person connects an account, and only the host's confirmation makes it active."""

from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.fixtures.api import RETURN_URL
from tests.support.provider import Provider
from tests.support.rest import app_token, call, ok, refused
from trunkline import apps
from trunkline.apps import connect_links
from trunkline.clock import DAY

ANA = "ana@example.com"


@pytest.fixture
async def host(api, app_key, world, mail_service, start_desk):
    await world.connector("mail", mail_service.url, auth={"kind": "oauth"})
    await world.connector("desk", (await start_desk({"hers": "ana"})).url, auth={"kind": "token"})
    host = api(await app_key("Notes", "mail", "desk"))
    for person in ("u1", "u2"):
        await ok(host.put(f"/app/people/{person}"))
    for connector in ("mail", "desk"):
        await ok(host.put(f"/app/connectors/{connector}/access", json={"everyone": True}))
    return host


def make_link(host, connector="mail", return_url=RETURN_URL):
    body = {"connector": connector, "return_url": return_url, "state": "a&b"}
    return host.post("/app/people/u1/connect-links", json=body)


def code_in(response):
    assert response.status_code == 303, response.text
    assert response.headers["location"].startswith(RETURN_URL + "?")
    answer = dict(parse_qsl(urlsplit(response.headers["location"]).query))
    assert answer["state"] == "a&b"
    return answer["code"]


def confirm(host, code, person):
    return host.post("/app/connections", json={"code": code, "person": person})


async def connections_of(host, person):
    return (await ok(host.get(f"/app/people/{person}/connections")))["items"]


@pytest.fixture
async def code(host, http_as, mail_service):
    browser, url = await http_as(None), (await ok(make_link(host)))["url"]
    assert (await browser.get(url)).status_code == 200
    provider = (await browser.post(url)).headers["location"]
    assert (await browser.post(url)).status_code == 404
    callback = await mail_service.sign_in(provider, ANA)
    assert (await (await http_as(None)).get(callback)).status_code == 422
    return code_in(await browser.get(callback))


async def test_a_connection_is_active_once_confirmed(host, code, api, app_key, core, mail_service):
    assert await connections_of(host, "u1") == []
    await refused(404, confirm(api(await app_key("Other", "mail")), code, "u1"))
    made = await ok(confirm(host, code, "u1"))
    assert await connections_of(host, "u1") == [made["connection"]]
    await refused(404, confirm(host, code, "u1"))
    menu = await ok(api(await app_token(host, "u1")).post("/tools"))
    assert menu["tools"][0]["name"].startswith("mail__")

    await core.db.write(apps.delete, "notes")
    assert mail_service.live_tokens(ANA)
    await core.worker.drain()
    assert mail_service.live_tokens(ANA) == []


@pytest.mark.parametrize("person", ["u2", "unknown"])
async def test_a_link_passed_to_someone_else_is_revoked(host, code, core, mail_service, person):
    assert mail_service.live_tokens(ANA)
    await refused(403, confirm(host, code, person))
    await refused(404, confirm(host, code, "u1"))
    await core.worker.drain()
    assert mail_service.live_tokens(ANA) == []
    assert await connections_of(host, "u1") == await connections_of(host, "u2") == []


async def test_a_grant_that_is_never_confirmed_is_revoked(host, code, core, clock, mail_service):
    clock.advance(21 * 60)
    await refused(404, confirm(host, code, "u1"))
    await core.worker.drain()
    assert mail_service.live_tokens(ANA) == []


async def test_a_personal_token_is_checked_and_then_confirmed(host, api, http_as):
    assistant = api(await app_token(host, "u1"))
    browser, url = await http_as(None), (await ok(make_link(host, "desk")))["url"]
    await refused(404, confirm(host, url.rpartition("/")[2], "u1"))
    assert (await browser.post(url, data={"token": "mistyped"})).status_code == 422
    code = code_in(await browser.post(url, data={"token": "hers"}))
    assert (await call(assistant, "connect_service", {"connector": "desk"}))[
        "type"
    ] == "needs_connection"
    await ok(confirm(host, code, "u1"))
    assert (await call(assistant, "desk__whoami"))["result"]["content"][0]["text"] == "ana"


async def test_a_link_needs_a_registered_address_and_expires(host, http_as, clock):
    for near in (RETURN_URL + "/", RETURN_URL + "?next=x", RETURN_URL.upper()):
        assert (await refused(422, make_link(host, return_url=near)))["field"] == "return_url"
    url = (await ok(make_link(host)))["url"]
    clock.advance(601)
    browser = await http_as(None)
    for page in (await browser.get(url), await browser.post(url)):
        assert page.status_code == 404
        assert "has expired" in page.text
        assert "Sign in" not in page.text


@pytest.fixture
async def provider(world, core, host):
    provider = await Provider().start()
    await world.connector("files", provider.url, name="Files", auth={"kind": "oauth"})
    await core.db.write(apps.update, "notes", connectors=["files"])
    await ok(host.put("/app/connectors/files/access", json={"everyone": True}))
    yield provider
    await provider.stop()


async def test_a_demand_for_more_scope_is_a_new_link_for_the_same_person(host, http_as, provider):
    browser = await http_as(None)

    async def follow(link, person):
        callback = await provider.sign_in(
            (await browser.post(link["url"])).headers["location"], ANA
        )
        return await confirm(host, code_in(await browser.get(callback)), person)

    provider.needs["tools/list"] = "more"
    for person, status in (("u2", 403), ("u1", 200)):
        first = (await follow(await ok(make_link(host, "files")), "u1")).json()
        assert first["connection"] is None
        assert await connections_of(host, "u1") == []
        assert (await follow(first["again"], person)).status_code == status
        assert provider.asked[-1]["scope"] == "read more"
    assert len(await connections_of(host, "u1")) == 1


async def test_a_failed_sign_in_says_so_and_leads_back_without_a_code(host, http_as, provider):
    browser = await http_as(None)
    address = (await browser.post((await ok(make_link(host, "files")))["url"])).headers["location"]
    asked = dict(parse_qsl(urlsplit(address).query))
    denial = {"state": asked["state"], "error": "access_denied"}
    page = await browser.get(asked["redirect_uri"], params=denial)
    assert page.status_code == 422
    assert "Files was not connected" in page.text
    assert f'href="{RETURN_URL}?error=not_connected&amp;state=a%26b"' in page.text
    assert await connections_of(host, "u1") == []


WAY_BACK = f'href="{RETURN_URL}?error=not_connected&amp;state=a%26b"'


async def test_every_end_of_a_link_leads_back_to_the_app(
    host, http_as, core, world, clock, mail_service
):
    browser, stranger = await http_as(None), await http_as(None)
    used, expired, off = [(await ok(make_link(host, c)))["url"] for c in ("mail", "mail", "desk")]
    callback = await mail_service.sign_in((await browser.post(used)).headers["location"], ANA)
    ends = [await stranger.get(callback)]
    code = code_in(await browser.get(callback))
    ends += [await browser.get(callback), await browser.get(used), await browser.post(used)]
    assert WAY_BACK not in (await browser.get(f"{connect_links.PATH}/{code}")).text
    await world.edit("desk", enabled=False)
    ends += [await browser.get(off), await browser.post(off, data={"token": "hers"})]
    clock.advance(DAY)
    await core.db.write(connect_links.delete_expired)
    ends.append(await browser.get(expired))
    assert [WAY_BACK in page.text for page in ends] == [True] * len(ends)

    clock.advance(connect_links.WAY_BACK_SECONDS)
    await core.db.write(connect_links.delete_expired)
    forgotten = await browser.get(expired)
    assert (forgotten.status_code, WAY_BACK in forgotten.text) == (404, False)


async def test_a_connect_page_says_when_changes_are_on(host, http_as, world):
    browser, url = await http_as(None), (await ok(make_link(host, "desk")))["url"]
    member = await http_as(await world.person("ben"))

    async def says_so():
        pages = await browser.get(url), await member.get("/connect/desk")
        return {"make changes" in page.text for page in pages}

    assert await says_so() == {False}
    await world.tool("desk", "write", enabled=True)
    assert await says_so() == {True}
    await world.core.linker.connect_token((await world.person("ben")).id, "desk", "hers")
    assert await says_so() == {True}
    await world.tool("desk", "write", enabled=False)
    assert await says_so() == {False}
