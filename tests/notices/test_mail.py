"""Mail, against aiosmtpd."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support.rest import ok
from tests.support.smtp import MailServer
from trunkline import mail
from trunkline.egress import Blocked, Unreachable
from trunkline.errors import Problem
from trunkline.identity import invitations, sessions
from trunkline.provisioning import mail_server

on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"])


@pytest.fixture
async def ana(world):
    return await world.person("ana", admin=True)


@on_sqlite
@pytest.mark.parametrize("encryption", ["starttls", "tls", "none"])
async def test_a_queued_mail_arrives_once(node, core, world, start_peer, encryption):
    smtp = await (await start_peer(MailServer(encryption).serving())).set_up(world)
    assert await core.db.write(mail.queue, "ben@example.com", "Zoë\r\nBcc: x@y.z", "Grüße\n.\nend")
    await core.worker.drain()
    (message,) = smtp.take()
    assert (message["Subject"], message["Bcc"]) == ("Zoë Bcc: x@y.z", None)
    assert message["From"] == "Trunkline <trunkline@example.com>"
    assert message.get_content().splitlines() == ["Grüße", ".", "end"]
    assert smtp.logins == [smtp.password]


async def test_nothing_is_queued_without_a_server(core):
    assert not await core.db.write(mail.queue, "ben@example.com", "Hello", "Text")


async def test_a_passing_refusal_is_retried_and_a_lasting_one_is_shown(core, smtp, delivered):
    smtp.refusals = ["451 Try later"]
    await core.db.write(mail.queue, "ben@example.com", "Hello", "Text")
    assert await delivered() == []
    assert "451" in await core.db.read(mail.trouble.read)
    assert len(await delivered(6)) == 1
    assert await core.db.read(mail.trouble.read) is None

    smtp.refusals = ["550 No such user"]
    await core.db.write(mail.queue, "gone@example.com", "Hello", "Text")
    assert await delivered(700) == []
    assert "gone@example.com" in await core.db.read(mail.trouble.read)


@on_sqlite
async def test_a_mail_that_is_out_of_date_is_dropped(core, smtp, delivered):
    smtp.refusals = ["451 Try later"]
    await core.db.write(mail.queue, "ben@example.com", "Hello", "Text", lifetime=60)
    assert await delivered(61) == []
    assert smtp.connections == 1


@on_sqlite
async def test_the_address_guard_applies(core, world, smtp, ana):
    await world.settings(internal_hosts=None)
    with pytest.raises(Blocked):
        await mail_server.test(core, ana)
    await core.db.write(mail_server.apply, smtp.entered | {"encryption": "none"})
    with pytest.raises(Problem) as refused:
        await mail_server.test(core, ana)
    assert (refused.value.field, smtp.connections) == ("encryption", 0)


@on_sqlite
@pytest.mark.parametrize("encryption", ["starttls", "tls"])
async def test_an_untrusted_server_gets_no_password(core, world, start_peer, ana, encryption):
    smtp = await (await start_peer(MailServer(encryption).serving())).set_up(world)
    await world.settings(ca_certificates=None)
    with pytest.raises(Problem, match="certificate"):
        await mail_server.test(core, ana)
    assert smtp.logins == []


@on_sqlite
async def test_starttls_is_required_once_chosen(core, world, start_peer, ana):
    smtp = await (await start_peer(MailServer("none").serving())).set_up(world)
    await core.db.write(mail_server.apply, smtp.entered | {"encryption": "starttls"})
    with pytest.raises(Problem, match="STARTTLS"):
        await mail_server.test(core, ana)
    assert (smtp.logins, smtp.received) == ([], [])


@on_sqlite
async def test_mail_goes_through_the_proxy(core, world, smtp, ana):
    asked, status = [], b"200 OK"

    async def copy(reader, writer):
        while data := await reader.read(4096):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        their_reader, their_writer = await asyncio.open_connection("127.0.0.1", smtp.port)
        # The greeting comes in the same packet as the proxy's answer.
        writer.write(b"HTTP/1.1 " + status + b"\r\n\r\n" + await their_reader.readline())
        both = copy(reader, their_writer), copy(their_reader, writer)
        await asyncio.gather(*both, return_exceptions=True)

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        await world.settings(proxy=f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        await mail_server.test(core, ana)
        assert (asked, len(smtp.take())) == ([f"127.0.0.1:{smtp.port}"], 1)
        status = b"403 Forbidden"
        with pytest.raises(Unreachable, match="403"):
            await mail_server.test(core, ana)


@on_sqlite
@pytest.mark.parametrize(
    ("given", "field"),
    [
        ({"host": "localhost"}, "password"),
        ({"encryption": "none"}, "password"),
        ({"host": "two words"}, "host"),
        ({"port": "70000"}, "port"),
        ({"sender": "nobody"}, "sender"),
        ({"username": "", "password": "x"}, "username"),
    ],
)
async def test_a_bad_change_names_its_field_and_saves_nothing(core, smtp, given, field):
    before = await core.db.read(mail.server.read)
    with pytest.raises(Problem) as refused:
        await core.db.write(mail_server.apply, given)
    assert (refused.value.field, await core.db.read(mail.server.read)) == (field, before)


@on_sqlite
async def test_settings_are_read_as_people_paste_them(core):
    given = {"host": " smtps://LocalHost:465 ", "sender": "Trunkline <Bot@Example.com> "}
    await core.db.write(mail_server.apply, given)
    wanted = mail.Server(host="localhost", port=465, encryption="tls", sender="bot@example.com")
    assert await core.db.read(mail.server.read) == wanted


async def test_invitations_and_reset_links_are_mailed(core, ana, http_as, delivered):
    admin = await http_as(ana)
    form = {"people": "cleo@example.com", "role": "member"}
    assert "being mailed" in text_of(await admin.post("/admin/people/invite", data=form))
    (invitation,) = await delivered()
    assert invitation["To"] == "cleo@example.com"
    secret = re.search(r"/invitation/(\S+)", invitation.get_content())[1]
    cleo = await core.db.read(invitations.invitee, secret)

    await core.db.write(sessions.start, cleo.id)
    await admin.post(f"/admin/people/{cleo.id}/link")
    (reset,) = await delivered()
    assert "password" in reset["Subject"]
    secret = re.search(r"/invitation/(\S+)", reset.get_content())[1]
    assert (await core.db.read(invitations.invitee, secret)).id == cleo.id


@on_sqlite
async def test_rest_and_the_setup_file(core, world, start_peer, ana, api, personal_key):
    smtp, client = await start_peer(MailServer().serving()), api(await personal_key(ana))
    await smtp.trust(world)
    assert smtp.password not in str(await ok(client.patch("/admin/mail", json=smtp.entered)))
    assert (await client.post("/admin/mail/test")).is_success
    assert [message["To"] for message in smtp.take()] == [ana.email]

    saved, exported = await core.db.read(mail.server.read), await ok(client.get("/admin/export"))
    assert smtp.password not in exported["text"]
    await client.delete("/admin/mail")
    assert (await client.get("/admin/mail")).status_code == 404
    file = {"text": exported["text"], "variables": {exported["variables"][0]: smtp.password}}
    await ok(client.post("/admin/apply", json=file))
    assert await core.db.read(mail.server.read) == saved
    assert await ok(client.post("/admin/apply", json=file)) == {"changes": []}


@on_sqlite
async def test_an_admin_sets_up_mail_in_a_browser(world, start_peer, ana, open_page):
    smtp = await start_peer(MailServer().serving())
    await smtp.trust(world)
    page = await open_page(ana, "/admin/system")
    await page.get_by_role("link", name="Mail", exact=True).click()
    await page.get_by_label("Server", exact=True).fill(f"127.0.0.1:{smtp.port}")
    await page.get_by_label("User name").fill(smtp.username)
    await page.get_by_label("From address").fill("trunkline@example.com")
    for password, said in (("wrong", "does not accept"), (smtp.password, "accepted a mail")):
        await page.get_by_label("Password", exact=True).fill(password)
        await page.get_by_role("button", name="Save mail server").click()
        await page.get_by_role("button", name="Send a test").click()
        await expect(page.get_by_text(said)).to_be_visible()
    assert (len(smtp.take()), smtp.password in await page.content()) == (1, False)
    await assert_accessible(page)
    await screenshot(page, "mail")
