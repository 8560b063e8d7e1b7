"""An admin cannot arrange a way into someone's accounts. Played through the pages and REST."""

import html
import re
from urllib.parse import parse_qsl, urlsplit

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from joserfc import jwt
from joserfc.jwk import ECKey

from tests.fixtures.web import text_of
from tests.support.rest import ok
from trunkline.automations import tasks, webhooks
from trunkline.calls import pending
from trunkline.connections import connections
from trunkline.connectors import Draft, connectors
from trunkline.errors import Problem
from trunkline.identity import Role, accounts, audit, invitations, passwords, tokens

KEY = ECKey.generate_key("P-256")
PASSWORD, OTHER_PASSWORD = "four unrelated words", "a password of the admin's"
INTACT, CUT_OFF = ("working", True), ("needs_reconnecting", False)


@pytest.fixture
async def issuers():
    """Any number of providers, one under each path. Each vouches for whatever the code holds."""

    async def answer(request):
        issuer = f"{request.url.origin()}/{request.match_info['name']}"
        urls = {"authorization_endpoint": "a", "token_endpoint": "token", "jwks_uri": "keys"}
        body = {"issuer": issuer, **{name: f"{issuer}/{path}" for name, path in urls.items()}}
        if request.match_info["path"] == "keys":
            body = {"keys": [KEY.as_dict(private=False)]}
        elif request.match_info["path"] == "token":
            claims = msgspec.json.decode((await request.post())["code"]) | {"iss": issuer}
            body = {"id_token": jwt.encode({"alg": "ES256"}, claims, KEY)}
        return web.json_response(body)

    app = web.Application()
    app.router.add_route("*", "/{name}/{path:.*}", answer)
    async with Server(app, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}"


class Office:
    """Ana is an admin. Ben has an account at Desk, and a token."""

    def __init__(self, world, http_as, issuers):
        self.world, self.db, self.http_as, self.issuers = world, world.db, http_as, issuers

    async def open(self, desk):
        self.desk = desk
        self.ana, self.ben = await self.world.person("ana", admin=True), await self.world.person()
        self.admin = await self.http_as(self.ana)
        await self.world.connector("desk", desk.url, auth={"kind": "token"}, on=["write"])
        await self.connect()
        return self

    async def connect(self):
        linker = self.world.core.linker
        self.connection = await linker.connect_token(self.ben.id, "desk", "bens-token", "default")
        self.token = await self.world.token(self.ben)

    async def access(self):
        """The state of Ben's connection, and whether his token works."""
        core = self.world.core
        await core.cache.refresh()
        caller = await tokens.authenticate(core.cache, self.token, core.clock.now())
        return (await self.db.read(connections.get, self.connection.id)).state, caller is not None

    async def give_password(self):
        await self.db.write(passwords.replace, self.ben.id, await passwords.hash_new(PASSWORD))

    async def set_provider(self, name="acme", client_id="trunkline"):
        form = {"issuer": f"{self.issuers}/{name}", "client_id": client_id, "client_secret": "s"}
        form |= {"name": name, "domains": "example.com"}
        assert (await self.admin.post("/admin/system/signin", data=form)).status_code == 303

    async def set_address(self, email):
        done = await self.admin.post(f"/admin/people/{self.ben.id}/email", data={"email": email})
        assert done.status_code == 303

    async def link(self):
        page = await self.admin.post(f"/admin/people/{self.ben.id}/link")
        return re.search(r"/invitation/[\w-]+", page.text)[0]

    async def use(self, link, browser=None):
        browser = browser or await self.http_as(None)
        assert (await browser.post(link, data={"password": OTHER_PASSWORD})).status_code == 303
        return browser

    async def with_password(self, password):
        browser = await self.http_as(None)
        await browser.post("/signin", data={"email": self.ben.email, "password": password})
        return browser

    async def through_provider(self, subject="ben", email="ben@example.com", browser=None):
        """The browser, whose `last` is the answer to the callback."""
        browser = browser or await self.http_as(None)
        asked = dict(
            parse_qsl(urlsplit((await browser.get("/signin/provider")).headers["location"]).query)
        )
        now = int(self.world.core.clock.now())
        claims = {"aud": asked["client_id"], "nonce": asked["nonce"], "iat": now, "exp": now + 300}
        claims |= {"sub": subject, "email": email, "email_verified": True}
        answer = {"state": asked["state"], "code": msgspec.json.encode(claims).decode()}
        browser.last = await browser.get("/signin/provider/callback", params=answer)
        return browser


@pytest.fixture
async def office(world, http_as, issuers, start_desk):
    return await Office(world, http_as, issuers).open(await start_desk({"bens-token": "ben"}))


def ticket_of(browser):
    return html.unescape(re.search(r'name="ticket" value="([^"]+)"', browser.last.text)[1])


async def confirm(browser, proof, **fields):
    form = {"ticket": ticket_of(browser), "proof": proof, **fields}
    return await browser.post("/signin/provider/confirm", data=form)


async def account_page(browser):
    """Its words, or None for a browser that is signed out."""
    page = await browser.get("/settings/account")
    return text_of(page) if page.status_code == 200 else None


async def test_a_reset_link_opens_none_of_their_accounts_and_names_its_maker(office):
    await office.give_password()
    link = await office.link()
    assert await office.access() == INTACT
    browser = await office.use(link)
    assert await office.access() == CUT_OFF
    await office.world.call(office.ben, "desk__whoami")
    assert (await office.world.activity())[-1].reason == "needs_reconnecting"
    assert "link made by ana@example.com" in text_of(await browser.get("/settings/connections"))
    assert "link made by ana@example.com" in await account_page(browser)
    logged = await office.db.read(audit.recent)
    assert ("recovered the account of", office.ben.email) in [each[3:5] for each in logged]


async def test_an_admins_api_key_gets_no_further(office, api, personal_key):
    await office.give_password()
    admin = api(await personal_key(office.ana))
    made = await ok(admin.post(f"/admin/people/{office.ben.id}/password-link"))
    browser = await office.use(made["url"])
    assert await office.access() == CUT_OFF
    assert "ana@example.com (API)" in await account_page(browser)


async def test_nor_does_the_setup_link_with_their_address(office, base_url):
    await office.give_password()
    link = await office.db.write(invitations.first_admin_link, base_url)
    form = {"email": office.ben.email, "password": OTHER_PASSWORD}
    assert (await (await office.http_as(None)).post(link, data=form)).status_code == 303
    assert await office.access() == CUT_OFF


async def test_a_first_invitation_and_a_link_in_their_own_browser_cost_nothing(office):
    await office.use(await office.link())
    assert await office.access() == INTACT
    await office.use(await office.link(), await office.http_as(office.ben))
    assert await office.access() == INTACT
    await office.use(await office.link(), office.admin)
    assert await office.access() == CUT_OFF


async def test_all_else_that_acts_in_their_name_stops(office, add_task, event_url, sender):
    world, db, ben = office.world, office.db, office.ben
    await office.give_password()
    his_browser, key = (
        await office.http_as(ben),
        await db.write(tokens.create_personal_key, ben.id, "K"),
    )
    task = await add_task(ben, webhook_url="https://hooks.example/never-dialled")
    url = await event_url(office.connection.id, ben)
    assert (await sender.post(url, json={})).is_success
    await world.call(ben, "desk__write", {"text": "private"})
    [request] = await db.read(pending.where, pending.ApprovalRequest)

    await office.use(await office.link())

    assert await account_page(his_browser) is None
    assert await db.read(tokens.find_key, key) is None
    kept = await db.read(tasks.own, ben.id, task.id)
    assert (kept.paused, kept.prompt) == (True, task.prompt)
    assert await db.read(webhooks.of_task, task.id) is None
    assert (await sender.post(url, json={})).status_code == 404
    assert request.body and (await db.read(pending.find, request.id, ben.id)).body is None


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("?api_key=1&page=12", "?api_key=KEY&page=12"),
        ("/a1b2c3d4e5f6g7h8i9j0k1/x", "/KEY/x"),
        ("?page=12", "?page=12"),
    ],
)
async def test_a_personal_connector_loses_its_key(office, given, left):
    db, url = office.db, office.desk.url
    await office.give_password()
    for name in ("own", "shared"):
        auth = {"kind": "shared", "bearer": "bens-token"}
        await office.world.core.setup.add(
            msgspec.convert({"id": name, "url": url, "auth": auth}, Draft)
        )
    await db.write(connectors.update, "own", owner_id=office.ben.id, url=url + given)
    await office.use(await office.link())
    own, shared = await db.read(connectors.get, "own"), await db.read(connectors.get, "shared")
    assert (own.secret, own.enabled, own.url) == (None, False, url + left)
    assert shared.secret and shared.enabled


async def test_whoever_got_in_is_out_again_when_the_owner_returns(office):
    await office.set_provider()
    await office.through_provider()
    intruder = await office.use(await office.link())
    planted = await office.db.write(tokens.create_personal_key, office.ben.id, "Planted")

    ben = await office.through_provider()
    assert "link made by ana@example.com" in text_of(ben.last)
    await confirm(ben, "none")

    assert "link made by ana@example.com" in await account_page(ben)
    assert await account_page(intruder) is None
    assert await account_page(await office.with_password(OTHER_PASSWORD)) is None
    assert await office.db.read(tokens.find_key, planted) is None


async def test_a_changed_address_opens_none_of_their_accounts(office):
    await office.set_provider()
    await office.through_provider()
    await office.set_address("spare@example.com")
    browser = await office.through_provider("anas-spare", "spare@example.com")
    assert await office.access() == CUT_OFF
    assert "address set by ana@example.com" in await account_page(browser)


@pytest.mark.parametrize("change", [{"name": "anas-own"}, {"client_id": "another"}])
async def test_another_provider_opens_none_of_their_accounts(office, change):
    await office.set_provider()
    await office.through_provider()
    await office.set_provider(**change)
    browser = await office.through_provider("ben" if "name" in change else "pairwise")
    assert await office.access() == CUT_OFF
    assert "provider set up by ana@example.com" in await account_page(browser)


async def test_the_subject_finds_them_whatever_the_address(office):
    await office.set_provider()
    await office.through_provider()
    assert "ben@example.com" in await account_page(
        await office.through_provider(email="b.ito@example.com")
    )
    await office.set_address("ito@example.com")
    assert "ito@example.com" in await account_page(await office.through_provider())
    assert await office.access() == INTACT
    assert len(await office.db.read(accounts.where)) == 2


async def test_a_reused_address_opens_nothing(office):
    await office.set_provider()
    await office.through_provider()
    newcomer = await office.through_provider("another-ben")
    assert (newcomer.last.status_code, await account_page(newcomer)) == (403, None)
    assert await office.access() == INTACT
    await office.use(await office.link())
    assert (await office.through_provider("another-ben")).last.status_code == 403


async def test_someone_deleted_returns_as_a_new_person(office):
    await office.set_provider()
    await office.through_provider()
    await office.db.write(accounts.delete, office.ben.id)
    assert await account_page(await office.through_provider())
    assert (await office.db.read(accounts.by_email, "ben@example.com")).id != office.ben.id


async def test_their_password_carries_everything_over_to_a_provider(office):
    await office.give_password()
    await office.set_provider()
    browser = await office.through_provider()
    assert await account_page(browser) is None
    assert (await confirm(browser, "password", password="a wrong guess")).status_code == 422
    assert (await confirm(browser, "session")).status_code == 422
    assert await account_page(browser) is None
    await confirm(browser, "password", password=PASSWORD)
    assert "on 1 other browser" in await account_page(browser)  # where he set the password
    assert await account_page(await office.through_provider())
    assert not await account_page(await office.with_password(PASSWORD))  # the provider's now
    assert await office.access() == INTACT


async def test_going_on_without_the_password_is_a_recovery(office):
    await office.give_password()
    await office.set_provider()
    await confirm(await office.through_provider(), "none")
    assert await office.access() == CUT_OFF
    assert await account_page(await office.with_password(PASSWORD)) is None


@pytest.mark.parametrize(("provider", "subject"), [("next", "ben"), ("acme", "made-anew")])
async def test_their_session_carries_everything_over_but_only_once_they_confirm(
    office, provider, subject
):
    await office.set_provider()
    await office.through_provider()
    await office.set_provider(provider)
    browser = await office.through_provider(subject, browser=await office.http_as(office.ben))
    assert f"{office.issuers}/{provider}" in text_of(browser.last)
    await confirm(browser, "session")
    assert await account_page(await office.through_provider(subject))
    assert await office.access() == INTACT


async def test_a_visit_to_the_provider_that_they_did_not_confirm_proves_nothing(office):
    await office.set_provider()
    await office.through_provider(browser=await office.http_as(office.ben))
    await office.through_provider()
    assert await office.access() == CUT_OFF


async def test_a_confirmation_serves_one_browser_and_one_provider_for_a_while(office, clock):
    await office.give_password()
    await office.set_provider()
    browser, other = await office.through_provider(), await office.http_as(None)
    other.last = browser.last
    assert (await confirm(other, "none")).status_code == 403
    assert (await confirm(browser, "none", ticket=ticket_of(browser) + "A")).status_code == 403
    await office.set_provider("next")
    assert (await confirm(browser, "none")).status_code == 403
    browser = await office.through_provider()
    clock.advance(601)
    assert (await confirm(browser, "none")).status_code == 403
    assert await office.access() == INTACT


@pytest.mark.parametrize("leave", [{"role": Role.MEMBER}, {"active": False}])
async def test_the_last_admin_who_can_sign_in_stays(office, leave):
    db, ana = office.db, office.ana
    await db.write(passwords.replace, ana.id, "hash")
    await db.write(accounts.update, office.ben.id, role=Role.ADMIN)
    with pytest.raises(Problem, match="last admin who"):
        await db.write(accounts.update, ana.id, **leave)

    office.admin = await office.http_as(ana)
    await office.set_provider()
    await office.through_provider()
    await office.admin.post("/admin/system/signin/remove")
    with pytest.raises(Problem, match="last admin who"):
        await db.write(accounts.delete, ana.id)

    await office.give_password()
    await db.write(accounts.update, ana.id, **leave)
