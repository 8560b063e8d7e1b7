"""A page shows what is saved, counts what is there, and names the real cause of a refusal."""

import json
import re

import pytest
from playwright.async_api import expect

from tests.fixtures.browser import assert_accessible, screenshot
from tests.fixtures.web import text_of
from tests.support.desk import READS, tool
from tests.support.oauth_client import OAuthClient
from trunkline.automations.suspension import suspend
from trunkline.connectors import connectors, listings, review
from trunkline.errors import Problem
from trunkline.identity import accounts, directory, invitations, passwords
from trunkline.identity.recovery import Arrival
from trunkline.provisioning import access_review, documents, importing
from trunkline.web.forms import with_labels

DESK = "/admin/connectors/desk"


@pytest.fixture
def database_kind():
    return "sqlite"


async def import_server(core, **entry):
    text = json.dumps({"mcpServers": {"desk": entry}})
    await importing.run(core, importing.Source("mcp.json", text.encode(), "", None, {}))


async def test_a_refused_switch_is_drawn_as_it_is_saved(core, open_page, ana, desk):
    await core.db.write(access_review.begin, "desk", {})
    page = await open_page(ana, f"{DESK}/tools")
    await page.get_by_role("switch", name="Echo is on").click()
    await expect(page.get_by_role("alert")).to_contain_text("until access is reviewed")
    await expect(page.get_by_role("switch", name="Echo is on")).not_to_be_checked()
    await screenshot(page, "refused-switch")


async def test_a_removed_tool_is_not_counted(core, admin, ana, desk):
    async def counts():
        await core.linker.read_again("desk", ana.id)
        return (await core.db.read(review.tool_counts))["desk"][:3]

    desk.tools.append(tool("fresh", READS))
    assert await counts() == (6, 4, 1)
    desk.tools = [each for each in desk.tools if each["name"] not in ("fresh", "echo")]
    assert await counts() == (4, 3, 0)
    assert await core.db.read(review.tool_names, "desk", "", "new") == []
    assert (await admin.get(f"{DESK}/tools")).text.count("No longer offered") == 2
    listing = text_of(await admin.get("/admin/connectors"))
    assert "3 of 4 tools on" in listing
    assert "Needs attention" not in listing


async def test_the_count_follows_what_the_remaining_accounts_list(core, world, admin, desk):
    async def count_once(change, *arguments):
        await core.db.write(change, "desk", *arguments)
        return re.search(r"\d+ of \d+ tools on", text_of(await admin.get("/admin/connectors")))[0]

    fewer = desk.tools[:2]
    assert await count_once(listings.record, fewer, None) == "4 of 5 tools on"
    digest = await core.db.write(listings.record, "desk", fewer, None)
    assert await count_once(listings.keep_only, [digest]) == "2 of 2 tools on"
    assert await count_once(listings.record, desk.tools, None) == "4 of 5 tools on"


async def test_accepting_a_page_of_changes_accepts_only_those_shown(core, open_page, ana, desk):
    """Each of many accounts has its own wording of two tools."""

    def list_own_wordings(tx):
        first = connectors.get(tx, "desk").listing
        for account in range(10):
            own = [each | {"title": f"For account {account}"} for each in desk.tools[:2]]
            listings.record(tx, "desk", own, first)

    await core.db.write(list_own_wordings)
    page = await open_page(ana, f"{DESK}/tools?show=changed")
    await screenshot(page, "changed-for-each-account")
    await expect(page.locator("pre.diff")).to_have_count(6)
    async with page.expect_navigation():
        await page.get_by_role("button", name="Accept these 6").click()
    pending = [len(each.pending) for each in await core.db.read(review.listed, "desk")]
    assert sorted(pending) == [0, 0, 0, 7, 7]


async def test_an_import_keeps_the_name_of_a_header_without_a_value(core, world, admin, start_desk):
    desk = await start_desk()
    await world.allow(desk.url)
    await import_server(core, url=desk.url, headers={"X-Key": "${KEY}", "X-Tenant": "acme"})
    assert "Still needed: X-Key." in text_of(await admin.get(f"{DESK}/settings"))
    with pytest.raises(Problem, match="X-Key"):
        await world.edit("desk", enabled=True)

    form = {"url": desk.url, "kind": "shared", "scheme": "headers"}
    assert (await admin.post(f"{DESK}/server", data=form)).status_code == 422
    await admin.post(f"{DESK}/server", data=form | {"headers": "X-Key: k"})
    saved = await world.edit("desk", enabled=True)
    assert saved.open_secret(core.db.vault).headers == {"X-Key": "k", "X-Tenant": "acme"}


async def test_a_missing_bearer_token_is_not_shown_as_saved(core, world, admin, start_desk):
    desk = await start_desk({"key": "all"})
    await world.allow(desk.url)
    await import_server(core, url=desk.url, headers={"Authorization": "Bearer ${KEY}"})
    assert (await core.db.read(connectors.get, "desk")).auth.bearer == ""
    assert "Saved. Leave empty" not in (await admin.get(f"{DESK}/settings")).text
    form = {"url": desk.url, "kind": "shared", "scheme": "bearer", "bearer": "key"}
    assert (await admin.post(f"{DESK}/server", data=form)).status_code == 303


async def test_try_it_clears_not_yet_proven_at_once(world, admin, start_desk):
    await world.connector("desk", (await start_desk()).url, auth={"kind": "shared", "bearer": "k"})
    assert "not yet proven" in (await admin.get(f"{DESK}/tools/try?name=whoami")).text
    tried = text_of(await admin.post(f"{DESK}/tools/try?name=whoami"))
    assert "answered." in tried
    assert "not yet proven" not in tried


@pytest.mark.parametrize(
    ("name", "text", "language"),
    [
        ("mcp.json", 'mcpServers": {"a": [}', "JSON"),
        ("Pasted text", "{mcpServers: {a: {url: 'x'}", "JSON"),
        ("Pasted text", '"mcpServers": {"a": {"url": "x"}}}', "JSON"),
        ("setup.yaml", "{people: [", "YAML"),
        ("Pasted text", "people: [", "YAML"),
    ],
)
def test_a_broken_file_is_named_for_what_it_was_meant_to_be(name, text, language):
    with pytest.raises(Problem, match=f"not valid {language}"):
        documents.parse(name, text.encode())


async def test_a_refusal_names_its_cause(core, admin):
    await import_server(core, command="npx", args=["desk"])
    assert "has no address yet" in text_of(await admin.post(f"{DESK}/tools/read"))
    saved = await admin.post(f"{DESK}/settings", data={"name": "Desk", "timeout": "0"})
    assert "more than 0 seconds" in text_of(saved)
    for typed, is_whole in (("zed@example.com", True), ("zed", False)):
        why = text_of(await admin.get(f"/admin/why?person={typed}&connector=desk"))
        assert f"Nobody here has the address {typed}." in why
        assert ("Enter a whole address" in why) is not is_whole


@pytest.mark.parametrize(
    ("path", "action", "field", "typed"),
    [
        ("/admin/system", "/admin/system", "calls_per_minute", "0"),
        ("/admin/system/network", "/admin/system", "public_url", "https://example.com/path"),
        ("/admin/webhooks", "/admin/webhooks/new", "url", None),
    ],
)
async def test_an_error_on_a_page_uses_no_internal_name(admin, desk, path, action, field, typed):
    form = {"_page": path, "_form": f"{action}#", field: typed or desk.url}
    page = await admin.post(action, data=form)
    errors = re.findall(r'role="alert"[^>]*>(.*?)</(?:p|div)>', page.text, re.S)
    assert page.status_code == 422
    assert errors
    assert not re.search(r"[a-z][_.][a-z]", re.sub(r"<[^>]*>|https://\S+", "", "".join(errors)))


def test_only_a_whole_word_is_replaced_by_its_label():
    assert with_labels("Add it to internal_hosts.") == "Add it to “Internal hosts”."
    assert with_labels("https://a.example/public_url") == "https://a.example/public_url"


@pytest.mark.parametrize("address", ["p3@example", "p3@example.", "p3@example..com"])
async def test_a_new_address_needs_a_whole_domain(core, ben, trunkline, tmp_path, address):
    with pytest.raises(Problem, match="domain"):
        await core.db.write(directory.change_email, ben.id, address)
    with pytest.raises(Problem, match="domain"):
        await core.db.write(invitations.invite, "", address)
    (file := tmp_path / "setup.yaml").write_text(f"people:\n  - email: {address}\n")
    assert "domain" in (await trunkline("apply", file, code=1)).err


async def test_an_address_that_is_already_stored_keeps_working(core, trunkline, tmp_path):
    known = await core.db.write(accounts.add, "p3@corp")
    (file := tmp_path / "setup.yaml").write_text("people:\n  - {email: p3@corp, name: Pat}\n")
    await trunkline("apply", file)
    assert (await core.db.read(accounts.get, known.id)).name == "Pat"


async def test_the_command_sets_ask_every_time(trunkline, desk):
    async def asks(*flags):
        await trunkline("tools", "enable", "desk", "echo", *flags)
        echo = (await trunkline("tools", "list", "desk", "--json")).json[0]
        return echo["ask_first"], echo["ask_every_time"]

    assert await asks("--ask-every-time") == await asks() == (True, True)
    assert await asks("--no-ask-every-time") == (True, False)
    await trunkline("tools", "enable", "desk", "echo", "--ask-every-time", "--no-ask-first", code=1)


async def test_a_type_link_works_during_a_search(open_page):
    page = await open_page(None, "/api/docs")
    await page.get_by_label("Search routes").fill("webhooks")
    await expect(page.locator("#type-Failure")).to_be_hidden()
    await page.get_by_role("link", name="Failure").first.click()
    await expect(page.locator("#type-Failure")).to_be_in_viewport()


async def test_every_choice_of_an_activity_filter_fits(core, world, open_page, ana, ben, desk):
    for name in ("whoami", "echo", "wipe"):
        await world.call(ben, f"desk__{name}")
    await core.setup.delete("desk")
    page = await open_page(ana, "/admin/activity")
    cut = await page.evaluate(
        """() => [...document.querySelectorAll(".activity-filters option")].filter((option) => {
            const style = getComputedStyle(option.parentElement);
            const pen = document.createElement("canvas").getContext("2d");
            pen.font = `${style.fontSize} ${style.fontFamily}`;
            const padding = parseFloat(style.paddingLeft) + parseFloat(style.paddingRight);
            return pen.measureText(option.text).width > option.parentElement.clientWidth - padding;
        }).map((option) => option.text)"""
    )
    assert cut == []
    await assert_accessible(page)
    await screenshot(page, "activity-filters", all_looks=True)


async def test_the_consent_page_can_switch_account(core, open_page, http_as, ana, ben):
    password, client = "a long enough password", OAuthClient(await http_as(None))
    link = (await core.db.write(invitations.new_link, "", ben)).link
    arrival = Arrival(suspend)
    hashed = await passwords.hash_new(password)
    await core.db.write(invitations.accept, link.rpartition("/")[2], "Ben", hashed, arrival)
    await client.register()
    page = await open_page(ana, client.consent_page())
    asked = page.url
    await screenshot(page, "consent-switch", all_looks=True)
    await page.get_by_role("button", name="Switch account").click()
    await page.get_by_label("Email").fill(ben.email)
    await page.get_by_label("Password", exact=True).fill(password)
    await page.get_by_role("button", name="Sign in", exact=True).click()
    await expect(page.locator(".facts")).to_contain_text(ben.email)
    assert page.url == asked
