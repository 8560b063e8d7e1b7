import re

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible
from tests.support.desk import READS, TEXT, tool
from trunkline.connectors import connectors, grants, icons
from trunkline.identity import invitations, teams
from trunkline.policy import ToolClass

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'>"
DISCOVERED = dict.fromkeys(
    ("issuer", "resource", "authorization_endpoint", "token_endpoint", "revocation_endpoint")
)


@pytest.fixture
def database_kind():
    return "sqlite"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("main").get_by_role("link", name=name)


async def test_from_first_start_to_a_working_catalog_connector_in_six_clicks(
    open_page, core, world, base_url, mail_service, catalog_entry
):
    catalog_entry("linear", url=mail_service.url, scopes_read=None, scopes_write=(), **DISCOVERED)
    await world.allow(mail_service.url)
    page, clicks = await open_page(), []
    await page.expose_function("clicked", lambda: clicks.append(page.url))
    await page.add_init_script(
        "addEventListener('pointerdown', () => { window.clicked() }, {capture: true})"
    )
    await page.goto(await core.db.write(invitations.first_admin_link, base_url))
    await page.get_by_label("Email").fill("ana@example.com")
    await page.locator("[type=password]").fill("a long enough password")
    await button(page, "Create account").click(delay=20)
    await link(page, "Add connector").click(delay=20)
    await page.get_by_label("Search the catalog").fill("linear")
    await expect(page.locator("a.card:visible")).to_have_count(1)
    await page.locator("a.card:visible").click(delay=20)
    await page.locator("[value=everyone]").click(delay=20)
    await button(page, "Add Linear").click(delay=20)
    await page.get_by_role("button", name="ana@example.com").click(delay=20)

    await expect(page).to_have_url(f"{base_url}/admin/connectors/linear/tools")
    await expect(page.get_by_label("Search mail is on")).to_be_checked()
    assert 0 < len(clicks) <= 6
    answer = await world.call(await world.person("ana"), "linear__search_mail", {"query": "outage"})
    assert "checkout" in str(answer.result)
    assert (await core.db.read(grants.read, "linear")).everyone
    await assert_accessible(page)
    for tab in ("Connections", "Activity", "Settings"):
        await link(page, tab).click()
        await assert_accessible(page)


async def test_an_entry_shows_what_to_register_and_warns_of_the_wrong_address(
    open_page, world, ana, base_url
):
    page = await open_page(ana, "/admin/connectors")
    await assert_accessible(page)
    await link(page, "Add connector").click()
    await page.get_by_label("Category").select_option("Email")
    await expect(link(page, "Notion")).to_have_count(0)
    await assert_accessible(page)
    await link(page, "Gmail").click()
    await expect(page.locator(".copy").first).to_contain_text(f"{base_url}/connectors/callback")
    await expect(page.locator(".copy").nth(1)).to_contain_text("gmail.readonly")
    await expect(page.get_by_text("not Trunkline's public address")).to_be_hidden()

    await world.settings(public_url="http://trunkline.example.com")
    await page.reload()
    await expect(page.get_by_text("not Trunkline's public address")).to_be_visible()
    await expect(page.get_by_text("needs an https")).to_be_visible()
    await assert_accessible(page)


async def test_a_custom_connector_is_added_granted_and_deleted(
    open_page, core, world, ana, ben, start_desk
):
    desk = await start_desk({"right": "all"})
    await world.allow(desk.url)
    support = await core.db.write(teams.ensure, "group", "Support")
    page = await open_page(ana, "/admin/connectors/new/custom")
    await page.get_by_label("Server address").fill(desk.url)
    await page.get_by_label("Shared key or password").check()
    await expect(page.get_by_label("Name", exact=True)).to_have_value("127.0.0.1")
    await page.get_by_label("Name", exact=True).fill("Help desk")
    await page.get_by_label("Token", exact=True).fill("wrong")
    await page.get_by_label("Chosen groups").check()
    await page.get_by_label("Support").check()
    await page.get_by_label("Add people").fill(" Ben@Example.com; ")
    await button(page, "Add connector").click()

    await expect(page.get_by_label("Token", exact=True)).to_have_attribute("aria-invalid", "true")
    assert await core.db.read(connectors.by_id) == {}
    await assert_accessible(page)
    await page.get_by_label("Token", exact=True).fill("Bearer right")
    await button(page, "Add connector").click()
    await expect(page).to_have_url(re.compile("/help-desk/tools$"))
    granted = await core.db.read(grants.read, "help-desk")
    assert (granted.people, granted.teams) == ({ben.id}, {support})

    await link(page, "Access").click()
    await assert_accessible(page)
    await button(page, "Remove").click()
    await expect(page.get_by_text("Nobody is granted")).to_be_visible()
    await link(page, "Settings").click()
    await button(page, "Check and save").click()
    await expect(page.get_by_text("Server and sign-in saved")).to_be_visible()
    assert (await world.call(ana, "help-desk__whoami")).result["content"][0]["text"] == "all"
    await button(page, "Delete").click()
    await expect(page.get_by_role("dialog")).to_contain_text("cannot be undone")
    await button(page, "Delete connector").click()
    await expect(page.get_by_text("Add your first connector")).to_be_visible()


async def test_tools_are_switched_reviewed_and_tried_with_approval(open_page, world, ana, desk):
    page = await open_page(ana, "/admin/connectors/desk/tools")
    await page.get_by_label("Whoami is on").uncheck()
    await expect(page.get_by_text("3 of 5 on")).to_be_visible()
    await page.get_by_label("Whoami is on").check()
    await expect(page.get_by_text("“Whoami” is on.")).to_be_visible()
    await page.get_by_label("Select all").check()
    await button(page, "Apply").click()
    await expect(page.get_by_role("alert")).to_contain_text("4 tools are on. Left 1 alone: wipe")

    desk.tools[0]["description"] = "Repeats the text, and mails it"
    desk.tools.append(tool("later", READS))
    await button(page, "Read again").click()
    await link(page, "Connectors").click()
    await expect(page.locator(".row")).to_contain_text(re.compile(r"1 New\s*1 Changed"))
    await assert_accessible(page)
    await link(page, "Desk").click()
    await link(page, "1 changed tool").click()
    await expect(page.locator("ins")).to_contain_text("and mails it")
    await assert_accessible(page)
    await button(page, "Accept this change").click()
    await expect(page.get_by_text("Nothing to review")).to_be_visible()

    await page.goto("/admin/connectors/desk/tools/one?name=wipe")
    await button(page, "Relabel").click()
    await button(page, "Relabel as Changes").click()
    await button(page, "Turn on").click()
    await button(page, "Turn on anyway").click()
    await expect(page.get_by_label("On", exact=True)).to_be_checked()
    await assert_accessible(page)

    await page.goto("/admin/connectors/desk/tools/try?name=write")
    await page.get_by_label("text", exact=True).fill("A note")
    await button(page, "Run").click()
    await button(page, "Deny").click()
    await expect(page.get_by_text("The call was not made").first).to_be_visible()
    await expect(page.locator("approval-card")).to_have_count(0)
    await button(page, "Run").click()
    await expect(page.locator("approval-card")).to_contain_text("A note")
    await assert_accessible(page)
    assert desk.called("write") == []
    await button(page, "Approve").click()
    await expect(page.locator("#result pre")).to_have_text("A note")
    assert desk.called("write") == [{"text": "A note"}]
    assert {row.surface for row in await world.activity()} == {"chat"}


async def test_try_it_carries_a_servers_question_and_shows_an_image(
    open_page, world, ana, everything_url
):
    await world.connector("all", everything_url)
    for name in ("trigger-elicitation-request", "get-tiny-image"):
        await world.tool("all", name, enabled=True, kind=ToolClass.READS)
    page = await open_page(ana, "/admin/connectors/all/tools/try?name=trigger-elicitation-request")
    await button(page, "Run").click()
    await page.locator("approval-card input[required]").first.fill("Ana Silva")
    await button(page, "Send answer").click()
    await expect(page.locator("#result")).to_contain_text("Name: Ana Silva")

    await page.goto("/admin/connectors/all/tools/try?name=get-tiny-image")
    await button(page, "Run").click()
    await expect(page.get_by_alt_text("An image from the tool")).to_have_js_property(
        "naturalWidth", 20
    )
    await assert_accessible(page)


async def test_try_it_resumes_once_however_many_states_its_card_shows(open_page, world, ana, desk):
    page = await open_page(ana, "/admin/connectors/desk/tools/try?name=write")
    await page.get_by_label("text").first.fill("hello")
    await button(page, "Run").click()
    await expect(button(page, "Deny")).to_be_visible()
    submissions = await page.evaluate("""() => {
        let count = 0;
        document.getElementById("resume").requestSubmit = () => count++;
        for (const state of ["pending", "running", "done"])
            document.dispatchEvent(new CustomEvent("approval-state", { detail: { state } }));
        return count;
    }""")
    assert submissions == 1


async def test_activity_leads_to_the_rule_that_refused_a_call(open_page, world, ana, ben, desk):
    for name in ("echo", "echo", "wipe", "write"):
        await world.call(ben, f"desk__{name}", {"text": "hello"})
    page = await open_page(ana, "/admin/activity")
    await expect(page.locator("figcaption")).to_contain_text("4 calls")
    await assert_accessible(page)
    await page.get_by_label("Outcome").select_option("Refused")
    await expect(page.locator("tbody tr")).to_have_count(1)
    async with page.expect_download() as download:
        await link(page, "Export CSV").click()
    assert (await (await download.value).path()).read_text().count("ben@example.com") == 1
    await link(page, "destructive").click()
    await expect(page.locator("li[aria-current]")).to_contain_text("The tool is destructive")
    await assert_accessible(page)


async def test_markup_from_a_server_stays_text(open_page, core, world, ana, start_desk):
    desk = await start_desk()
    schema = TEXT | {"properties": {"text": {"type": "string"}, MARKUP: {"enum": [MARKUP]}}}
    desk.tools = [tool(f"../{MARKUP}", READS, schema, title=MARKUP, description=MARKUP)]
    await world.connector("desk", desk.url, name=MARKUP)
    svg = b"<svg xmlns='http://www.w3.org/2000/svg'><script>document.title='ran'</script></svg>"
    await core.db.write(icons.keep, "desk", icons.Icon("image/svg+xml", svg))
    desk.tools[0]["description"] += "</pre>" + MARKUP
    await core.linker.read_again("desk", ana.id)
    page = await open_page(ana, "/admin/connectors")

    async def assert_inert():
        await expect(page.get_by_role("main")).to_contain_text(MARKUP)
        assert await page.locator("[onerror], script:not([type=module][src])").count() == 0

    for step in (MARKUP, MARKUP, "Try it"):
        await assert_inert()
        await link(page, step).click()
    await page.get_by_label("text", exact=True).fill(MARKUP)
    await button(page, "Run").click()
    await expect(page.locator("#result pre")).to_have_text(MARKUP)
    await assert_inert()
    for path in ("/admin/activity", "/why?connector=desk", "/admin/connectors/desk/settings"):
        await page.goto(path)
        await assert_inert()
    # At another name for this server, the browser's report of the blocked script is expected.
    elsewhere = page.url.replace("127.0.0.1", "localhost").partition("/admin")[0]
    cookies = [
        {"name": c["name"], "value": c["value"], "url": elsewhere}
        for c in await page.context.cookies()
    ]
    await page.context.add_cookies(cookies)
    opened = await page.goto(f"{elsewhere}/connectors/desk/icon")
    assert await opened.body() == svg
    assert await page.title() == ""
